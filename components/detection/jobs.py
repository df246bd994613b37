"""The jobs of the detection pipeline: each one's slice of the settings, and what it reads."""

from os2e.components import source
from os2e.components.detection import codebook, features, ingest, kernels, learn, package
from os2e.components.detection.materials import Materials
from os2e.components.jobs import Job
from os2e.components.keys import digest
from os2e.components.planner import Planner, grouped
from os2e.data.collection import Collection, Part, file_names
from os2e.settings.detection import DetectionSettings


def plan_jobs(planner: Planner, settings: DetectionSettings, materials: Materials) -> None:
    names, events = materials.features, materials.parts["train"].events
    describing = _plan_describers(planner, settings, materials)
    parts = {p: _plan_part(planner, p, settings, materials, describing) for p in materials.parts}

    train, spaces = parts["train"], {}
    shared = settings.model_dump(include={"kernel", "max_unreadable"})
    for name, short in zip(names, file_names(names), strict=True):
        config = kernels.Config(feature=name, features=names, events=events, **shared)
        spaces[f"kernels/{short}"] = planner.add(f"kernels/{short}", config, train)

    learnt, rivals, inputs = {}, {}, train | spaces
    for event, short in zip(events, file_names(events), strict=True):
        task = learn.Task(
            event=event, features=names, folds=settings.learner.folds, seed=settings.seed
        )
        learning = learn.Config(task=task, learner=settings.learner)
        learnt[f"learn/{short}"] = planner.add(f"learn/{short}", learning, inputs)
        rivals[f"baselines/{short}"] = planner.add(f"baselines/{short}", task, inputs)

    # The bundle reads nothing of the test items.
    packaging = package.Config(events=events, features=names, clips=materials.clips)
    bundle = planner.add("package", packaging, train | spaces | learnt | describing)
    test = grouped("test", parts.get("test", {}))
    planner.add("evaluate", inputs={"package": bundle} | train | test | spaces | learnt | rivals)
    planner.add("publish", inputs={"package": bundle})


def _plan_describers(
    planner: Planner, settings: DetectionSettings, materials: Materials
) -> dict[str, Job]:
    """The networks and codebooks that turn a clip into features."""
    if not materials.clips:
        return {}
    jobs, train = [], materials.parts["train"]
    for stream in settings.streams:
        files = materials.weights[stream.name]
        identity = source.Config(source=stream.source, files=files, more_names=[])
        jobs.append(planner.add(f"source/{stream.name}", identity))
    for bag in materials.clips.bags:
        words, content = materials.clips.words, _content(train)
        config = codebook.Config(content=content, bag=bag, words=words, seed=settings.seed)
        jobs.append(planner.add(f"codebook/{bag}", config, files=ingest.files_for(train)))
    return {job.name: job for job in jobs}


def _plan_part(
    planner: Planner,
    part: Part,
    settings: DetectionSettings,
    materials: Materials,
    describing: dict[str, Job],
) -> dict[str, Job]:
    collection = materials.parts[part]
    files = ingest.files_for(collection)
    placeless = collection.model_dump(exclude={"items": {"__all__": {"location"}}})
    labels = planner.add(f"ingest/{part}", ingest.Config(content=digest(placeless)), files=files)
    config = features.Config(
        content=_content(collection),
        features=materials.features,
        files=materials.files[part],
        clips=materials.clips,
        device=settings.device if materials.weights else "cpu",
    )
    size = len(collection.items) if materials.clips else 0
    featured = planner.add(f"features/{part}", config, describing, files=files, photos=size)
    return {"labels": labels, "features": featured}


def _content(collection: Collection) -> str:
    """Without the labels, so that a label changed in a table recomputes no feature."""
    return digest([item.digest or item.path for item in collection.items])
