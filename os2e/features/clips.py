"""The one path from a clip's bytes to its features. A photo is a clip of one moment."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from os2e.arrays import FloatArray, Pixels
from os2e.backbones.devices import crops_per_pass, within_memory
from os2e.backbones.engine import open_engine
from os2e.backbones.settings import Device
from os2e.backbones.views import CROP, scaled
from os2e.data.dataset import Item
from os2e.features.descriptors import bags, motion
from os2e.features.filling import Features
from os2e.features.names import SECONDS, THUMBNAIL
from os2e.features.settings import MOTION, Bag, ClipSettings
from os2e.keys import array_digest, digest, feature_code_digest
from os2e.media.clips import Clip, UnreadableClipError, open_clip
from os2e.media.decoding import thumbnail
from os2e.parallel import ahead

_MIN_MOMENTS = 4

_Decoded = tuple[Features, list[Pixels]]
"""What needs no network, and the middle frame of each moment."""


class ClipExtractor:
    """Computes a clip's features for each of its moments, which share its length evenly.

    `sources` are the folders of the streams' networks. Each stream gives one feature.
    """

    def __init__(
        self,
        settings: ClipSettings,
        sources: Mapping[str, Path],
        codebooks: Mapping[Bag, FloatArray],
        device: Device | str,
    ) -> None:
        self._settings, self._codebooks = settings, codebooks
        self._engines = {name: open_engine(at, "all", device) for name, at in sources.items()}
        crop_px = max((engine.crop_px for engine in self._engines.values()), default=CROP)
        self._side = scaled(max(settings.views.sizes_px), crop_px)
        self._offsets = motion.OFFSETS if MOTION in settings.features else (0.0,)
        self.names = [*sources, *[MOTION] * (MOTION in settings.features), *codebooks]
        """Of the features that detectors learn from, each (moments, values)."""

    @property
    def keys(self) -> dict[str, str]:
        """The keys of the tables of those features, and of each clip's length and thumbnail."""
        settings, views = self._settings, self._settings.views.all
        frames = [settings.seconds_a_moment, settings.max_moments, self._side, self._offsets]
        own: dict[str, object] = {name: name for name in (*self.names, SECONDS, THUMBNAIL)}
        own |= {name: list(map(engine.identity, views)) for name, engine in self._engines.items()}
        own |= {bag: [bag, array_digest([words])] for bag, words in self._codebooks.items()}
        return {name: digest([feature_code_digest(__name__), frames, own[name]]) for name in own}

    def extract(self, items: Sequence[Item], names: frozenset[str]) -> Iterator[Features | str]:
        """For each item, at least the features named, or why it cannot be read."""
        files = ((str(item.location), item.etag) for item in items)
        return self.describe(files, names, repeatable=True)

    def describe(
        self,
        files: Iterable[tuple[str | bytes, str | None]],
        names: Collection[str],
        *,
        repeatable: bool = False,
    ) -> Iterator[Features | str]:
        """`extract` for files, each a location or a content, with its ETag if that is known."""
        batch = max((crops_per_pass(e.device) for e in self._engines.values()), default=0)
        waiting: list[_Decoded | str] = []
        for decoded in ahead(partial(self._decoded, names), files):
            waiting.append(decoded)
            if max(len(_frames(waiting)), len(waiting)) >= batch:
                yield from self._through_networks(waiting, names, repeatable)
                waiting = []
        yield from self._through_networks(waiting, names, repeatable)

    def _decoded(
        self, names: Collection[str], file: tuple[str | bytes, str | None]
    ) -> _Decoded | str:
        try:
            with open_clip(*file) as clip:
                return self._without_networks(clip, names)
        except UnreadableClipError as error:
            return str(error)

    def _without_networks(self, clip: Clip, names: Collection[str]) -> _Decoded:
        wanted = max(round(clip.seconds / self._settings.seconds_a_moment), _MIN_MOMENTS)
        count = min(wanted, self._settings.max_moments) if clip.seconds else 1
        # In a very short clip, moments would overlap; a time never goes back.
        times = (np.arange(count)[:, None] + 0.5) * clip.seconds / count + self._offsets
        frames = clip.frames(np.maximum.accumulate(times.ravel()), self._side)
        pictures, motions = [], []
        for burst in zip(*[frames] * len(self._offsets), strict=True):
            pictures.append(burst[0].pixels)
            motions.append(motion.motion(burst))
        jpeg = thumbnail(pictures[count // 2], (160, 120), 70) if THUMBNAIL in names else b""
        features: Features = {
            SECONDS: np.array([clip.seconds], dtype=np.float64),
            THUMBNAIL: np.frombuffer(jpeg, np.uint8),
            MOTION: np.array(motions, dtype=np.float32),
        }
        for bag in filter(names.__contains__, self._codebooks):
            features[bag] = bags.count_words(bag, clip, self._codebooks[bag], count)
        return features, pictures

    def _through_networks(
        self, waiting: list[_Decoded | str], names: Collection[str], repeatable: bool
    ) -> list[Features | str]:
        readable = [each for each in waiting if not isinstance(each, str)]
        ends = np.cumsum([len(pictures) for _, pictures in readable])
        for name in filter(names.__contains__, self._engines if readable else ()):
            engine, views = self._engines[name], self._settings.views.all
            read = partial(engine.read, _frames(waiting), views, {name: engine.features})
            found = within_memory(partial(read, repeatable=repeatable), engine.device)[name]
            for (features, _), own in zip(readable, np.split(found, ends[:-1]), strict=True):
                features[name] = own.mean(axis=1)
        return [each if isinstance(each, str) else each[0] for each in waiting]


def _frames(waiting: list[_Decoded | str]) -> list[Pixels]:
    return [frame for each in waiting if not isinstance(each, str) for frame in each[1]]
