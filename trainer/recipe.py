"""The settings of GIL's cycle. `gil` and `gil-paper` are two presets of them."""

import tomllib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal, get_args

from gil.cache_format.errors import InputError


@dataclass(frozen=True)
class Recipe:
    # The parts.
    encoder: Literal["residual", "cvae"] = "residual"
    generator: Literal["gaussian", "wgan"] = "gaussian"
    head: Literal["residual", "mlp"] = "residual"
    calibrated: bool = True  # weigh class prototypes against the head's score, on pseudo-unseen classes
    # The choices that the paper ablates.
    semantics: str = "descriptions"
    memory: Literal["prototype-noise", "prototype-samples", "samples", "none"] = "prototype-noise"
    replay: Literal["synthetic", "mixed", "real"] = "synthetic"
    class_share: float = 0.1  # of the seen classes, learned in each increment
    synthetic_share: float = 1.0  # features replayed for an old class, over the clips of a new one
    generator_tuning: Literal["frozen", "once", "incremental"] = "frozen"
    # Amounts of training.
    head_steps: int = 10  # in each increment
    test_steps: int = 20  # on synthetic features, at test time
    batch_size: int = 512  # of the head
    encoder_steps: int = 150  # of the CVAE at initialisation
    generator_steps: int = 40  # of the WGAN at initialisation
    hidden: int = 4096  # width of the hidden layers of the CVAE, the WGAN and the MLP head

    def updated(self, changes: Mapping[str, Any], where: str) -> "Recipe":
        """With some settings changed. A value may be given as text, as on a command line."""
        kinds = {field.name: field.type for field in fields(self)}
        values = {}
        for key, value in changes.items():
            name = key.strip().lower().replace("-", "_")
            if name not in kinds:
                raise InputError(f"{where}: there is no setting {key!r}. Choose from: {', '.join(kinds)}.")
            values[name] = _parse(name, kinds[name], str(value).strip(), where)
        return replace(self, **values)


GIL = Recipe()
GIL_PAPER = Recipe("cvae", "wgan", "mlp", calibrated=False, test_steps=30, batch_size=256)

_MOST = {"class_share": 1, "synthetic_share": 100, "batch_size": 65_536, "hidden": 16_384}


def read_settings_file(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise InputError(f"There is no settings file {file}. Give --config the path of a TOML file.") from None
    except ValueError as error:
        raise InputError(f"{file} is not TOML in UTF-8 ({error}). Write one `name = value` on each line.") from None


def _parse(name: str, kind: Any, text: str, where: str) -> Any:
    if kind is str:
        return text
    if kind in (int, float):
        most = _MOST.get(name, 10**7)
        with suppress(ValueError):
            if 0 < kind(text) <= most:
                return kind(text)
        wanted = f"a {'whole ' * (kind is int)}number above 0, up to {most}"
    else:
        choices = {str(choice).lower(): choice for choice in ((True, False) if kind is bool else get_args(kind))}
        if text.lower() in choices:
            return choices[text.lower()]
        wanted = f"one of {', '.join(choices)}"
    raise InputError(f"{where}: {name} is {text!r}. Make it {wanted}.")
