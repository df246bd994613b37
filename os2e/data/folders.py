"""Class folders: `[SPLIT/]CLASS/[ALBUM/...]PHOTO`."""

from collections import defaultdict
from collections.abc import Sequence

from os2e.data.labels import event_named, split_named
from os2e.data.listing import Listed, Listing, Rejected, is_media
from os2e.data.storage import File


def list_folders(files: Sequence[File]) -> Listing:
    has_splits = _has_split_folders(files)
    listing = Listing()
    for file in files:
        path = "/".join(file.parts)
        split = split_named(file.parts[0]) if has_splits else None
        parts = file.parts[1:] if has_splits else file.parts
        if has_splits and split is None:
            listing.rejected.append(Rejected(path=path, reason="not under train, val or test"))
        elif len(parts) < 2:
            listing.rejected.append(Rejected(path=path, reason="not inside a class folder"))
        else:
            event = event_named(parts[0])
            album = f"{event}/{parts[1]}" if len(parts) > 2 else None
            listing.photos.append(Listed(file.location, path, event, split, album, etag=file.etag))
    return listing


def without_strays(files: Sequence[File], *, clips: bool) -> tuple[list[File], list[Rejected]]:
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
