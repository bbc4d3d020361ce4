"""GIL's cycle as a learner, and its presets: `gil`, `gil-paper` and `no-increments`."""

from dataclasses import replace
from typing import Self

import torch
from torch import Tensor

from gil.trainer.data.dataset import Examples
from gil.trainer.learning.classifier import Classifier
from gil.trainer.learning.learner import Learner, Scorer, Setup, seeded
from gil.trainer.learning.memory import Memory
from gil.trainer.learning.method import COMMON_SEARCH, TrainedMethod
from gil.trainer.methods.cycle import score_weights, transductive
from gil.trainer.methods.cycle.cycle import Cycle
from gil.trainer.methods.cycle.cycle_recipe import CycleRecipe
from gil.trainer.methods.cycle.refinement import refine

_MOST_SHARED = 4  # gil-paper's networks take 0.4 GB each time


class GilLearner(Learner):
    def __init__(self, recipe: CycleRecipe, setup: Setup) -> None:
        super().__init__(setup)
        self.recipe = recipe
        self._cycle: Cycle | None = None
        self.known = torch.zeros(0, dtype=torch.long)  # where the tasks' classes are in the memory
        self._latest: tuple[Cycle, Examples] | None = None  # the current task, and the cycle before it
        self._is_weighed = True
        self._weights: Tensor | None = None
        self._rehearsed = 0  # classes behind the weights

    @classmethod
    def resume(cls, cycle: Cycle, known: Tensor, weights: Tensor | None) -> Self:
        """As it stood when a model was saved."""
        learner = cls(cycle.recipe, Setup(aligned=not cycle.space))
        learner._cycle, learner.known, learner.tasks = cycle, known, (cycle.memory.semantics[known],)
        if weights is not None:
            learner._weights, learner._rehearsed = weights, len(known)
        return learner

    @property
    def cycle(self) -> Cycle:
        assert self._cycle, "it has learned nothing yet"
        return self._cycle

    @property
    def memory_bytes(self) -> int:
        return self.cycle.memory_bytes

    def pretrain(self, examples: Examples) -> None:
        self._cycle = self._initialise(examples, is_pretraining=True)

    def learn(self, task: Examples) -> None:
        self._weigh()  # while the last task is still at hand
        super().learn(task)
        if self._cycle or len(task.labels):
            start = self._cycle or self._initialise(task, is_pretraining=False)
            with self.seeded():
                self._cycle = start.fork()
                places = self._cycle.learn(task)
            self.known = torch.cat([self.known.to(places.device), places])
            self._latest, self._is_weighed = (start, task), not start.recipe.calibrated

    def zero_shot(self, unseen: Tensor) -> Scorer:
        return self._classify_unseen(self._cycle, unseen) if self._cycle else Classifier(unseen)

    def generalised(self, unseen: Tensor) -> Classifier:
        with self.seeded():
            classifier = self.cycle.create_classifier(self.known, unseen)
        self._weigh()
        if self._weights is None:
            return classifier
        return replace(
            classifier,
            prototypes=score_weights.create_prototypes(self.cycle, self.known, self._weights),
            even_sides=True,
        )

    def transductive(self, unseen: Tensor, features: Tensor) -> Tensor:
        scores = self.zero_shot(unseen).scores(features)
        if not self._cycle:
            return transductive.sharpen(features, scores)
        points = self._cycle.space.project(features) if self._cycle.space else features
        return transductive.sharpen(points @ self._cycle.memory.whitening(), scores)

    def few_shot(self, shots: Examples, features: Tensor) -> Tensor:
        """If it has learned nothing yet, the shots are its first classes."""
        start = self._cycle or self._initialise(shots, is_pretraining=False)
        count = int(shots.labels.bincount().max())
        with self.seeded():
            terms = score_weights.few_shot_terms(start.fork(), shots, features)
            if not start.recipe.calibrated:
                return terms[:, :, 0]
            if not self._latest:
                return terms @ terms.new_tensor(score_weights.guess_few_shot_weights(count))
            return terms @ score_weights.weigh_few_shot(*self._latest, count)

    def recall(self, base: Examples, later: Examples | None, replay: bool) -> Classifier:
        cycle = self.cycle.fork()
        if not replay:
            cycle.recipe = replace(cycle.recipe, memory="none")
        if later:
            cycle.learn(later)
        # Tuning at test time would replay these very classes, and hide what the head has lost.
        known = torch.arange(len(base.semantics), device=self.setup.device)
        return cycle.create_classifier(known, base.semantics[:0], adapt=False)

    def export_memory(self) -> tuple[Memory, Tensor]:
        return self.cycle.memory, self.known

    def imitate(self, label: int, clips: Tensor) -> tuple[Tensor, Tensor]:
        cycle, places = self.cycle, self.known[label].repeat(len(clips))
        made = cycle.generator.generate(cycle.memory.means[places], cycle.memory.spreads()[places])
        return cycle.space.project(clips) if cycle.space else clips, made

    def retrace(self, unseen: Tensor) -> list[Scorer]:
        if not self._latest or not len(self._latest[1].labels):
            return []
        cycle, classifiers = self._latest[0].fork(), list[Scorer]()

        def keep() -> None:
            classifiers.append(self._classify_unseen(cycle, unseen))

        keep()
        with self.seeded():
            cycle.learn(self._latest[1], keep)
        return classifiers

    def _classify_unseen(self, cycle: Cycle, unseen: Tensor) -> Scorer:
        with self.seeded():
            classifier = cycle.create_classifier(self.known[:0], unseen)
        if not cycle.recipe.refined or cycle.space or not (real := cycle.real_places):
            return classifier
        sentences = self.setup.sentences and self.setup.sentences.behind(unseen)
        return refine(classifier, unseen, sentences, cycle.memory, real)

    def _weigh(self) -> None:
        """Each task is rehearsed once. The weights are the mean over the tasks, by their classes."""
        if self._latest and not self._is_weighed:
            with self.seeded():
                weights, classes = score_weights.weigh_generalised(*self._latest, self._weights)
            self._rehearsed += classes
            if self._weights is not None:
                weights = torch.lerp(self._weights, weights, classes / max(self._rehearsed, 1))
            self._weights, self._is_weighed = weights, True

    def _initialise(self, base: Examples, is_pretraining: bool) -> Cycle:
        recipe, shared = self.recipe, self.setup.starts
        key = recipe.for_initialisation(), self.setup.aligned, is_pretraining, self.seed, base.fingerprint
        if (start := shared.pop(key, None)) is None:
            while len(shared) >= _MOST_SHARED:
                del shared[next(iter(shared))]
            with seeded(self.seed, self.setup.device):
                start = Cycle.initialise(key[0], base, self.setup.aligned, is_pretraining)
        shared[key] = start  # last, as the most recently used
        return start.with_recipe(recipe, base)


GIL = TrainedMethod(
    "gil",
    "this project's variant of GIL, not the published recipe",
    learner=GilLearner,
    recipe=CycleRecipe(),
    search=f"{COMMON_SEARCH}; its zero-shot weights were fitted on such splits too",
    keeps_exemplars=True,
)
_PAPER = CycleRecipe(
    encoder="cvae",
    generator="wgan",
    head="mlp",
    calibrated=False,
    refined=False,
    head_steps=3,
    test_steps=10,
    batch_size=256,
)
GIL_PAPER = replace(
    GIL,
    name="gil-paper",
    about="GIL as published",
    recipe=_PAPER,
    search=COMMON_SEARCH,
    keeps_exemplars=False,
)
NO_INCREMENTS = replace(
    GIL_PAPER,
    name="no-increments",
    about="gil-paper's E, F and head, with no increments: the seen classes only join the memory",
    recipe=replace(_PAPER, class_share=0.0),
)
