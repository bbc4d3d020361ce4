"""How a command is declared: its examples, its groups of options, and the options that several commands share."""

from collections.abc import Callable
from copy import copy
from enum import StrEnum
from inspect import signature
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from gil.cache_format.errors import InputError
from gil.cache_format.shared.place import parse_cache, parse_folder
from gil.cache_format.shared.urls import hide_secrets
from gil.cli.common import clear_errors

# `--help` shows the groups in the order of a command's parameters.
COMMON = "Common options"
SPLITS = "Splits"
METHOD = "What a method learns from, and how"
OUTPUT = "Output"
MACHINE = "This machine"
CLUSTER = "Several machines"


class Precision(StrEnum):
    auto = "auto"
    fp32 = "fp32"
    bf16 = "bf16"
    fp16 = "fp16"
    int8 = "int8"


def option(group: str, text: str, *spellings: str, **config: Any) -> Any:
    """`text` uses no term of art that docs/concepts.md does not define."""
    return typer.Option(*spellings, help=text, rich_help_panel=group, **config)


def examples(*commands: str) -> str:
    """The end of `--help`. Each line is a paragraph, because older typers join the lines of one."""
    return "\n\n".join(["For example:", *commands, "GIL's docs/concepts.md explains the terms."])


def gather[Record](record: type[Record], arguments: dict[str, Any], **converted: Any) -> Record:
    """A job's options: each field from the command's argument of that name, unless it is `converted` or not given."""
    given = {name: value for name, value in (arguments | converted).items() if value is not None}
    names = [name for name in signature(record).parameters if name in given]
    return record(**{name: tuple(given[name]) if isinstance(given[name], list) else given[name] for name in names})


def list_typed_options(context: typer.Context) -> dict[str, str]:
    """Those on the command line, even at their default values: each parameter's name, and its flag."""
    sources = ((each, context.get_parameter_source(str(each.name))) for each in context.command.params)
    return {str(each.name): each.opts[0] for each, source in sources if source and source.name == "COMMANDLINE"}


# Its value is a `Cache`. Typer takes no union, and with `Path` it would make `http:/` of `http://`.
CacheOption = Annotated[
    Any, option(COMMON, "The folder that holds the stores, a .zip of it, or a URL.", parser=parse_cache, metavar="PATH")
]
CacheFolderOption = Annotated[
    Path, option(COMMON, "The folder that holds the stores.", parser=parse_folder, metavar="PATH")
]
SampleOption = Annotated[bool, option(COMMON, "Use the small cache that ships with GIL.", "--sample")]
VideosOption = Annotated[
    Path | None, option(COMMON, "A folder of class folders, or a CSV file of clips.", show_default="./data/DATASET")
]
BackboneOption = Annotated[str, option(COMMON, "One of `gil-extract --list-backbones`.")]
SplitsOption = Annotated[
    str | None, option(SPLITS, "xu, truze, er, official, proposed, all, or a JSON file.", show_default="random halves")
]
SeedsOption = Annotated[int, option(SPLITS, "How many splits to score on.", min=1, max=1000)]
ChangesOption = Annotated[
    list[str] | None, option(METHOD, "Change a parameter of the method. Repeatable.", "--set", metavar="NAME=VALUE")
]
FinishedOption = Annotated[
    Path | None, option(OUTPUT, "Keep finished splits here, to share them between runs.", show_default="in --out")
]
JsonOption = Annotated[bool, option(OUTPUT, "Print JSON.", "--json")]
DeviceOption = Annotated[str, option(MACHINE, "auto, cpu, cuda or cuda:N.")]
PrecisionOption = Annotated[Precision, option(MACHINE, "auto is the fastest here that agrees with fp32.")]
WeightsOption = Annotated[Path | None, option(MACHINE, "A local copy of the backbone's weights.")]
SeveralWeightsOption = Annotated[
    list[Path] | None, option(MACHINE, "A local copy of a backbone's weights. Repeatable, in the backbones' order.")
]
PublishedOption = Annotated[
    Path | None, option(MACHINE, "A local copy of the published splits and texts.", envvar="GIL_PUBLISHED")
]
SchedulerOption = Annotated[str | None, option(CLUSTER, "Do the work on this Dask cluster.", metavar="ADDRESS")]


class _Command(TyperCommand):
    def get_help_option(self, ctx: Any) -> Any:
        help_option: Any = super().get_help_option(ctx)
        help_option.rich_help_panel = COMMON  # or it would come first, in a group of its own
        return help_option

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with clear_errors():
            self._refuse_repeats(ctx, args)
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with clear_errors():
            return super().invoke(ctx)

    def _refuse_repeats(self, context: Any, arguments: list[str]) -> None:
        """Of an option that takes one value. Typer would keep the last, and drop the others without a word."""
        collecting = copy(self)
        collecting.params = [copy(param) for param in self.params]
        options = [param for param in collecting.params if isinstance(param, TyperOption)]
        singles = [each for each in options if not each.multiple and not each.is_flag]
        for single in singles:
            single.multiple = True
        given, _, _ = collecting.make_parser(context).parse_args(list(arguments))
        for single in singles:
            values = list(dict.fromkeys(given.get(str(single.name), ())))
            if len(values) > 1:
                values = list(map(hide_secrets, values))
                raise InputError(
                    f"{single.opts[0]} takes one value, and was given {' and '.join(values)}. Run the command for each."
                )


class _App(typer.Typer):
    def command[Function: Callable[..., Any]](self, *arguments: Any, **config: Any) -> Callable[[Function], Function]:
        return super().command(*arguments, cls=_Command, **config)


def create_app(**config: Any) -> typer.Typer:
    return _App(add_completion=False, pretty_exceptions_enable=False, **config)
