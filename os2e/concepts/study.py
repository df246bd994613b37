"""One stream's concept statistics on the training photos, and the concepts it selects."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from os2e.arrays import FloatArray, IntArray
from os2e.concepts import statistics
from os2e.concepts.selection import select_concepts

_FILE = "study.npz"


@dataclass(frozen=True)
class Study:
    """The statistics of the paper's section 3, and the indices of the selected concepts."""

    concept_given_event: FloatArray
    """(events, concepts)"""
    concept_prior: FloatArray
    event_given_concept: FloatArray
    """(concepts, events)"""
    entropy: FloatArray
    selected: IntArray

    @classmethod
    def of(cls, responses: FloatArray, labels: IntArray, k: int, diversity: float) -> "Study":
        """Compute the statistics of responses (photos, concepts), and select up to `k` concepts."""
        likelihood = statistics.concept_given_event(responses, labels)
        prior = statistics.event_prior(labels)
        posterior = statistics.event_given_concept(likelihood, prior)
        return cls(
            concept_given_event=likelihood,
            concept_prior=statistics.concept_prior(likelihood, prior),
            event_given_concept=posterior,
            entropy=statistics.event_entropy(posterior),
            selected=select_concepts(posterior, min(k, len(posterior)), diversity),
        )

    def at_random(self, seed: int) -> "Study":
        """A copy with as many concepts chosen at random: the baseline for selection."""
        drawn = np.random.default_rng(seed).permutation(len(self.entropy))
        return replace(self, selected=drawn[: len(self.selected)])

    def save(self, folder: Path) -> None:
        """Write the arrays to one file in `folder`."""
        np.savez(folder / _FILE, **asdict(self))

    @classmethod
    def load(cls, folder: Path) -> "Study":
        """Read what `save` wrote to `folder`."""
        with np.load(folder / _FILE) as arrays:
            return cls(**arrays)

    @property
    def lift(self) -> FloatArray:
        """log p(o|e)/p(o), how much likelier a concept is in an event: (events, concepts)."""
        return np.log((self.concept_given_event + 1e-9) / (self.concept_prior + 1e-9))
