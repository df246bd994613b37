"""Settings that steer the kernels and the learner."""

from typing import Literal

from pydantic import Field

from os2e.records import Record

KernelKind = Literal["chi2", "rbf", "linear"]


class KernelSettings(Record):
    """The `kernel.*` settings: which kernel a feature gets, and when it is approximated."""

    kind: KernelKind | Literal["auto"] = "auto"
    """"auto" is χ² for a wide feature with no negative value, and otherwise RBF."""
    gamma: float = Field(2.0, gt=0)
    """The kernel is exp(-gamma × distance / the mean distance)."""
    kpca: bool = False
    """Learn on the kernel's principal components, as the paper does."""
    max_exact_items: int = Field(12_000, ge=0)
    """More training items than this always take KPCA, whose cost is linear in their number."""
    components: int = Field(2048, ge=2)
    """How many training items KPCA is fitted on."""


class LearnerSettings(Record):
    """The `learner.*` settings: the parameters of algorithm 1."""

    levels: int = Field(4, ge=3, le=10)
    """R: 1 is negative, R positive, and related exemplars lie between."""
    high_share: float = Field(0.2, ge=0, le=1)
    """At most this share of the related exemplars get level R - 1."""
    thresholds: int = Field(4, ge=1, le=16)
    """How many label candidates a feature proposes in a round."""
    voting: Literal["own", "held-out"] = "own"
    """Vote with a detector's scores of its own training items, or with held-out ones."""
    bound: float = Field(1.0, gt=0)
    """The paper's C, the bound on each α. As Σα = 1, it binds only below 1."""
    softness: float = Field(1.0, ge=0)
    """The ridge that makes the margin soft; 0 is the paper's problem."""
    max_rounds: int = Field(10, ge=1)
    tolerance: float = Field(1e-3, gt=0, lt=1)
    """Stop when a round changes no feature's objective by this share."""
    folds: int = Field(5, ge=2, le=20)
    """For the held-out scores, which weigh the features and calibrate the detector."""
    blend: bool = True
    """Blend the paper's learner with kernel regressions and the events' names."""
