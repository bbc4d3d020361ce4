"""What a shared cache's files are read through."""

from abc import ABC, abstractmethod

Key = tuple[str, ...]  # the way from the cache's top to a file or a folder


class Shelf(ABC):
    """A file that is not there raises `FileNotFoundError`. Any other fault is a `CacheError`, never a gap."""

    @abstractmethod
    def read(self, key: Key) -> bytes: ...

    @abstractmethod
    def list_names(self, key: Key) -> list[str]:
        """In a folder."""

    @abstractmethod
    def list_folders(self) -> list[str]:
        """At the top."""

    @abstractmethod
    def stamp(self, key: Key) -> object:
        """What changes when the file is written again, as far as the shelf can tell."""
