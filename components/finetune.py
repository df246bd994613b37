"""The stage `finetune`."""

from functools import partial
from pathlib import Path

from os2e.backbones.views import ViewSettings
from os2e.components.source import SourceFolder
from os2e.concepts.responses import Responses
from os2e.concepts.study import Study
from os2e.data.dataset import Dataset
from os2e.environment import RANKS, positive_number
from os2e.features.settings import BackboneSettings
from os2e.outages import patience
from os2e.planning.stage import FeaturesInput, Input, Stage, Workspace
from os2e.transfer.history import HISTORY, History
from os2e.transfer.members import Networks
from os2e.transfer.settings import Regime, TrainingSettings


class Finetune(Stage[Networks]):
    """Fine-tune one stream under one regime."""

    name = component = "finetune"
    fans_out = gpu = True

    source: Input[SourceFolder]
    dataset: Input[Dataset]
    responses: Input[Responses]
    features: FeaturesInput
    probe: Input[Networks] | None = None
    """The heads to start from, and to beat."""
    study: Input[Study] | None = None
    codes: Input[Responses] | None = None
    auxiliary: Input[Dataset] | None = None
    auxiliary_features: FeaturesInput | None = None
    stream: str
    regime: Regime
    weight: float
    """Of the regime's auxiliary loss."""
    training: TrainingSettings
    learning_rate: float
    backbone: BackboneSettings
    views: ViewSettings
    seed: int

    def run(self, job: Workspace) -> Networks:
        """One network without each held-out fold, and one to ship."""
        from os2e.backbones.devices import pick_device, within_memory
        from os2e.transfer.ranks import in_ranks

        device = pick_device(self.backbone.device)
        ranks = min(positive_number(RANKS, 1), self.training.batch_size)
        with job.checkpoints() as checkpoints:
            train = partial(self._train, job, checkpoints)
            within_memory(partial(in_ranks, train, ranks, device), device)
        if self.training.crops == "random":  # what other ranks note is lost with their processes
            job.encoded.update((dataset := self.dataset.read()).digests(dataset.rows("train")))
        return Networks(job.output)

    def metrics(self, output: Networks) -> dict[str, float]:
        """The first fit's last losses, and whether it failed its trial."""
        history = History.load(output / HISTORY)
        losses = {f"{name}_loss": curve[-1][1] for name, curve in history.curves.items()}
        return {**losses, "stopped": float(history.stopped)}

    @patience()  # a rank is a new process, and may read features from S3
    def _train(self, job: Workspace, checkpoints: Path) -> None:
        from os2e.backbones.engine import open_engine
        from os2e.features.stored_photos import StoredPhotos
        from os2e.transfer.fits import write_fits
        from os2e.transfer.regimes import LabelledPhotos, TrainingContext

        def labelled(listed: Input[Dataset], features: FeaturesInput) -> LabelledPhotos:
            dataset, stored = listed.read(), job.features(features)
            return LabelledPhotos(dataset, StoredPhotos(stored, self.stream, dataset.digests()))

        auxiliary = self.auxiliary, self.auxiliary_features
        context = TrainingContext(
            engine=open_engine(self.source.read(), **dict(self.backbone)),
            events=labelled(self.dataset, self.features),
            auxiliary=labelled(auxiliary[0], auxiliary[1])
            if auxiliary[0] and auxiliary[1]
            else None,
            probe=self.probe.read() if self.probe else None,
            selected=self.study.read().selected if self.study else None,
            codes=self.codes.read() if self.codes else None,
            views=self.views.all,
            settings=self.training,
            seed=self.seed,
        )
        rates = {"weight": self.weight, "learning_rate": self.learning_rate}
        write_fits(context, self.regime, job.output, checkpoints=checkpoints, **rates)
