"""What a run knows of a method: what it can be tested on, what it reads of a store, and how its learners start."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from dataclasses import KW_ONLY, asdict, dataclass, field, replace
from enum import Flag, auto
from functools import cached_property
from typing import Any, ClassVar, Self

from gil.cache_format import schema
from gil.cache_format.errors import InputError
from gil.trainer.data.dataset import Dataset, Examples
from gil.trainer.data.pretraining import DEFAULT_PRETRAINING, Pretraining
from gil.trainer.data.sentences import Sentences
from gil.trainer.data.target import Target
from gil.trainer.data.text_classes import TEXTS, TextClasses, explain_lack_of_text_classes
from gil.trainer.learning.balanced import Balanced
from gil.trainer.learning.learner import Learner, Setup
from gil.trainer.learning.recipe import Recipe
from gil.trainer.learning.text_pretrained import TextPretrained

COMMON_SEARCH = "6 candidates, once, on 2 development splits"  # which `gil-bench tables --only search` repeats
_ENOUGH_REAL_CLASSES = 200  # half of Kinetics-400


class Skill(Flag):
    """What a protocol needs of a method. So neither has to name the other."""

    CLASSIFY = auto()  # among the classes of one task, and unseen ones
    TRANSDUCE = auto()  # with all the test clips in view
    TAKE_SHOTS = auto()
    CONTINUE = auto()  # through several tasks
    RECALL = auto()  # the pre-training classes
    ALL = CLASSIFY | TRANSDUCE | TAKE_SHOTS | CONTINUE | RECALL


@dataclass(frozen=True)
class Method(ABC):
    name: str
    about: str
    _: KW_ONLY
    recipe: Recipe = field(default_factory=Recipe)
    skills: Skill = Skill.ALL
    # For one that few stores can serve: what the others lack. They leave it out, where another would read n/a.
    when_lacking: str = ""
    search: str = "none"  # how its parameters were chosen, for the reader
    keeps_exemplars: bool = False  # in the supervised setting, in place of what its learner does
    leaves_model: ClassVar[bool]

    @abstractmethod
    def create_learner(self, setup: Setup) -> Learner: ...

    @abstractmethod
    def adapted_to(self, dataset: Dataset) -> Self | None:
        """None if the store cannot serve it."""

    @property
    def parameters(self) -> list[str]:
        return []

    def changed(self, changes: Mapping[str, object], where: str) -> Self:
        return self

    def describe(self) -> dict[str, object]:
        return {"about": self.about, "recipe": None}

    def describe_on(self, target: Target) -> dict[str, object]:
        """With what it is given there."""
        return self.describe() | {"terms": self.describe_terms(target), "departures": self.list_departures(target)}

    def describe_terms(self, target: Target) -> dict[str, str]:
        """What a fair comparison must state of each method."""
        return {
            "pre-training": "none",
            "semantics": self.recipe.semantics,
            "bias correction": "none",
            "search": self.search,
        }

    def list_departures(self, target: Target) -> list[str]:
        """From its paper, in this run."""
        if not self.choose_text_classes(target):
            return []
        return [f"{self.name} was pre-trained on classes made from texts, which departs from the paper."]

    def read(self, dataset: Dataset) -> Examples:
        return dataset.examples(self.recipe.semantics)

    def read_sentences(self, dataset: Dataset) -> Sentences | None:
        return None

    def read_pretraining(self, pretraining: Pretraining | None) -> Examples | None:
        return None

    def choose_text_classes(self, target: Target) -> TextClasses | None:
        return None

    def check_text_classes(self, target: Target) -> list[str]:
        """Returns notes for the reader."""
        return []

    def check(self, dataset: Dataset, pretraining: Pretraining | None, why_no_data: str) -> list[str]:
        """Returns notes for the reader. `why_no_data` is empty unless a protocol gives it no labelled clip."""
        self.read(dataset)
        return []


@dataclass(frozen=True, kw_only=True)
class FixedRule(Method):
    """A method with nothing to set. It scores by text vectors, so they must be aligned with the videos."""

    learner: Callable[[Setup], Learner] = Learner
    leaves_model = False

    def create_learner(self, setup: Setup) -> Learner:
        return self.learner(setup)

    def adapted_to(self, dataset: Dataset) -> Self | None:
        return self if dataset.is_aligned(self.recipe.semantics) else None


@dataclass(frozen=True, kw_only=True)
class TrainedMethod[OwnRecipe: Recipe](Method):
    recipe: OwnRecipe = field()  # with no default
    learner: Callable[[OwnRecipe, Setup], Learner]
    leaves_model = True

    def create_learner(self, setup: Setup) -> Learner:
        learner = self.learner(self.recipe, setup)
        return learner if self.recipe.corrects_bias else Balanced(learner)

    def adapted_to(self, dataset: Dataset) -> Self:
        """A store without descriptions is trained on its attributes, or on the one source that it has."""
        sources = dataset.store.sources
        if self.recipe.semantics != schema.DESCRIPTIONS or schema.DESCRIPTIONS in sources:
            return self
        others = [schema.ATTRIBUTES] if schema.ATTRIBUTES in sources else sources
        return replace(self, recipe=replace(self.recipe, semantics=others[0])) if len(others) == 1 else self

    @property
    def parameters(self) -> list[str]:
        return self.recipe.parameters

    def changed(self, changes: Mapping[str, object], where: str) -> Self:
        return replace(self, recipe=self.recipe.updated(changes, where))

    def describe(self) -> dict[str, object]:
        return {"about": self.about, "recipe": asdict(self.recipe)}

    def describe_terms(self, target: Target) -> dict[str, str]:
        real, texts, sets = target.pretraining, self.choose_text_classes(target), []
        if real and real.classes:
            sets.append(f"{len(real.classes)} classes of {real.dataset.store.dataset}")
        if texts:
            sets.append(f"{len(texts.classes)} classes made from texts")
        given = {"pre-training": " and ".join(sets) or "none", "bias correction": self._describe_correction()}
        return super().describe_terms(target) | given

    def read_sentences(self, dataset: Dataset) -> Sentences | None:
        return dataset.sentences(self.recipe.semantics)

    def read_pretraining(self, pretraining: Pretraining | None) -> Examples | None:
        return pretraining.examples(self.recipe.semantics) if pretraining else None

    def choose_text_classes(self, target: Target) -> TextClasses | None:
        dataset, source = target.dataset, self.recipe.semantics
        if not self._wants_text_classes(target) or not dataset.is_aligned(source):
            return None
        texts = TextClasses.for_target(dataset, source, target.pretraining.classes if target.pretraining else [])
        return texts if texts and texts.classes else None

    def check_text_classes(self, target: Target) -> list[str]:
        if not self._wants_text_classes(target) or self.choose_text_classes(target):
            return []
        why = explain_lack_of_text_classes(target.dataset, self.recipe.semantics)
        if target.options.pretrain:
            raise InputError(f"{target.dataset.store.path} cannot serve --pretrain {TEXTS}: {why}")
        return [f"No classes were made from texts, so methods that learn their own map score far lower: {why}"]

    def _wants_text_classes(self, target: Target) -> bool:
        """Unasked, only where real classes are too few, and not for a method that starts from what they teach."""
        if asked := target.options.pretrain:
            return asked.lower() == TEXTS
        real = len(target.pretraining.classes) if target.pretraining else 0
        return real < _ENOUGH_REAL_CLASSES and (target.options.texts_for_all or not self.recipe.starts_from_texts)

    def _describe_correction(self) -> str:
        if self.recipe.corrects_bias:
            return "score weights, from pseudo-unseen classes"
        return "a penalty, from pseudo-unseen classes"

    def check(self, dataset: Dataset, pretraining: Pretraining | None, why_no_data: str) -> list[str]:
        store, source = dataset.store, self.recipe.semantics
        width = dataset.semantics(source).shape[1]
        if pretraining:
            base = pretraining.dataset
            if source not in base.store.sources or base.semantics(source).shape[1] != width:
                raise InputError(
                    f"The pre-training set {base.store} lacks the source {source} that {store} has. "
                    "Add it with `gil-cache add-semantics`, or give --pretrain none."
                )
        if not why_no_data:
            return []
        if not self.recipe.starts_from_texts or not dataset.is_aligned(source):
            raise InputError(
                f"{self.name} has nothing to learn from in {store}: {why_no_data} Or extract {DEFAULT_PRETRAINING}."
            )
        return [
            f"With no seen class and no pre-training set, {self.name}'s zero-shot answer is the nearest text vector."
        ]


class Trainer:
    """Starts a method's learners for one split after another. They share what the pre-training set taught."""

    def __init__(self, method: Method, target: Target, starts: dict[Hashable, Any]) -> None:
        dataset, self.method, self._pretraining = target.dataset, method, target.pretraining
        self.everything, self._texts = method.read(dataset), method.choose_text_classes(target)
        aligned = dataset.is_aligned(method.recipe.semantics)
        self.setup = Setup(aligned, dataset.features.device, starts, method.read_sentences(dataset))

    def create_learner(self) -> Learner:
        """One that has not met the pre-training set's clips."""
        learner = self.method.create_learner(self.setup)
        return TextPretrained(learner, self._texts) if self._texts else learner

    def start(self, seed: int) -> Learner:
        learner = self._pretrained.fork()
        learner.seed = seed
        return learner

    def fit(self, seen: Examples, seed: int) -> Learner:
        learner = self.start(seed)
        learner.learn(seen)
        return learner

    @cached_property
    def _pretrained(self) -> Learner:
        learner = self.create_learner()
        if examples := self.method.read_pretraining(self._pretraining):
            learner.pretrain(examples)
        return learner
