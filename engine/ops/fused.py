"""The engine's own operators, in NumPy. `expansion.py` holds their definitions.

FusedConv(X, W, B?, residual?, slope?) and FullyConnected(A, W, B?, residual?, slope?) add the bias, then the residual,
and then apply `activation`. The slope is PRelu's.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops import activations
from onnxscope.engine.ops.arithmetic import clip
from onnxscope.engine.ops.convolution import conv
from onnxscope.engine.ops.linear import matmul
from onnxscope.engine.ops.registry import ENGINE_DOMAIN, op
from onnxscope.engine.ops.windows import WINDOW_ATTRIBUTES

# What `activation_params` holds for each activation, by the standard operator's attribute names, with defaults.
ACTIVATION_PARAMETERS: dict[str, dict[str, float]] = {
    "Relu": {},
    "Clip": {"min": -np.inf, "max": np.inf},
    "PRelu": {},
    "LeakyRelu": {"alpha": 0.01},
    "Elu": {"alpha": 1.0},
    "Sigmoid": {},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "HardSwish": {},
    "SiLU": {},
    "Gelu": {},
    "GeluTanh": {},
}

_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "Relu": activations.relu,
    "Clip": clip,
    "PRelu": activations.prelu,
    "LeakyRelu": activations.leaky_relu,
    "Elu": activations.elu,
    "Sigmoid": activations.sigmoid,
    "HardSigmoid": activations.hard_sigmoid,
    "HardSwish": activations.hard_swish,
    "SiLU": activations.swish,
    "Gelu": activations.gelu,
    "GeluTanh": lambda x: activations.gelu(x, approximate="tanh"),
}


def activation_attributes(activation: str, values: Sequence[float]) -> dict[str, float]:
    return dict(zip(ACTIVATION_PARAMETERS[activation], values, strict=True))


def _finish(x: Array, residual: Array | None, slope: Array | None, activation: str, values: Sequence[float]) -> Array:
    if residual is not None:
        x = x + residual
    if not activation:
        return x
    operands = (x,) if slope is None else (x, slope)
    return _FUNCTIONS[activation](*operands, **activation_attributes(activation, values))


@op("FusedConv", domain=ENGINE_DOMAIN, widen=True, also=WINDOW_ATTRIBUTES | {"group"})
def fused_conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    residual: Array | None = None,
    slope: Array | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **geometry: Any,
) -> Array:
    return _finish(conv(x, w, bias, **geometry), residual, slope, activation, activation_params)


@op("FullyConnected", domain=ENGINE_DOMAIN, widen=True)
def fully_connected(
    a: Array,
    w: Array,
    bias: Array | None = None,
    residual: Array | None = None,
    slope: Array | None = None,
    *,
    transB: int = 0,
    activation: str = "",
    activation_params: Sequence[float] = (),
) -> Array:
    result = matmul(a, w.T if transB else w)
    if bias is not None:
        result += bias
    return _finish(result, residual, slope, activation, activation_params)
