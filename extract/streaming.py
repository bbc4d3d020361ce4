"""Clips flow from the decoders through the encoder to the store, with a bounded number in between."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from gil.cache_format import schema
from gil.cache_format.schema import Vectors
from gil.cache_format.writer import Writer
from gil.extract.backbones import Preprocessing
from gil.extract.decode import Decoded
from gil.extract.workers import DecoderPool

if TYPE_CHECKING:
    from gil.extract.encoder import Encoder

T = TypeVar("T")
_DECODED_AHEAD = 256  # 300 MB of pixels; enough to keep the decoders busy while the model loads
_SAVE_EVERY_SECONDS = 5  # the most work that a kill can cost


@dataclass(frozen=True)
class Outcome:
    checksum: str = ""
    precision: str = ""
    error: str = ""
    vectors: tuple[Vectors, Vectors] | None = None  # [width] and [frames, width]; None if the clip failed


@contextmanager
def decoding(paths: Iterable[Path], preprocessing: Preprocessing, workers: int) -> Iterator[Iterator[Decoded]]:
    """Start decoding at once, and yield the clips in order."""
    pool, threads = DecoderPool(workers, preprocessing), ThreadPoolExecutor(workers)
    try:
        futures = _ahead((threads.submit(pool.decode, path) for path in paths), _DECODED_AHEAD)
        yield (future.result() for future in futures)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        pool.close()


def encode_all(clips: Iterator[Decoded], encoder: "Encoder") -> Iterator[Outcome]:
    """One outcome for each clip, in order."""

    def submit(batch: list[Decoded]) -> tuple[list[Decoded], Future[tuple[Vectors, Vectors]] | None]:
        pixels = [clip.pixels for clip in batch if clip.pixels is not None]
        return batch, encoder.submit(pixels) if pixels else None

    batches = iter(lambda: list(islice(clips, encoder.batch_size)), [])
    for batch, future in _ahead(map(submit, batches), 2 * encoder.lanes):
        encoded = zip(*(future.result() if future else ()), strict=True)
        for clip in batch:
            if clip.pixels is None:
                yield Outcome(error=clip.error)
                continue
            video, frames = next(encoded)
            if np.isfinite(video).all():
                yield Outcome(clip.checksum, encoder.precision, vectors=(video, frames))
            else:
                yield Outcome(error=f"not finite in {encoder.precision}: use --precision fp32 --retry-failed")


@contextmanager
def saving(writer: Writer) -> Iterator[Callable[[int, Outcome], None]]:
    """Yield `add(row, outcome)`. What was added is saved every few seconds, and when the run ends or stops."""
    waiting: dict[int, Outcome] = {}
    last_saved = time.monotonic()

    def save() -> None:
        nonlocal last_saved
        if waiting:
            _write(writer, waiting)
        waiting.clear()
        last_saved = time.monotonic()

    def add(row: int, outcome: Outcome) -> None:
        waiting[row] = outcome
        if time.monotonic() - last_saved > _SAVE_EVERY_SECONDS:
            save()

    try:
        yield add
    finally:
        save()


def _write(writer: Writer, outcomes: dict[int, Outcome]) -> None:
    columns = {
        "checksum": [outcome.checksum for outcome in outcomes.values()],
        "precision": [outcome.precision for outcome in outcomes.values()],
        "error": [outcome.error for outcome in outcomes.values()],
        "status": [schema.DONE if outcome.vectors else schema.FAILED for outcome in outcomes.values()],
    }
    pairs = [outcome.vectors for outcome in outcomes.values() if outcome.vectors]
    writer.write_rows(
        np.array(list(outcomes)),
        {name: np.array(values, dtype=object) for name, values in columns.items()},
        {
            "features": np.array([pair[0] for pair in pairs]),
            "frame_features": np.array([pair[1] for pair in pairs]),
        },
    )


def _ahead(items: Iterator[T], count: int) -> Iterator[T]:
    """The same items, with `count` of them drawn before they are asked for, starting now."""
    drawn = deque(islice(items, count))

    def drain() -> Iterator[T]:
        while drawn:
            drawn.extend(islice(items, 1))
            yield drawn.popleft()

    return drain()
