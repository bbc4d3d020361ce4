"""The passes around an int8 product, each fused into one loop over a token or a row of weights.

As separate torch operations they took nearly half as long as the products. Numba compiles them once for a
machine, in a few seconds and without a C compiler, and keeps the result.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic
from numpy import float32, int32
from numpy.typing import NDArray

Floats = NDArray[float32]
# x * sigmoid(a x + b x^3): a and b
ACTIVATIONS = {None: (0.0, 0.0), "silu": (1.0, 0.0), "gelu": (1.5957691216, 0.0713548163)}


def _compiled[Kernel: Callable[..., Any]](kernel: Kernel) -> Kernel:
    options: dict[str, Any] = {"nogil": True, "fastmath": True, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(kernel)
    except RuntimeError:  # Numba has no folder to write to, so each run compiles
        return numba.njit(**options)(kernel)


def _bitcast(_typing: Any, value: Any) -> Any:
    """The bits of a float32 as an int32, or the reverse."""
    other = numba.int32 if value == numba.float32 else numba.float32
    return other(value), lambda context, builder, _, given: builder.bitcast(given[0], context.get_value_type(other))


_reinterpret: Any = intrinsic(_bitcast)


@_compiled
def _in_order(bits: Any) -> Any:
    """Makes the bits of floats compare as the floats do, and undoes that. Only an integer maximum is vectorised."""
    return int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@_compiled
def quantise(
    tokens: Floats, epsilon: float, multiplier: Floats, offset: Floats
) -> tuple[NDArray[np.uint8], Floats, Floats]:
    """`standardised * multiplier + offset` is about `(quantised - 128) * step + middle`, which are returned.

    Tokens are standardised as in a layer norm if `epsilon` is above 0.
    """
    count, width = tokens.shape
    quantised, steps, middles = np.empty((count, width), np.uint8), np.empty(count, float32), np.empty(count, float32)
    scaled = np.empty(width, float32)
    for index in range(count):
        token, mean, scale = tokens[index], float32(0), float32(1)
        if epsilon:
            squares = float32(0)
            for i in range(width):
                mean += token[i]
            mean /= float32(width)
            for i in range(width):
                squares += (token[i] - mean) * (token[i] - mean)
            scale /= np.sqrt(squares / float32(width) + float32(epsilon))
        lowest, highest = int32(2**31 - 1), int32(-(2**31))
        for i in range(width):
            scaled[i] = (token[i] - mean) * scale * multiplier[i] + offset[i]
            rank = _in_order(_reinterpret(scaled[i]))
            lowest, highest = min(lowest, rank), max(highest, rank)
        low, high = _reinterpret(_in_order(lowest)), _reinterpret(_in_order(highest))
        step, middle = max(high - low, float32(1e-12)) / float32(254), (high + low) / float32(2)
        steps[index], middles[index], row = step, middle, quantised[index]
        for i in range(width):
            row[i] = int32((scaled[i] - middle) / step + float32(128.5))
    return quantised, steps, middles


@_compiled
def restore(
    products: Floats, steps: Floats, middles: Floats, row_sums: Floats, bias: Floats, a: float, b: float
) -> None:
    """Undo `quantise` on the products, in place, then add the bias and apply one of `ACTIVATIONS`."""
    linear, cubic = float32(-a / np.log(2)), float32(-b / np.log(2))
    for index in range(len(products)):
        row, step, middle = products[index], steps[index], middles[index]
        for i in range(len(row)):
            row[i] = row[i] * step + middle * row_sums[i] + bias[i]
        if a:
            for i in range(len(row)):
                row[i] /= float32(1) + _exp2(row[i] * (linear + cubic * row[i] * row[i]))


@_compiled
def _exp2(x: Any) -> Any:
    """To five digits. A call of `exp` would keep the loop from being vectorised."""
    x = min(max(x, float32(-60)), float32(60))
    whole = np.floor(x)
    rest = x - whole
    series = float32(0.693044) + rest * (float32(0.2412827) + rest * (float32(0.0522404) + rest * float32(0.0134266)))
    return (float32(1) + rest * series) * _reinterpret(int32((int32(whole) + 127) << 23))


@_compiled
def measure_columns(weight: Floats) -> Floats:
    """The root mean square of each."""
    squares = np.zeros(weight.shape[1], float32)
    for index in range(len(weight)):
        row = weight[index]
        for i in range(len(row)):
            squares[i] += row[i] * row[i]
    for i in range(len(squares)):
        squares[i] = np.sqrt(squares[i] / float32(len(weight)))
    return squares


@_compiled
def round_weights(weight: Floats, multiplier: Floats, typical: Floats) -> tuple[NDArray[np.int8], Floats]:
    """`weight * multiplier` as whole numbers, and for each row its scale, its sum and its product with `typical`."""
    rounded, facts = np.empty(weight.shape, np.int8), np.empty((3, len(weight)), float32)
    for index in range(len(weight)):
        row, out, largest = weight[index], rounded[index], int32(0)
        for i in range(len(row)):
            largest = max(largest, int32(_reinterpret(row[i] * multiplier[i]) & 0x7FFFFFFF))
        scale, total, product = max(_reinterpret(largest), float32(1e-12)) / float32(127), float32(0), float32(0)
        for i in range(len(row)):
            whole = np.rint(row[i] * multiplier[i] / scale)
            out[i], total, product = int32(whole), total + whole, product + whole * typical[i]
        facts[0, index], facts[1, index], facts[2, index] = scale, scale * total, scale * product
    return rounded, facts
