"""What `--cache` names: a folder, or a shared cache."""

import os
import re
import uuid
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

from gil.cache_format.errors import InputError
from gil.cache_format.shared.shelf import Key, Shelf
from gil.cache_format.shared.urls import hide_secrets, is_url, mend_url


class SharedCache:
    """One job's view of it. Nothing that it has read outlives it, and as text it shows no secret."""

    def __init__(self, address: str, job: str = "") -> None:
        self.address, self._job = address, job or uuid.uuid4().hex  # a URL, or the path of a zip

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SharedCache) and other.address == self.address

    def __hash__(self) -> int:
        return hash(self.address)

    def __str__(self) -> str:
        return hide_secrets(self.address).rstrip("/")

    def __repr__(self) -> str:
        return f"SharedCache({str(self)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.address, self._job)

    def absolute(self) -> "SharedCache":
        return self if is_url(self.address) else _reopen(str(Path(self.address).absolute()), self._job)

    @cached_property
    def shelf(self) -> Shelf:
        # Imported here, since `--help` imports this file.
        from gil.cache_format.shared import file_systems, web, zips

        if re.match("https?://", self.address, re.IGNORECASE):
            return web.open_web(self.address)
        if is_url(self.address):
            return file_systems.open_file_system(self.address)
        if not Path(self.address).is_file():
            raise InputError(f"There is no file {self}. Give --cache a folder, a zip of one, or a URL.")
        return zips.ZipShelf(Path(self.address).open("rb"), str(self))

    @cached_property
    def stores(self) -> list["SharedPath"]:
        found = set()
        for backbone in (name for name in self.shelf.list_folders() if not name.startswith(".")):
            names = (name.removesuffix(".previous") for name in self.shelf.list_names((backbone,)))
            found |= {(backbone, name) for name in names if name.endswith(".zarr") and not name.startswith(".")}
        if not found:
            raise InputError(
                f"{self} holds no stores. Name the folder that has a folder for each backbone, or a zip of it. If it"
                " has only shards, its owner must run `gil-cache merge`."
            )
        return [SharedPath(self, key) for key in sorted(found)]


@lru_cache(maxsize=1)  # a cluster's worker is sent the cache with each piece of work, and opens it once
def _reopen(address: str, job: str) -> SharedCache:
    return SharedCache(address, job)


@dataclass(frozen=True)
class SharedPath:
    """A place in a shared cache, with as much of `Path` as it takes to name a store."""

    cache: SharedCache
    key: Key

    def __str__(self) -> str:
        return "/".join([str(self.cache), *self.key])

    def __truediv__(self, name: str) -> Self:
        return type(self)(self.cache, (*self.key, *name.split("/")))

    @property
    def name(self) -> str:
        return self.key[-1]

    @property
    def stem(self) -> str:
        return self.name.rpartition(".")[0]

    @property
    def parent(self) -> Self:
        return type(self)(self.cache, self.key[:-1])

    def with_name(self, name: str) -> Self:
        return self.parent / name

    def read_bytes(self) -> bytes:
        return self.cache.shelf.read(self.key)


Cache = Path | SharedCache
CacheName = str | os.PathLike[str] | SharedCache


def parse_cache(given: CacheName) -> Cache:
    if isinstance(given, SharedCache):
        return given
    text = mend_url(os.fspath(given))
    is_zip = text.lower().endswith(".zip") and not os.path.isdir(text)  # noqa: PTH112  (a URL may be too long for Path)
    return SharedCache(text) if is_url(text) or is_zip else Path(text)


def parse_folder(given: CacheName) -> Path:
    """For a job that writes."""
    if isinstance(cache := parse_cache(given), SharedCache):
        raise InputError(
            f"{cache} is a zip or a URL, which is read-only, and this command needs a folder. Unpack or download it,"
            " or run the command where the cache was made, and share it again."
        )
    return cache
