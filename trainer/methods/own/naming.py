"""The name of a researcher's method. Outputs show it as it was typed, and no built-in one has a colon."""

import re

from gil.cache_format.errors import InputError

_MOST_BYTES = 120  # a file's name also holds a hash, and may have 255
_FILE_NAME = re.compile(r"own-[\w.]+\.\w+")


def is_own_method(name: str) -> bool:
    return ":" in name


def split_name(name: str) -> tuple[str, str]:
    """The module and the function."""
    module, _, function = name.partition(":")
    if module.endswith(".py") or not all(part.isidentifier() for part in (*module.split("."), function)):
        raise InputError(
            f"{name!r} cannot name a method. Write MODULE:FUNCTION with no folder and no .py, as in my_module:create,"
            " and run in the module's folder or put that on PYTHONPATH."
        )
    if module.partition(".")[0] in ("gil", "__main__"):
        raise InputError(f"{name} cannot name a method. Put yours in a module of its own, with another name.")
    if len(name.encode()) > _MOST_BYTES:
        raise InputError(f"{name} is too long to name files. Keep it within {_MOST_BYTES} characters.")
    return module, function


def as_file_name(name: str) -> str:
    """Of any method. Windows forbids a colon, and without the prefix it would take `aux.create` for a device."""
    return f"own-{name.replace(':', '.')}" if is_own_method(name) else name


def is_own_file_name(name: str) -> bool:
    return bool(_FILE_NAME.fullmatch(name))
