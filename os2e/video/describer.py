"""The one path from a clip's or a photo's bytes to its features."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from os2e.arrays import FloatArray, Pixels
from os2e.inference.engine import FEATURES, open_engine
from os2e.networks.devices import crops_per_pass, within_memory
from os2e.parallel import ahead
from os2e.video import bags, motion
from os2e.video.clips import Clip, UnreadableClipError, open_clip
from os2e.video.settings import MOTION, Bag, ClipSettings

_MIN_MOMENTS = 4


class Description(NamedTuple):
    seconds: float
    """The clip's length, which its moments share evenly. A photo has one moment, of no length."""
    moments: dict[str, FloatArray]
    """By feature: (moments, values)."""
    pictures: list[Pixels]
    """The middle frame of each moment."""

    @property
    def features(self) -> dict[str, FloatArray]:
        """Of the whole clip: (values,)."""
        return {name: values.mean(axis=0) for name, values in self.moments.items()}


class Describer:
    """`sources` are the folders of the streams' networks."""

    def __init__(
        self,
        settings: ClipSettings,
        sources: Mapping[str, Path],
        codebooks: Mapping[Bag, FloatArray],
        device: str,
    ) -> None:
        self._settings, self._codebooks = settings, codebooks
        opened = {name: open_engine(folder, "all", device) for name, folder in sources.items()}
        self._engines = {name: engine for name, (engine, _) in opened.items()}
        self.widths = {name: source.head.weight.shape[1] for name, (_, source) in opened.items()}
        """Of each feature."""
        self.widths |= {MOTION: motion.WIDTH} if MOTION in settings.features else {}
        self.widths |= {bag: bags.bag_width(codebook) for bag, codebook in codebooks.items()}

    def describe(self, sources: Iterable[str | bytes]) -> Iterator[Description | str]:
        """For each location or content, its description, or why it cannot be read."""
        batch = max((crops_per_pass(e.device) for e in self._engines.values()), default=0)
        waiting: list[Description | str] = []
        for looked in ahead(self._looked, sources):
            waiting.append(looked)
            if max(len(_pictures(waiting)), len(waiting)) >= batch:
                yield from self._through_networks(waiting)
                waiting = []
        yield from self._through_networks(waiting)

    def _looked(self, source: str | bytes) -> Description | str:
        try:
            with open_clip(source) as clip:
                return self._without_networks(clip)
        except UnreadableClipError as error:
            return str(error)

    def _without_networks(self, clip: Clip) -> Description:
        settings = self._settings
        wanted = max(round(clip.seconds / settings.seconds_a_moment), _MIN_MOMENTS)
        count = min(wanted, settings.max_moments) if clip.seconds else 1
        offsets = motion.OFFSETS if MOTION in settings.features else (0.0,)
        # In a very short clip, moments would overlap; a time never goes back.
        times = (np.arange(count)[:, None] + 0.5) * clip.seconds / count + offsets
        frames = clip.frames(np.maximum.accumulate(times.ravel()), max(settings.views.sizes_px))
        pictures, motions = [], []
        for burst in zip(*[frames] * len(offsets), strict=True):
            pictures.append(burst[0].pixels)
            motions.append(motion.motion(burst))
        moments: dict[str, FloatArray] = {MOTION: np.array(motions)} if len(offsets) > 1 else {}
        for bag, codebook in self._codebooks.items():
            moments[bag] = bags.count_words(bag, clip, codebook, count)
        return Description(clip.seconds, moments, pictures)

    def _through_networks(self, waiting: list[Description | str]) -> list[Description | str]:
        readable = [each for each in waiting if isinstance(each, Description)]
        ends = np.cumsum([len(each.pictures) for each in readable])
        for name, engine in self._engines.items() if readable else ():
            read = partial(engine.read, _pictures(waiting), self._settings.views.all)
            found = within_memory(partial(read, {FEATURES: engine.features}), engine.device)
            for each, own in zip(readable, np.split(found[FEATURES], ends[:-1]), strict=True):
                each.moments[name] = own.mean(axis=1)
        return waiting


def _pictures(waiting: list[Description | str]) -> list[Pixels]:
    return [p for each in waiting if isinstance(each, Description) for p in each.pictures]
