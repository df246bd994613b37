"""The stage `baselines`."""

from os2e.concepts.responses import Responses
from os2e.concepts.study import Study
from os2e.data.dataset import Dataset
from os2e.evaluation.metrics import Truth
from os2e.evaluation.response_svm import ResponseBaselines, response_baselines
from os2e.planning.stage import Input, Stage, Workspace


class Baselines(Stage[ResponseBaselines]):
    """Train and test linear SVMs on the concept responses (the paper's table 1 and figure 6)."""

    name, component = "baselines", "fuse"

    train: Input[Dataset]
    test: Input[Dataset]
    responses: dict[str, Input[Responses]]
    test_responses: dict[str, Input[Responses]]
    studies: dict[str, Input[Study]]
    """Of the streams that have concepts."""
    background: str | None
    seed: int

    def run(self, job: Workspace) -> ResponseBaselines:
        """Each stream's figures, and those of its selected and of random concepts."""
        train, test = self.train.read(), self.test.read()
        seen, unseen = train.rows("train", "val"), test.rows("test")
        return response_baselines(
            {s: self.responses[s].read().of(train.digests(seen)) for s in self.studies},
            train.labels()[seen],
            {s: self.test_responses[s].read().of(test.digests(unseen)) for s in self.studies},
            Truth.of(test.labels(train.events)[unseen], train.events, self.background),
            {stream: study.read().selected for stream, study in self.studies.items()},
            seed=self.seed,
        )
