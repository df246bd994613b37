"""What names and related exemplars are worth, with 5 positives an event.

    python benchmarks/related.py wider61

Each seed draws the positives anew, and the event's other training photos are left out. There are
two studies. In `neighbour`, all of a neighbouring event's training photos are related. In `mixed`,
up to 10 of the event's own, 10 of the neighbour's and 10 others are, unmarked. Every other
training photo is a negative, and on the test photos so is the neighbour.
"""

import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from safetensors.numpy import save_file
from scipy import stats
from sklearn.metrics import average_precision_score
from threadpoolctl import threadpool_limits

from os2e.backbones import int8
from os2e.backbones.card import stored_words
from os2e.backbones.engine import RANGES
from os2e.backbones.sources import build_source
from os2e.data.dataset import NEGATIVE, POSITIVE, RELATED, UNSURE, Dataset, Item
from os2e.features.clips import ClipExtractor
from os2e.features.filling import StoredFeatures, Writer, fill
from os2e.features.store import FeatureStore
from os2e.features.stretches import Tiling
from os2e.parallel import THREADS
from os2e.pipeline.presets import preset_named
from os2e.relevance.baselines import fit_baselines
from os2e.relevance.blend import blended
from os2e.relevance.exemplars import Exemplars, Scorer, with_siblings
from os2e.relevance.familiarity import fit_familiarity, penalty
from os2e.relevance.learning import learn
from os2e.relevance.names import NameHead
from os2e.relevance.spaces import Space
from os2e.settings.detection import DetectionSettings
from os2e.settings.layers import resolve
from os2e.transfer.prompts import zero_shot_weights

from command import home
from labelled import read_dataset

SEEDS, POSITIVES, EACH_KIND = 3, 5, 10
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
TREATMENTS = {"left out": UNSURE, "as positives": POSITIVE, "as negatives": NEGATIVE}


class Photos(NamedTuple):
    """Arrays of the training photos, and then of the test photos."""

    events: list[str]
    labels: tuple[np.ndarray, np.ndarray]
    grams: dict
    across: np.ndarray
    """The kernels from the test photos to the training photos, side by side."""
    names: list[np.ndarray]
    """Every event's name scores: (photos, events, streams)."""
    lone_names: list[np.ndarray]
    """The same, if no other event's name is known."""


def encoded(folder: Path) -> Photos:
    data, grams, across, names, lone = read_dataset(folder), {}, [], [], []
    items = Dataset(items=[Item(f, location=f) for f in data.train.files + data.test.files])
    items, writer, split = items.digested(), Writer(FeatureStore()), [len(data.train.files)]
    with TemporaryDirectory() as scratch:
        sources = {stream.name: Path(scratch, stream.name) for stream in SETTINGS.streams}
        for stream in SETTINGS.streams:
            sources[stream.name].mkdir()
            (source := build_source(stream.source)).save(sources[stream.name])
            if ranges := int8.fixed_ranges(source):
                save_file(ranges, sources[stream.name] / RANGES)
        stills = SETTINGS.clips.model_copy(update={"features": ()})
        found = fill(writer, ClipExtractor(stills, sources, {}, "auto"), items.items, sources)
        words = {name: stored_words(at) for name, at in sources.items()}
    for name, source in ((stream.name, stream.source) for stream in SETTINGS.streams):
        values = Tiling.of(StoredFeatures(writer.store, found), items.digests()).matrix(name)
        train, test = np.split(values, split)
        space = Space.fitted(train, SETTINGS.kernel, np.zeros(len(train), dtype=bool))
        grams[name] = space.gram
        across.append(space.kernel(space.kernel.prepared(test), space.basis))
        weights = zero_shot_weights(source, data.events, {})
        names.append(NameHead(weights, words[name]).scores(values))
        lone.append(np.hstack([NameHead(w[None], words[name]).scores(values) for w in weights]))
    return Photos(
        [name.partition("--")[2] for name in data.events],
        (data.train.labels, data.test.labels),
        grams,
        np.hstack(across),
        *(np.split(np.dstack(each), split) for each in (names, lone)),
    )


def drawn_roles(
    labels: np.ndarray, study: str, seed: int, event: int, neighbour: int
) -> np.ndarray:
    rng, roles = np.random.default_rng([seed, event]), np.where(labels == event, UNSURE, NEGATIVE)
    kinds = labels == event, labels == neighbour, ~np.isin(labels, (event, neighbour))
    own, near, far = (rng.permutation(np.flatnonzero(kind)) for kind in kinds)
    roles[own[:POSITIVES]] = POSITIVE
    mixed = np.concatenate([rows[:EACH_KIND] for rows in (own[POSITIVES:], near, far)])
    roles[mixed if study == "mixed" else near] = RELATED
    return roles


def precisions(photos: Photos, study: str, seed: int, pair: list[int]) -> dict[str, float]:
    grams, kernels, event = photos.grams, list(photos.grams.values()), pair[0]
    roles = drawn_roles(photos.labels[0], study, seed, *pair)
    groups = with_siblings(np.arange(len(roles)), roles, kernels)
    exemplars = Exemplars.dealt(roles, groups, SETTINGS.learner.folds, seed)

    def tested(scorer: Scorer) -> np.ndarray:
        return photos.across @ scorer.coefficients.ravel().astype(np.float32)

    names = {
        "os2e": [each[:, event] for each in photos.names],
        "os2e, no names": [each[:, event, :0] for each in photos.names],
    }
    scores = {"/".join(m): tested(s) for m, s in fit_baselines(grams, exemplars).items()}
    scores["the name alone"] = names["os2e"][1].mean(axis=1)
    doubt = penalty(tested(fit_familiarity(kernels, np.ones(len(kernels), bool), exemplars)))
    treatments = TREATMENTS if study == "mixed" else {"left out": UNSURE}
    for treatment, role in ({"": RELATED} | treatments).items():
        treated = exemplars._replace(roles=np.where(roles == RELATED, role, roles))
        learnt, lone = learn(grams, treated, SETTINGS.learner), {}
        if not treatment:
            scores["the paper's learner"] = tested(learnt.fusion)
            lone = {"os2e, no other event's name": [n[:, event] for n in photos.lone_names]}
        for title, (train, test) in (names | lone).items():
            blend = blended(kernels, train, treated, learnt.features)
            title += f"; related {treatment}" * bool(treatment)
            scores[title] = tested(blend.scorer) + test @ blend.name_weights - doubt
    return {k: average_precision_score(photos.labels[1] == event, s) for k, s in scores.items()}


def main(folder: Path) -> None:
    photos = encoded(folder)
    pairs = [[photos.events.index(name) for name in pair] for pair in NEIGHBOURS]
    pairs += [pair[::-1] for pair in pairs]
    for study in ("mixed", "neighbour"):
        maps = defaultdict(list)
        with threadpool_limits(1), ThreadPoolExecutor(THREADS) as pool:
            for seed in range(SEEDS):
                found = list(pool.map(partial(precisions, photos, study, seed), pairs))
                for name in found[0]:
                    maps[name].append(np.mean([each[name] for each in found]))
                print(f"{study}, seed {seed}: {maps['os2e'][-1]:.1%}", flush=True)
        print(
            f"\n{study}: mAP over {len(pairs)} events, and os2e's as a multiple, with and without"
        )
        print("names. The 95% intervals are over the seeds.")
        for name, each in sorted(maps.items(), key=lambda pair: -np.mean(pair[1])):
            ratios = (np.divide(maps[ours], each) for ours in ("os2e", "os2e, no names"))
            cells = with_interval(100 * np.array(each), 1), *(with_interval(r, 3) for r in ratios)
            print(f"{name:38}", *cells, sep="   ", flush=True)


def with_interval(values: np.ndarray, digits: int) -> str:
    mean, reach = values.mean(), stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return f"{mean:.{digits}f} ({mean - reach:.{digits}f} to {mean + reach:.{digits}f})"


if __name__ == "__main__":
    with home():
        main(Path(sys.argv[1]))
