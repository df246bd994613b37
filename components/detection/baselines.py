"""The stage `baselines` of `os2e detect`."""

from os2e.components.detection.learn import EventStage, Scorers
from os2e.planning.stage import Workspace


class Baselines(EventStage):
    """Train the paper's baselines for one event."""

    name = "baselines"

    def run(self, job: Workspace) -> Scorers:
        """On the same folds as our own learner."""
        from os2e.relevance.baselines import fit_baselines
        from os2e.relevance.fits import save_scorers

        save_scorers(job.output, fit_baselines(*self.problem()))
        return Scorers(job.output)
