"""Tell what kind of dataset a location holds, list it, and check that it can be trained on."""

from collections.abc import Sequence
from dataclasses import replace

from os2e.data import cells, labels, storage, uploads
from os2e.data.folders import list_folders, without_strays
from os2e.data.listing import (
    CLIP_SUFFIXES,
    Listed,
    Listing,
    Rejected,
    too_many_unusable,
    without_sidecars,
)
from os2e.data.settings import PhotoSettings, Split
from os2e.data.tables import list_table, list_wider
from os2e.errors import UserError, closest

_LAYOUTS = "class folders, a label table (CSV, TSV, xlsx, Parquet), or train.lst and test.lst"


def list_photos(data: str, settings: PhotoSettings) -> Listing:
    """List class folders, a label table or WIDER's lists, on disk or in S3."""
    if not storage.is_file(data):
        listing = _list_folder(data)
    elif data.lower().endswith(".lst"):
        listing = _list_folder(storage.parent(data))
    elif data.endswith(uploads.SUFFIX):
        listing = uploads.list_uploaded(data)
    elif cells.is_table(data):
        listing = list_table(data)
    else:
        raise UserError(f"{data}: expected {_LAYOUTS}")
    if not listing.photos:
        raise UserError(f"{data}: found no labelled photos; expected {_LAYOUTS}")
    check_losses(listing.rejected, len(listing.photos), settings)
    trained = (photo.event for photo in listing.photos if photo.split != "test")
    usual = labels.respellings(trained, listing.events)
    respelt = (replace(p, event=usual[p.event]) if p.event in usual else p for p in listing.photos)
    # A row that was typed twice is one photo.
    photos = sorted(dict.fromkeys(respelt), key=lambda photo: (photo.path, photo.event))
    return Listing(photos, listing.rejected, labels.respelling_notes(usual))


def set_test_apart(listing: Listing) -> dict[str, Listing]:
    """The user's test photos as "test", if there are any, and all others as "train".

    The two are ingested separately, so that nothing trained can depend on a test photo.
    """
    parts = {
        "train": Listing([photo for photo in listing.photos if photo.split != "test"]),
        "test": Listing([photo for photo in listing.photos if photo.split == "test"]),
    }
    return {name: part for name, part in parts.items() if part.photos}


def check_events(photos: Sequence[Listed], unreadable: Sequence[Rejected] = ()) -> None:
    """Refuse data with fewer than two classes to train on, or a class that is only scored."""
    reasons = {each.path: each.reason for each in unreadable}
    training = [photo for photo in photos if photo.split in ("train", None)]
    known = sorted({photo.event for photo in training if photo.path not in reasons})
    if lost := [photo for photo in training if photo.path in reasons and photo.event not in known]:
        raise UserError(
            f'the class "{lost[0].event}" has no readable training photos ({lost[0].path}: '
            f"{reasons[lost[0].path]}); repair them, or remove the class"
        )
    if len(known) < 2:
        found = f'only the class "{known[0]}"' if known else "no class"
        raise UserError(f"the training photos have {found}; at least two classes are needed")
    if unknown := sorted({photo.event for photo in photos} - set(known)):
        hint = closest(unknown[0], known) or "add some, or remove the class"
        raise UserError(f'the class "{unknown[0]}" has no training photos; {hint}')


def check_losses(rejected: Sequence[Rejected], kept: int, settings: PhotoSettings) -> None:
    total = len(rejected) + kept
    if not kept or len(rejected) > settings.max_unreadable * total:
        if rejected[0].path.lower().endswith(tuple(CLIP_SUFFIXES)):
            raise UserError(
                f"{rejected[0].path} is a clip, not a photo; for clips, use os2e detect"
            )
        raise too_many_unusable(rejected, kept, "photos", "photos.max_unreadable")


def _list_folder(folder: str) -> Listing:
    files = list(storage.walk(folder))
    lists: dict[Split, str] = {
        split: file.location
        for file in files
        if len(file.parts) == 1
        and (name := file.parts[0].lower()).endswith(".lst")
        and (split := labels.split_named(name.removesuffix(".lst")))
    }
    if "train" in lists:
        return list_wider(folder, lists)
    kept, strays = without_strays(list(without_sidecars(files)), clips=False)
    listing = list_folders(kept)
    listing.rejected += strays
    labels.check_not_splits(listing.events, folder)
    tables = [f.location for f in files if len(f.parts) == 1 and cells.is_table(f.location)]
    if len(listing.events) < 2 and tables:
        tables.sort(key=lambda table: table.lower().endswith(".txt"))  # which may be a note
        raise UserError(f"{folder}: found no class folders; to use a table, name it: {tables[0]}")
    return listing
