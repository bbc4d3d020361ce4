"""A cache in a zip, at whatever depth."""

import weakref
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import PurePosixPath
from typing import IO

from gil.cache_format.errors import CacheError, GilError, InputError
from gil.cache_format.names import some_of
from gil.cache_format.shared.shelf import Key, Shelf

_ENCRYPTED, _UTF8 = 0x1, 0x800  # of a member's flags


class ZipShelf(Shelf):
    """Each member is checked against the checksum that the zip listed when it was opened."""

    def __init__(self, file: IO[bytes], shown: str) -> None:
        self._shown = shown
        weakref.finalize(self, file.close)
        with self._reading():
            self._zip = zipfile.ZipFile(file)
        members = {_split(each): each for each in self._zip.infolist() if not each.is_dir()}
        top = self._find_top(members)
        self._members = {key[len(top) :]: each for key, each in members.items() if key[: len(top)] == top}
        if any(each.flag_bits & _ENCRYPTED for each in self._members.values()):
            raise InputError(f"{shown} is encrypted. Unpack it, and give --cache the folder.")

    def read(self, key: Key) -> bytes:
        if key not in self._members:
            raise FileNotFoundError("/".join(key))
        with self._reading():
            return self._zip.read(self._members[key])

    def list_names(self, key: Key) -> list[str]:
        return list({each[len(key)] for each in self._members if each[: len(key)] == key and each != key})

    def list_folders(self) -> list[str]:
        return list({key[0] for key in self._members if len(key) > 1})

    def stamp(self, key: Key) -> object:
        return None

    def _find_top(self, keys: Iterable[Key]) -> Key:
        """The folder that holds BACKBONE/DATASET.zarr, and is neither a shard nor macOS's shadow of the files."""
        tops = {
            key[: index - 1]
            for key in keys
            for index, part in enumerate(key[1:-1], 1)
            if part.endswith((".zarr", ".zarr.previous")) and not key[index - 1].startswith(".")
        }
        tops = {top for top in tops if "__MACOSX" not in top and top[-2:-1] != ("shards",)}
        if not tops:
            raise InputError(
                f"{self._shown} holds no stores. Zip a whole cache, with its shards merged: it has a folder for each"
                " backbone, and in that the .zarr folders."
            )
        nearest = sorted(top for top in tops if len(top) == min(map(len, tops)))
        if len(nearest) > 1:
            raise InputError(f"{self._shown} holds several caches ({some_of(map('/'.join, nearest))}). Zip only one.")
        return nearest[0]

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except NotImplementedError:
            raise InputError(
                f"{self._shown} is compressed in a way that Python cannot read. Unpack it, or make it with `zip -r -0`."
            ) from None
        except GilError:
            raise
        except Exception:  # each compression has errors of its own, and so has each file system
            raise CacheError(
                f"{self._shown} is not a whole zip: it is cut short or damaged, or was changed while it was being read."
                " Copy it again, or make it again."
            ) from None


def _split(member: zipfile.ZipInfo) -> Key:
    name = member.filename
    if not member.flag_bits & _UTF8:
        with suppress(UnicodeError):  # macOS writes UTF-8, and does not say so
            name = name.encode("cp437").decode()
    return PurePosixPath(name.replace("\\", "/")).parts  # as Windows PowerShell writes them
