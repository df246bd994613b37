"""The items that a pipeline run listed, kept with that run for its jobs and its reruns."""

import gzip
import zlib

from os2e.data.dataset import Dataset
from os2e.errors import DamagedError
from os2e.tracking.artifacts import Artifacts
from os2e.tracking.store import connect


def save_listing(run_id: str, part: str, dataset: Dataset) -> None:
    """Keep one part, such as "train" or "auxiliary/scenes"."""
    content = gzip.compress(dataset.model_dump_json().encode(), compresslevel=1)
    Artifacts(connect(), run_id).put(_file(part), content)


def load_listing(run_id: str, part: str) -> Dataset:
    """Read what `save_listing` kept."""
    path = Artifacts(connect(), run_id).fetch(_file(part))
    try:
        return Dataset.model_validate_json(gzip.decompress(path.read_bytes()))
    except (OSError, EOFError, zlib.error) as error:
        raise DamagedError(path) from error


def _file(part: str) -> str:
    return f"listing-{part.replace('/', '-')}.json.gz"
