import cvxpy
import numpy as np
import pytest
from sklearn.metrics import average_precision_score
from sklearn.metrics.pairwise import additive_chi2_kernel, rbf_kernel
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from os2e.data.dataset import NEGATIVE, POSITIVE, RELATED, UNSURE
from os2e.data.folds import NEVER
from os2e.errors import UserError
from os2e.relevance import RelevanceDetector
from os2e.relevance.baselines import METHODS, fit_baselines, lpboost
from os2e.relevance.candidates import joined, vote
from os2e.relevance.exemplars import Exemplars, with_siblings
from os2e.relevance.grams import Factored, Whole
from os2e.relevance.kernels import chi2_distances
from os2e.relevance.margin import Problem, signs

WIDTHS = (6, 8, 10)


def planted(seed, *, negatives=120, high=6, low=24, positives=12):
    """Three noisy features of a strength: 0 if negative, 1 or 2.3 if related, 3 if positive."""
    rng = np.random.default_rng(seed)
    levels = np.repeat([1, 2, 3, 4], [negatives, low, high, positives])
    strength = np.array([0, 0, 1, 2.3, 3])[levels, None]
    parts = [rng.normal(0, 0.4, (len(levels), w)) + strength / np.sqrt(w) * 1.5 for w in WIDTHS]
    return np.hstack(parts), levels == 4, (levels == 2) | (levels == 3), levels


NOT_KERNELS = ("positive_only_tag_during_fit", "decision_proba_consistency")


@parametrize_with_checks(
    [RelevanceDetector(), RelevanceDetector("precomputed"), RelevanceDetector("linear", kpca=True)],
    expected_failed_checks=lambda estimator: {
        f"check_{name}": "its matrix is no kernel, and is refused"
        for name in NOT_KERNELS * (estimator.kernel == "precomputed")
    },
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kpca", [False, True])
@pytest.mark.parametrize("kernel", ["linear", "rbf", "chi2"])
def test_an_items_score_does_not_depend_on_its_batch(kernel, kpca):
    X, y, _, _ = planted(0)
    X = np.abs(np.tile(X, 5))
    detector = RelevanceDetector(kernel, kpca=kpca).fit(X, y)
    alone = [detector.decision_function(row[None])[0] for row in X]
    assert detector.decision_function(X) == pytest.approx(alone, abs=1e-9)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("bound", "softness"), [(1, 0), (0.03, 0), (1, 0.5)])
def test_the_objective_is_a_general_convex_solvers(seed, bound, softness):
    rng, count, levels = np.random.default_rng(seed), 24, 3 + seed
    points = rng.normal(size=(count, 30)).astype(np.float32) / 5
    known, related = np.where(np.arange(count) < 8, levels, 1), np.arange(5, 14)
    candidates = rng.integers(2, levels, size=(5, len(related)))

    # Eq. 8, with every candidate's (R - 1)n square matrix written out.
    alpha = cvxpy.Variable(count * (levels - 1))
    extended = np.kron(points @ points.T, np.ones((levels - 1,) * 2))
    extended += np.kron(np.ones((count, count)), np.eye(levels - 1))
    norms = []
    for candidate in candidates:
        known[related] = candidate
        y = signs(known, levels).ravel()
        norms.append(cvxpy.quad_form(alpha, cvxpy.psd_wrap(extended * np.outer(y, y))))
    worst = cvxpy.max(cvxpy.hstack(norms)) + softness * cvxpy.sum_squares(alpha)
    limits = [alpha >= 0, alpha <= bound, cvxpy.sum(alpha) == 1]
    expected = -cvxpy.Problem(cvxpy.Minimize(100 * worst), limits).solve() / 200

    for gram in (Whole(points @ points.T), Factored(points, block_size=8)):
        each = np.full(count, float(bound)), np.full(count, float(softness))
        solution = Problem(gram, signs(known, levels), related, *each).solve(
            signs(candidates, levels)
        )
        assert solution.objective == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("options", [{}, {"softness": 0}, {"voting": "held-out"}])
def test_the_objective_never_rises(options):
    falls = []
    for seed in range(3):
        X, y, related, _ = planted(seed)
        X += np.random.default_rng(seed).normal(0, 1, X.shape)  # so that the features disagree
        detector = RelevanceDetector(widths=WIDTHS, **options).fit(X, y, related=related)
        falls.append(np.diff(detector.objectives_, axis=0) / -detector.objectives_[1:])
    assert np.concatenate(falls).max() <= 1e-12
    assert np.concatenate(falls).min() < -1e-4


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_planted_high_relevance_exemplars_are_found(kernel):
    found = []
    for seed in range(5):
        X, y, related, levels = planted(seed)
        detector = RelevanceDetector(kernel, widths=WIDTHS).fit(X, y, related=related)
        assert (detector.levels_ == 3).sum() <= 0.2 * related.sum()
        assert (detector.levels_ == levels)[~related].all()
        found.append([(detector.levels_[levels == level] == 3).mean() for level in (2, 3)])
    wrongly, rightly = np.mean(found, axis=0)
    assert wrongly < 0.02 and rightly > 0.8


def test_candidates_on_a_case_worked_on_paper():
    scores = np.array([5, 9, 1, 7, 0, 2, 3, 4, 6, 8.0])
    voted = vote(scores, levels=4, high_share=0.2, thresholds=4)
    assert voted.tolist() == [[2, 3, 2, 2, 2, 2, 2, 2, 2, 2], [2, 3, 2, 2, 2, 2, 2, 2, 2, 3]]
    assert vote(scores, levels=5, high_share=0.2, thresholds=1).tolist() == [
        [3, 4, 2, 3, 2, 2, 2, 3, 3, 4]
    ]
    assert set(vote(scores, levels=3, high_share=0.2, thresholds=4).ravel()) == {2}
    assert set(vote(scores[:4], levels=4, high_share=0.2, thresholds=4).ravel()) == {2}
    assert joined(voted[1:], [voted]).tolist() == voted[::-1].tolist()


@pytest.mark.parametrize(
    "options", [{}, {"widths": WIDTHS}, {"max_exact_items": 0, "components": 40}, {"kpca": True}]
)
@pytest.mark.parametrize("near_misses", [True, False])
def test_each_path_ranks_new_items(options, near_misses):
    (X, y, related, _), (new, truth, *_) = planted(0), planted(1, high=0)
    kept = near_misses | ~related
    detector = RelevanceDetector(**options).fit(X[kept], y[kept], related=related[kept])
    assert average_precision_score(truth, detector.decision_function(new)) > 0.95


def test_the_linear_path_equals_the_whole_kernel():
    X, y, related, _ = planted(0)
    whole, factored = (
        RelevanceDetector("linear", kpca=True, max_exact_items=limit).fit(X, y, related=related)
        for limit in (1000, 0)
    )
    assert factored.decision_function(X) == pytest.approx(whole.decision_function(X), abs=0.05)


def test_precomputed_kernels_cross_validate_with_their_related_exemplars():
    X, y, related, _ = planted(0, high=0)
    kernels = np.dstack([rbf_kernel(part) for part in np.split(X, np.cumsum(WIDTHS)[:-1], axis=1)])
    detector, params = RelevanceDetector("precomputed"), {"related": related}
    assert cross_val_score(detector, kernels, y, params=params, scoring="roc_auc").min() > 0.95


def test_a_useless_feature_gets_little_weight_and_a_constant_one_does_no_harm():
    X, y, related, _ = planted(0)
    X[:, :6], X[:, 6:14] = np.random.default_rng(0).normal(0, 100, (len(X), 6)), 0
    detector = RelevanceDetector(widths=WIDTHS).fit(X, y, related=related)
    assert detector.feature_weights_[2] > 0.8
    assert average_precision_score(y, detector.decision_function(X)) > 0.9


def test_one_item_under_two_labels_is_an_error_only_for_the_hard_margin():
    X, y, *_ = planted(0, high=0)
    X[0] = X[-1]
    assert average_precision_score(y, RelevanceDetector().fit(X, y).decision_function(X)) > 0.8
    with pytest.raises(UserError, match="hard margin gives w = 0"):
        RelevanceDetector(softness=0).fit(X, y)


def test_a_single_positive_is_enough():
    (X, y, *_), (new, truth, *_) = planted(0, high=0, positives=1), planted(1, high=0)
    scores = RelevanceDetector(widths=WIDTHS).fit(X, y).decision_function(new)
    assert average_precision_score(truth, scores) > 0.9


def test_folds_keep_groups_whole_and_leave_each_fit_a_positive():
    roles = np.repeat([POSITIVE, RELATED, NEGATIVE, UNSURE], [6, 4, 20, 2])
    folds = Exemplars.dealt(roles, np.arange(32) // 2, 3, 0).folds
    assert (folds[::2] == folds[1::2]).all()
    assert sorted(folds[:6:2]) == [0, 1, 2] and set(folds[30:]) == {NEVER}
    assert set(Exemplars.dealt(roles, np.arange(32) // 6, 3, 0).folds[:6]) == {NEVER}


def test_positives_cut_from_one_video_are_held_out_together():
    rng, videos = np.random.default_rng(0), np.arange(40) // 2
    points = (rng.normal(size=(20, 50))[videos] + rng.normal(0, 0.4, (40, 50))).astype(np.float32)
    roles, given = np.where(videos < 8, POSITIVE, NEGATIVE), np.r_[0:39, 0]
    groups = with_siblings(given, roles, [Factored(points), Factored(0 * points)])
    assert (groups[:16:2] == groups[1:16:2]).all() and groups[39] == groups[1]
    assert len(set(groups)) == 8 + 23


def test_chi2_is_scikit_learns():
    rng = np.random.default_rng(0)
    left, right = (rng.random((n, 37)) * (rng.random((n, 37)) < 0.6) for n in (150, 70))
    left[3] = 0
    assert chi2_distances(left, right) == pytest.approx(-additive_chi2_kernel(left, right), 1e-5)
    assert chi2_distances(left) == pytest.approx(-additive_chi2_kernel(left), 1e-5)


def test_baselines_treat_related_exemplars_as_their_names_say():
    X, y, related, levels = planted(0)
    kernels = {"a": rbf_kernel(X[:, :6]), "b": rbf_kernel(X[:, 6:])}
    roles = np.where(y, POSITIVE, related * RELATED)
    found = fit_baselines(
        {name: Whole(kernel) for name, kernel in kernels.items()},
        Exemplars.dealt(roles, np.arange(len(y)), 3, 0),
    )
    assert set(found) == {(m, f) for m in METHODS for f in ("a", "b", "early", "late", "LPBoost")}
    for (method, _), (coefficients, offset, held_out) in found.items():
        scores = (
            sum(k @ own for k, own in zip(kernels.values(), coefficients, strict=True)) + offset
        )
        assert np.corrcoef(scores, held_out)[0, 1] > 0.6
        assert coefficients[:, related].any() == ("-" in method)
        if "-" in method:
            assert (np.median(scores[levels == 2]) > 0) == method.endswith("-pos")


def test_lpboost_drops_noise():
    rng, positive = np.random.default_rng(0), np.arange(200) < 40
    scores = np.c_[rng.normal(size=200), 2 * positive + rng.normal(0, 0.2, 200)]
    assert lpboost(scores, positive) == pytest.approx([0, 1], abs=0.1)
