"""Whether a model's record, which a user can edit, still describes its tensors."""

import math
from collections import Counter
from typing import Any

from torch import Tensor

from gil.cache_format.names import some_of
from gil.trainer.methods.cycle.cycle_recipe import CycleRecipe

_DECISIVE = ("method", "recipe", "backbone", "encoder", "semantic_source")  # of `about`, for what the tensors mean
_ROW_FOR_EACH_CLASS = ("anchors", "places", "prototypes.means", "texts")


def list_facts(record: dict[str, Any]) -> dict[str, Any]:
    """What is saved with the tensors too, where their checksum covers it."""
    return {"classes": record["classes"], **{key: record["about"][key] for key in _DECISIVE}}


def find_disagreement(record: dict[str, Any], tensors: dict[str, Tensor], saved: dict[str, Any]) -> str | None:
    """`saved` is empty for a model from before 0.3.0, which is why the other checks do without it."""
    facts, classes, about = list_facts(record), record["classes"], record["about"]
    if not isinstance(classes, list) or not all(isinstance(name, str) for name in classes):
        return "its classes are not a list of names"
    for name in _ROW_FOR_EACH_CLASS:
        if name in tensors and len(tensors[name]) != len(classes):
            return f"it lists {len(classes)} classes, and the weights have {len(tensors[name])}"
    if repeated := [name for name, count in Counter(classes).items() if count > 1]:
        return f"it lists {some_of(repeated)} more than once among its classes"
    taught = [name for step in about.get("continued", []) for name in step["classes"]]
    if not saved and classes != sorted(set(classes) - set(taught)) + taught:
        return "its classes are not in the order in which they were learned"
    if changed := [key for key in saved if saved[key] != facts.get(key)]:
        return f"the weights were saved with other {' and '.join(changed)}"
    if "memory.means" in tensors and (CycleRecipe(**about["recipe"]).head == "mlp") != ("head.1.weight" in tensors):
        return "its recipe names another head than the weights have"
    temperatures = [each["temperature"] for each in about.get("calibration", {}).values()]
    if not all(0 < temperature < math.inf for temperature in temperatures):
        return "a temperature is not a positive number"
    return None
