"""From video vectors to class probabilities: by class names alone, by a saved model, or by both."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from gil.cache_format.errors import InputError
from gil.cache_format.names import unify_spellings
from gil.cache_format.negation import NONE_OF_THESE, find_negative_class, list_negatives
from gil.cache_format.schema import BUILT_IN_SOURCES, DESCRIPTIONS, NAMES, Vectors
from gil.extract.backbones.lazy_model import LazyModel
from gil.extract.texts.class_texts import ClassTexts, describe_classes, list_class_texts
from gil.extract.texts.shipped_descriptions import find_descriptions
from gil.predict.background import Background, encode_for_all, encode_once
from gil.trainer.learning.classifier import LOGIT_SCALE, Classifier
from gil.trainer.model_file import Model
from gil.trainer.supervised.answers import Answers
from gil.trainer.supervised.bars import EVEN, KEEPS_MOST
from gil.trainer.supervised.classifier import ExemplarClassifier
from gil.trainer.supervised.traits import Traits

# For class names alone, where a temperature of 1 does not serve; docs/results.md has the method.
_CALIBRATIONS = {"xclip-b32": {"temperature": 1.27}}
# Beside exemplars, a class that has only a name gains this share of the doubt in them, and this many logits.
_SHARE_OF_DOUBT, _HEAD_START = 0.5, 3.0
Ranking = list[tuple[str, float]]  # classes and probabilities, best first


class Chooser:
    def __init__(
        self,
        backbones: Sequence[LazyModel],
        names: Sequence[str],
        model: Model | None,
        descriptions: Mapping[str, list[str]] | None = None,
    ) -> None:
        self._backbones, self._model, self._descriptions = backbones, model, descriptions or {}
        self._exemplars = model.classifier if model and isinstance(model.classifier, ExemplarClassifier) else None
        self._own = model.classes if model else []
        spellings = unify_spellings(map(str.strip, names), self._own)
        self.added = [name for name in dict.fromkeys(spellings) if name not in self._own]
        self.classes = self._own + self.added
        if self.added and not self._reads_names:
            raise InputError(
                "Classes cannot be added by name here: that needs a text tower, or a gil model trained on texts. "
                "Choose another --backbone or --model, or teach the class with gil-train --continue-from."
            )
        # A name that the user has described is read, whatever it is.
        negatives = [place for place in list_negatives(self.classes) if place >= len(self._own)]
        self._unread = [place for place in negatives if self.classes[place] not in self._described]
        self._negative = find_negative_class(self.classes)
        self._texts = self._encode(self.added) if self.added else None
        if model:
            calibration = model.about.get("calibration", {}).get("open" if self.added else "closed", {})
        else:
            calibration = _CALIBRATIONS.get("+".join(each.backbone.name for each in backbones), {})
        self.calibration_error: float | None = calibration.get("error")
        self._temperature = calibration.get("temperature", 1.0)

    @property
    def complements(self) -> list[str]:
        """The added names that stand for whatever is none of the other classes."""
        return [self.classes[place] for place in self._unread]

    @property
    def is_multi_label(self) -> bool:
        return bool(self._exemplars and self._exemplars.syllabus.exemplars.is_multi_label)

    def probabilities(self, traits: Traits, or_none: bool, is_window: bool = False) -> Vectors:
        """[clips, classes], with a last column for "none of these" if asked, unless a class stands for that.

        A clip mostly shows one of several classes. A window of a long video as often shows none, and so does a clip
        that is asked about a single class, so more is asked of a name there.
        """
        if self._exemplars:
            answers = self._answer_by_exemplars(self._exemplars, traits)
        else:
            allowance = EVEN if is_window or len(self.classes) == 1 else KEEPS_MOST
            answers = self._answer_by_anchors(traits.vectors, or_none, allowance)
        return (answers.or_none() if or_none else answers.among_classes()).numpy()

    def rank(self, probabilities: Vectors, threshold: float | None, top: int | None = None) -> Ranking:
        """For one clip. "None of these" leads unless the best class has `threshold` of the two's probability."""
        names, order = [*self.classes, NONE_OF_THESE], np.argsort(-probabilities, kind="stable").tolist()
        if threshold is not None:
            none = len(self.classes) if self._negative is None else self._negative
            best = next(place for place in order if place != none)
            first = best if probabilities[best] >= threshold * probabilities[[best, none]].sum() else none
            order.insert(0, order.pop(order.index(first)))
        return [(names[place], float(probabilities[place])) for place in order[:top]]

    def _answer_by_anchors(self, features: Tensor, or_none: bool, allowance: float) -> Answers:
        count = len(self.classes)
        if not self._reads_names or not (or_none or self._unread):
            logits = self._extend(self._texts).scores(features) / self._temperature
            # With no background only doubt can speak for "none of these": it wins where no class has half.
            best = logits.softmax(1).amax(1, keepdim=True)
            return Answers(logits, -best.logit() if self._negative is None else -torch.inf * best, self._negative)
        scores = self._with_background.scores(features) / self._temperature
        logits, background = scores[:, :count], scores[:, count:]
        logits[:, self._unread] = self._background.find_bar(background, EVEN)
        answers = Answers(logits, logits[:, :1], self._negative)
        if self._unread:  # which already asks more of a class than "none of these" does
            return answers.with_none_at(torch.tensor(-torch.inf))
        return answers.with_none_at(self._background.find_bar(background, allowance))

    def _answer_by_exemplars(self, classifier: ExemplarClassifier, traits: Traits) -> Answers:
        own = classifier.answer(traits)
        if self._texts is None:
            return own
        by_own = LOGIT_SCALE * classifier.syllabus.match_texts(traits).amax(1, keepdim=True)
        by_added, background = (LOGIT_SCALE * traits.looks @ each.T for each in (self._texts, self._background.texts))
        by_added[:, [place - len(self._own) for place in self._unread]] = -torch.inf
        leads = by_added - by_own.maximum(self._background.find_bar(background, EVEN))
        added = own.logits.amax(1, keepdim=True) + _SHARE_OF_DOUBT * own.doubts + _HEAD_START + leads
        # A clip that is strange to the model is not "none of these" if an added name fits it.
        fit = by_added.amax(1, keepdim=True) - self._background.find_bar(background, KEEPS_MOST)
        none = own.best_action + own.doubts
        none = torch.where(fit > 0, none.minimum(added.amax(1, keepdim=True) - fit), none)
        if own.is_multi_label:
            added = by_added - self._background.find_bar(background, EVEN)
        answers = Answers(torch.cat([own.logits, added], dim=1), own.doubts, self._negative, own.is_multi_label)
        return answers.with_none_at(none)

    @cached_property
    def _reads_names(self) -> bool:
        aligned = any(each.backbone.has_text_tower for each in self._backbones)
        if not self._model or self._exemplars:
            return aligned
        source, name = self._model.about["semantic_source"], self._model.about["recipe"]["semantics"]
        return self._model.has_cycle and (source["aligned"] if aligned else name in BUILT_IN_SOURCES)

    @cached_property
    def _described(self) -> dict[str, list[str]]:
        spellings = unify_spellings(map(str.strip, self._descriptions), self.classes)
        return {name: texts for name, texts in zip(spellings, self._descriptions.values(), strict=True) if texts}

    @property
    def _source(self) -> str:
        return NAMES if self._model and self._model.about["recipe"]["semantics"] == NAMES else DESCRIPTIONS

    @cached_property
    def _with_background(self) -> Classifier:
        others = self._background.texts
        return self._extend(others if self._texts is None else torch.cat([self._texts, others]))

    @cached_property
    def _background(self) -> Background:
        is_read = [name not in self.complements for name in self.added]
        added = [] if self._texts is None else [self._texts[is_read]]
        ours = added if self._exemplars or not self._model else [self._describe_own_classes(self._model), *added]
        return Background.load(self._backbones, self._source, torch.cat(ours))

    def _describe_own_classes(self, model: Model) -> Tensor:
        """As the background is described. A story or a definition lies too far from a prompt to be matched with it."""
        if model.memory and model.about["recipe"]["semantics"] in BUILT_IN_SOURCES:
            return model.memory.semantics[model.places]
        return encode_once(self._backbones, self._describe(model.classes))

    def _extend(self, texts: Tensor | None) -> Classifier:
        if self._model:
            return self._model.anchored if texts is None else self._model.extend(texts)
        assert texts is not None
        return Classifier(texts)

    def _encode(self, names: list[str]) -> Tensor:
        return normalize(torch.from_numpy(encode_for_all(self._backbones, self._describe(names))), dim=1)

    def _describe(self, names: list[str]) -> ClassTexts:
        if self._source == NAMES and not self._described:
            return list_class_texts("", names)[NAMES]
        return describe_classes(names, {**find_descriptions("", names), **self._described}, "descriptions")
