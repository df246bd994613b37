"""The stage `soft-codes`."""

from os2e.concepts.responses import Responses
from os2e.concepts.soft_codes import soft_codes
from os2e.concepts.study import Study
from os2e.planning.stage import Input, Stage, Workspace


class SoftCodes(Stage[Responses]):
    """Compute the targets that the knowledge regime imitates."""

    name = component = "soft-codes"

    responses: Input[Responses]
    study: Input[Study]

    def run(self, job: Workspace) -> Responses:
        """The responses to the selected concepts alone, renormalised."""
        digests, values = self.responses.read()
        return Responses(digests, soft_codes(values, self.study.read().selected))

    def metrics(self, output: Responses) -> dict[str, float]:
        """How soft the codes are: the mean weight of a photo's likeliest concept."""
        return {"mean_top_weight": float(output.values.max(axis=1).mean())}
