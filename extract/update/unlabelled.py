"""A store's clips that wait for a class stay listed while the user labels others.

Without such clips, a video that lies beside class folders, or that a list does not name, is left out.
"""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from gil.cache_format.clip_ids import name_stretch
from gil.cache_format.errors import CacheError, InputError
from gil.cache_format.files import surviving
from gil.cache_format.names import class_key
from gil.cache_format.reader import Store
from gil.cache_format.schema import Rows
from gil.extract.datasets.listing import Clip, Listing
from gil.extract.update.origins import find_sources
from gil.extract.video.sources import Source


def add_waiting_clips(listing: Listing, videos: Path, paths: Iterable[Path]) -> Listing:
    """`videos` is the folder or the list that was read, and `paths` are those of the dataset's stores."""
    stores = (_open(path) for path in sorted(paths) if surviving(path).exists())
    has_classes = any(clip.label for clip in listing.clips)
    if not has_classes and not listing.is_from_lists:
        _refuse_class_folder(videos, stores)
    if has_classes and videos.is_file():
        waiting = sorted({clip for store in stores for clip in _find_unlisted(listing, store)})
        return _extend(listing, waiting, are_silent=True)
    if not listing.spare:
        return listing
    if not any(_has_spare_videos(listing, store) for store in stores):
        how = "list them with a blank label" if listing.is_from_lists else "put them in a folder named `unlabelled`"
        return replace(listing, left_out=[*listing.left_out, f"To encode videos that have no class, {how}."])
    listing = replace(listing, left_out=[line for line in listing.left_out if line not in listing.spare_lines])
    # Moving a file out of its class folder takes its class away. That a list lacks it says nothing.
    return _extend(listing, listing.spare, are_silent=listing.is_from_lists)


def _open(path: Path) -> Store:
    store = Store(path)
    try:
        for name in ("clip", "label", "origin", "file_size"):
            store.column(name)
        store.classes  # noqa: B018
    except CacheError:
        store.salvage()
    return store


def _list_waiting(store: Store) -> Rows:
    return np.flatnonzero(store.column("label") == "")


def _extend(listing: Listing, ids: list[str], are_silent: bool) -> Listing:
    clips = sorted([*listing.clips, *(Clip(clip, "") for clip in ids)], key=lambda clip: clip.id)
    return replace(listing, clips=clips, silent=listing.silent.union(ids) if are_silent else listing.silent)


def _refuse_class_folder(folder: Path, stores: Iterable[Store]) -> None:
    name = class_key(folder.resolve().name)
    for store in stores:
        for label in (label for label in store.classes if class_key(label) == name):
            clips = store.column("clip")[store.column("label") == label]
            if any(name in map(class_key, clip.split("/")[:-1]) for clip in clips):
                raise InputError(
                    f"{folder} is named as the folder of the class {label} in {store.path}, and its videos would have "
                    "no class. Give --videos the folder above it, or use another --dataset name."
                )


def _has_spare_videos(listing: Listing, store: Store) -> bool:
    """Whether one of them waits in the store. Name and size tell, since the ids may start at another folder."""
    rows = _list_waiting(store)
    names = (PurePosixPath(clip).name for clip in store.column("clip")[rows])
    waiting = set(zip(names, store.column("file_size")[rows].tolist(), strict=True))
    spare = (listing.root / clip for clip in listing.spare)
    return bool(waiting) and any((path.name, Source(path).stamp().size) in waiting for path in spare)


def _find_unlisted(listing: Listing, store: Store) -> list[str]:
    """The ids that the listing would give to the waiting clips that lie below its root, and that it lacks."""
    rows = _list_waiting(store)
    rows = rows[~store.has_lost_labels[rows]]
    if not len(rows):
        return []
    root, ids = listing.root.resolve(), {clip.id for clip in listing.clips}
    listed = {_follow_links(Source.of(root, clip)) for clip in ids}
    found = []
    for clip, source in zip(store.column("clip")[rows], find_sources(store, rows, fallback=root), strict=True):
        if source and clip not in ids and _follow_links(source) not in listed:
            path = Path(os.path.normpath(source.path))
            if path.is_relative_to(root):
                stretch = "" if source.is_whole else name_stretch(source.start, source.end)
                found.append(path.relative_to(root).as_posix() + stretch)
    return found


def _follow_links(source: Source) -> Source:
    return replace(source, path=source.path.resolve())
