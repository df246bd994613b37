"""The stage `baselines` of `os2e detect`."""

from os2e.components.detection.learn import EventStage, Scorers
from os2e.planning.stage import Workspace


class Baselines(EventStage):
    """Train the paper's baselines for one event."""

    name = "baselines"

    def run(self, job: Workspace) -> Scorers:
        """On the same folds as our own learner. With no positive, they score every item alike."""
        from os2e.relevance.baselines import baseline_names, fit_baselines
        from os2e.relevance.fits import save_scorers

        task = self.task(job, {})
        if task.exemplars.positive.any():
            scorers = fit_baselines(task.grams, task.exemplars)
        else:
            scorers = dict.fromkeys(baseline_names(self.features), task.constant(0))
        save_scorers(job.output, {method: task.fitted(each) for method, each in scorers.items()})
        return Scorers(job.output)
