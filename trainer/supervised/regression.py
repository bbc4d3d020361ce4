"""Class scores: the classes' texts make a first guess, and a Gaussian process over the exemplars corrects it."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from gil.cache_format.schema import Rows
from gil.trainer.supervised.exemplars import Exemplars

_NOISE = 0.12  # of a label, beside a kernel of about 1
_TEXT_BIAS_KEPT = 0.6  # of a text's mean score on the exemplars, part of which is its bias and part their chance
_TEXT_WEIGHT, _SHARPNESS = 8.0, 12.0  # expected with one clip of each class; and of the logits
# Before any clip is seen: the chance that names help, say nothing, or mislead.
_HELP, _NOTHING, _MISLEAD = 0.65, 0.2, 0.15
_MOST_SCORES = 100_000  # held-out ones, that the two numbers are fitted on


@dataclass(frozen=True)
class Regression:
    coefficients: Tensor  # [exemplars, classes]
    offsets: Tensor  # [classes]
    text_weight: Tensor  # []
    sharpness: Tensor  # []
    trust: Tensor  # []: the chance that the texts help

    @classmethod
    def fit(cls, exemplars: Exemplars, likeness: Tensor, by_text: Tensor, folds: list[Rows]) -> "Regression":
        """`likeness` is the kernel among the exemplars, and `by_text` their cosines with the classes' texts."""
        weights, shown = exemplars.weights, exemplars.targets.float()
        prior, text_means = weights @ shown / weights.sum(), weights @ by_text / weights.sum()
        # Both are regressed, since the result is then linear in the text weight.
        labels_and_texts = torch.cat([shown - prior, by_text - text_means], dim=1).double()
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(likeness.double() + (_NOISE / weights).diag()))
        solved = inverse @ labels_and_texts
        # What a fit without a fold would leave unexplained of it follows from the fit with it.
        errors = [torch.linalg.solve(inverse[rows][:, rows], solved[rows]) for rows in folds]
        label_errors, text_errors = torch.cat([solved[:0], *errors]).float().chunk(2, dim=1)
        rows = torch.tensor([row for fold in folds for row in fold.tolist()], dtype=torch.long)
        kept_bias = _TEXT_BIAS_KEPT * (text_means - text_means.mean()) * (not exemplars.is_multi_label)
        # Several labels are each decided at a half.
        offsets = prior - 0.5 * exemplars.is_multi_label
        held_out = shown[rows] - prior - label_errors + offsets, text_errors + kept_bias
        text_weight, sharpness, trust = _weigh(exemplars, rows, *held_out)
        of_labels, of_texts = solved.float().chunk(2, dim=1)
        offsets = offsets + text_weight * (kept_bias - text_means)
        return cls(of_labels - text_weight * of_texts, offsets, text_weight, sharpness, trust)

    def logits(self, likeness: Tensor, by_text: Tensor) -> Tensor:
        """[clips, classes]"""
        return self.sharpness * (likeness @ self.coefficients + self.text_weight * by_text + self.offsets)


def _weigh(exemplars: Exemplars, rows: Tensor, by_clips: Tensor, by_texts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The text weight, the sharpness, and the trust in texts: means over a grid, by how well each fits held-out clips.

    A best value would jump about with four clips. With many, the mean is the best value.
    """
    kept = slice(None, None, math.ceil(by_clips.numel() / _MOST_SCORES) or 1)
    shown, weights = exemplars.targets[rows[kept]], (exemplars.weights / exemplars.counts)[rows[kept]]
    steps, sharpness_steps = torch.arange(-2.0, 3), torch.arange(-6, 2.6, 0.5)  # in standard deviations of logarithms
    sizes = _TEXT_WEIGHT * (exemplars.targets.shape[1] / exemplars.counts.sum()).sqrt() * (0.7 * steps).exp()
    text_weights, chances = torch.cat([torch.zeros(1), sizes, -sizes]), (-steps.square() / 2).softmax(0)
    sharpnesses = _SHARPNESS * (0.6 * sharpness_steps).exp()
    priors = torch.cat([torch.tensor([_NOTHING]), _HELP * chances, _MISLEAD * chances]).log()

    def measure_fit(text_weight: Tensor) -> Tensor:
        logits = sharpnesses[:, None, None] * (by_clips[kept] + text_weight * by_texts[kept])
        if exemplars.is_multi_label:
            return logsigmoid(torch.where(shown, logits, -logits)).sum(2) @ weights
        return logits.log_softmax(2)[:, shown] @ weights

    fits = torch.stack([measure_fit(each) for each in text_weights]) + priors[:, None] - sharpness_steps.square() / 2
    posterior = fits.flatten().softmax(0).view_as(fits)  # [text weights, sharpnesses]
    of_weights = posterior.sum(1)
    return of_weights @ text_weights, (posterior.sum(0) @ sharpnesses.log()).exp(), of_weights[text_weights > 0].sum()
