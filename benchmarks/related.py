"""What related exemplars are worth, with 5 positives an event and a neighbouring event as related.

    python benchmarks/related.py wider61

Each seed draws the positives anew. All the neighbour's training photos are related, and those of
every other event negative. On the test photos the neighbour counts as negative.
"""

import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy import stats
from sklearn.metrics import average_precision_score
from threadpoolctl import threadpool_limits

from os2e.backbones.sources import build_source
from os2e.data.dataset import NEGATIVE, POSITIVE, RELATED, UNSURE
from os2e.features.clips import ClipExtractor
from os2e.parallel import THREADS
from os2e.pipeline.presets import preset_named
from os2e.relevance.baselines import fit_baselines
from os2e.relevance.exemplars import Exemplars, with_siblings
from os2e.relevance.learning import learn
from os2e.relevance.spaces import Space
from os2e.settings.detection import DetectionSettings
from os2e.settings.layers import resolve

from labelled import Dataset, read_dataset

SEEDS, POSITIVES = 10, 5
# Model-labelled, from the events' names alone and before any measurement. Each is used both ways.
NEIGHBOURS = [
    ("Parade", "People_Marching"),
    ("Demonstration", "Riot"),
    ("Soldier_Patrol", "Soldier_Drilling"),
    ("Award_Ceremony", "Ceremony"),
    ("Football", "Soccer"),
    ("Interview", "Press_Conference"),
    ("Group", "Family_Group"),
    ("Festival", "Celebration_Or_Party"),
    ("Handshaking", "Greeting"),
    ("Traffic", "Car_Accident"),
    ("Gymnastics", "Aerobics"),
    ("Cheering", "Sports_Fan"),
]
SETTINGS = resolve(DetectionSettings, preset_named("quick", DetectionSettings))


def kernels(data: Dataset) -> tuple[dict, np.ndarray]:
    """Each network's kernel among the training photos, and from the test photos to those."""
    with TemporaryDirectory() as scratch:
        sources = {stream.name: Path(scratch, stream.name) for stream in SETTINGS.streams}
        for stream in SETTINGS.streams:
            sources[stream.name].mkdir()
            build_source(stream.source).save(sources[stream.name])
        extractor = ClipExtractor(SETTINGS.clips, sources, {}, "auto")
        files = [(file, None) for file in data.train.files + data.test.files]
        found = list(extractor.describe(files, list(sources)))
    grams, across = {}, []
    for name in sources:
        values = np.array([each[name].mean(axis=0) for each in found])
        train, test = np.split(values, [len(data.train.files)])
        space = Space.fitted(train, SETTINGS.kernel, np.zeros(len(train), dtype=bool))
        grams[name] = space.gram
        across.append(space.kernel(space.kernel.prepared(test), space.basis))
    return grams, np.hstack(across)


def main(folder: Path) -> None:
    data = read_dataset(folder)
    events, labels = [name.partition("--")[2] for name in data.events], data.train.labels
    grams, across = kernels(data)

    def precisions(seed: int, event: int, neighbour: int) -> dict[str, float]:
        roles = np.select([labels == event, labels == neighbour], [UNSURE, RELATED], NEGATIVE)
        own = np.random.default_rng([seed, event]).permutation(np.flatnonzero(labels == event))
        roles[own[:POSITIVES]] = POSITIVE
        groups = with_siblings(np.arange(len(roles)), roles, grams.values())
        exemplars = Exemplars.dealt(roles, groups, SETTINGS.learner.folds, seed)
        unrelated = exemplars._replace(roles=np.where(roles == RELATED, UNSURE, roles))
        ours = learn(grams, exemplars, SETTINGS.learner)
        scorers = {
            "ours": ours.fusion,
            **{f"ours/{name}": scorer for name, scorer in zip(grams, ours.features, strict=True)},
            "ours, without related": learn(grams, unrelated, SETTINGS.learner).fusion,
            **{"/".join(method): s for method, s in fit_baselines(grams, exemplars).items()},
        }
        return {
            name: average_precision_score(
                data.test.labels == event, across @ s.coefficients.ravel()
            )
            for name, s in scorers.items()
        }

    pairs = [[events.index(name) for name in pair] for pair in NEIGHBOURS]
    pairs += [pair[::-1] for pair in pairs]
    maps = defaultdict(list)
    with threadpool_limits(1), ThreadPoolExecutor(THREADS) as pool:
        for seed in range(SEEDS):
            found = list(pool.map(precisions, [seed] * len(pairs), *zip(*pairs, strict=True)))
            for name in found[0]:
                maps[name].append(np.mean([each[name] for each in found]))
            print(f"seed {seed}: {maps['ours'][-1]:.1%}", flush=True)

    print(f"\nmAP over {len(pairs)} events, and ours as a multiple; 95% intervals over the seeds")
    for name, each in sorted(maps.items(), key=lambda pair: -np.mean(pair[1])):
        ratios = np.divide(maps["ours"], each)
        print(f"{name:24} {with_interval(100 * np.array(each), 1)}   {with_interval(ratios, 3)}")


def with_interval(values: np.ndarray, digits: int) -> str:
    mean, reach = values.mean(), stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return f"{mean:.{digits}f} ({mean - reach:.{digits}f} to {mean + reach:.{digits}f})"


if __name__ == "__main__":
    main(Path(sys.argv[1]))
