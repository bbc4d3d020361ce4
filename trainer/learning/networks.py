"""What the trained networks share."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from gil.cache_format.errors import TrainingError

_OPTIMISED = ContextVar("optimised", default=True)


@contextmanager
def unoptimised() -> Iterator[None]:
    """fp32 products and torch's plain Adam, as research code has them. For the speed benchmark's baseline."""
    token = _OPTIMISED.set(False)
    try:
        yield
    finally:
        _OPTIMISED.reset(token)


def choose_device(name: str) -> torch.device:
    return torch.device(("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name)


def create_mlp(*widths: int, device: torch.device) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs, device=device), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers[:-1])


@torch.no_grad()
def pass_through(layers: Sequence[nn.Linear], directions: Tensor) -> int:
    """Make the first units of hidden `layers` carry the input along `directions` [units / 2, inputs], unbent.

    Each direction gets a unit for either sign, since relu(h) - relu(-h) = h, and a leaky ReLU only scales that.
    Returns how many units that takes.
    """
    units = 2 * len(directions)
    for layer in layers:
        layer.weight[:units], layer.bias[:units] = 0, 0
        layer.weight[:units, : directions.shape[1]] = torch.cat([directions, -directions])
        identity = torch.eye(len(directions), device=directions.device)
        directions = torch.cat([identity, -identity], dim=1)
    return units


class Adam:
    """torch's rule without its optimiser class, whose every step starts CUDA if there is a GPU, even a broken one."""

    def __init__(self, parameters: Iterable[Tensor], rate: float = 1e-4, beta1: float = 0.9) -> None:
        self.parameters, self.rate, self._beta1, self._fused = list(parameters), rate, beta1, _OPTIMISED.get()
        self._means, self._squares = ([torch.zeros_like(each) for each in self.parameters] for _ in range(2))
        self._counts = [torch.zeros((), device=each.device if self._fused else "cpu") for each in self.parameters]

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor]) -> None:
        adam(
            self.parameters,
            [gradient.contiguous() for gradient in gradients],  # the fused kernel reads them as flat memory
            self._means,
            self._squares,
            [],
            self._counts,
            fused=self._fused or None,
            amsgrad=False,
            beta1=self._beta1,
            beta2=0.999,
            lr=self.rate,
            weight_decay=0,
            eps=1e-8,
            maximize=False,
        )


def descend(optimiser: Adam, loss: Tensor, network: str) -> None:
    """One step on the optimiser's own parameters. No other gradient is computed, and none is kept."""
    if not loss.isfinite():
        raise TrainingError(f"Training diverged: the loss of {network} is {loss.item()}. Try the default parameters.")
    optimiser.step(torch.autograd.grad(loss, optimiser.parameters))


def fast_products(device: torch.device) -> torch.autocast:
    """Matrix products in bf16 where the hardware has it. Weights and losses stay in fp32."""
    if device.type == "cpu":
        native = torch.backends.mkldnn.is_available() and torch.cpu.get_capabilities().get("avx512_bf16", False)
    else:
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast(device.type, torch.bfloat16, enabled=native and _OPTIMISED.get())


def freeze(network: nn.Module) -> nn.Module:
    """A copy for use under `fast_products`, whose weights need not be converted on every call."""
    device = next(network.parameters()).device
    with fast_products(device):
        dtype = torch.bfloat16 if torch.is_autocast_enabled(device.type) else torch.float32
    return copy.deepcopy(network).requires_grad_(False).to(dtype)


class Standardiser:
    """Centres vectors and brings them to unit variance overall: unit vectors are too small for a network."""

    def __init__(self, vectors: Tensor) -> None:
        self.centre = vectors.mean(0)
        # The floor serves a single class, whose one vector has no variance.
        self.scale = vectors.var(0, correction=0).mean().sqrt().clamp_min(0.1 / vectors.shape[1] ** 0.5)

    def __call__(self, vectors: Tensor) -> Tensor:
        return (vectors - self.centre) / self.scale

    def undo(self, vectors: Tensor) -> Tensor:
        return vectors * self.scale + self.centre


def solve_ridge(inputs: Tensor, outputs: Tensor, penalties: Tensor) -> Tensor:
    """[input width, output width]. A row with a high penalty counts for little.

    It is solved over the rows or over the inputs' width, whichever are fewer.
    """
    inputs, outputs = inputs * penalties[:, None].rsqrt(), outputs * penalties[:, None].rsqrt()
    by_row = len(inputs) <= inputs.shape[1]
    kernel = inputs @ inputs.T if by_row else inputs.T @ inputs
    kernel.diagonal().add_(1)
    solved = torch.linalg.solve(kernel, outputs if by_row else inputs.T @ outputs)
    return inputs.T @ solved if by_row else solved


def draw_batch(size: int, *columns: Tensor) -> tuple[Tensor, ...]:
    rows = torch.randint(len(columns[0]), (size,), device=columns[0].device)
    return tuple(column[rows] for column in columns)


def generate_each(generate: Callable[[Tensor], Tensor], texts: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`count` features for each of `texts`, labelled by its place there."""
    labels = torch.arange(len(texts), device=texts.device).repeat_interleave(count)
    with torch.no_grad():
        return generate(texts[labels]).float(), labels


def sample_latent(statistics: Tensor) -> tuple[Tensor, Tensor]:
    """From [clips, centre and log variance]: a draw for each clip, and the mean KL divergence from N(0, 1)."""
    centre, log_variance = statistics.float().chunk(2, 1)
    divergence = (centre.square() + log_variance.exp() - 1 - log_variance).sum(1).mean() / 2
    return centre + (log_variance / 2).exp() * torch.randn_like(centre), divergence
