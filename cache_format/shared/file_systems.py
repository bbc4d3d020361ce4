"""A cache on any other file system that fsspec knows, such as s3:// or sftp://."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath

import fsspec

from gil.cache_format.errors import CacheError, GilError, InputError, first_line
from gil.cache_format.shared.shelf import Key, Shelf
from gil.cache_format.shared.urls import hide_secrets
from gil.cache_format.shared.zips import ZipShelf

_VERSION_KEYS = ("mtime", "ino", "ETag", "etag", "generation", "modify")  # as the file systems spell them


def open_file_system(url: str) -> Shelf:
    shown, scheme = hide_secrets(url), url.partition(":")[0]
    try:
        fsspec.get_filesystem_class(scheme)
    except (ImportError, ValueError) as error:
        raise InputError(
            f"{shown} cannot be read ({first_line(error)}). Check how the URL begins, or install what reads it."
        ) from None
    try:
        with _reading(shown):
            system, path = fsspec.url_to_fs(url, skip_instance_cache=True, use_listings_cache=False)
            if system.info(path)["type"] == "directory":
                return _Folder(system, path, shown)
            return ZipShelf(system.open(path, block_size=2**16), shown)
    except FileNotFoundError:
        raise InputError(f"There is no cache at {shown}. Check the URL.") from None


class _Folder(Shelf):
    def __init__(self, system: fsspec.AbstractFileSystem, path: str, shown: str) -> None:
        self._system, self._path, self._shown = system, path.rstrip("/"), shown

    def read(self, key: Key) -> bytes:
        with _reading(self._shown):
            return self._system.cat_file(self._locate(key))

    def list_names(self, key: Key) -> list[str]:
        with _reading(self._shown):
            return [PurePosixPath(path).name for path in self._system.ls(self._locate(key), detail=False)]

    def list_folders(self) -> list[str]:
        with _reading(self._shown):
            entries = self._system.ls(self._locate(()), detail=True)
        return [
            PurePosixPath(each["name"]).name for each in entries if each["type"] == "directory" or each.get("islink")
        ]

    def stamp(self, key: Key) -> object:
        with _reading(self._shown):
            return tuple(map(self._system.info(self._locate(key)).get, _VERSION_KEYS))

    def _locate(self, key: Key) -> str:
        return "/".join([self._path, *key])


@contextmanager
def _reading(shown: str) -> Iterator[None]:
    """Each file system has errors of its own, whose messages may quote the URL."""
    try:
        yield
    except (GilError, FileNotFoundError):
        raise
    except Exception as error:
        raise CacheError(
            f"{shown} cannot be read ({type(error).__name__}). Check the URL, your right to read it and the network."
        ) from None
