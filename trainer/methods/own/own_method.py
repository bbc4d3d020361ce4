"""From `module:function` to a method's record. The function's arguments are the method's parameters."""

import inspect
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, make_dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

from gil.cache_format.errors import InputError
from gil.cache_format.files import file_checksum
from gil.trainer.data.dataset import Dataset
from gil.trainer.data.pretraining import Pretraining
from gil.trainer.data.target import Target
from gil.trainer.learning.learner import Setup
from gil.trainer.learning.method import TrainedMethod
from gil.trainer.learning.recipe import Recipe, parameter_name
from gil.trainer.methods.own.adapter import Adapter
from gil.trainer.methods.own.guard import describe_fault, guarded
from gil.trainer.methods.own.naming import split_name
from gil.trainer.methods.own.own_code import import_own_code
from gil.trainer.methods.own.own_learner import OwnLearner

_KINDS = (bool, int, float, str)


@dataclass(frozen=True, kw_only=True)
class OwnMethod(TrainedMethod[Recipe]):
    code: str  # the checksum of their files

    def changed(self, changes: Mapping[str, object], where: str) -> Self:
        """Text keeps its case, since it may be a file's name."""
        given = {parameter_name(key): str(value) for key, value in changes.items()}
        texts: dict[str, Any] = {name: given[name] for name in self._texts if name in given}
        return replace(self, recipe=replace(self.recipe.updated(changes, where), **texts))

    def describe(self) -> dict[str, object]:
        """This is in the fingerprint of its finished splits."""
        files = {name: file_checksum(Path(text)) for name, text in self._texts.items() if os.path.isfile(text)}  # noqa: PTH113
        return super().describe() | {"code_sha256": self.code, "files_sha256": files}

    def list_departures(self, target: Target) -> list[str]:
        """It has no paper that GIL knows of. Its terms say what it got."""
        return []

    def check(self, dataset: Dataset, pretraining: Pretraining | None, why_no_data: str) -> list[str]:
        """Only its author knows whether it can answer before it has learned anything."""
        notes = super().check(dataset, pretraining, "")
        if why_no_data:
            notes.append(f"With no seen class and no pre-training set, {self.name} had nothing to learn from.")
        return notes

    @property
    def _texts(self) -> dict[str, str]:
        values = {name: getattr(self.recipe, name) for name in self.parameters if name != "semantics"}
        return {name: value for name, value in values.items() if isinstance(value, str)}


def load_own_method(name: str) -> OwnMethod:
    module, function = split_name(name)
    try:
        code = import_own_code(module)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            raise InputError(
                f"There is no module {module} for the method {name}, in {Path.cwd()} or on the import path. Run in its"
                " folder, or put that on PYTHONPATH."
            ) from None
        raise InputError(f"{name} failed while it was imported: {describe_fault(error)}") from error
    create = getattr(code.module, function, None)
    if not callable(create):
        raise InputError(
            f"{getattr(code.module, '__file__', None) or module} has no function {function}. Add one that returns your"
            " learner; or if that is not your file, give your module another name."
        )
    return _create_record(name, create, code.checksum)


@cache  # so that a method that is named twice is one method
def _create_record(name: str, create: Callable[..., object], code: str) -> OwnMethod:
    arguments = _list_arguments(name, create)
    fields = [(key, _choose_kind(each), field(default=each.default)) for key, each in arguments.items()]
    recipe = make_dataclass("OwnRecipe", fields, bases=(Recipe,), frozen=True, kw_only=True)()
    learner = partial(_create_learner, name, create, {key: each.name for key, each in arguments.items()})
    about = (create.__doc__ or "").strip().partition("\n")[0].rstrip(".")
    about = f"not a part of GIL. {about}" if about else "not a part of GIL"
    return OwnMethod(name, about, recipe=recipe, learner=learner, code=code)


def _create_learner(
    name: str, create: Callable[..., object], spellings: dict[str, str], recipe: Recipe, setup: Setup
) -> Adapter:
    with guarded(name, name.partition(":")[2], 0, setup.device):
        own = create(**{spelling: getattr(recipe, key) for key, spelling in spellings.items()})
    if not isinstance(own, OwnLearner):
        returned = f"the class {own.__name__} itself" if isinstance(own, type) else type(own).__name__
        raise InputError(f"{name} returned {returned}. Return an instance of your subclass of gil.api.OwnLearner.")
    return Adapter(name, own, setup).fork()  # the function may return one object every time


def _list_arguments(name: str, create: Callable[..., object]) -> dict[str, inspect.Parameter]:
    """Those that `--set` can change, by their names there. Any other keeps its default."""
    try:
        arguments = inspect.signature(create).parameters.values()
    except ValueError:
        raise InputError(f"{name} is not written in Python. Name a function that returns your learner.") from None
    found = {}
    for each in arguments:
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            raise InputError(f"{name} is called with no arguments, so give `{each.name}` a default.")
        is_finite = not isinstance(each.default, float) or math.isfinite(each.default)  # as JSON needs
        if type(each.default) in _KINDS and is_finite and each.kind != each.POSITIONAL_ONLY:
            key = parameter_name(each.name)
            if key in found or (hasattr(Recipe, key) and key != "semantics"):
                raise InputError(f"{name} cannot have a parameter `{each.name}`: that name is taken. Choose another.")
            found[key] = each
    return found


def _choose_kind(argument: inspect.Parameter) -> Any:
    """`penalty: float = 1` takes 0.5 too."""
    from pydantic import FiniteFloat  # here, so that loading a model does not wait for it

    is_float = isinstance(argument.default, float) or argument.annotation in (float, "float")
    return FiniteFloat if is_float else type(argument.default)
