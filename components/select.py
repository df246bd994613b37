"""The stage `select`."""

from os2e.concepts.responses import Responses
from os2e.concepts.study import Study
from os2e.data.dataset import Dataset
from os2e.planning.stage import Input, Stage, Workspace


class Select(Stage[Study]):
    """Relate concepts to events on the training photos, and select the telling ones."""

    name = component = "select"

    dataset: Input[Dataset]
    responses: Input[Responses]
    concepts: int
    diversity: float
    random_seed: int | None
    """Given if the concepts are to be drawn at random."""

    def run(self, job: Workspace) -> Study:
        """Algorithm 1."""
        rows = (dataset := self.dataset.read()).rows("train")
        responses = self.responses.read().of(dataset.digests(rows))
        study = Study.of(responses, dataset.labels()[rows], self.concepts, self.diversity)
        return study if self.random_seed is None else study.at_random(self.random_seed)

    def metrics(self, output: Study) -> dict[str, float]:
        """The mean entropy H(E|o) of the selected concepts, and of them all."""
        return {
            "concepts": len(output.selected),
            "selected_entropy_bits": float(output.entropy[output.selected].mean()),
            "all_entropy_bits": float(output.entropy.mean()),
        }
