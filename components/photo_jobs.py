"""The jobs of the photo pipeline: each one's slice of the settings, and what it reads."""

from collections import Counter
from dataclasses import dataclass, field

from os2e.components import (
    baselines,
    evaluate,
    finetune,
    fuse,
    infer,
    ingest,
    package,
    probe,
    responses,
    select,
    source,
)
from os2e.components.jobs import Job
from os2e.components.materials import Materials, Photos
from os2e.components.planner import Planner, grouped
from os2e.data.listing import Listing
from os2e.data.settings import Split
from os2e.settings.schema import Settings, StreamSettings

_FROZEN = "frozen"


@dataclass
class _Planned:
    """Jobs by their group of inputs, then by "STREAM" or "STREAM/BRANCH"."""

    groups: dict[str, dict[str, Job]] = field(default_factory=dict)

    def keep(self, group: str, name: str, job: Job) -> Job:
        self.groups.setdefault(group, {})[name] = job
        return job

    def inputs(self, *groups: str) -> dict[str, Job]:
        found = (grouped(group, self.groups.get(group, {})) for group in groups)
        return {role: job for jobs in found for role, job in jobs.items()}


def plan_jobs(planner: Planner, settings: Settings, materials: Materials) -> None:
    parts = materials.parts
    if any(photo.split == "val" for photo in parts["train"].listed):  # the user's own judge alone
        training = settings.training.model_copy(update={"folds": 1})
        settings = settings.model_copy(update={"training": training})
    packs = {
        name: _ingest(planner, name, part, settings, splits=name == "train", alone=len(parts) == 1)
        for name, part in parts.items()
    }
    planned = _Planned()
    for stream in settings.streams:
        _plan_stream(planner, planned, stream, settings, materials, packs)

    train = {"train": packs["train"]}
    both = {**train, "test": packs.get("test", packs["train"])}
    svms = planner.add(
        "baselines",
        baselines.Config(seed=settings.seed, background=settings.background),
        both | planned.inputs("responses", "test-responses", "select"),
    )
    # The bundle reads neither the pack of the user's test photos nor anything made from it.
    tuned = [f"{s.name}/{regime}" for s in settings.streams for regime in settings.regimes_of(s)]
    fusing = fuse.Config(fusion=settings.fusion, tuned=tuned)
    fused = planner.add("fuse", fusing, train | planned.inputs("val"))
    bundle = planner.add(
        "package",
        package.Config(
            package=settings.package,
            inference=settings.inference,
            ridge=settings.fusion.ridge,
            background=settings.background,
            short_side_px=settings.photos.short_side_px,
            trained_blocks={stream.name: stream.trained_blocks for stream in settings.streams},
        ),
        {**train, "fuse": fused}
        | planned.inputs("source", "responses", "select", "networks", "val"),
        int8=_tries_int8(settings),
    )
    planner.add(
        "evaluate",
        evaluate.Config(
            fusion=settings.fusion, unlisted=materials.unlisted, cpu_only=settings.device == "cpu"
        ),
        {**both, "package": bundle, "baselines": svms}
        | planned.inputs("auxiliary", "select", "networks", "val", "test"),
        int8=_tries_int8(settings),
    )
    planner.add("publish", inputs={"package": bundle})


def _tries_int8(settings: Settings) -> bool:
    return "int8" in settings.package.shortcuts and not settings.inference.exact


def _ingest(
    planner: Planner,
    name: str,
    photos: Photos,
    settings: Settings,
    *,
    splits: bool = False,
    alone: bool = False,
) -> Job:
    config = ingest.Config(
        content=photos.content,
        photos=settings.photos,
        split=settings.split if splits else None,
        make_test=alone,
    )
    return planner.add(f"ingest/{name}", config, files=ingest.files_for(photos.listed))


def _plan_stream(
    planner: Planner,
    planned: _Planned,
    stream: StreamSettings,
    settings: Settings,
    materials: Materials,
    packs: dict[str, Job],
) -> None:
    name, blocks = stream.name, stream.trained_blocks
    auxiliary = materials.auxiliary.get(name)
    has_words = stream.source.kind == "vocabulary"
    joining = Listing(auxiliary.listed).events if auxiliary and has_words else []
    identity = source.Config(
        source=stream.source, files=materials.weights[name], more_names=joining
    )
    network = planned.keep("source", name, planner.add(f"source/{name}", identity))

    looking = responses.Config(
        views=settings.response_views,
        trained_blocks=blocks,
        cache=settings.training.crops == "cached",
        exact=settings.inference.exact,
        int8=settings.response_views.grid > 1 and "int8" in settings.package.shortcuts,
        device=settings.device,
    )
    seen, int8 = {}, looking.int8 and _tries_int8(settings)
    for part, pack in packs.items():
        inputs = {"source": network, "photos": pack}
        task, size = f"responses/{name}", len(materials.parts[part].listed)
        read = inputs | ({"train": packs["train"]} if int8 and part == "test" else {})
        job = planner.add(f"{task}/{part}", looking, read, task=task, photos=size, int8=int8)
        seen[part] = {**inputs, "responses": job}
    train, test = seen["train"], seen.get("test", seen["train"])
    planned.keep("responses", name, train["responses"])
    planned.keep("test-responses", name, test["responses"])

    choosing = select.Config(
        concepts=stream.concepts,
        diversity=settings.diversity,
        random_seed=settings.seed if settings.selection == "random" else None,
    )
    selected = planned.keep("select", name, planner.add(f"select/{name}", choosing, train))
    probing = probe.Config(
        text=identity if has_words else None,
        descriptions=settings.descriptions if has_words else {},
        folds=settings.training.folds,
        refit=settings.training.refit,
        softened=settings.training.head == "softened",
        seed=settings.seed,
    )
    branches = {_FROZEN: planner.add(f"probe/{name}", probing, train)}

    for regime in settings.regimes_of(stream):
        inputs = train | ({"probe": branches[_FROZEN]} if settings.training.head != "fresh" else {})
        if regime == "knowledge":
            coded = {"responses": train["responses"], "select": selected}
            inputs |= {"select": selected, "codes": planner.add(f"soft-codes/{name}", inputs=coded)}
        if regime == "data" and auxiliary:
            photos = _ingest(planner, f"auxiliary/{name}", auxiliary, settings)
            inputs |= {"select": selected, "auxiliary": planned.keep("auxiliary", name, photos)}
        training = finetune.Config(
            regime=regime,
            weight={"knowledge": stream.alpha, "data": stream.beta}.get(regime, 0),
            training=settings.training_of(stream),
            learning_rate=stream.learning_rate,
            trained_blocks=blocks,
            views=settings.response_views,
            seed=settings.seed,
            device=settings.device,
        )
        branches[regime] = planner.add(f"finetune/{name}/{regime}", training, inputs)

    scored: dict[Split, dict[str, Job]] = {"val": train, "test": test}
    sizes = _expected_sizes(materials, settings)
    for branch, trained in branches.items():
        planned.keep("networks", f"{name}/{branch}", trained)
        task = f"infer/{name}/{branch}"
        for split, photos_seen in scored.items():
            scoring = infer.Config(
                stream=name,
                split=split,
                inference=settings.inference,
                trained_blocks=blocks,
                device=settings.device,
                unpooled=settings.inference.views.grid > 1 and not settings.inference.exact,
            )
            inputs = {**photos_seen, "networks": trained}
            job = planner.add(f"{task}/{split}", scoring, inputs, task=task, photos=sizes[split])
            planned.keep(split, f"{name}/{branch}", job)


def _expected_sizes(materials: Materials, settings: Settings) -> dict[Split, int]:
    """About how many photos each split will hold once they are read, to choose its shards by."""
    given = Counter(photo.split for part in materials.parts.values() for photo in part.listed)
    shares: dict[Split, float] = {"val": settings.split.val, "test": settings.split.test}
    return {split: given[split] or int(share * given.total()) for split, share in shares.items()}
