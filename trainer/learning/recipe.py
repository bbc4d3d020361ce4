"""A method's parameters: a frozen dataclass whose values can be changed from text, within limits."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Self

from gil.cache_format import schema
from gil.cache_format.errors import InputError


def limited[Number: (int, float)](default: Number, most: float = 10**7, zero: bool = False) -> Number:
    """A number above 0 and up to `most`. With `zero`, 0 switches its part off."""
    return field(default=default, metadata={"ge" if zero else "gt": 0, "le": most})  # as pydantic names them


@dataclass(frozen=True, kw_only=True)
class Recipe:
    semantics: str = schema.DESCRIPTIONS

    @property
    def parameters(self) -> list[str]:
        return [each.name for each in fields(self)]

    @property
    def starts_from_texts(self) -> bool:
        """Whether it can answer by the backbone's text alignment before it has learned anything."""
        return False

    @property
    def corrects_bias(self) -> bool:
        """Whether it weighs seen against unseen classes by itself. If not, that is done for it."""
        return False

    def for_initialisation(self) -> Self:
        """With the parameters that act only later at their defaults. Recipes that agree here start alike."""
        return self

    def updated(self, changes: Mapping[str, object], where: str) -> Self:
        """With those of the `changes` that it has a parameter for. A value may be text, as on a command line."""
        texts = {parameter_name(key): str(value).strip() for key, value in changes.items()}
        given = {name: text if name == "semantics" else text.lower() for name, text in texts.items()}
        if not given.keys() & self.parameters:
            return self
        from pydantic import TypeAdapter, ValidationError  # here, so that loading a model does not wait for it

        try:
            return TypeAdapter(type(self)).validate_python(asdict(self) | given)
        except ValidationError as error:
            fault = error.errors()[0]
            name = str(fault["loc"][0])
            wanted = fault["msg"].removeprefix("Input ").partition(", unable")[0]
            raise InputError(f"{where}: {name} is {texts[name]!r}, and {wanted}.") from None


def parameter_name(key: str) -> str:
    return key.strip().lower().replace("-", "_")
