"""Running on the machine at hand: a GPU that may fail, and cores that other programs use too."""

import gc
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TypeVar

import torch

from gil.cache_format.errors import TrainingError, first_line
from gil.trainer.networks import choose_device

Result = TypeVar("Result")


def run_on_device(asked: str, work: Callable[[str], Result], note: Callable[[str], None]) -> Result:
    """`work(device)`. Under `auto`, a GPU that fails gives way to the CPU, so the work must be able to resume."""
    device = choose_device(asked)
    if device.type != "cpu":
        try:
            _try_device(device)
            return work(str(device))
        except RuntimeError as error:
            if not _is_fault_of_gpu(error):
                raise
            cause = first_line(error)
        if asked != "auto":
            raise TrainingError(f"The device {asked} cannot be used ({cause}). Free it, or give --device cpu.")
        note(f"The GPU cannot be used ({cause}). Training continues on the CPU.")
        gc.collect()
        with suppress(RuntimeError):  # some faults leave CUDA unable to do even this
            torch.cuda.empty_cache()
    with _sleeping_when_idle():
        return work("cpu")


def _try_device(device: torch.device) -> None:
    """A driver that is too old, or a build without kernels for the card, shows only on first use."""
    try:
        ones = torch.ones(2, 2, device=device)
        (ones @ ones).sum().item()
    except Exception as error:  # torch raises several kinds while it starts CUDA
        raise torch.AcceleratorError(first_line(error)) from error


def _is_fault_of_gpu(error: RuntimeError) -> bool:
    """cuBLAS and cuSOLVER report a lack of memory as plain errors."""
    named = any(library in str(error).lower() for library in ("cuda error", "cuda out of", "cublas", "cusolver"))
    return named or isinstance(error, torch.OutOfMemoryError | torch.AcceleratorError)


@contextmanager
def _sleeping_when_idle() -> Iterator[None]:
    """Keep torch's threads from spinning while they wait for one whose core another program has taken.

    OpenMP reads its variables as torch loads, which in a user's program is before GIL is called. But GNU's, which
    Linux builds use, also stops spinning while it has more threads than CPUs. So this starts teams that only sleep.
    """
    helpers = torch.get_num_threads() - 1  # that a team adds
    if not helpers or {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & os.environ.keys():
        yield
        return
    teams = (os.cpu_count() or 1) // helpers
    all_started = threading.Barrier(teams)

    def start_team(_: int) -> None:
        all_started.wait()  # so that each has a thread of its own, with which its team ends
        torch.zeros(2**16).add_(1)

    with ThreadPoolExecutor(teams) as pool:
        list(pool.map(start_team, range(teams)))
        yield
