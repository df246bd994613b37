"""The χ² kernel and the learner beside their peers, and detection at scale.

    python benchmarks/learner.py med10 [chi2] [mkl] [growth] [scale]

The folder holds TRN_JudgementMD.csv, places.npz and resnet50.npz.
"""

import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from os2e.data.dataset import POSITIVE, RELATED
from os2e.data.detection import read_exemplars
from os2e.data.ids import matches
from os2e.data.vectors import read_vectors

from command import OS2E, home
from turns import show, take_turns

LEVELS, CANDIDATES, RIDGE = 4, 8, 1.0


def os2e_chi2() -> Callable[[np.ndarray], list]:
    from os2e.relevance.kernels import chi2_distances

    chi2_distances(np.ones((2, 2)))
    return lambda rows: [np.exp(-chi2_distances(rows))]


def sklearn_chi2() -> Callable[[np.ndarray], list]:
    from sklearn.metrics.pairwise import chi2_kernel

    return lambda rows: [chi2_kernel(rows)]


def chi2(folder: Path) -> None:
    rows = read_vectors(str(folder / "places.npz")).values.astype(np.float32)
    rows /= rows.sum(axis=1, keepdims=True)
    results = take_turns({"os2e": os2e_chi2, "scikit-learn": sklearn_chi2}, [rows])
    (theirs,) = results["scikit-learn"].answers

    def quality(found: list) -> str:
        return f"differs by at most {np.abs(found[0] - theirs).max():.0e}"

    show(f"The χ² kernel of {rows.shape}", results, len(rows), quality)


def os2e_mkl() -> Callable[[tuple], list]:
    from os2e.relevance.grams import Whole
    from os2e.relevance.margin import Problem, signs

    def solve(problem: tuple) -> list:
        kernel, levels, related = problem
        labels, ones = signs(levels, LEVELS), np.ones(len(kernel))
        posed = Problem(Whole(kernel), labels[0], related, ones, RIDGE * ones)
        return [posed.solve(labels[:, related]).objective]

    solve((np.eye(3, dtype=np.float32), np.array([[1, 2, 4], [1, 3, 4]]), np.array([1])))
    return solve


def plain_mkl() -> Callable[[tuple], list]:
    """The same steps on d, with a dense matrix a candidate and libsvm's one-class solver for α."""
    import scipy.optimize
    from sklearn.svm import OneClassSVM

    from os2e.relevance.margin import signs

    def solve(problem: tuple) -> list:
        kernel, levels, _ = problem
        labels = signs(levels, LEVELS).reshape(len(levels), -1)
        extended = np.kron(kernel, np.ones((LEVELS - 1,) * 2))
        extended += np.kron(np.ones_like(kernel), np.eye(LEVELS - 1))
        ridge = RIDGE * np.eye(len(extended))
        bases = np.array([extended * np.outer(y, y) + ridge for y in labels])
        scale = []

        def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
            svm = OneClassSVM(kernel="precomputed", nu=1 / len(extended), tol=1e-5)
            svm.fit(np.tensordot(weights, bases, axes=1))
            alpha, held = svm.dual_coef_[0], np.ix_(svm.support_, svm.support_)
            slopes = np.array([-alpha @ base[held] @ alpha / 2 for base in bases])
            scale[:] = scale or [-weights @ slopes]
            return weights @ slopes / scale[0], slopes / scale[0]

        best = scipy.optimize.minimize(
            objective,
            np.full(len(bases), 1 / len(bases)),
            jac=True,
            method="SLSQP",
            bounds=[(0, 1)] * len(bases),
            constraints=scipy.optimize.LinearConstraint(np.ones(len(bases)), 1, 1),
            options={"ftol": 1e-5},
        )
        return [best.fun * scale[0]]

    return solve


def mkl(folder: Path) -> None:
    from os2e.relevance.candidates import vote
    from os2e.relevance.kernels import Kernel
    from os2e.relevance.settings import KernelSettings

    with home():
        table = str(folder / "TRN_JudgementMD.csv")
        parts = read_exemplars(table, None, background=None, needs_files=False, max_unreadable=0)
    train = parts["train"]
    ids, values = read_vectors(str(folder / "resnet50.npz"))
    rows = values[matches([item.path for item in train.items], ids)]
    fitted = Kernel.fitted(rows, KernelSettings())
    kernel, rng, problems = fitted(fitted.prepared(rows)), np.random.default_rng(0), []
    for roles in train.roles(train.events).T:
        related = np.flatnonzero(roles == RELATED)
        levels = np.tile(np.where(roles == POSITIVE, LEVELS, 1), (CANDIDATES, 1))
        for candidate in levels:  # the cap is raised, or an event with 3 near misses had no choice
            scores = rng.random(len(related))
            candidate[related] = vote(scores, levels=LEVELS, high_share=0.5, thresholds=1)[0]
        problems.append((kernel, levels, related))
    results = take_turns({"os2e": os2e_mkl, "plain MKL over libsvm": plain_mkl}, problems)
    theirs = np.array(results["plain MKL over libsvm"].answers)

    def quality(found: list) -> str:
        return f"objectives differ by at most {np.abs(found / theirs - 1).max():.0e}"

    show(f"Eq. 10 on {len(rows)} clips and {CANDIDATES} candidates", results, len(theirs), quality)


def drawn(count: int, widths: tuple[int, ...]) -> tuple[list[np.ndarray], np.ndarray]:
    """Noisy non-negative features; 1.5% of the items are positive (0), and as many related (1)."""
    rng, kinds = np.random.default_rng(0), np.arange(count) % 66
    hidden = rng.standard_normal((count, 64), dtype=np.float32)
    hidden[:, 0] += np.select([kinds == 0, kinds == 1], [3, 1.5 + hidden[:, 1] / 2])
    seen = (hidden + rng.standard_normal(hidden.shape, dtype=np.float32) / 2 for _ in widths)
    mixes = (rng.standard_normal((64, width), dtype=np.float32) for width in widths)
    return [(s @ m).clip(min=0).astype(np.float16) for s, m in zip(seen, mixes, strict=True)], kinds


def growth(folder: Path) -> None:
    from os2e.relevance import RelevanceDetector

    print("\nThe linear path, on 512 components of 3 drawn features")
    for count in (1000, 10_000, 40_000):
        parts, kinds = drawn(count, (128,) * 3)
        detector = RelevanceDetector(widths=(128,) * 3, max_exact_items=0, components=512)
        start = time.process_time()
        detector.fit(np.hstack(parts), kinds == 0, related=kinds == 1)
        print(f"  {count:6} items {time.process_time() - start:6.1f} s of CPU", flush=True)


def write_drawn(folder: Path) -> list:
    parts, kinds = drawn(42_000, (4096, 2048, 1401))
    for place, values in enumerate(parts):
        np.savez(folder / f"{place}.npz", ids=np.arange(len(kinds)), features=values)
    labels = {0: "E,positive", 1: "E,related"}
    lines = [
        f"{i},{labels.get(kind, 'NULL,NULL')},{'train' if i < 10_000 else 'test'}\n"
        for i, kind in enumerate(kinds)
    ]
    (folder / "labels.csv").write_text("id,event,relevance,split\n" + "".join(lines))
    return []


def detect_drawn(folder: Path) -> list:
    features = (word for file in sorted(folder.glob("*.npz")) for word in ("--features", file))
    with home(fresh=True):
        subprocess.run([OS2E, "detect", folder / "labels.csv", *features], check=True)
    return []


def scale(folder: Path) -> None:
    with TemporaryDirectory() as scratch:
        take_turns({"": partial(partial, write_drawn)}, [Path(scratch)])
        result = take_turns({"": partial(partial, detect_drawn)}, [Path(scratch)])[""]
    (seconds,), _, peak_mb = result
    print(f"\n10,000 training and 32,000 test items: {seconds:.0f} s, {peak_mb:.0f} MB")


ROWS = {row.__name__: row for row in (chi2, mkl, growth, scale)}

if __name__ == "__main__":
    for name in sys.argv[2:] or ROWS:
        ROWS[name](Path(sys.argv[1]).resolve())
