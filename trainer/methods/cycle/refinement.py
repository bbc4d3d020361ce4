"""What the remembered classes, and each unseen class's own sentences, add to a zero-shot score.

Each term is in cosines, so one set of weights serves every backbone. They were fitted by logistic regression on
development splits. Fitted anew on each split's seen classes, they gained half as much.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from gil.trainer.data.sentences import Sentences
from gil.trainer.learning.classifier import CLIPS_AT_ONCE, LOGIT_SCALE, Classifier
from gil.trainer.learning.memory import Memory

_WHITENED, _RESIDUAL = 0.5, 0.9  # of the corrections to a class's direction
_SPREAD, _HUB = -0.37, -0.1  # of how far other classes' clips reach along it
_VARIETY, _BEST_SENTENCE = 0.42, 0.14
_NEAREST_CLASSES = 3
_MOST_CLASSES = 1024  # the latest in the memory, which are compared with each other


@dataclass(frozen=True)
class Refined:
    classifier: Classifier
    centre: Tensor  # [width]
    corrections: Tensor  # [classes, width]
    biases: Tensor  # [classes]
    sentences: Sentences | None

    def scores(self, features: Tensor) -> Tensor:
        gains = [self._gain(block - self.centre) for block in features.split(CLIPS_AT_ONCE)]
        return self.classifier.scores(features) + LOGIT_SCALE * torch.cat(gains)

    def _gain(self, centred: Tensor) -> Tensor:
        gain = torch.addmm(self.biases, centred, self.corrections.T)
        if not self.sentences:
            return gain
        # A clip may differ from its class's mean in the ways that the sentences do.
        squares, best = torch.zeros_like(gain), torch.zeros_like(gain)
        for deviations in self.sentences.deviations.unbind(1):
            along = centred @ deviations.T
            squares, best = squares.addcmul_(along, along), torch.maximum(best, along)
        variety = (squares / self.sentences.deviations.shape[1]).sqrt()
        return gain + _VARIETY * variety + _BEST_SENTENCE * best


def refine(
    classifier: Classifier, texts: Tensor, sentences: Sentences | None, memory: Memory, real: list[int]
) -> Refined:
    """`classifier` is among the classes with these `texts`. `real` are the places in the memory to learn from."""
    means, semantics = memory.means[real[-_MOST_CLASSES:]], memory.semantics[real[-_MOST_CLASSES:]]
    centre, text_centre, within = means.mean(0), semantics.mean(0), memory.covariance()
    videos = means - centre

    def whiten(vectors: Tensor, strength: float) -> Tensor:
        blend = strength * within / within.diagonal().mean() + torch.eye(len(within), device=within.device)
        return torch.linalg.solve(blend, vectors.T).T

    expected, residuals = _predict_offsets(texts - text_centre, semantics - text_centre, videos)
    along_residuals = whiten(residuals, 1.0)
    corrections = _WHITENED * (whiten(texts, 0.05) - texts) + _RESIDUAL * along_residuals

    contrasts = texts - texts.mean(0)
    spreads = (((contrasts @ within) * contrasts).sum(1) + (videos @ contrasts.T).square().mean(0)).sqrt()
    hubs = (means @ texts.T).topk(min(_NEAREST_CLASSES, len(means)), dim=0).values.mean(0)
    halfway = (along_residuals * (expected + residuals / 2)).sum(1)  # so that the residual's term is 0 there
    return Refined(classifier, centre, corrections, _SPREAD * spreads + _HUB * hubs - _RESIDUAL * halfway, sentences)


def _predict_offsets(texts: Tensor, known_texts: Tensor, known_videos: Tensor) -> tuple[Tensor, Tensor]:
    """Where each text alone puts its class's mean, and how far classes with like texts missed theirs. All centred."""
    slope = (known_texts * known_videos).sum() / known_texts.square().sum().clamp_min(1e-6)

    def liken(others: Tensor) -> Tensor:
        return (3 * (normalize(others, dim=1) @ normalize(known_texts, dim=1).T - 1)).exp()

    kernel = liken(known_texts) + 0.7 * torch.eye(len(known_texts), device=texts.device)
    return slope * texts, liken(texts) @ torch.linalg.solve(kernel, known_videos - slope * known_texts)
