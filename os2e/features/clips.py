"""The one path from a clip's bytes to its features. A photo is a clip of one moment."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from threading import Lock

import numpy as np

from os2e.arrays import FloatArray, Pixels
from os2e.backbones.devices import within_memory
from os2e.backbones.engine import open_engine
from os2e.backbones.settings import Device
from os2e.backbones.views import CROP, scaled
from os2e.data.dataset import Item
from os2e.features.descriptors import bags, motion
from os2e.features.filling import Features
from os2e.features.moments import Moments
from os2e.features.names import FRAMES, MOMENTS, SECONDS, THUMBNAIL
from os2e.features.settings import MOTION, Bag, ClipSettings
from os2e.keys import array_digest, digest, feature_code_digest
from os2e.media.clips import Clip, Frame, UnreadableClipError, open_clip
from os2e.media.decoding import thumbnail
from os2e.parallel import ahead, chunks

_MOMENTS_AT_ONCE = 32
"""A longer clip goes through the networks as it is decoded, so that its frames do not pile up."""

_Decoded = tuple[Features, list[Pixels]]
"""What needs no network, and the frame of each moment that the networks have yet to see."""


class ClipExtractor:
    """Computes a clip's features for each of its moments.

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
        self._engines = {
            name: open_engine(at, 0 if settings.int8 else "all", device, int8=settings.int8)
            for name, at in sources.items()
        }
        self._networks_free = Lock()
        crop_px = max((engine.crop_px for engine in self._engines.values()), default=CROP)
        self._side = scaled(max(settings.views.sizes_px), crop_px)
        self._offsets = motion.OFFSETS if MOTION in settings.features else (0.0,)
        self.names = [*sources, *[MOTION] * (MOTION in settings.features), *codebooks]
        """Of the features that detectors learn from, each (moments, values)."""
        self.timing = [SECONDS] if settings.max_moments else [SECONDS, MOMENTS]
        """Of those that say when the moments are."""
        self._previews = [THUMBNAIL] if settings.max_moments else [THUMBNAIL, FRAMES]

    @property
    def keys(self) -> dict[str, str]:
        """The keys of the tables of those features, and of each clip's times and thumbnails."""
        settings, views = self._settings, self._settings.views.all
        frames = [settings.seconds_a_moment, settings.max_moments, self._side, self._offsets]
        own: dict[str, object] = {
            name: name for name in (*self.names, *self.timing, *self._previews)
        }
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
        batch = max((e.batch_crops for e in self._engines.values()), default=0)
        waiting: list[_Decoded | str] = []
        for decoded in ahead(partial(self._decoded, names, repeatable), files):
            waiting.append(decoded)
            if max(len(_frames(waiting)), len(waiting)) >= batch:
                yield from self._through_networks(waiting, names, repeatable)
                waiting = []
        yield from self._through_networks(waiting, names, repeatable)

    def _decoded(
        self, names: Collection[str], repeatable: bool, file: tuple[str | bytes, str | None]
    ) -> _Decoded | str:
        try:
            with open_clip(*file) as clip:
                return self._of_clip(clip, names, repeatable)
        except UnreadableClipError as error:
            return str(error)

    def _of_clip(self, clip: Clip, names: Collection[str], repeatable: bool) -> _Decoded:
        moments = Moments.of(clip, self._settings)
        count, is_long = len(moments.sampled), len(moments.sampled) > _MOMENTS_AT_ONCE
        # In a very short clip, moments would overlap; a time never goes back.
        times = np.maximum.accumulate((moments.sampled[:, None] + self._offsets).ravel())
        bursts = zip(*[clip.frames(times, self._side)] * len(self._offsets), strict=True)

        def described(some: list[tuple[Frame, ...]]) -> tuple[Features, list[bytes], list[Pixels]]:
            pictures = [burst[0].pixels for burst in some]
            wants_jpegs = THUMBNAIL in names or FRAMES in names
            jpegs = [thumbnail(each, (160, 120), 70) if wants_jpegs else b"" for each in pictures]
            rows: Features = {MOTION: np.array([*map(motion.motion, some)], dtype=np.float32)}
            if is_long:
                return rows | self._embedded(pictures, names, repeatable), jpegs, []
            return rows, jpegs, pictures

        work = partial(ahead, depth=1, threads=1) if is_long else map
        parts, jpeg_lists, left = zip(
            *work(described, chunks(bursts, _MOMENTS_AT_ONCE)), strict=True
        )
        features = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        jpegs = [jpeg for some in jpeg_lists for jpeg in some]
        features |= {
            SECONDS: np.array([clip.seconds], dtype=np.float64),
            MOMENTS: moments.packed(),
            THUMBNAIL: np.frombuffer(jpegs[count // 2], np.uint8),
            FRAMES: np.array(jpegs).view(np.uint8).reshape(count, -1),
        }
        for bag in filter(names.__contains__, self._codebooks):
            features[bag] = bags.count_words(bag, clip, self._codebooks[bag], moments.edges)
        return features, left[0]

    def _through_networks(
        self, waiting: list[_Decoded | str], names: Collection[str], repeatable: bool
    ) -> list[Features | str]:
        unseen = [each for each in waiting if not isinstance(each, str) and each[1]]
        ends = np.cumsum([len(pictures) for _, pictures in unseen])
        embedded = self._embedded(_frames(waiting), names, repeatable) if unseen else {}
        for name, rows in embedded.items():
            for (features, _), own in zip(unseen, np.split(rows, ends[:-1]), strict=True):
                features[name] = own
        return [each if isinstance(each, str) else each[0] for each in waiting]

    def _embedded(
        self, pictures: list[Pixels], names: Collection[str], repeatable: bool
    ) -> Features:
        """Each named network's mean over the views: (pictures, values)."""
        found: Features = {}
        with self._networks_free:
            for name in filter(names.__contains__, self._engines):
                engine, views = self._engines[name], self._settings.views.all
                read = partial(engine.read, pictures, views, {name: engine.features})
                rows = within_memory(partial(read, repeatable=repeatable), engine.device)[name]
                found[name] = rows.mean(axis=1)
        return found


def _frames(waiting: list[_Decoded | str]) -> list[Pixels]:
    return [frame for each in waiting if not isinstance(each, str) for frame in each[1]]
