"""The learner as a scikit-learn classifier."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from os2e.arrays import FloatArray, IntArray
from os2e.data.dataset import NEGATIVE, POSITIVE, RELATED
from os2e.relevance.blend import fit_detector
from os2e.relevance.exemplars import Exemplars, with_siblings
from os2e.relevance.grams import Gram, Whole
from os2e.relevance.kernels import unit_spread
from os2e.relevance.settings import KernelSettings, LearnerSettings
from os2e.relevance.spaces import Space


class RelevanceDetector(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Detects one event from several features, with the help of related exemplars.

    X holds the features side by side, and `widths` says how many columns each has. With the
    kernel "precomputed", X is (items, training items), or (items, training items, features).
    The other parameters are the settings `kernel.*` and `learner.*` of `os2e detect`; C is `bound`.

    Attributes:
        levels_: Each training item's level, from 1 (negative) to `levels` (positive): (items,).
        feature_weights_: Each feature's share in the fusion: (features,).
        objectives_: The paper's objective after each round: (rounds, features).
        held_out_scores_: Each training item's log-odds from fits without it: (items,).
    """

    def __init__(
        self,
        kernel: str = "auto",
        *,
        widths: Sequence[int] | None = None,
        gamma: float = 2.0,
        kpca: bool = False,
        max_exact_items: int = 12_000,
        components: int = 2048,
        levels: int = 4,
        high_share: float = 0.2,
        thresholds: int = 4,
        voting: str = "own",
        C: float = 1.0,
        softness: float = 1.0,
        max_rounds: int = 10,
        tolerance: float = 1e-3,
        folds: int = 5,
        blend: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.kernel, self.widths, self.gamma, self.kpca = kernel, widths, gamma, kpca
        self.max_exact_items, self.components = max_exact_items, components
        self.levels, self.high_share, self.thresholds = levels, high_share, thresholds
        self.voting, self.C, self.softness = voting, C, softness
        self.max_rounds, self.tolerance, self.folds = max_rounds, tolerance, folds
        self.blend, self.random_state = blend, random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        related: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit the detector. The greater of y's two classes is the event.

        `related` (items,) is true for the near misses among the other class. Items that share a
        value of `groups` (items,), such as clips of one video, are held out together.
        """
        values, targets = validate_data(self, X, y, dtype=np.float32, allow_nd=self._is_precomputed)
        check_consistent_length(targets, related, groups)
        roles = self._roles(targets, related)
        params = self.get_params() | {"bound": self.C, "kind": self.kernel}
        settings = LearnerSettings(**{key: params[key] for key in LearnerSettings.model_fields})
        parts = self._parts(values)
        grams: list[Gram]
        if self._is_precomputed:
            if values.shape[0] != values.shape[1]:
                raise ValueError(f"a precomputed kernel must be square, not {values.shape[:2]}")
            scales = np.array([unit_spread(part) for part in parts], dtype=np.float32)
            grams = [Whole(np.ascontiguousarray(p * s)) for p, s in zip(parts, scales, strict=True)]
        else:
            kernel = KernelSettings(**{key: params[key] for key in KernelSettings.model_fields})
            spaces = [Space.fitted(part, kernel, roles > NEGATIVE) for part in parts]
            grams = [space.gram for space in spaces]

        units = np.arange(len(roles)) if groups is None else np.asarray(groups)
        seed = check_random_state(self.random_state).randint(2**31)
        exemplars = Exemplars.dealt(roles, with_siblings(units, roles, grams), self.folds, seed)
        named = {str(place): gram for place, gram in enumerate(grams)}
        blend, learnt = fit_detector(named, np.empty((len(roles), 0)), exemplars, settings)
        coefficients, self.intercept_, self.held_out_scores_ = blend.scorer
        if self._is_precomputed:
            self.dual_coef_ = coefficients * scales[:, None]
        else:
            pairs = zip(spaces, coefficients, strict=True)
            self.expansions_ = [space.expansion(own[:, None]) for space, own in pairs]
        self.feature_weights_, self.objectives_ = blend.shares, learnt.objectives
        self.levels_ = np.where(exemplars.positive, self.levels, 1)
        self.levels_[roles == RELATED] = learnt.levels
        return self

    def decision_function(self, X: ArrayLike) -> FloatArray:
        """The log-odds of the event, if it is as common as in training: (items,)."""
        check_is_fitted(self)
        nd = self._is_precomputed
        parts = self._parts(validate_data(self, X, dtype=np.float32, allow_nd=nd, reset=False))
        if self._is_precomputed:
            each = [part @ own for part, own in zip(parts, self.dual_coef_, strict=True)]
        else:
            each = [e.scores(part)[:, 0] for part, e in zip(parts, self.expansions_, strict=True)]
        return np.asarray(np.sum(each, axis=0) + self.intercept_)

    def predict_proba(self, X: ArrayLike) -> FloatArray:
        """The probabilities of the other class and of the event: (items, 2)."""
        return np.asarray(expit(np.outer(self.decision_function(X), [-1, 1])))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """The likelier of `classes_` for each item: (items,)."""
        is_event = self.decision_function(X) > 0
        return np.asarray(self.classes_[is_event.astype(int)])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.pairwise = self._is_precomputed
        tags.input_tags.positive_only = self.kernel == "chi2"
        return tags

    @property
    def _is_precomputed(self) -> bool:
        return self.kernel == "precomputed"

    def _parts(self, values: FloatArray) -> list[FloatArray]:
        if self._is_precomputed:
            return list(np.moveaxis(np.atleast_3d(values), 2, 0))
        widths = [values.shape[1]] if self.widths is None else list(self.widths)
        if sum(widths) != values.shape[1] or min(widths) < 1:
            raise ValueError(f"the widths {widths} do not add up to X's {values.shape[1]} columns")
        return np.split(values, np.cumsum(widths)[:-1], axis=1)

    def _roles(self, targets: NDArray[Any], related: ArrayLike | None) -> IntArray:
        check_classification_targets(targets)
        self.classes_, positive = np.unique(targets, return_inverse=True)
        if len(self.classes_) > 2:
            raise ValueError("Only binary classification is supported. Fit one for each event.")
        roles = np.where(positive, POSITIVE, NEGATIVE)
        if related is not None:
            near = column_or_1d(check_array(related, dtype=bool, ensure_2d=False))
            if (near & (roles == POSITIVE)).any():
                raise ValueError("a related exemplar must have the negative class in y")
            roles[near] = RELATED
        if not {POSITIVE, NEGATIVE} <= set(roles.tolist()):
            raise ValueError(
                "y has one class; it needs positives, and negatives that are unrelated"
            )
        return roles
