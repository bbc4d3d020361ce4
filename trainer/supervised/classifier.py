"""The model of one's own classes: exemplars, the classes' texts, and what is fitted to them."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gil.cache_format.negation import find_negative_class, list_negatives
from gil.cache_format.schema import Rows
from gil.trainer.data.overlap import mean_the_same
from gil.trainer.learning.classifier import CLIPS_AT_ONCE
from gil.trainer.supervised.answers import Answers
from gil.trainer.supervised.bars import EVEN, find_bar
from gil.trainer.supervised.exemplars import Exemplars
from gil.trainer.supervised.familiarity import Familiarity
from gil.trainer.supervised.folds import create_folds
from gil.trainer.supervised.likeness import Kernel, KnownActions
from gil.trainer.supervised.regression import Regression
from gil.trainer.supervised.traits import Traits

MOST_CLASSES = 1000
_INNER_FOLDS = 10
_RESEMBLANCE = 0.3
_MOST_FOR_FAMILIARITY = 20_000
_Fitted = tuple[Regression, Familiarity]
_VARIANTS = {False: "plain", True: "framed"}  # by whether clips come with their frames' vectors


@dataclass(frozen=True)
class Syllabus:
    """All that the model is fitted from."""

    classes: list[str]
    exemplars: Exemplars
    texts: Tensor  # [classes, width]; zeros where they are not aligned with the videos
    actions: KnownActions

    @cached_property
    def negative(self) -> int | None:
        """The class that stands for everything else."""
        return find_negative_class(self.classes)

    def fit(self, for_bare_vectors_too: bool = True) -> "ExemplarClassifier":
        """Vectors that come without their frames need a fit of their own."""
        condensed = replace(self, exemplars=self.exemplars.condensed())
        # Means of clips are more familiar than any clip, so that is judged before condensing.
        drawn = np.sort(np.random.RandomState(0).permutation(len(self.exemplars))[:_MOST_FOR_FAMILIARITY])
        whole = self if len(drawn) == len(self.exemplars) else replace(self, exemplars=self.exemplars.take(drawn))
        fitted = {}
        for has_frames in sorted({self.exemplars.traits.has_frames, *([False] if for_bare_vectors_too else [])}):
            regression = condensed._regress(has_frames)
            fitted[has_frames] = regression, whole._fit_familiarity(has_frames, regression.trust)
        return ExemplarClassifier(condensed, fitted)

    def read_as(self, has_frames: bool) -> Exemplars:
        return self.exemplars if has_frames else replace(self.exemplars, traits=self.exemplars.traits.without_frames())

    def match_texts(self, traits: Traits) -> Tensor:
        """[clips, classes] cosines. A text tower cannot read "no", so such a class gets the bar for the others."""
        cosines = traits.looks @ self.texts.T
        if self._unread and self.texts.any():
            has_rivals = len(self._rivals) > 1
            cosines[:, self._unread] = find_bar(traits.looks @ self._rivals.T, EVEN) if has_rivals else 0
        return cosines

    def list_evidence(self, traits: Traits, trust: Tensor) -> tuple[Tensor, Tensor]:
        """For familiarity: the clips' profiles, and [clips, classes] of what texts add to it.

        A class gains where its text fits better than the known actions', and all lose where one of those fits well.
        """
        profiles, by_text = self.actions.profile(traits.looks), self.match_texts(traits)
        if not self.actions:
            return profiles, torch.zeros_like(by_text)
        gains = trust * self.texts.any() * (by_text - self.actions.match(traits.looks))
        return profiles, gains - _RESEMBLANCE * self.actions.resemble(profiles)

    @cached_property
    def _unread(self) -> list[int]:
        return list_negatives(self.classes)

    @cached_property
    def _rivals(self) -> Tensor:
        """The texts of the known actions that are none of the classes."""
        read = self.texts[[label not in self._unread for label in range(len(self.classes))]]
        return self.actions.texts[~mean_the_same(self.actions.texts, read)]

    @cached_property
    def _folds(self) -> list[Rows]:
        return create_folds(self.exemplars.targets.numpy(), self.exemplars.groups.numpy(), _INNER_FOLDS)

    def _regress(self, has_frames: bool) -> Regression:
        exemplars = self.read_as(has_frames)
        likeness = Kernel(exemplars, self.actions).compare(exemplars.traits)
        return Regression.fit(exemplars, likeness, self.match_texts(exemplars.traits), self._folds)

    def _fit_familiarity(self, has_frames: bool, trust: Tensor) -> Familiarity:
        exemplars = self.read_as(has_frames)
        profiles, bonuses = self.list_evidence(exemplars.traits, trust)
        is_action = torch.tensor([label != self.negative for label in range(len(self.classes))])
        return Familiarity.fit(exemplars, profiles, bonuses, self._folds, is_action, bool(self.actions))


class ExemplarClassifier:
    def __init__(self, syllabus: Syllabus, fitted: dict[bool, _Fitted]) -> None:
        self.syllabus, self._fitted = syllabus, fitted
        self._kernels: dict[bool, Kernel] = {}

    def answer(self, traits: Traits) -> Answers:
        """Each clip is answered on its own."""
        syllabus, has_frames = self.syllabus, traits.has_frames and True in self._fitted
        traits = traits if has_frames else traits.without_frames()
        if has_frames not in self._kernels:
            self._kernels[has_frames] = Kernel(syllabus.read_as(has_frames), syllabus.actions)
        (regression, familiarity), logits, doubts = self._fitted[has_frames], [], []
        for block in (traits[start : start + CLIPS_AT_ONCE] for start in range(0, len(traits), CLIPS_AT_ONCE)):
            logits.append(regression.logits(self._kernels[has_frames].compare(block), syllabus.match_texts(block)))
            doubts.append(familiarity.doubt(*syllabus.list_evidence(block, regression.trust)))
        return Answers(torch.cat(logits), torch.cat(doubts), syllabus.negative, syllabus.exemplars.is_multi_label)

    def scores(self, features: Tensor) -> Tensor:
        """[clips, classes] for unit-length features, without their frames."""
        return self.answer(Traits.of(features)).logits

    @property
    def trust(self) -> float:
        """The chance that the classes' texts help."""
        return float(self._fitted[max(self._fitted)][0].trust)

    def export(self) -> dict[str, Tensor]:
        syllabus = self.syllabus
        parts: dict[str, Any] = {"exemplars": syllabus.exemplars, "traits": syllabus.exemplars.traits}
        for has_frames, (regression, familiarity) in self._fitted.items():
            name = _VARIANTS[has_frames]
            parts |= {f"{name}.regression": regression, f"{name}.familiarity": familiarity}
        named = {f"{name}.{key}": value for name, part in parts.items() for key, value in _list_fields(part).items()}
        tensors = {name: value for name, value in named.items() if isinstance(value, Tensor)}
        return tensors | {"texts": syllabus.texts, "actions": syllabus.actions.texts}

    @classmethod
    def restore(cls, classes: list[str], tensors: dict[str, Tensor]) -> "ExemplarClassifier":
        def read(name: str) -> dict[str, Any]:
            return {key.removeprefix(f"{name}."): each for key, each in tensors.items() if key.startswith(f"{name}.")}

        exemplars = Exemplars(Traits(**read("traits")), **read("exemplars"))
        fitted = {
            has_frames: (Regression(**read(f"{name}.regression")), Familiarity(**read(f"{name}.familiarity")))
            for has_frames, name in _VARIANTS.items()
            if read(name)
        }
        return cls(Syllabus(classes, exemplars, tensors["texts"], KnownActions(tensors["actions"])), fitted)


def _list_fields(part: Any) -> dict[str, Any]:
    return {each.name: getattr(part, each.name) for each in fields(part)}
