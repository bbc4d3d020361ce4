"""How well a class's text must fit a clip to count, going by how well the texts of other actions fit it."""

from torch import Tensor

# Allowances, in standard deviations of a clip's scores for those actions. docs/results.md has the method.
KEEPS_MOST = 2.5  # for "none of these", which should seldom refuse a true clip
EVEN = 1.35  # where both mistakes weigh the same, as for a name such as `no fight`
_SHARE_OF_BEST = 1 / 120


def find_bar(scores: Tensor, allowance: float) -> Tensor:
    """[clips, 1] from [clips, actions]. It lies below their best, since the best of hundreds is high by chance."""
    best = scores.topk(max(round(_SHARE_OF_BEST * scores.shape[1]), 1)).values.mean(1, keepdim=True)
    return best - allowance * scores.std(1, keepdim=True)
