"""The registry of methods, and a method made ready for one store."""

from dataclasses import asdict, dataclass
from typing import Any

from gil.cache_format import schema
from gil.cache_format.errors import InputError
from gil.trainer.cycle import Cycle
from gil.trainer.data import Examples
from gil.trainer.few_shot_baselines import LinearProbe, TipAdapter
from gil.trainer.learners import GilLearner, TextLearner, seeded
from gil.trainer.recipe import GIL, GIL_PAPER, Recipe


@dataclass(frozen=True)
class Method:
    name: str
    about: str
    recipe: Recipe | None = None  # for the methods that run the cycle
    baseline: type[TextLearner] = TextLearner  # for the others,
    baseline_semantics: str = schema.DESCRIPTIONS  # with the text vectors that they use
    only_in: str | None = None  # the one setting that it serves

    @property
    def semantics(self) -> str:
        return self.recipe.semantics if self.recipe else self.baseline_semantics

    def describe(self) -> dict[str, Any]:
        return {"about": self.about, "recipe": asdict(self.recipe) if self.recipe else None}


METHODS = {
    method.name: method
    for method in (
        Method("text-names", "the untouched backbone: nearest class name", baseline_semantics=schema.NAMES),
        Method("text-descriptions", "the untouched backbone: nearest description"),
        Method("linear-probe", "logistic regression on the shots", baseline=LinearProbe, only_in="few-shot"),
        Method("tip-adapter", "Tip-Adapter's training-free rule", baseline=TipAdapter, only_in="few-shot"),
        Method("gil", "this project's variant of GIL, not the published recipe", GIL),
        Method("gil-paper", "GIL as published", GIL_PAPER),
    )
}


def get_method(name: str) -> Method:
    if name.lower() not in METHODS:
        raise InputError(f"There is no method {name!r}. Choose from: {', '.join(METHODS)}.")
    return METHODS[name.lower()]


class Trainer:
    """Fits a method on one split after another. They share the initialisation on the pre-training set."""

    def __init__(self, method: Method, pretraining: Examples | None, aligned: bool) -> None:
        self.method, self.pretraining, self.aligned = method, pretraining, aligned
        self._pretrained: Cycle | None = None

    def fit(self, seen: Examples, seed: int) -> TextLearner:
        start = self.initialise(seen, seed)
        return GilLearner(start, seen, seed) if start else self.method.baseline(seen)

    def initialise(self, seen: Examples, seed: int) -> Cycle | None:
        """None if there is no cycle to run, or nothing to run it on."""
        recipe = self.method.recipe
        if recipe and self.pretraining:
            with seeded(0):
                self._pretrained = self._pretrained or Cycle(
                    recipe, self.pretraining, self.aligned, is_pretraining=True
                )
            return self._pretrained
        with seeded(seed):
            return Cycle(recipe, seen, self.aligned, is_pretraining=False) if recipe and len(seen.labels) else None
