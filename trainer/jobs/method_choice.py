"""Which methods a run has, with which parameters, and whether a store can serve them."""

import tomllib
from collections.abc import Mapping
from pathlib import Path

from gil.cache_format.errors import InputError
from gil.trainer.data.dataset import Dataset
from gil.trainer.learning.method import Method
from gil.trainer.learning.recipe import parameter_name
from gil.trainer.methods.registry import DEFAULT_METHOD, REFERENCES, get_method
from gil.trainer.options import TrainSettings
from gil.trainer.protocols.protocol import Protocol
from gil.trainer.protocols.registry import PROTOCOLS


def choose_methods(options: TrainSettings, protocols: list[type[Protocol]]) -> list[Method]:
    """Those asked for, after the references that every result stands beside."""
    references = [method for method in REFERENCES if any(each.needs in method.skills for each in protocols)]
    asked = dict.fromkeys(get_method(name) for name in options.methods or [DEFAULT_METHOD.name])
    methods = [method for method in asked if method not in references]
    spellings: dict[str, str] = {}
    for method in methods:
        if (other := spellings.setdefault(method.name.casefold(), method.name)) != method.name:
            raise InputError(f"{other} and {method.name} would share their files on some systems. Rename one.")
        if lacking := [each.name for each in protocols if each.needs not in method.skills]:
            possible = [name for name, each in PROTOCOLS.items() if each.needs in method.skills]
            raise InputError(
                f"{method.name} cannot run in {lacking[0]}: it runs only in --setting {', '.join(possible)}. "
                "Choose among those, or run it apart."
            )
    names = list(dict.fromkeys(name for method in methods or [DEFAULT_METHOD] for name in method.parameters))
    in_file = _read_config(options.config) if options.config else {}
    for changes, where in ((in_file, str(options.config)), (options.changes, "--set")):
        check_changes(changes, where, names)
        methods = [method.changed(changes, where) for method in methods]
    return references + methods


def check_changes(changes: Mapping[str, object], where: str, parameters: list[str]) -> None:
    values: dict[str, object] = {}
    for key, value in changes.items():
        name = parameter_name(key)  # `class-share` and `class_share` are one
        if name not in parameters:
            raise InputError(f"{where}: there is no parameter {key!r}. Choose from: {', '.join(parameters)}.")
        if (first := values.setdefault(name, value)) != value:
            raise InputError(f"{where} gives {name} both {first} and {value}. Run the command for each.")


def keep_runnable(methods: list[Method], options: TrainSettings, dataset: Dataset) -> tuple[list[Method], list[str]]:
    """The methods that a store allows, and the names of those that read n/a there."""
    runnable, not_applicable = [], []
    for method in methods:
        if adapted := method.adapted_to(dataset):
            runnable.append(adapted)
        elif not method.when_lacking:
            not_applicable.append(method.name)
        elif method.name in map(str.lower, options.methods):
            raise InputError(f"{dataset.store.path} lacks {method.when_lacking}")
    if not runnable:
        raise InputError(f"{dataset.store.path} has no text tower to score by. Choose a --method that learns.")
    return runnable, not_applicable


def _read_config(file: Path) -> dict[str, object]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise InputError(f"There is no file {file}. Give --config the path of a TOML file.") from None
    except ValueError as error:
        raise InputError(f"{file} is not TOML in UTF-8 ({error}). Write one `name = value` on each line.") from None
