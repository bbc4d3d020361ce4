"""GIL's cycle: initialise, learn a few classes at a time with replay, update, and adapt at test time."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from gil.trainer.data.dataset import Examples, MadeUp
from gil.trainer.learning.classifier import Classifier, Space
from gil.trainer.learning.memory import Memory, fit_space, sample_clips
from gil.trainer.methods.cycle.cvae import CvaeEncoder
from gil.trainer.methods.cycle.cycle_recipe import CycleRecipe
from gil.trainer.methods.cycle.generator import GaussianGenerator, Generator, WganGenerator
from gil.trainer.methods.cycle.head import Batch, Candidates, Head, MlpHead, ResidualHead
from gil.trainer.methods.cycle.semantic_encoder import ResidualEncoder, SemanticEncoder

# The least that the head meets of a class in one tuning, if there is that much. Steps are added until it does.
_CLIPS_OF_NEW_CLASS, _FEATURES_OF_OLD_CLASS, _FEATURES_AT_TEST = 64, 1, 4
_LEAST_REAL_SHARE = 0.25  # of a batch
_SHARE_OF_E = 0.6  # in a known class's mean at test time, after pre-training on texts


@dataclass
class Cycle:
    recipe: CycleRecipe
    space: Space | None  # None where the semantic vectors already lie among the features
    centre: Tensor  # [width], of the classes that it was initialised on
    encoder: SemanticEncoder
    generator: Generator
    head: Head
    memory: Memory
    real: list[Tensor] = field(default_factory=list)  # for each remembered class, the clips that the recipe replays
    made_up: range = range(0)  # the places in the memory of the classes made from texts

    @classmethod
    def initialise(cls, recipe: CycleRecipe, base: Examples, aligned: bool, is_pretraining: bool) -> "Cycle":
        """`base` is the pre-training set or, without one, the first classes to be learned."""
        aligned, base = aligned and recipe.starts_from_texts, _centre_by_half(base)
        space = None if aligned else fit_space(base)
        base = _project(base, space)
        statistics, real = _summarise(base, recipe)
        centre, count = statistics.means.mean(0), len(statistics)
        made_up = range(count - base.made_up.classes, count) if base.made_up else range(0)
        encoder = CvaeEncoder(statistics, recipe, made_up) if recipe.encoder == "cvae" else None
        cycle = cls(
            recipe,
            space,
            centre,
            encoder or ResidualEncoder(statistics, aligned),
            WganGenerator(base, recipe) if recipe.generator == "wgan" else GaussianGenerator(statistics),
            MlpHead(base, recipe) if recipe.head == "mlp" else ResidualHead(centre),
            Memory.of(base.of_classes(np.arange(0))),
            made_up=made_up,
        )
        if is_pretraining:
            cycle._tune_head(base, 10 * recipe.head_steps)
            cycle.head.settle()
            cycle.memory, cycle.real = statistics, real
        return cycle

    @classmethod
    def restore(cls, recipe: CycleRecipe, classifier: Classifier, memory: Memory) -> "Cycle":
        """From a saved model of `gil`'s parts, all of which follow from the memory but the head."""
        centre = memory.means.mean(0)
        encoder = ResidualEncoder(memory, aligned=not classifier.space)
        head = ResidualHead(centre, classifier.layers[0][0].T - torch.eye(len(centre), device=centre.device))
        return cls(recipe, classifier.space, centre, encoder, GaussianGenerator(memory), head, memory)

    @property
    def memory_bytes(self) -> int:
        return sum(part.nbytes for part in (*vars(self.memory).values(), *self.real))

    @property
    def real_places(self) -> list[int]:
        return [place for place in range(len(self.memory)) if place not in self.made_up]

    def with_recipe(self, recipe: CycleRecipe, base: Examples) -> "Cycle":
        """To go on under a recipe that differs only in what acts after initialisation on `base`."""
        if len(self.memory) and not self.real and recipe.replay != "synthetic":
            return replace(self, recipe=recipe, real=_project(_centre_by_half(base), self.space).by_class())
        return replace(self, recipe=recipe)

    def fork(self) -> "Cycle":
        """A copy to train further. It shares what never changes."""
        fork = copy.copy(self)
        fork.encoder, fork.head = self.encoder.fork(), copy.deepcopy(self.head)
        if self.recipe.generator_tuning != "frozen":
            fork.generator = copy.deepcopy(self.generator)
        return fork

    def learn(self, seen: Examples, after_increment: Callable[[], None] = lambda: None) -> Tensor:
        """Take in more classes, and return their places in the memory."""
        recipe, first, seen = self.recipe, len(self.memory), _project(seen, self.space)
        order = torch.randperm(len(seen.semantics))
        count = min(len(order), round(1 / (recipe.class_share or 1)))
        increments = order.tensor_split(count) if count else ()
        if increments and recipe.generator_tuning == "once":
            self.generator.tune(seen, 1.0)
        for classes in increments:
            new = seen.of_classes(classes.numpy())
            self._tune_head(new, recipe.head_steps if recipe.class_share else 0)  # incremental stage
            statistics, real = _summarise(new, recipe)  # update stage
            self.memory, self.real = self.memory + statistics, self.real + real
            self.encoder.update(self.memory)
            if recipe.generator_tuning == "incremental":
                self.generator.tune(new, 1 / count)
            after_increment()
        return (first + order.argsort()).to(self.centre.device)

    def create_classifier(self, known: Tensor, unseen: Tensor, adapt: bool = True) -> Classifier:
        """Test time: for the `known` places in the memory, then the classes with semantic vectors `unseen`.

        E and F make features of the unseen classes, and a copy of the head is tuned on them.
        """
        predicted_means, predicted_spreads = self.encoder.predict(unseen)
        remembered = self.memory.means[known]
        if self.made_up and self.recipe.head == "mlp":
            # E's answers then lie apart from real clips, and the prototypes alone would draw every clip to them.
            remembered = remembered.lerp(self.encoder.predict(self.memory.semantics[known])[0], _SHARE_OF_E)
        means = torch.cat([remembered, predicted_means])
        spreads = torch.cat([self.memory.spreads()[known], predicted_spreads])
        ids = torch.cat([known, len(self.memory) + torch.arange(len(unseen), device=known.device)])
        candidates = self._list_candidates(ids, torch.cat([self.memory.semantics[known], unseen]), means)

        def generate(labels: Tensor) -> Tensor:
            return self.generator.generate(means[labels], spreads[labels])

        head = copy.deepcopy(self.head)
        if adapt:
            size = self.recipe.batch_size
            steps = max(self.recipe.test_steps, math.ceil(_FEATURES_AT_TEST * len(ids) / size))
            draws = torch.randint(len(ids), (steps, size), device=ids.device)
            weights = torch.full((size,), 1 / size, device=ids.device)
            head.tune((Batch(generate(labels), labels, weights) for labels in draws), candidates, final=True)
        return replace(head.create_classifier(candidates, generate), space=self.space)

    def _tune_head(self, new: Examples, steps: int) -> None:
        semantics = torch.cat([self.memory.semantics, new.semantics])
        ids = torch.arange(len(semantics), device=semantics.device)
        means = torch.cat([self.memory.means, new.class_means()])
        self.head.tune(self._mixed_batches(new, steps) if steps else (), self._list_candidates(ids, semantics, means))

    def _list_candidates(self, ids: Tensor, semantics: Tensor, means: Tensor) -> Candidates:
        """The paper's head never meets a semantic vector."""
        return Candidates(ids, normalize(means, dim=1) if self.recipe.head == "mlp" else self.directions(semantics))

    def _mixed_batches(self, new: Examples, fewest_steps: int) -> Iterator[Batch]:
        """Real features of the new classes (equation 4), and replayed ones of all before them (equation 3)."""
        recipe, old, device = self.recipe, len(self.memory), new.features.device
        # Each old class counts as much as `synthetic_share` of an average new one.
        weight = 0 if recipe.memory == "none" else old * recipe.synthetic_share
        old_share = weight / (weight + len(new.semantics))
        # Beside hundreds of old classes, the new would get a row or two. They get more rows, which each weigh less.
        replayed = int(recipe.batch_size * min(old_share, 1 - _LEAST_REAL_SHARE))
        real = recipe.batch_size - replayed
        weights = torch.full((recipe.batch_size,), (1 - old_share) / real, device=device)
        weights[:replayed] = old_share / max(replayed, 1)
        wanted_clips = min(len(new.labels), _CLIPS_OF_NEW_CLASS * len(new.semantics))
        for_old = math.ceil(_FEATURES_OF_OLD_CLASS * old / replayed) if replayed else 0
        stored_share = 1 if recipe.memory == "samples" else {"synthetic": 0, "mixed": 0.5, "real": 1}[recipe.replay]
        spreads = self.memory.spreads()
        for _ in range(max(fewest_steps, math.ceil(wanted_clips / real), for_old)):
            labels = torch.randint(max(old, 1), (replayed,), device=device)
            stored, made = labels.tensor_split([int(replayed * stored_share)])
            rows = torch.randint(len(new.labels), (real,), device=device)
            kept = [sample_clips(self.real[label], 1) for label in stored.tolist()]
            synthetic = self.generator.generate(self.memory.means[made], spreads[made])
            features = torch.cat([*kept, synthetic, new.features[rows]])
            yield Batch(features, torch.cat([labels, old + new.labels[rows]]), weights)

    def directions(self, semantics: Tensor) -> Tensor:
        """Where semantic vectors point among the features."""
        if not self.space:
            return semantics
        return normalize(self.encoder.predict(semantics)[0] - self.centre, dim=1)


def _summarise(examples: Examples, recipe: CycleRecipe) -> tuple[Memory, list[Tensor]]:
    """What is remembered of some classes: their statistics, and clips only if the recipe asks for them."""
    kind, clips = recipe.memory, examples.by_class()
    few = [sample_clips(of_class) for of_class in clips] if "samples" in kind else clips
    kept = few if kind == "samples" else clips
    statistics = Memory.of_clips(examples.semantics, kept, few, examples.features.shape[1])
    replays_clips = kind == "samples" or recipe.replay != "synthetic"
    return statistics, kept if replays_clips else []


def _centre_by_half(base: Examples) -> Examples:
    """Moves the origin half way back to zero, and gives the made-up classes back half of the mean text.

    Full centring loses how well a text matches videos in general, which is worth two points of zero-shot accuracy.
    The made-up classes then lie apart from the real ones. E allows for that; the rivals cannot, and lose up to 18.
    """
    if not (made_up := base.made_up):
        return base
    origin, text_centre = made_up.origin / 2, made_up.text_centre / 2
    is_made_up = base.labels >= len(base.semantics) - made_up.classes
    features = base.features + is_made_up[:, None] * (text_centre - origin)
    return replace(base, features=features, made_up=MadeUp(made_up.classes, origin, text_centre))


def _project(examples: Examples, space: Space | None) -> Examples:
    return replace(examples, features=space.project(examples.features)) if space else examples
