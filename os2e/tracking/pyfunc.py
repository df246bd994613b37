"""What MLflow loads for a published model."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

import os2e
from os2e.inference.predictor import Prediction


class EventModel:
    """An os2e bundle as an MLflow pyfunc model."""

    def __init__(self, bundle: Path) -> None:
        self._recogniser = os2e.load(bundle)

    def predict(self, photos: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """Predict a row for each photo's bytes in the column "photo". No path or URL is opened."""
        predictions = self._recogniser.predict_bytes(photos["photo"], **(params or {}))
        return pd.DataFrame(map(_row, predictions), dtype=object)


def _row(prediction: Prediction) -> dict[str, object]:
    scores = prediction.get("scores")
    return {
        "event": prediction.get("event"),
        "closest": prediction.get("closest"),
        "probability": max(scores.values()) if scores else None,
        "scores": json.dumps(scores, ensure_ascii=False) if scores else None,
        "error": prediction.get("error"),
    }


def _load_pyfunc(bundle: str) -> EventModel:
    """MLflow's entry point."""
    return EventModel(Path(bundle))
