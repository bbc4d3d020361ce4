"""Running a researcher's code: seeded, and with its faults told in one message."""

import random
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from gil.cache_format.errors import TrainingError
from gil.trainer.learning.learner import seeded

_NOT_THEIRS = tuple(str(Path(file).parents[up]) for file, up in ((__file__, 2), (torch.__file__, 0), (np.__file__, 0)))
_MOST_FRAMES = 6


@contextmanager
def guarded(name: str, step: str, seed: int, device: torch.device) -> Iterator[None]:
    of_python, of_numpy = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed % 2**32)
    try:
        with seeded(seed, device):
            yield
    except (torch.OutOfMemoryError, torch.AcceleratorError):  # after which a run goes on, on the CPU
        raise
    except (Exception, SystemExit) as error:
        raise TrainingError(f"{name} failed in {step}: {describe_fault(error)}") from error
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)


def describe_fault(error: BaseException) -> str:
    """With the lines of their code that led to it."""
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [each for each in frames if not each.filename.startswith((*_NOT_THEIRS, "<"))]
    theirs = [each for each in theirs if not each.filename.endswith(("contextlib.py", "importlib/__init__.py"))]
    lines = [f"  {each.filename}, line {each.lineno}: {each.line}" for each in theirs[:_MOST_FRAMES]]
    return "\n".join([f"{type(error).__name__}: {error}", *lines])
