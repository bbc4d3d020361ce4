"""Running a job on a GPU that may fail, or on the CPU."""

import gc
from collections.abc import Callable
from contextlib import suppress

import torch

from gil.cache_format.callbacks import Note
from gil.cache_format.errors import TrainingError, first_line
from gil.trainer.learning.networks import choose_device
from gil.trainer.sharing_cores import sharing_cores


def run_on_device[Returned](asked: str, work: Callable[[str], Returned], note: Note) -> Returned:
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
    with sharing_cores():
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
