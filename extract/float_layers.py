"""Layers in fp32, bf16 or fp16."""

from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import gelu, linear, silu

from gil.extract.blocks import Engine, LayerSpec

CPU = torch.device("cpu")
# activation -> oneDNN's name, arguments and algorithm
_POST_OPS = {None: ("none", [], ""), "silu": ("swish", [], ""), "gelu": ("gelu", list[float](), "tanh")}


def cpu_has(feature: str) -> bool:
    """`bf16` or `vnni`: whether this CPU has instructions for bfloat16 or int8 matrix products."""
    probe = {"bf16": torch.cpu._is_avx512_bf16_supported, "vnni": torch.cpu._is_vnni_supported}[feature]
    return torch.backends.mkldnn.is_available() and probe()


def create_float_engine(device: torch.device = CPU, dtype: torch.dtype = torch.float32) -> Engine:
    return Engine(device, dtype, partial(FloatLayer, device=device, dtype=dtype))


class FloatLayer:
    def __init__(self, spec: LayerSpec, device: torch.device = CPU, dtype: torch.dtype = torch.float32) -> None:
        self._norm = spec.norm and spec.norm.to(device, dtype)
        self._weight, self._bias = spec.weight.to(device, dtype), spec.bias.to(device, dtype)
        self._activation = spec.activation
        # oneDNN with weights packed once is twice as fast as the default fp32 product on AMD CPUs,
        # and applies the activation while the result is still in the cache.
        self._packed = (
            device.type == "cpu"
            and torch.backends.mkldnn.is_available()
            and (dtype == torch.float32 or (dtype == torch.bfloat16 and cpu_has("bf16")))
        )
        if self._packed:
            self._weight = torch.ops.mkldnn._reorder_linear_weight(self._weight, 400 if spec.bulk else 8)

    def __call__(self, inputs: Tensor) -> Tensor:
        if self._norm:
            inputs = self._norm(inputs)
        if self._packed:
            return torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self._bias, *_POST_OPS[self._activation])
        outputs = linear(inputs, self._weight, self._bias)
        if self._activation == "gelu":
            return gelu(outputs, approximate="tanh")
        return silu(outputs, inplace=True) if self._activation else outputs
