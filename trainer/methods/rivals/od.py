"""OD (Mandal et al.): generated features teach a gate to tell seen classes from unseen ones."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, logsigmoid

from gil.trainer.data.dataset import Examples
from gil.trainer.learning.classifier import Classifier
from gil.trainer.learning.learner import Scorer
from gil.trainer.learning.method import Skill
from gil.trainer.learning.network_learner import fit_anchors
from gil.trainer.learning.networks import Adam, descend, draw_batch, fast_products
from gil.trainer.methods.cycle.generator import WganGenerator
from gil.trainer.methods.gil import GilLearner
from gil.trainer.methods.rivals.od_generator import OdGenerator
from gil.trainer.methods.rivals.wgan import WGAN

_EPOCHS, _HALF_BATCH, _HIDDEN, _FEATURES_PER_CLASS = 50, 64, 512, 50  # of the detector, as its authors have them
_MOST_STEPS = 600
_SHARPNESS = 10.0  # of the gate, for each nat of entropy


@dataclass(frozen=True)
class _Gated:
    seen: Classifier
    unseen: Scorer
    detector: nn.Module
    threshold: Tensor

    def scores(self, features: Tensor) -> Tensor:
        doubt = _SHARPNESS * (_entropy(self.detector(self.seen.project(features))) - self.threshold)[:, None]
        sides = (self.seen, -doubt), (self.unseen, doubt)
        ranks = ((side.scores(features), logsigmoid(vote)) for side, vote in sides)
        # The gate alone chooses the side, and that side's classifier the class.
        return torch.cat([scores - scores.amax(1, keepdim=True) + vote for scores, vote in ranks], dim=1)


class Od(GilLearner):
    """The detector learns low entropy on real seen features, and high entropy on generated unseen ones."""

    def learn(self, task: Examples) -> None:
        super().learn(task)
        if len(task.labels) and isinstance(start := self.cycle.generator, WganGenerator):
            with self.seeded():
                self.cycle.generator = OdGenerator(start, replace(task, features=self._project(task.features)))

    def generalised(self, unseen: Tensor) -> Classifier:
        with self.seeded():
            return self.cycle.create_classifier(self.known, unseen)

    def generalised_for_test(self, unseen: Tensor) -> Scorer:
        if not len(unseen) or not self._latest:
            return self.generalised(unseen[:0])
        task, cycle, among_unseen = self._latest[1], self.cycle, self.zero_shot(unseen)
        with self.seeded():
            real, classes = self._project(task.features), len(task.semantics)
            among_seen = Classifier(fit_anchors(real, task.labels, classes), space=cycle.space)
            means, spreads = (each.repeat_interleave(_FEATURES_PER_CLASS, 0) for each in cycle.encoder.predict(unseen))
            detector = _fit_detector(real, task.labels, classes, cycle.generator.generate(means, spreads))
        return _Gated(among_seen, among_unseen, detector, _entropy(detector(real)).mean())

    def _project(self, features: Tensor) -> Tensor:
        return self.cycle.space.project(features) if self.cycle.space else features


def _fit_detector(real: Tensor, labels: Tensor, classes: int, fake: Tensor) -> nn.Module:
    layers = [nn.Linear(inputs, outputs) for inputs, outputs in pairwise((real.shape[1], _HIDDEN, _HIDDEN, classes))]
    detector = nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2]).to(real.device)
    optimiser = Adam(detector.parameters(), 1e-3, beta1=0.5)
    for _ in range(min(_EPOCHS * math.ceil(len(real) / (2 * _HALF_BATCH)), _MOST_STEPS)):
        (features, of_batch), (others,) = draw_batch(_HALF_BATCH, real, labels), draw_batch(_HALF_BATCH, fake)
        with fast_products(real.device):
            of_real, of_fake = detector(torch.cat([features, others])).float().chunk(2)
        descend(optimiser, _detector_loss(of_real, of_batch, of_fake), "the gate")
    return detector.requires_grad_(False)


def _detector_loss(of_real: Tensor, labels: Tensor, of_fake: Tensor) -> Tensor:
    return cross_entropy(of_real, labels) + _entropy(of_real).mean() - _entropy(of_fake).mean()


def _entropy(logits: Tensor) -> Tensor:
    return -(logits.softmax(1) * logits.log_softmax(1)).sum(1)


OD = replace(
    WGAN,
    name="od",
    about="wgan with a decoder and a cosine loss, behind an out-of-distribution gate",
    learner=Od,
    skills=Skill.CLASSIFY,
)
