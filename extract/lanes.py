"""The threads that run an encoder: one for each core, or two for each GPU."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import cycle
from typing import TypeVar

import torch

T = TypeVar("T")
_MOST_CPU_LANES = 8  # beyond this, lanes would queue for Python's lock
_GPU_LANES = 2  # one copies while the other computes
_GPU_BATCH_PIXELS = 256 * 224 * 224


class Lanes:
    def __init__(self, device: str = "auto", cores: int | None = None) -> None:
        """`auto` and `cuda` take every GPU there is."""
        if device in ("auto", "cuda") and torch.cuda.is_available():
            self.devices = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
        else:
            self.devices = [torch.device("cpu" if device == "auto" else device)]
        self.on_gpu = self.devices[0].type == "cuda"
        self._threads = torch.get_num_threads()
        cores = cores or self._threads
        self.count = _GPU_LANES * len(self.devices) if self.on_gpu else min(cores, _MOST_CPU_LANES)
        # glibc keeps freed memory up to the largest block that it has seen freed (32 MB at most).
        # Without this one, every layer's activations are returned to the system and faulted in again.
        torch.empty(31 << 20, dtype=torch.uint8)
        self._own, devices = threading.local(), cycle(self.devices)

        def start() -> None:
            torch.get_num_threads()  # torch sets a thread up on first use, which would undo the next line
            torch.set_num_threads(max(cores // self.count, 1))
            self._own.device = next(devices)
            if self.on_gpu:
                torch.cuda.set_stream(torch.cuda.Stream(self._own.device))

        self._pool = ThreadPoolExecutor(self.count, initializer=start)

    def batch_size(self, pixels_per_clip: int) -> int:
        # A CPU runs one clip's frames per core. No core waits for one that a decoder has taken, and
        # rounding cannot depend on the other clips of a batch, which int8 and bf16 would amplify.
        return max(_GPU_BATCH_PIXELS // pixels_per_clip, 1) if self.on_gpu else 1

    def submit(self, work: Callable[[torch.device], T]) -> Future[T]:
        return self._pool.submit(lambda: work(self._own.device))

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        torch.set_num_threads(self._threads)
