"""What is asked of the trainer: the options of `gil-train`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gil.cache_format import published
from gil.cache_format.shared.place import Cache


def list_values[Value: (str, int)](given: Value | Sequence[Value] | None) -> list[Value]:
    """Of an option that takes one value or several."""
    values = [given] if isinstance(given, str) or not isinstance(given, Sequence) else given
    return [value for value in dict.fromkeys(values) if value is not None]


@dataclass(frozen=True)
class TrainSettings:
    cache: Cache = Path("cache")
    dataset: str | Sequence[str] | None = None  # each is run; all in the cache if none
    backbone: str | Sequence[str] | None = None
    methods: tuple[str, ...] = ()  # gil if none
    settings: tuple[str, ...] = ()  # the protocols, as `--setting` names them; the store's defaults if none
    splits: str | None = None  # a file, xu, truze, er, official, all or proposed; seeded halves if not given
    seeds: int = 10
    first_seed: int = 0
    shots: int | Sequence[int] | None = None
    tasks: int | None = None  # in the continual protocols
    recalls: tuple[float, ...] = ()  # in percent, for which to find the threshold between two classes
    false_alarms: tuple[float, ...] = ()
    pretrain: str | None = None  # a dataset, "texts" or "none"; if not given, each method has what suits it
    keep_overlap: bool = False
    config: Path | None = None
    changes: dict[str, Any] = field(default_factory=dict)  # to the recipe; they win over `config`
    published: Path | None = None
    device: str = "auto"
    out: Path | None = None
    overwrite: bool = False
    finished: Path | None = None  # the folder of finished splits; in `out` if not given
    texts_for_all: bool = False  # also a method that needs no classes made from texts gets them, where others would

    @property
    def protocols(self) -> list[str]:
        return list(dict.fromkeys(name.lower() for name in self.settings))

    @property
    def split_name(self) -> str:
        """`splits` as the names of the known sets are spelled; empty if not given."""
        return (self.splits or "").lower()

    @property
    def shot_counts(self) -> list[int]:
        """Few-shot on the official lists has the published ones as its default."""
        if not list_values(self.shots) and self.split_name == "official" and "few-shot" in self.protocols:
            return list(published.SHOTS)
        return list_values(self.shots)
