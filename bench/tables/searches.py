"""The search for each trained method's defaults: as many candidates for all, on the same development splits."""

from itertools import product

from gil.bench.tables.experiments import GZSL_H, SEARCH, ZSL, Experiment, Row
from gil.trainer.methods.registry import METHODS

_OF_MLP_HEAD = {"head_rate": (1e-5, 1e-4, 1e-3), "head_steps": (3, 10)}
_LENGTHS = (4, 12)
# Rates and lengths of training. Ablations and bounds, such as `no-increments` and `joint`, take their method's.
_GRIDS: dict[str, dict[str, tuple[float, ...]]] = {
    "gil": {"head_steps": (3, 10, 30), "test_steps": (5, 20)},  # its head has no rate to set
    "gil-paper": _OF_MLP_HEAD,
    "wgan": _OF_MLP_HEAD,
    "od": _OF_MLP_HEAD,
    "main": {"pretrained_rate_share": (0.03, 0.1, 0.3), "class_steps": _LENGTHS},
    "tf-gczsl": {"rate": (1e-4, 3e-4, 1e-3), "class_steps": _LENGTHS},  # it diverges at 3e-3
    "grczsl": {"rate": (3e-4, 1e-3, 3e-3), "class_steps": _LENGTHS},
}


def _create_search(method: str, grid: dict[str, tuple[float, ...]]) -> Experiment:
    """The defaults come first, so that the other candidates are compared with them."""
    defaults = {name: getattr(METHODS[method].recipe, name) for name in grid}
    candidates = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    candidates.sort(key=lambda each: each != defaults)
    rows = tuple(Row(" ".join(f"{name}={value:g}" for name, value in each.items()), each) for each in candidates)
    title = f"Candidates for the defaults of {method}, on development splits"
    return Experiment(f"{SEARCH}-{method}", title, rows, (ZSL, GZSL_H), datasets=(), group=SEARCH, studies=(method,))


SEARCHES = {search.name: search for search in (_create_search(*each) for each in _GRIDS.items())}
