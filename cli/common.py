"""What the commands share: options, the terminal, and how a fault ends a run."""

import atexit
import gc
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from gil.cache_format.errors import GilError, InputError

# Without markup, a class called "[red]" is printed as it is.
console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
_errors = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_PLAIN_LINE_EVERY_SECONDS = 30


class Precision(StrEnum):
    auto = "auto"
    fp32 = "fp32"
    bf16 = "bf16"
    fp16 = "fp16"
    int8 = "int8"


CacheOption = Annotated[Path, typer.Option(help="The cache folder.")]
VideosOption = Annotated[Path | None, typer.Option(help="A folder or a CSV file.", show_default="./data/DATASET")]
BackboneOption = Annotated[str, typer.Option(help="One of `gil-extract --list-backbones`.")]
WeightsOption = Annotated[Path | None, typer.Option(help="A local copy of the backbone's Hugging Face repository.")]
PrecisionOption = Annotated[Precision, typer.Option(help="auto is the fastest that matches fp32 on this machine.")]
PublishedOption = Annotated[
    Path | None, typer.Option(envvar="GIL_PUBLISHED", help="A local copy of published splits and texts.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
DeviceOption = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]


def create_app(summary: str | None = None) -> typer.Typer:
    return typer.Typer(
        help=summary, add_completion=False, pretty_exceptions_enable=False, no_args_is_help=bool(summary)
    )


def spare_garbage_collection() -> None:
    """Importing torch makes very many lasting objects. Collecting among them, then and at exit, takes a second."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def say(message: str) -> None:
    console.print(printable(message))


def printable(text: str) -> str:
    """File and class names cannot send control codes to the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def complain(message: object) -> None:
    _errors.print(printable(f"Error: {message}"), style="red")


@contextmanager
def clear_errors() -> Iterator[None]:
    """End a fault that the user can mend with one message and a non-zero status."""
    try:
        yield
    except GilError as error:
        complain(error)
        raise typer.Exit(1) from None
    except BrokenPipeError:  # as in `gil-cache info | head`, which typer ends quietly
        raise
    except OSError as error:
        complain(f"{error}. Check the path, its permissions and the free space, then run the command again.")
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        _errors.print("Interrupted. The same command goes on from what was finished.")
        raise typer.Exit(130) from None


def check_device(device: str) -> str:
    if device not in ("auto", "cpu"):
        import torch

        usable = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        if (device if ":" in device else f"{device}:0") not in usable:
            raise InputError(f"There is no device {device!r} here. Use one of: {', '.join(['auto', 'cpu', *usable])}.")
    return device


@contextmanager
def progress_bar(unit: str) -> Iterator[Callable[[int, int], None]]:
    """Yield `update(done, total)`: a bar on a terminal, and a plain line now and then elsewhere."""
    columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}"), TimeRemainingColumn()
    bar = Progress(*columns, console=console, disable=not console.is_terminal, refresh_per_second=2)
    task = bar.add_task("", visible=False)
    last_line = time.monotonic()

    def update(done: int, total: int) -> None:
        nonlocal last_line
        rate = f"{bar.tasks[0].speed or 0:.1f} {unit}/s"
        bar.update(task, completed=done, total=total, description=rate, visible=True)
        if bar.disable and time.monotonic() - last_line > _PLAIN_LINE_EVERY_SECONDS:
            last_line = time.monotonic()
            say(f"{done}/{total}, {rate}, {bar.tasks[0].time_remaining or 0:.0f} s left")

    with nullcontext() if bar.disable else bar:
        yield update
