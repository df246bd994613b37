"""The recipe of `os2e detect`: each job's slice of the settings, and what it reads."""

import math
from typing import Any

from os2e.components.detection.baselines import Baselines
from os2e.components.detection.codebook import Codebook
from os2e.components.detection.evaluate import Evaluate
from os2e.components.detection.features import ClipFeatures, GivenFeatures
from os2e.components.detection.ingest import Ingest
from os2e.components.detection.kernels import Kernels
from os2e.components.detection.learn import Learn
from os2e.components.detection.name_scores import ScoreNames
from os2e.components.detection.package import Package
from os2e.components.names import EmbedNames
from os2e.components.publish import Publish
from os2e.components.source import BuildSource
from os2e.data.labels import file_names
from os2e.data.vectors import feature_name
from os2e.features.settings import MOTION, ClipSettings
from os2e.pipeline.detection_inputs import clip_settings, events_of, find_inputs
from os2e.pipeline.recipes import Recipe, RunInputs, content_digest, listing_digest
from os2e.planning.planner import Planner
from os2e.settings.detection import DetectionSettings


def plan_jobs(planner: Planner, settings: DetectionSettings, inputs: RunInputs) -> None:
    """Plan a whole run."""
    events, descriptions = events_of(inputs.parts["train"], settings)
    clips = None if inputs.feature_files else clip_settings(inputs.parts["train"], settings.clips)
    extractors, features, datasets = _plan_extractors(planner, settings, inputs, clips), {}, {}
    for part, listing in inputs.parts.items():
        content, trained = content_digest(listing), part == "train"
        if clips:
            device = settings.device if inputs.networks else "cpu"
            stage = ClipFeatures(**extractors, part=part, content=content, device=device)
            features[part] = planner.add(stage, part, task="", items=len(listing), int8=clips.int8)
        else:
            given = GivenFeatures(part=part, content=content, files=inputs.feature_files[part])
            features[part] = planner.add(given, part, task="")
        ingest = Ingest(
            part=part,
            features=features[part],
            content=listing_digest(listing),
            max_unreadable=settings.max_unreadable if trained and listing.events else 1,
            events=listing.events if trained else None,
        )
        datasets[part] = planner.add(ingest, part)

    if clips:
        names = [*inputs.networks, *[MOTION] * (MOTION in clips.features), *clips.bags]
    else:
        names = list(map(feature_name, inputs.feature_files["train"]))
    train, spaces, learnt, baselines = datasets["train"], {}, {}, {}
    for name, short in zip(names, file_names(names), strict=True):
        kernels = Kernels(
            dataset=train, features=features["train"], feature=name, kernel=settings.kernel
        )
        spaces[short] = planner.add(kernels, short)
    embedded, scored = {}, {}
    for stream, network in inputs.networks.items():
        if network.traits.reads_text and settings.learner.blend:
            embed = EmbedNames(network=network, events=events, descriptions=descriptions)
            embedded[stream] = planner.add(embed, stream)
            score = ScoreNames(
                dataset=train,
                features=features["train"],
                source=extractors["sources"][stream],
                names=embedded[stream],
                stream=stream,
            )
            scored[stream] = planner.add(score, stream)
    shared: dict[str, Any] = {"dataset": train, "spaces": spaces, "features": names}
    for event, short in zip(events, file_names(events), strict=True):
        problem = shared | {"event": event, "folds": settings.learner.folds, "seed": settings.seed}
        problem["stored"] = features["train"]
        learnt[short] = planner.add(Learn(**problem, names=scored, learner=settings.learner), short)
        baselines[short] = planner.add(Baselines(**problem), short)

    bundle = planner.add(
        Package(**shared, **extractors, learnt=learnt, names=embedded, events=events)
    )
    planner.add(
        Evaluate(
            package=bundle,
            parts=datasets,
            features=features,
            spaces=spaces,
            learnt=learnt,
            baselines=baselines,
        )
    )
    planner.add(Publish(package=bundle))


def _plan_extractors(
    planner: Planner, settings: DetectionSettings, inputs: RunInputs, clips: ClipSettings | None
) -> dict[str, Any]:
    """The fields that say how a clip becomes features: its networks, codebooks and settings."""
    train, sources, codebooks = inputs.parts["train"], {}, {}
    for name, network in inputs.networks.items():
        sources[name] = planner.add(BuildSource(network=network, more_names=[]), name, int8=True)
    for bag in clips.bags if clips else ():
        codebook = Codebook(
            content=content_digest(train), bag=bag, words=settings.clips.words, seed=settings.seed
        )
        codebooks[bag] = planner.add(codebook, bag)
    return {"sources": sources, "codebooks": codebooks, "clips": clips}


def loop_tasks(settings: DetectionSettings, shards: int) -> dict[str, float]:
    """The events are not known before the data is listed."""
    return {"responses": shards + (shards > 1), "learn": math.inf}


DETECTION = Recipe(
    "os2e-detect",
    DetectionSettings,
    (
        BuildSource,
        EmbedNames,
        Codebook,
        ClipFeatures,
        Ingest,
        Kernels,
        ScoreNames,
        Learn,
        Baselines,
        Package,
        Evaluate,
        Publish,
    ),
    find_inputs,
    plan_jobs,
    loop_tasks,
)
