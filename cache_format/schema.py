"""What a store holds, and where it lies. docs/cache-format.md describes the same for other programs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gil.cache_format.names import backbone_folder, check_store_name, class_key, unify_spellings

FORMAT_VERSION = 1
SAMPLE_CACHE = Path(__file__).parent / "sample"

PENDING, DONE, FAILED = "pending", "done", "failed"
TRAIN, TEST, UNUSED = "train", "test", "unused"
# The semantic sources that extraction makes: the bare class name, and sentences about the class.
NAMES, DESCRIPTIONS = "names", "descriptions"
BUILT_IN_SOURCES = (NAMES, DESCRIPTIONS)
TEXT_PREFIX = "text_"
SENTENCES_PREFIX = "sentences_"  # of the array with a row for each text behind a source's class vectors
ATTRIBUTES = "attributes"  # the source of a benchmark that comes with its own class vectors
PROPOSED_SPLITS = "proposed_splits"  # [clips, splits] of such a benchmark: each clip's role, or 0 for none
TRAINS, TESTS_SEEN, TESTS_UNSEEN = 1, 2, 3
XCLIP_LOGITS = "xclip_logits"  # [clips, classes], by X-CLIP's video-conditioned classifier
PRETRAINING_TEXTS = "pretraining_texts"  # [Kinetics classes, built-in sources, width]
RETIRED = "retired"  # the checksums of `History.retired`
FEATURES, FRAME_FEATURES, PATCH_FEATURES = "features", "frame_features", "patch_features"

# 650,000 clips make about 1,700 files, and one chunk is still quick to rewrite.
VECTOR_CHUNK_ROWS = 1024
COLUMN_CHUNK_ROWS = 16 * VECTOR_CHUNK_ROWS
MOST_CHUNK_BYTES = 16 * 2**20  # chunks of larger rows have fewer

Vectors = NDArray[np.floating[Any]]
Rows = NDArray[np.intp]
Shapes = dict[str, tuple[int, ...]]  # vector array -> the shape of one clip's row
Table = dict[str, NDArray[Any]]  # column name -> one value per clip

# Each per-clip column, with its value where nothing is known.
COLUMNS: dict[str, str | int] = {
    "clip": "",
    "label": "",
    "other_labels": "",
    "group": "",
    "subset": "",
    "file_size": 0,
    "file_mtime_ns": 0,
    "checksum": "",
    "precision": "",
    "error": "",
    "status": PENDING,
    "file_mark": 0,
    "origin": "",
    "read_by": "",
    "away": 0,
}
# A clip's first class in sort order, and the rest with a line for each. Both are blank if it has no class.
LABEL_COLUMNS = ("label", "other_labels")
# These only spare later runs work or doubt.
HINT_COLUMNS = ("file_mark", "origin", "read_by", "away")
# A store may lack these, and they then read as blanks.
OPTIONAL_COLUMNS = ("other_labels", *HINT_COLUMNS)
# What is known of a clip's file without reading it.
STAMP_COLUMNS = ("file_size", "file_mtime_ns", "file_mark")
# The columns that encoding a clip fills in. `status` is written last, because it makes the row count.
OUTCOME_COLUMNS = ("checksum", "precision", "error", "read_by", "status")


@dataclass(frozen=True)
class Provenance:
    """All that decides the numbers."""

    encoder: dict[str, Any]  # must be equal for vectors to share a store
    runs: list[dict[str, Any]] = field(default_factory=list)  # may differ: precision, device, versions

    def differences(self, encoder: dict[str, Any]) -> list[str]:
        return [key for key in self.encoder | encoder if self.encoder.get(key) != encoder.get(key)]


@dataclass(frozen=True)
class History:
    """What keeps a merge from undoing later work."""

    listed_ns: int  # when its table was last taken from a listing
    retired: frozenset[str] = frozenset()  # checksums of the clips that were pruned, or whose files were replaced


@dataclass(frozen=True)
class TextVectors:
    """One semantic source."""

    vectors: Vectors  # [classes, width], in the order of the store's classes
    about: dict[str, Any]  # how they were made; `lacking` names the classes whose rows are zeros
    sentences: list[Vectors] | None = None  # for each class [texts, width], of which its vector is the mean

    @classmethod
    def of_no_classes(cls, width: int, aligned: bool) -> "TextVectors":
        return cls(np.zeros((0, width), np.float32), {"about": "no classes", "aligned": aligned})

    @property
    def aligned(self) -> bool:
        """Whether they lie in the space of the video vectors, as those of the backbone's text tower do."""
        return bool(self.about["aligned"])

    @property
    def has_all_sentences(self) -> bool:
        return self.sentences is not None and all(map(len, self.sentences))

    def rearranged(self, old: list[str], new: list[str]) -> "TextVectors":
        """The same source for another list of classes."""
        rows = {class_key(name): row for row, name in enumerate(old)}
        padded = np.concatenate([self.vectors, np.zeros_like(self.vectors, shape=(1, self.vectors.shape[1]))])
        places = [rows.get(class_key(name), -1) for name in new]
        vectors, sentences = padded[places], None
        if self.sentences and new:
            sentences = [self.sentences[place] if place >= 0 else self.sentences[0][:0] for place in places]
        lacking = [name for name, vector in zip(new, vectors, strict=True) if not vector.any()]
        about = {key: value for key, value in self.about.items() if key != "lacking"}
        return TextVectors(vectors, about | ({"lacking": lacking} if lacking else {}), sentences)


def split_sentences(rows: Vectors, counts: Sequence[int], vectors: Vectors) -> list[Vectors] | None:
    """`TextVectors.sentences` from the rows of all classes, in turn. None if they do not fit the `vectors`."""
    fits = len(counts) == len(vectors) and rows.shape == (sum(counts), vectors.shape[1]) and np.isfinite(rows).all()
    return np.split(rows, np.cumsum(counts[:-1], dtype=int)) if fits else None


def store_path(cache: Path, backbone: str, dataset: str) -> Path:
    folder = check_store_name("backbone", backbone_folder(backbone))
    return cache / folder / f"{check_store_name('dataset', dataset)}.zarr"


def shard_cache(cache: Path, name: str = "*") -> Path:
    """Each shard of a job array fills a cache of its own, where `find_stores` does not look."""
    return cache / "shards" / name


def create_column(name: str, values: Sequence[Any] | NDArray[Any]) -> NDArray[Any]:
    return np.array(values, dtype=object if isinstance(COLUMNS[name], str) else np.int64)


def create_table(**given: Sequence[Any] | NDArray[Any]) -> Table:
    """A full table from some of its columns, of which `clip` is one."""
    count = len(given["clip"])
    return {name: create_column(name, given.get(name, [blank] * count)) for name, blank in COLUMNS.items()}


def take_rows(table: Table, rows: NDArray[Any]) -> Table:
    return {name: column[rows] for name, column in table.items()}


def join_tables(*tables: Table) -> Table:
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def pack_labels(labels: Iterable[str]) -> tuple[str, str]:
    """A clip's values in the `LABEL_COLUMNS`."""
    first, *others = sorted(set(labels) - {""}) or [""]
    return first, "\n".join(others)


def unpack_labels(label: str, other_labels: str) -> tuple[str, ...]:
    return tuple(filter(None, (label, *other_labels.split("\n"))))


def list_classes(table: Table) -> list[str]:
    pairs = set(zip(table["label"], table["other_labels"], strict=True))
    return sorted({name for pair in pairs for name in unpack_labels(*pair)})


def unify_labels(table: Table, preferred: Iterable[str] = ()) -> None:
    """In place, give each class one spelling, as `unify_spellings` does. That may change a clip's first label."""
    classes = list_classes(table)
    spelling = dict(zip(classes, unify_spellings(classes, preferred), strict=True))
    pairs = list(zip(table["label"], table["other_labels"], strict=True))
    unified = {pair: pack_labels(spelling[name] for name in unpack_labels(*pair)) for pair in set(pairs)}
    for place, name in enumerate(LABEL_COLUMNS):
        table[name][:] = [unified[pair][place] for pair in pairs]


def split_by_chunk(rows: Rows, chunk_rows: int) -> list[Rows]:
    """Positions in `rows`, grouped by the chunk that holds the row."""
    chunks = rows // chunk_rows
    order = np.argsort(chunks, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(chunks[order])) + 1) if len(rows) else []


def chunk_slice(row: int, chunk_rows: int) -> slice:
    """All rows of the chunk that holds `row`."""
    start = int(row) // chunk_rows * chunk_rows
    return slice(start, start + chunk_rows)
