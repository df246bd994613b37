"""Detect an event from positive, related and negative exemplars (Xu et al.), and its baselines."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from os2e.relevance.estimator import RelevanceDetector

__all__ = ["RelevanceDetector"]


def __getattr__(name: str) -> Any:
    """Import the estimator on first use, so that reading settings needs no scikit-learn."""
    if name == "RelevanceDetector":
        from os2e.relevance.estimator import RelevanceDetector

        return RelevanceDetector
    raise AttributeError(f"module 'os2e.relevance' has no attribute {name!r}")
