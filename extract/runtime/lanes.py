"""The threads that run an encoder: one for each core, or two for each GPU."""

import platform
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import cycle

import torch

from gil.cache_format.errors import GilError, InputError, first_line

_MOST_CPU_LANES = 8  # beyond this, lanes would queue for Python's lock
_GPU_LANES = 2  # one copies while the other computes
_GPU_BATCH_PIXELS = 256 * 224 * 224


class DeviceFault(GilError):
    """A device cannot do the work, which another might."""

    def __init__(self, device: torch.device, fault: str) -> None:
        super().__init__(device, fault)
        self.device, self.fault = device, fault

    def __str__(self) -> str:
        return f"{self.device} {self.fault}. Give another --device, or leave that option out."

    @classmethod
    def of(cls, device: torch.device, error: Exception, work: str) -> "DeviceFault":
        if isinstance(error, torch.OutOfMemoryError):
            return cls(device, f"has too little free memory for {work}")
        return cls(device, f"failed on {work} ({first_line(error)})")


class Lanes:
    def __init__(self, device: str = "auto", cores: int | None = None, without: Sequence[torch.device] = ()) -> None:
        """`auto` and `cuda` take every GPU there is, but those in `without`. If none is left, `auto` takes the CPU."""
        self.devices = _list_devices(device, without)
        self.on_gpu = self.devices[0].type == "cuda"
        gpus = [_Gpu(each) for each in self.devices] if self.on_gpu else []
        cpu_name = f"cpu ({platform.machine()} {torch.backends.cpu.get_cpu_capability()})"
        self.description = ", ".join(gpu.name for gpu in gpus) if gpus else cpu_name
        self._threads = torch.get_num_threads()
        cores = cores or self._threads
        self.count = _GPU_LANES * len(gpus) if gpus else min(cores, _MOST_CPU_LANES)
        # glibc keeps freed memory up to the largest block that it has seen freed (32 MB at most).
        # Without this one, every layer's activations are returned to the system and faulted in again.
        torch.empty(31 << 20, dtype=torch.uint8)
        self._own = threading.local()
        places = cycle([(gpu, gpu.streams[lane]) for lane in range(_GPU_LANES) for gpu in gpus])

        def start() -> None:
            torch.get_num_threads()  # torch sets a thread up on first use, which would undo the next line
            torch.set_num_threads(max(cores // self.count, 1))
            self._own.gpu, self._own.stream = next(places, (None, None))

        self._pool = ThreadPoolExecutor(self.count, initializer=start)

    def batch_size(self, pixels_per_clip: int) -> int:
        # A CPU runs one clip's frames per core. No core waits for one that a decoder has taken, and
        # rounding cannot depend on the other clips of a batch, which int8 and bf16 would amplify.
        return max(_GPU_BATCH_PIXELS // pixels_per_clip, 1) if self.on_gpu else 1

    def submit[T](self, work: Callable[[torch.device], T]) -> Future[T]:
        return self._pool.submit(self._run, work)

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Within submitted work: the GPU's other lane waits, and so leaves all of its memory to this one."""
        if not self.on_gpu:
            yield
            return
        gpu = self._own.gpu
        gpu.seats.release()
        with gpu.clearing:
            for _ in range(_GPU_LANES):
                gpu.seats.acquire()
        try:
            yield
        finally:
            gpu.seats.release(_GPU_LANES - 1)

    def close(self, finish: bool = False) -> None:
        """Work that has not begun is dropped, unless it is to `finish`."""
        self._pool.shutdown(cancel_futures=not finish)
        torch.set_num_threads(self._threads)

    def release_memory(self) -> None:
        """Leave to other programs what torch has kept of the GPUs' memory."""
        if self.on_gpu:
            with suppress(RuntimeError):  # a GPU that has failed may fail at this too
                torch.cuda.empty_cache()

    def _run[T](self, work: Callable[[torch.device], T]) -> T:
        if not self.on_gpu:
            return work(self.devices[0])
        gpu = self._own.gpu
        with gpu.seats:
            try:
                torch.cuda.set_stream(self._own.stream)
            except RuntimeError as error:
                raise DeviceFault.of(gpu.device, error, "a stream") from error
            return work(gpu.device)


class _Gpu:
    """One that has shown that it computes. Being listed says nothing of its driver, its kernels or its memory."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.seats, self.clearing = threading.Semaphore(_GPU_LANES), threading.Lock()
        try:
            self.name = torch.cuda.get_device_name(device)
            self.streams = [torch.cuda.Stream(device) for _ in range(_GPU_LANES)]
            square = torch.ones(8, 8).to(device)
            (square @ square).sum().item()
        except Exception as error:  # starting CUDA raises errors of several unrelated classes
            raise DeviceFault(device, f"cannot be used ({first_line(error)})") from error


def _list_devices(asked: str, without: Sequence[torch.device]) -> list[torch.device]:
    if asked == "cpu":
        return [torch.device("cpu")]
    gpus = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    chosen = [gpu for gpu in gpus if asked in ("auto", "cuda", str(gpu)) and gpu not in without]
    if not chosen and asked != "auto":
        choices = ", ".join(["auto", "cpu", *map(str, gpus)])
        raise InputError(f"There is no device {asked!r} here. Use one of: {choices}.")
    return chosen or [torch.device("cpu")]
