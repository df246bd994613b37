"""List a collection from folders, a label table, NIST's JudgementMD, or an unlabelled archive."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from os2e.data import cells, labels, storage, uploads
from os2e.data.collection import NEGATIVE, POSITIVE, RELATED, UNSURE, Collection, Item, merged
from os2e.data.folders import list_folders, without_strays
from os2e.data.headers import NoHeaderError, named_rows, squeezed
from os2e.data.ids import matches
from os2e.data.listing import Listed, Rejected, clips_and_photos
from os2e.data.tables import COLUMNS, locator, split_in
from os2e.errors import UserError

_COLUMNS = {
    **COLUMNS,
    "path": (*COLUMNS["path"], "clipid", "clip", "video", "id"),
    "label": (*COLUMNS["label"], "eventid"),
    "relevance": ("relevance", "instancetype", "judgement", "judgment"),
}
_ROLES = {
    "": POSITIVE, "positive": POSITIVE, "related": RELATED, "nearmiss": RELATED,
    "notsure": UNSURE, "unsure": UNSURE, "negative": NEGATIVE, "null": NEGATIVE,
}  # fmt: skip
_BACKGROUNDS = ("background", "negative", "negatives", "null")


@dataclass(frozen=True)
class Lister:
    background: str | None
    """A class that shows no event, besides those with the usual names."""
    needs_files: bool
    """False if the items' features are given, so that a table need only name them."""
    notes: list[str] = field(default_factory=list)
    """What has been assumed so far, for the user to be told."""

    def labelled(self, data: str) -> Collection:
        found = self._respelt(self._listed(data, events=None), None)
        items = [item for item in found.items if item.roles is not None or item.part == "test"]
        unlabelled = [
            Rejected(path=item.path, reason="no label")
            for item in found.items
            if item.roles is None and item.part == "train"
        ]
        if not items:
            raise UserError(f"{data}: found nothing labelled; expected class folders or a table")
        return Collection(items=items, rejected=found.rejected + unlabelled)

    def to_rank(self, data: str, events: Sequence[str]) -> Collection:
        """All that `data` holds, or its test split if it has one. Labels are optional."""
        found = self._respelt(self._listed(data, events), events)
        items = found.only("test").items or found.items
        if not items:
            raise UserError(f"{data}: found nothing to rank")
        ranked = [item.model_copy(update={"part": "test"}) for item in items]
        return Collection(items=ranked, rejected=found.rejected)

    def _respelt(self, found: Collection, events: Sequence[str] | None) -> Collection:
        """With each event spelt one way: as in `events`, or else as most training items have it."""
        named = [(event, item.part) for item in found.items for event in item.roles or ()]
        trained = events or [event for event, part in named if part == "train"]
        if not (usual := labels.respellings(trained, (event for event, _ in named))):
            return found
        self.notes.extend(labels.respelling_notes(usual))
        return found.model_copy(update={"items": [item.renamed(usual) for item in found.items]})

    def _listed(self, data: str, events: Sequence[str] | None) -> Collection:
        if not storage.is_file(data):
            return self._folders(data, events)
        if data.endswith(uploads.COLLECTION_SUFFIX):
            return uploads.read_collection(data)
        if not cells.is_table(data):
            raise UserError(f"{data}: expected a folder, or a table (CSV, TSV, xlsx, Parquet)")
        try:
            items = list(self._rows(data, ("path", "label")))
        except NoHeaderError:
            if events is None:
                raise
            items = list(self._rows(data, ("path",)))
        items = merged(items, [(item.part, item.path) for item in items])
        return _located(data, items) if self.needs_files else Collection(items=items)

    def _folders(self, folder: str, events: Sequence[str] | None) -> Collection:
        files = list(clips_and_photos(storage.walk(folder)))
        files, strays = without_strays(files, clips=True) if self.needs_files else (files, [])
        listing = list_folders(files)
        items = [self._filed(listed) for listed in listing.photos]
        if events is None:
            labels.check_not_splits(listing.events, folder)
            return Collection(items=items, rejected=listing.rejected + strays)
        # Folders that name no event are just an archive's way of keeping order.
        is_labelled = not {*map(labels.likeness, events)}.isdisjoint(
            map(labels.likeness, listing.events)
        )
        by_path = {item.path: item for item in items if is_labelled}
        paths = ("/".join(file.parts) for file in files)
        return Collection(
            items=[
                by_path.get(path) or Item(path=path, location=file.location, etag=file.etag)
                for path, file in zip(paths, files, strict=True)
            ],
            rejected=strays,
        )

    def _filed(self, listed: Listed) -> Item:
        below = listed.path.split("/")[2 if listed.split else 1 : -1]
        related = bool(below) and _ROLES.get(squeezed(below[0])) == RELATED
        album = below[related : related + 1]
        return Item(
            path=listed.path,
            roles=self._roles(listed.event, RELATED if related else POSITIVE),
            part="test" if listed.split == "test" else "train",
            group=f"{listed.event}/{album[0]}" if album else None,
            location=listed.location,
            etag=listed.etag,
        )

    def _rows(self, table: str, required: Sequence[str]) -> Iterator[Item]:
        rows = list(named_rows(table, _COLUMNS, required))
        labelled = ((where, row.get("label", "")) for where, row in rows)
        labels.check_single(labelled, "give each of an item's events a row")
        for where, row in rows:
            if not row["path"]:
                raise UserError(f"{where}: no path or id")
            if (role := _ROLES.get(squeezed(relevance := row.get("relevance", "")))) is None:
                raise UserError(
                    f'{where}: "{relevance}" is not positive, related, near_miss, not_sure or '
                    "negative"
                )
            event = labels.event_named(row.get("label", ""))
            yield Item(
                path=row["path"].replace("\\", "/").removeprefix("./"),
                roles=self._roles(event, role) if event or role == NEGATIVE else None,
                part="test" if split_in(row, where) == "test" else "train",
                group=row.get("group") or None,
            )

    def _roles(self, event: str, role: int) -> dict[str, int]:
        named = self.background and labels.likeness(self.background)
        is_background = labels.likeness(event) in (named, *_BACKGROUNDS)
        return {} if is_background or role == NEGATIVE else {event: role}


def _located(table: str, items: list[Item]) -> Collection:
    """A name is a path from the table's folder, or else that of one file anywhere below it."""
    folder, locate = storage.parent(table), locator(storage.parent(table))
    found = {item.path: locate(item.path) for item in items}
    if bare := [path for path, file in found.items() if not file and "/" not in path]:
        files = list(clips_and_photos(storage.walk(folder)))
        places = matches(bare, ["/".join(file.parts) for file in files])
        found |= {path: files[at] for path, at in zip(bare, places, strict=True) if at is not None}
    missing = [path for path, file in found.items() if not file]
    if len(missing) > len(found) / 2:
        raise UserError(
            f'{table}: "{missing[0]}" not found, nor {len(missing) - 1} more (paths are relative '
            "to the table's folder); if you have the items' features, give them with --features"
        )
    return Collection(
        items=[
            item.model_copy(update={"location": file.location, "etag": file.etag})
            for item in items
            if (file := found[item.path])
        ],
        rejected=[Rejected(path=path, reason="not found") for path in missing],
    )
