"""What the commands share: options, the terminal, and how a fault ends a run."""

import atexit
import gc
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Column, Table
from typer.core import TyperCommand

from gil.cache_format.errors import GilError, InputError
from gil.cli.repeats import refuse_repeats

# Without markup, a class called "[red]" is printed as it is.
console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
_errors = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_PLAIN_LINE_EVERY_SECONDS = 30
_Function = TypeVar("_Function", bound=Callable[..., Any])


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
SeveralWeightsOption = Annotated[
    list[Path] | None, typer.Option(help="A local copy of a backbone's weights. Repeats, in the backbones' order.")
]
PrecisionOption = Annotated[Precision, typer.Option(help="auto is the fastest that matches fp32 on this machine.")]
PublishedOption = Annotated[
    Path | None, typer.Option(envvar="GIL_PUBLISHED", help="A local copy of published splits and texts.")
]
ChangesOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="One of a method's settings. Repeats.")
]
SampleOption = Annotated[bool, typer.Option("--sample", help="Use the sample cache that ships with GIL.")]
SplitsOption = Annotated[
    str | None, typer.Option(help="A JSON file, xu, truze, er, all or proposed.", show_default="seeded halves")
]
SeedsOption = Annotated[int, typer.Option(min=1, max=1000, help="How many distinct splits.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
DeviceOption = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with clear_errors():
            refuse_repeats(self, ctx, args)
        return super().parse_args(ctx, args)


class _App(typer.Typer):
    def command(self, *arguments: Any, **settings: Any) -> Callable[[_Function], _Function]:
        return super().command(*arguments, cls=_Command, **settings)


def create_app(summary: str | None = None) -> typer.Typer:
    return _App(help=summary, add_completion=False, pretty_exceptions_enable=False, no_args_is_help=bool(summary))


def spare_garbage_collection() -> None:
    """Importing torch makes very many lasting objects. Collecting among them, then and at exit, takes a second."""
    gc.set_threshold(100_000)
    atexit.register(_skip_last_collection)


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # which torch's optimisers import, and which would report its objects as leaks
        gc.freeze()


def prepare_for_training() -> None:
    spare_garbage_collection()
    # torch reads this once. Huge pages save gil-paper a third of its time, which went on page faults.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # For LLVM's and Intel's OpenMP, whose idle threads spin for 200 ms. The trainer itself sees to GNU's.
    os.environ.setdefault("KMP_BLOCKTIME", "1")


def parse_changes(changes: list[str] | None) -> dict[str, str]:
    if bare := [change for change in changes or () if "=" not in change]:
        raise InputError(f"--set {bare[0]} has no value. Write --set NAME=VALUE.")
    parsed: dict[str, str] = {}
    for change in changes or ():
        name, value = change.split("=", 1)
        if parsed.setdefault(name, value) != value:
            raise InputError(f"--set gives {name} both {parsed[name]} and {value}. Run the command for each.")
    return parsed


def print_table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> None:
    """Nothing is cut short: on a narrow terminal cells wrap, and elsewhere lines run long."""
    table = Table(*(Column(heading, overflow="fold") for heading in header), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*map(printable, row))
    (console if console.is_terminal else Console(markup=False, highlight=False, emoji=False, width=1000)).print(table)


def say(message: str) -> None:
    console.print(printable(message))


def printable(text: str) -> str:
    """File and class names cannot send control codes to the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def remark(message: str) -> None:
    """For a command whose standard output is its result."""
    _errors.print(printable(message))


def complain(message: object) -> None:
    _errors.print(printable(f"Error: {message}"), style="red")


@contextmanager
def clear_errors(interrupted: str = "Interrupted. The same command goes on from what was finished.") -> Iterator[None]:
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
        _errors.print(interrupted)
        raise typer.Exit(130) from None


def check_device(device: str) -> str:
    if device not in ("auto", "cpu"):
        import torch

        usable = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        if (device if ":" in device else f"{device}:0") not in usable:
            raise InputError(f"There is no device {device!r} here. Use one of: {', '.join(['auto', 'cpu', *usable])}.")
    return device


@contextmanager
def progress_bar(unit: str, on_stderr: bool = False) -> Iterator[Callable[[int, int], None]]:
    """Yield `update(done, total)`: a bar on a terminal, and a plain line now and then elsewhere."""
    columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}"), TimeRemainingColumn()
    screen = _errors if on_stderr else console
    bar = Progress(*columns, console=screen, disable=not screen.is_terminal, refresh_per_second=2, transient=on_stderr)
    task = bar.add_task("", visible=False)
    last_line = time.monotonic()

    def update(done: int, total: int) -> None:
        nonlocal last_line
        rate = f"{bar.tasks[0].speed or 0:.1f} {unit}/s"
        bar.update(task, completed=done, total=total, description=rate, visible=True)
        if bar.disable and time.monotonic() - last_line > _PLAIN_LINE_EVERY_SECONDS:
            last_line = time.monotonic()
            screen.print(f"{done}/{total}, {rate}, {bar.tasks[0].time_remaining or 0:.0f} s left")

    with nullcontext() if bar.disable else bar:
        yield update
