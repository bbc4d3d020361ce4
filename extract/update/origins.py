"""Where a store's videos lie.

A store has only a digest of their folder's path, so that a cache which is passed on does not give the path away. The
path is kept in the user's own folder, so a cache from someone else leads to no file.
"""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path

from gil.cache_format.files import user_folder, written_aside
from gil.cache_format.reader import Store
from gil.cache_format.schema import Rows
from gil.extract.video.sources import Source

_MOVED_ASIDE = re.compile(r"^(other-\d+/)+")  # by `find_free_id`


def name_origin(root: Path) -> str:
    return hashlib.sha256(os.fsencode(root.resolve())).hexdigest()[:16]


def remember_origin(root: Path) -> None:
    origin = name_origin(root)
    if _recall_origin(origin) != root.resolve():
        with suppress(OSError), written_aside(user_folder() / "origins" / origin) as draft:
            draft.write_bytes(os.fsencode(root.resolve()))


def find_sources(store: Store, rows: Rows, fallback: Path | None = None) -> list[Source | None]:
    """Each row's file, if one of its size is where it was last found; for an unknown folder, within `fallback`."""
    clips, origins, sizes = (store.column(name)[rows].tolist() for name in ("clip", "origin", "file_size"))
    roots = {origin: _recall_origin(origin) or fallback for origin in set(origins)}
    return [_find_source(roots[origin], clip, size) for clip, origin, size in zip(clips, origins, sizes, strict=True)]


def _find_source(root: Path | None, clip: str, size: int) -> Source | None:
    if root is None or size <= 0 or "\0" in clip:
        return None
    sources = (Source.of(root, name) for name in dict.fromkeys((clip, _MOVED_ASIDE.sub("", clip))))
    return next((source for source in sources if source.stamp().size == size), None)


def _recall_origin(origin: str) -> Path | None:
    if re.fullmatch(r"[0-9a-f]{16}", origin):
        with suppress(OSError):
            return Path(os.fsdecode((user_folder() / "origins" / origin).read_bytes()))
    return None
