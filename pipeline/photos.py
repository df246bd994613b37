"""The recipe of `os2e run`: each job's slice of the settings, and what it reads."""

from typing import Any

from os2e.backbones.views import CENTRE_CROP
from os2e.components.baselines import Baselines
from os2e.components.evaluate import Evaluate
from os2e.components.features import PhotoFeatures
from os2e.components.finetune import Finetune
from os2e.components.fuse import Fuse
from os2e.components.infer import Infer
from os2e.components.ingest import Ingest
from os2e.components.names import EmbedNames
from os2e.components.package import Package
from os2e.components.probe import Probe
from os2e.components.publish import Publish
from os2e.components.responses import ComputeResponses
from os2e.components.select import Select
from os2e.components.soft_codes import SoftCodes
from os2e.components.source import BuildSource, SourceFolder
from os2e.concepts.responses import Responses
from os2e.concepts.study import Study
from os2e.data.dataset import Dataset
from os2e.data.settings import Split
from os2e.features.settings import StreamFeatures
from os2e.inference.view_scores import ViewScores
from os2e.pipeline.photo_inputs import find_inputs
from os2e.pipeline.recipes import Recipe, RunInputs, content_digest, listing_digest
from os2e.planning.planner import Planner
from os2e.planning.stage import FeaturesInput, Input
from os2e.settings.schema import Settings, StreamSettings
from os2e.transfer.members import PROBE, Networks
from os2e.transfer.prompts import EventNames

_FROZEN = "frozen"


class _PhotoJobs:
    """Plans the jobs, and keeps their outputs: by part, by stream, or by "STREAM/BRANCH"."""

    def __init__(self, planner: Planner, settings: Settings, inputs: RunInputs) -> None:
        self.add, self.settings, self.inputs = planner.add, settings, inputs
        self.parts = [part for part in ("train", "test") if part in inputs.parts]
        self.sources: dict[str, Input[SourceFolder]] = {}
        self.names: dict[str, Input[EventNames]] = {}
        self.features: dict[str, FeaturesInput] = {}
        self.datasets: dict[str, Input[Dataset]] = {}
        self.responses: dict[str, dict[str, Input[Responses]]] = {part: {} for part in self.parts}
        self.studies: dict[str, Input[Study]] = {}
        self.networks: dict[str, Input[Networks]] = {}
        self.scores: dict[Split, dict[str, Input[ViewScores]]] = {"val": {}, "test": {}}

    def source(self, stream: StreamSettings) -> None:
        network, auxiliary = (
            self.inputs.networks[stream.name],
            self.inputs.parts.get(f"auxiliary/{stream.name}"),
        )
        joining = auxiliary.events if auxiliary and network.traits.reads_text else []
        self.sources[stream.name] = self.add(
            BuildSource(network=network, more_names=joining), stream.name, int8=True
        )
        if network.traits.reads_text:
            events, descriptions = self.inputs.parts["train"].events, self.settings.descriptions
            names = EmbedNames(network=network, events=events, descriptions=descriptions)
            self.names[stream.name] = self.add(names, stream.name)

    def part(self, part: str) -> None:
        settings, listing = self.settings, Dataset(items=self.inputs.parts[part].items)
        streams = {
            stream.name: self._stored(stream, auxiliary=part not in self.parts)
            for stream in settings.streams
            if part in (*self.parts, f"auxiliary/{stream.name}")
        }
        features = PhotoFeatures(
            part=part,
            content=content_digest(listing),
            sources={name: self.sources[name] for name in streams},
            streams=streams,
            least_side_px=settings.least_side_px,
        )
        filled = self.add(features, part, task="", items=len(listing), int8=settings.in_int8)
        self.features[part] = FeaturesInput(run_id=filled.run_id)
        ingest = Ingest(
            part=part,
            features=self.features[part],
            content=listing_digest(listing),
            photos=settings.photos,
            split=settings.split if part == "train" else None,
            make_test=self.parts == [part],
        )
        self.datasets[part] = self.add(ingest, part)

    def frozen_heads(self, stream: StreamSettings) -> None:
        settings, name, network = self.settings, stream.name, self.inputs.networks[stream.name]
        views = settings.response_views.limited_to(stream.ratios)
        for part in self.parts:
            responses = ComputeResponses(
                features=self.features[part],
                source=self.sources[name],
                stream=name,
                content=content_digest(self.inputs.parts[part]),
                backbone=settings.backbone_of(stream),
                least_side_px=settings.least_side_px,
                views=views,
            )
            self.responses[part][name] = self.add(
                responses, f"{name}/{part}", int8=settings.in_int8
            )
        if network.traits.has_concepts:
            select = Select(
                dataset=self.datasets["train"],
                responses=self.responses["train"][name],
                concepts=stream.concepts,
                diversity=settings.diversity,
                random_seed=settings.seed if settings.selection == "random" else None,
            )
            self.studies[name] = self.add(select, name)
        probe = Probe(
            **self._photos("train", name),
            views=views,
            names=self.names.get(name),
            folds=settings.training.folds,
            refit=settings.training.refit,
            softened=settings.training.head == "softened",
            seed=settings.seed,
        )
        self.networks[f"{name}/{_FROZEN}"] = self.add(probe, name)

    def regimes(self, stream: StreamSettings) -> None:
        settings, name, study = self.settings, stream.name, self.studies.get(stream.name)
        needs_probe = settings.training.head != "fresh" or settings.training.trial
        for regime in settings.regimes_of(stream, has_concepts=study is not None):
            more: dict[str, Any] = {"weight": 0}
            if study and regime == "knowledge":
                codes = self.add(
                    SoftCodes(responses=self.responses["train"][name], study=study), name
                )
                more = {"weight": stream.alpha, "study": study, "codes": codes}
            if regime == "data":
                dataset, features = (
                    each[f"auxiliary/{name}"] for each in (self.datasets, self.features)
                )
                more = {
                    "weight": stream.beta,
                    "study": study,
                    "auxiliary": dataset,
                    "auxiliary_features": features,
                }
            finetune = Finetune(
                **self._photos("train", name) | more,
                source=self.sources[name],
                probe=self.networks[f"{name}/{_FROZEN}"] if needs_probe else None,
                regime=regime,
                training=settings.training_of(stream),
                learning_rate=stream.learning_rate,
                backbone=settings.backbone_of(stream).model_copy(update={"exact": False}),
                views=settings.response_views.limited_to(stream.ratios),
                seed=settings.seed,
            )
            self.networks[f"{name}/{regime}"] = self.add(finetune, f"{name}/{regime}")

    def infer(self, stream: StreamSettings) -> None:
        settings, name = self.settings, stream.name
        for branch in (branch for branch in self.networks if branch.startswith(f"{name}/")):
            for split, part in zip(self.scores, ("train", self.parts[-1]), strict=True):
                infer = Infer(
                    **self._photos(part, name),
                    source=self.sources[name],
                    networks=self.networks[branch],
                    split=split,
                    views=settings.inference.views,
                    ratios=stream.ratios,
                    pixels_side_px=self._stored(stream, auxiliary=False).pixels_side_px,
                    backbone=settings.backbone_of(stream),
                )
                listed = self.inputs.parts[part]
                size = len(listed.rows(split)) or int(getattr(settings.split, split) * len(listed))
                self.scores[split][branch] = self.add(
                    infer, f"{branch}/{split}", task=name, items=size
                )

    def model(self) -> None:
        settings, train = self.settings, self.datasets["train"]
        baselines = Baselines(
            train=train,
            test=self.datasets[self.parts[-1]],
            responses=self.responses["train"],
            test_responses=self.responses[self.parts[-1]],
            studies=self.studies,
            background=settings.background,
            seed=settings.seed,
        )
        tuned = [branch for branch in self.networks if not branch.endswith(f"/{_FROZEN}")]
        equals = tuned or [f"{stream.name}/{PROBE}" for stream in settings.streams]
        fuse = Fuse(
            dataset=train, held_out=self.scores["val"], fusion=settings.fusion, members=equals
        )
        trained: dict[str, Any] = {
            "studies": self.studies,
            "networks": self.networks,
            "held_out": self.scores["val"],
        }
        package = Package(
            **trained,
            dataset=train,
            features=self.features["train"],
            fusion=self.add(fuse),
            sources=self.sources,
            names=self.names,
            ratios={stream.name: stream.ratios for stream in settings.streams},
            backbones={
                s.name: settings.backbone_of(s).model_copy(update={"device": "auto"})
                for s in settings.streams
            },
            package=settings.package,
            inference=settings.inference,
            response_views=settings.response_views,
            ridge=settings.fusion.ridge,
            background=settings.background,
            short_side_px=settings.photos.short_side_px
            if settings.inference.views.grid > 1
            else settings.least_side_px,
        )
        evaluate = Evaluate(
            **trained,
            package=(bundle := self.add(package)),
            parts={part: self.datasets[part] for part in self.parts},
            features={part: self.features[part] for part in self.parts},
            auxiliary={
                p.partition("/")[2]: d for p, d in self.datasets.items() if p not in self.parts
            },
            test=self.scores["test"],
            baselines=self.add(baselines),
            fusion=settings.fusion,
            unlisted=self.inputs.parts["train"].rejected,
            cpu_only=settings.device == "cpu",
        )
        self.add(evaluate)
        self.add(Publish(package=bundle))

    def _photos(self, part: str, stream: str) -> dict[str, Any]:
        """The fields by which a stage reads one stream's features of a part's photos."""
        responses, features = self.responses[part][stream], self.features[part]
        return {
            "dataset": self.datasets[part],
            "responses": responses,
            "features": features,
            "stream": stream,
        }

    def _stored(self, stream: StreamSettings, *, auxiliary: bool) -> StreamFeatures:
        """What is stored of each photo, so that no later stage needs its file."""
        settings, backbone = self.settings, self.settings.backbone_of(stream)
        cached, inference = settings.training.crops == "cached", settings.inference
        if auxiliary:
            backbone = backbone.model_copy(update={"exact": False})
            return StreamFeatures(
                backbone=backbone,
                views=[CENTRE_CROP] * cached,
                activations=cached,
                pixels_side_px=None if cached else settings.photos.short_side_px,
            )
        trains = settings.regimes != ()
        suffices = (cached or not trains) and inference.views.grid == 1 and not inference.exact
        responses, inferred = (
            each.limited_to(stream.ratios).all
            for each in (settings.response_views, inference.views)
        )
        views = list(dict.fromkeys(responses + inferred * suffices))
        return StreamFeatures(
            backbone=backbone,
            views=views,
            activations=cached and trains,
            pixels_side_px=None if suffices else settings.photos.short_side_px,
        )


def plan_jobs(planner: Planner, settings: Settings, inputs: RunInputs) -> None:
    """Plan a whole run."""
    if len(inputs.parts["train"].rows("val")):  # the user's own validation photos judge alone
        training = settings.training.model_copy(update={"folds": 1})
        settings = settings.model_copy(update={"training": training})
    jobs = _PhotoJobs(planner, settings, inputs)
    for stream in settings.streams:
        jobs.source(stream)
    for part in inputs.parts:
        jobs.part(part)
    for stream in settings.streams:
        jobs.frozen_heads(stream)
        jobs.regimes(stream)
        jobs.infer(stream)
    jobs.model()


def loop_tasks(settings: Settings, shards: int) -> dict[str, float]:
    """With nothing reused."""
    tuned = sum(len(settings.regimes_of(stream)) for stream in settings.streams)
    # With shards, a stream's splits that are too small for them have a task of their own.
    scored = len(settings.streams) * (shards + (shards > 1))
    return {"responses": shards + (shards > 1), "finetune": tuned, "infer": scored}


PHOTOS = Recipe(
    "os2e",
    Settings,
    (
        BuildSource, EmbedNames, PhotoFeatures, Ingest, ComputeResponses, Select, Probe, SoftCodes,
        Finetune, Infer, Baselines, Fuse, Package, Evaluate, Publish,
    ),
    find_inputs,
    plan_jobs,
    loop_tasks,
)  # fmt: skip


def photo_pipeline(cluster: Any = None) -> Any:
    """The KFP pipeline of `os2e run`."""
    from os2e.pipeline.dags import training_pipeline

    return training_pipeline(PHOTOS, cluster)
