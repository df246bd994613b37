"""Class folders: `[SPLIT/]CLASS/[ALBUM/...]PHOTO`."""

from collections.abc import Sequence

from os2e.data.listing import Listed, Listing, Rejected, event_named, split_named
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


def _has_split_folders(files: Sequence[File]) -> bool:
    """A lone folder named "training" among many others is an event, not a split."""
    filed = [file.parts for file in files if len(file.parts) > 1]
    inside = [parts for parts in filed if split_named(parts[0])]
    holds_folders = sum(len(parts) > 2 for parts in inside) > len(inside) / 2
    several = len({split_named(parts[0]) for parts in inside}) > 1
    return holds_folders and (several or len(inside) > len(filed) / 2)
