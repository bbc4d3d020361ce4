"""int8 matrix products on the CPU, and the fixed statistics that keep them faithful.

A few channels of CLIP's activations are far larger than the rest. Their typical size, measured once per
backbone, moves part of that range into the weights (SmoothQuant). Then each token and each weight row gets
a scale of its own, so nothing is clipped on footage unlike the calibration clips.
"""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import layer_norm, silu

from gil.cache_format.files import written_aside
from gil.extract.decode import Pixels
from gil.extract.float_layers import FloatLayer
from gil.extract.pretrained import Pretrained
from gil.extract.tower import Engine, Layer, LayerSpec, Tower

Calibration = dict[str, Tensor]  # layer name -> [2, inputs]: each input channel's mean and magnitude
_OUTLIERS = 24
_CPU = torch.device("cpu")
_SHIPPED = Path(__file__).parent / "calibration"


def create_int8_engine(calibration: Calibration) -> Engine:
    # One MLP gives a few tokens huge values, and rounding can change which ones. In int8 it took a plain
    # title card to cosine 0.985.
    sensitive = max(
        (name for name in calibration if name.endswith("fc2")), key=lambda name: calibration[name][1].max().item()
    )

    def create_layer(spec: LayerSpec) -> Layer:
        if spec.bulk and spec.name != sensitive:
            return Int8Layer(spec, *calibration[spec.name])
        return FloatLayer(spec, _CPU, torch.float32)

    return Engine(_CPU, torch.float32, create_layer)


class Int8Layer:
    def __init__(self, spec: LayerSpec, mean: Tensor, magnitude: Tensor) -> None:
        weight, bias = spec.weight, spec.bias
        if spec.norm:
            weight, bias = weight * spec.norm[0], bias + weight @ spec.norm[1]
        column_size = weight.square().mean(0).sqrt()
        smoothing = (magnitude.clamp_min(1e-4) / column_size.clamp_min(1e-5)).sqrt()
        shift = mean if spec.norm else torch.zeros_like(mean)  # centring is free inside a layer norm
        self._multiplier = 1 / smoothing
        self._offset = -shift / smoothing if spec.norm else None
        smoothed = weight * smoothing

        # Without a norm before it, a layer's largest inputs are so large that they are better kept in fp32.
        self._outliers = (magnitude * column_size).topk(0 if spec.norm else _OUTLIERS).indices
        self._outlier_weight = weight[:, self._outliers].T.contiguous()
        self._multiplier[self._outliers], smoothed[:, self._outliers] = 0, 0
        mean = mean.index_fill(0, self._outliers, 0)
        self._row_scale = smoothed.abs().amax(1).clamp_min(1e-12) / 127
        rounded = smoothed.div_(self._row_scale[:, None]).round_()
        self._weight = torch.ops.onednn.qlinear_prepack(rounded.to(torch.int8), [400, rounded.shape[1]])
        self._no_zero_points = torch.zeros(len(rounded), dtype=torch.long)
        self._row_sum = rounded.sum(1) * self._row_scale
        # Chosen so that the layer is exact for the mean input, whatever rounding did to the weights.
        self._bias = bias + weight @ mean - self._row_scale * (rounded @ ((mean - shift) / smoothing))
        self._silu = spec.silu

    def __call__(self, inputs: Tensor) -> Tensor:
        tokens = inputs.flatten(0, -2)
        outliers = tokens[:, self._outliers]
        if self._offset is None:
            tokens = tokens * self._multiplier
        else:
            tokens = layer_norm(tokens, tokens.shape[-1:], self._multiplier, self._offset)
        low, high = tokens.amin(1, keepdim=True), tokens.amax(1, keepdim=True)  # `aminmax` is 20 times slower
        middle, step = (high + low) / 2, (high - low).clamp_min_(1e-12) / 254
        # Flipping the top bit adds 128: oneDNN is fast only on unsigned inputs.
        quantised = tokens.sub_(middle).div_(step).round_().to(torch.int8).view(torch.uint8).bitwise_xor_(128)
        weight = self._weight, self._row_scale, self._no_zero_points
        outputs = torch.ops.onednn.qlinear_pointwise(
            quantised, 1.0, 128, *weight, None, 1.0, 0, torch.float32, "none", [], ""
        )
        torch.addcmul(self._bias, outputs, step, out=outputs).addcmul_(middle, self._row_sum)
        if len(self._outliers):
            outputs.addmm_(outliers, self._outlier_weight)
        return (silu(outputs, inplace=True) if self._silu else outputs).unflatten(0, inputs.shape[:-1])


def load_calibration(backbone: str, weights_sha256: str) -> Calibration | None:
    """The statistics that ship for exactly these weights, if any do."""
    if not (file := _SHIPPED / f"{backbone}.npz").is_file():
        return None
    with np.load(file) as arrays:
        if arrays["weights_sha256"] != weights_sha256:
            return None
        return {name: torch.tensor(arrays[name]).float() for name in arrays if name != "weights_sha256"}


def save_calibration(file: Path, calibration: Calibration, weights_sha256: str) -> None:
    arrays = {name: statistics.half().numpy() for name, statistics in calibration.items()}
    with written_aside(file) as draft, draft.open("wb") as stream:
        np.savez_compressed(stream, allow_pickle=False, weights_sha256=weights_sha256, **arrays)


def measure_calibration(pretrained: Pretrained, clips: Iterable[Pixels]) -> Calibration:
    seen: dict[str, list[Tensor]] = defaultdict(list)

    def create_layer(spec: LayerSpec) -> Layer:
        layer = FloatLayer(spec, _CPU, torch.float32)

        def watched(inputs: Tensor) -> Tensor:
            x = (layer_norm(inputs, inputs.shape[-1:]) if spec.norm else inputs).flatten(0, -2)
            seen[spec.name].append(torch.stack([x.amin(0), x.amax(0), x.mean(0), x.square().mean(0)]))
            return layer(inputs)

        return watched if spec.bulk else layer

    tower = Tower(pretrained, Engine(_CPU, torch.float32, create_layer))
    for pixels in clips:
        tower(torch.tensor(pixels)[None])
    calibration = {}
    for name, per_clip in seen.items():
        lows, highs, means, squares = torch.stack(per_clip).unbind(1)
        mean = means.mean(0)
        reach = torch.maximum(highs.amax(0) - mean, mean - lows.amin(0))
        deviation = (squares.mean(0) - mean.square()).clamp_min(0).sqrt()
        # The geometric mean of the two was more faithful than either alone.
        calibration[name] = torch.stack([mean, (reach * deviation).sqrt()])
    return calibration
