"""A store in a shared cache."""

import hashlib
from contextlib import suppress
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.buffer.cpu import Buffer
from zarr.storage import MemoryStore

from gil.cache_format import schema
from gil.cache_format.reader import Store
from gil.cache_format.shared.place import SharedPath


class SharedStore(Store):
    def __init__(self, path: SharedPath) -> None:
        self._shared = path
        super().__init__(path)  # type: ignore[arg-type]  # only writers use `path` for more than messages

    @property
    def sources(self) -> list[str]:
        added = (name.removeprefix(schema.TEXT_PREFIX) for name in self._arrays if name.startswith(schema.TEXT_PREFIX))
        return sorted({*self._built_in_sources, *added})

    def has(self, array: str) -> bool:
        return array in self._arrays

    def _find_surviving(self, path: Any) -> Any:
        if path.name not in path.cache.shelf.list_names(path.parent.key):
            self._shared = path.with_name(f"{path.name}.previous")
        return self._shared

    def _open_group(self) -> zarr.Group:
        self._arrays = self._shared.cache.shelf.list_names(self._shared.key)
        files = MemoryStore(_Fetched(self._shared), read_only=True)
        return zarr.open_group(files, mode="r", zarr_format=3, use_consolidated=False)

    def _read_whole(self, array: Any) -> NDArray[Any]:
        return np.asarray(array[:])  # `_Fetched` raises for a chunk that is gone

    def _identify_build(self) -> tuple[int, int]:
        """A server's times are whole seconds, so the first clips and labels are compared too."""
        stamp = self._shared.cache.shelf.stamp((self._shared / f"{schema.FEATURES}/zarr.json").key)
        digest = hashlib.sha256(repr(stamp).encode())
        for name in ("clip", "label"):
            with suppress(FileNotFoundError):  # which reading that column reports
                digest.update((self._shared / f"{name}/c.0").read_bytes())
        return int.from_bytes(digest.digest()), 0

    def _remedy(self) -> str:
        return "Run `gil-cache verify` on the folder that it was made from, mend that, and share it again."


class _Fetched(dict[str, Any]):
    """A store's files, each fetched when zarr asks. A missing one is no `KeyError`, which zarr would take as blank."""

    def __init__(self, store: SharedPath) -> None:
        self._store = store

    def __missing__(self, key: str) -> Buffer:
        return Buffer.from_bytes((self._store / key).read_bytes())
