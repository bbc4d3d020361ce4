"""Options that are given several times. Typer would keep the last value, and drop the others without a word."""

from copy import copy
from typing import Any

from typer.core import TyperCommand, TyperOption

from gil.cache_format.errors import InputError


def refuse_repeats(command: TyperCommand, context: Any, arguments: list[str]) -> None:
    """Of any option that takes one value, unless the values are equal."""
    collecting = copy(command)
    collecting.params = [copy(param) for param in command.params]
    options = [param for param in collecting.params if isinstance(param, TyperOption)]
    singles = [option for option in options if not option.multiple and not option.is_flag]
    for option in singles:
        option.multiple = True
    given, _, _ = collecting.make_parser(context).parse_args(list(arguments))
    for option in singles:
        values = list(dict.fromkeys(given.get(str(option.name), ())))
        if len(values) > 1:
            raise InputError(
                f"{option.opts[0]} takes one value, and was given {' and '.join(values)}. Run the command for each."
            )
