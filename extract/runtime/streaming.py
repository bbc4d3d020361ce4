"""Clips flow from this machine's decoders through its encoders, with a bounded number in between."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import numpy as np

from gil.cache_format.callbacks import Note, ignore
from gil.cache_format.schema import Vectors
from gil.extract.backbones.lazy_model import LazyModel
from gil.extract.runtime.workers import DecoderPool, count_workers
from gil.extract.video.decode import Decoded, Request
from gil.extract.video.frames import Pixels
from gil.extract.video.sources import Source

if TYPE_CHECKING:
    from gil.extract.runtime.fallback import Encoders

_DECODED_BYTES = 300 * 10**6  # enough to keep the decoders busy while the model loads


@dataclass(frozen=True)
class Machine:
    """How a machine is to work. None of it changes what a vector is."""

    precision: str = "auto"
    device: str = "auto"
    workers: int | None = None
    decoder: str = "pyav"
    clip_timeout: float | None = None


@dataclass(frozen=True, slots=True)
class ClipOrder:
    source: Source
    rows: dict[int, int]  # the number of each model that is to encode it -> its row in that model's store


@dataclass(frozen=True)
class Outcome:
    model: int
    row: int
    error: str = ""
    checksum: str = ""
    vectors: dict[str, Vectors] = field(default_factory=dict)  # none if the clip failed
    run: dict[str, Any] = field(default_factory=dict)  # how it was encoded
    note: str = ""  # what the user should hear of a clip that was read


class Extractor:
    """Decodes each clip once, for all the models that want it. Several threads may `run` at a time."""

    def __init__(
        self, models: Sequence[LazyModel], machine: Machine, note: Note = ignore, cores: int | None = None
    ) -> None:
        self._models, self._machine, self._note, self._cores = models, machine, note, cores
        self._preprocessings = [model.backbone.preprocessing for model in models]
        self._workers = machine.workers or count_workers(cores)
        self._pool = DecoderPool(machine.clip_timeout)
        self._threads = ThreadPoolExecutor(self._workers)  # it starts them only as they are needed
        self._lock = threading.Lock()
        self._encoders: Encoders | None = None
        self._clip_pixels = sum(each.sampled * each.size**2 for each in self._preprocessings)

    def run(self, orders: Iterable[ClipOrder]) -> Iterator[list[Outcome]]:
        """The outcomes of each order, in order. Decoding starts at once, and so goes on while torch loads."""
        futures = (self._threads.submit(self._decode, order) for order in orders)
        ahead = _ahead(futures, max(_DECODED_BYTES // (3 * self._clip_pixels), 2 * self._workers))
        return self.encode(future.result() for future in ahead)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._pool.close()
        if self._encoders:
            self._encoders.close()

    def _decode(self, order: ClipOrder) -> tuple[ClipOrder, Decoded]:
        wanted = tuple(self._preprocessings[model] for model in order.rows)
        return order, self._pool.decode(Request(order.source, wanted, self._machine.decoder))

    def encode(self, clips: Iterator[tuple[ClipOrder, Decoded]]) -> Iterator[list[Outcome]]:
        """The second half of `run`, for clips that are decoded already."""
        from gil.extract.runtime.fallback import Encoders

        machine = self._machine
        with self._lock:
            if not self._encoders:
                self._encoders = Encoders(self._models, machine.device, machine.precision, self._note, self._cores)
        encoders, waiting = self._encoders, deque[Iterator[list[Outcome]]]()
        # The lanes are asked each time, since they change when a GPU fails.
        while batch := list(islice(clips, encoders.lanes.batch_size(self._clip_pixels))):
            waiting.append(_submit(encoders, batch))
            while len(waiting) > 2 * encoders.lanes.count:
                yield from waiting.popleft()
        yield from chain.from_iterable(waiting)


def _submit(encoders: "Encoders", batch: list[tuple[ClipOrder, Decoded]]) -> Iterator[list[Outcome]]:
    """Work starts at once. Drawing a clip's outcomes waits for it."""
    clips: dict[int, list[Pixels]] = {}  # that each model is to encode
    for order, decoded in batch:
        for model, pixels in zip(order.rows, decoded.pixels, strict=False):  # a clip that failed has none
            clips.setdefault(model, []).append(pixels)
    encoded = {model: encoders.submit(model, of_model) for model, of_model in clips.items()}

    def collect(model: int, row: int, decoded: Decoded) -> Outcome:
        if decoded.error:
            return Outcome(model, row, decoded.error)
        vectors, run = next(encoded[model])
        for values in vectors.values():
            stored_as = np.float16 if values.ndim > 1 else values.dtype  # only the video vector keeps all its bits
            if not np.abs(values).max() < np.finfo(stored_as).max:  # NaN fails the comparison too
                return Outcome(model, row, f"not finite in {run['precision']}: use --precision fp32 --retry-failed")
        return Outcome(model, row, checksum=decoded.checksum, vectors=vectors, run=run, note=decoded.note)

    return ([collect(model, row, decoded) for model, row in order.rows.items()] for order, decoded in batch)


def _ahead[T](items: Iterator[T], count: int) -> Iterator[T]:
    """The same items, with `count` of them drawn before they are asked for, starting now."""
    drawn = deque(islice(items, count))

    def drain() -> Iterator[T]:
        while drawn:
            drawn.extend(islice(items, 1))
            yield drawn.popleft()

    return drain()
