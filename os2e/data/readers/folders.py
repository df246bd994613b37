"""Class folders, `[SPLIT/]CLASS/[ALBUM/...]FILE`, and archives, whose folders may mean nothing."""

from collections import defaultdict
from collections.abc import Sequence

from os2e.data import cells
from os2e.data.dataset import POSITIVE, RELATED, Dataset, Item, Rejected
from os2e.data.labels import check_not_splits, event_named, likeness, role_named, split_named
from os2e.data.listing import clips_and_photos, is_media, without_sidecars
from os2e.data.readers.source import Source
from os2e.errors import UserError
from os2e.files.storage import File


def is_folder(source: Source) -> bool:
    """Whether the source is a folder, or a prefix in S3."""
    return not source.is_file


def read_class_folders(source: Source) -> Dataset:
    """Label each file by its class folder, and reject those that lie outside any."""
    files, strays = _media_files(source)
    items, outside = _labelled_by_folder(files, source)
    classes = {event for item in items for event in item.labels or ()}
    check_not_splits(classes, source.folder)
    tables = [f.location for f in source.files if len(f.parts) == 1 and cells.is_table(f.location)]
    if tables and len(classes) < (1 if source.detection else 2):
        table = min(tables, key=lambda name: name.lower().endswith(".txt"))  # which may be a note
        raise UserError(
            f"{source.folder}: found no class folders; to use a table, name it: {table}"
        )
    return Dataset(items=items, rejected=outside + strays)


def is_archive(source: Source) -> bool:
    """Whether the source is a folder of items to rank."""
    return is_folder(source) and source.ranked_for is not None


def read_archive(source: Source) -> Dataset:
    """List every file. The folders count as labels only if one of them is named after an event."""
    files, strays = _media_files(source)
    items, _ = _labelled_by_folder(files, source)
    classes = {event for item in items for event in item.labels or ()}
    is_labelled = {*map(likeness, classes)} & {*map(likeness, source.ranked_for or ())}
    labelled = {item.location: item for item in items if is_labelled}
    items = [
        labelled.get(file.location)
        or Item("/".join(file.parts), location=file.location, etag=file.etag)
        for file in files
    ]
    return Dataset(items=items, rejected=strays)


def _media_files(source: Source) -> tuple[list[File], list[Rejected]]:
    files = list((clips_and_photos if source.detection else without_sidecars)(source.files))
    return _without_strays(files, clips=source.detection) if source.needs_files else (files, [])


def _labelled_by_folder(files: Sequence[File], source: Source) -> tuple[list[Item], list[Rejected]]:
    has_splits, items, rejected = _has_split_folders(files), [], []
    for file in files:
        path = "/".join(file.parts)
        split = split_named(file.parts[0]) if has_splits else None
        folders = file.parts[1:-1] if has_splits else file.parts[:-1]
        if has_splits and split is None:
            rejected.append(Rejected(path=path, reason="not under train, val or test"))
        elif not folders:
            rejected.append(Rejected(path=path, reason="not inside a class folder"))
        else:
            event, role, below = event_named(folders[0]), POSITIVE, folders[1:]
            if source.detection and below and role_named(below[0]) == RELATED:
                role, below = RELATED, below[1:]
            album = f"{event}/{below[0]}" if below else None
            items.append(Item(path, {event: role}, split, None, album, file.location, file.etag))
    return items, rejected


def _without_strays(files: Sequence[File], *, clips: bool) -> tuple[list[File], list[Rejected]]:
    """Set apart each would-be class folder that holds no photo (or clip), such as "invoices"."""
    depth, folders = 1 + _has_split_folders(files), defaultdict(list)

    def folder_of(file: File) -> tuple[str, ...]:
        return file.parts[:-1][: depth if split_named(file.parts[0]) else 1]

    for file in files:
        folders[folder_of(file)].append(file)
    strays = {
        folder: len(held)
        for folder, held in folders.items()
        if folder and not any(is_media(file, clips=clips) for file in held)
    }
    if len(strays) == len(folders):  # the reader can then say what the files are
        return list(files), []
    kind = "photos or clips" if clips else "photos"
    return [file for file in files if folder_of(file) not in strays], [
        Rejected(path=f"{'/'.join(folder)}/", reason=f"a folder of {count} file(s) and no {kind}")
        for folder, count in strays.items()
    ]


def _has_split_folders(files: Sequence[File]) -> bool:
    """A lone folder named "training" among many others is an event, not a split."""
    filed = [file.parts for file in files if len(file.parts) > 1]
    inside = [parts for parts in filed if split_named(parts[0])]
    holds_folders = sum(len(parts) > 2 for parts in inside) > len(inside) / 2
    several = len({split_named(parts[0]) for parts in inside}) > 1
    return holds_folders and (several or len(inside) > len(filed) / 2)
