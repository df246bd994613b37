"""The stage `names`."""

from os2e.components.source import Pretrained
from os2e.planning.stage import Stage, Workspace
from os2e.transfer.prompts import EventNames, zero_shot_weights


class EmbedNames(Stage[EventNames]):
    """Put the events' names through a stream's text tower. No photo or label bears on it."""

    name, component = "names", "plan"

    network: Pretrained
    events: list[str]
    descriptions: dict[str, str]

    def run(self, job: Workspace) -> EventNames:
        """The zero-shot classifier."""
        weights = zero_shot_weights(self.network.settings, self.events, self.descriptions)
        self.network.check_unchanged()
        return EventNames(self.events, weights)
