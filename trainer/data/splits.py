"""Which classes are seen and which unseen: seeded halves, or the splits of a file."""

import math
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gil.cache_format import schema
from gil.cache_format.errors import InputError
from gil.cache_format.files import parse_json
from gil.cache_format.names import class_key, official_classes, some_of
from gil.cache_format.schema import Rows
from gil.trainer.data.dataset import Dataset, Indices

_FEWEST_UNSEEN = 2  # with one, every method would score 100


@dataclass(frozen=True)
class Split:
    number: int  # its seed, or its place in the file from 0
    seen: Indices  # positions in the dataset's classes, ascending
    unseen: Indices
    roles: NDArray[np.int8] | None = None  # of each clip, where a benchmark fixes them
    tested: Rows | None = None  # the only clips to test, where a published list names them
    shots: int | None = None  # the most clips of a seen class to train on
    listed: Rows = field(default_factory=lambda: np.arange(0))  # those that a published list names as the shots


def explain_lack_of_halves(dataset: Dataset) -> str:
    """Empty if there are classes enough."""
    if (total := len(dataset.classes)) >= 2 * _FEWEST_UNSEEN:
        return ""
    return (
        f"too few classes to halve: {total} ({some_of(dataset.classes)}). "
        f"Add clips, so that at least {2 * _FEWEST_UNSEEN} classes have some."
    )


def create_seeded_splits(dataset: Dataset, most: int, first_seed: int = 0) -> list[Split]:
    """Distinct halves, the odd class being seen. There are fewer than `most` only if no more exist."""
    total = len(dataset.classes)
    if lack := explain_lack_of_halves(dataset):
        raise InputError(f"{dataset.store.path} has {lack}")
    splits: dict[bytes, Split] = {}
    seeds = count(first_seed)
    while len(splits) < min(most, math.comb(total, total // 2)):
        seed = next(seeds)
        # RandomState, because numpy promises that its stream never changes.
        order = np.random.RandomState(seed).permutation(total)
        split = Split(seed, np.sort(order[total // 2 :]), np.sort(order[: total // 2]))
        splits.setdefault(split.unseen.tobytes(), split)
    return list(splits.values())


def list_proposed_splits(dataset: Dataset, most: int) -> list[Split]:
    """Those that an imported benchmark came with."""
    if not dataset.store.has(schema.PROPOSED_SPLITS):
        raise InputError(f"{dataset.store.path} came with no splits. Leave out --splits, or import an xlsa17 folder.")
    splits: dict[bytes, Split] = {}
    for number, roles in enumerate(dataset.store.read_array(schema.PROPOSED_SPLITS)[dataset.rows].T):
        seen, unseen = (np.unique(dataset.labels[roles == role]) for role in (schema.TRAINS, schema.TESTS_UNSEEN))
        if (
            len(unseen) < _FEWEST_UNSEEN
            or np.isin(unseen, dataset.labels[np.isin(roles, (schema.TRAINS, schema.TESTS_SEEN))]).any()
        ):
            raise InputError(f"{dataset.store.path}: split {number} lacks two purely unseen classes. Import it again.")
        splits.setdefault(roles.tobytes(), Split(number, seen, unseen, roles))
    return list(splits.values())[:most]


def read_split_file(file: Path, dataset: str) -> list[dict[str, list[str]]]:
    """One split or a list of them, or either under the dataset's name."""
    if not file.exists() or file.is_dir():
        raise InputError(f"There is no splits file {file}. Give --splits xu, truze, er, official, all or a JSON file.")
    content = parse_json(file.read_bytes(), file)
    if isinstance(content, dict):
        content = {class_key(key): value for key, value in content.items()}.get(class_key(dataset), content)
    entries = content if isinstance(content, list) else [content]
    records = [entry if isinstance(entry, dict) else {} for entry in entries]
    splits = [{class_key(key): names for key, names in record.items()} for record in records]
    sides = [split.get(side) for split in splits for side in ("seen", "unseen")]
    if not sides or not all(isinstance(side, list) and all(isinstance(name, str) for name in side) for side in sides):
        raise InputError(f'{file} has no splits for {dataset}. Write [{{"seen": [names], "unseen": [names]}}, ...].')
    return splits


def resolve_splits(
    named: list[dict[str, list[str]]], where: str, dataset: Dataset, most: int, fewest_seen: int
) -> list[Split]:
    """The first distinct splits, over the classes that have clips: a part of a public dataset works."""
    positions = {class_key(name): index for index, name in enumerate(dataset.classes)}
    name = dataset.store.dataset
    # Splits of Kinetics-600 give its seen classes under their Kinetics-400 names.
    related = official_classes("kinetics400") if name == "kinetics600" else ()
    known = set(map(class_key, (*dataset.store.classes, *official_classes(name), *related)))

    def locate(names: list[str]) -> Indices:
        return np.array(sorted({positions[key] for key in map(class_key, names) if key in positions}), dtype=np.int64)

    splits: dict[tuple[bytes, bytes], Split] = {}
    for number, sides in enumerate(named):
        place = f"{where}, split {number}"
        if unknown := [name for name in sides["seen"] + sides["unseen"] if class_key(name) not in known]:
            raise InputError(
                f"{place}: {dataset.store} has no class {some_of(unknown)}. Mend the names, or choose the --dataset"
                " that they belong to."
            )
        seen_keys = set(map(class_key, sides["seen"]))
        if both := [name for name in sides["unseen"] if class_key(name) in seen_keys]:
            raise InputError(f"{place} has {some_of(both)} as both seen and unseen. Keep each on one side.")
        seen, unseen = locate(sides["seen"]), locate(sides["unseen"])
        if len(seen) < fewest_seen or len(unseen) < _FEWEST_UNSEEN:
            raise InputError(
                f"{place} leaves {len(seen)} seen and {len(unseen)} unseen classes with clips in {dataset.store}, and "
                f"needs {fewest_seen} and {_FEWEST_UNSEEN}. Name more classes, or extract theirs."
            )
        splits.setdefault((seen.tobytes(), unseen.tobytes()), Split(number, seen, unseen))
        if len(splits) == most:
            break
    return list(splits.values())
