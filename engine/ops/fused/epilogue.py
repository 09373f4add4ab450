"""The epilogue that fused convolutions and matmuls share: activation(layer + residual)."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops import activations
from onnxscope.engine.ops.arithmetic import clip
from onnxscope.engine.ops.common import in_blocks
from onnxscope.engine.ops.fused.declaration import Definition, FunctionBody, OptionalValue

EPILOGUE_DESCRIPTION = " Then it adds any residual, and applies `activation`, whose slope is PRelu's."

# What `activation_params` holds for each activation, by the standard operator's attribute names, with defaults.
# Gelu has a scale because its factor of 0.5 may have been folded into the next layer.
ACTIVATION_PARAMETERS: dict[str, dict[str, float]] = {
    "Relu": {},
    "Clip": {"min": -np.inf, "max": np.inf},
    "PRelu": {},
    "LeakyRelu": {"alpha": 0.01},
    "Elu": {"alpha": 1.0},
    "Sigmoid": {},
    "Tanh": {},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "HardSwish": {},
    "SiLU": {},
    "Gelu": {"scale": 1.0},
    "GeluTanh": {"scale": 1.0},
}


_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "Relu": activations.relu,
    "Clip": clip,
    "PRelu": activations.prelu,
    "LeakyRelu": activations.leaky_relu,
    "Elu": activations.elu,
    "Sigmoid": activations.sigmoid,
    "Tanh": activations.tanh,
    "HardSigmoid": activations.hard_sigmoid,
    "HardSwish": activations.hard_swish,
    "SiLU": activations.swish,
    "Gelu": lambda x, scale: activations.gelu(x) * scale,
    "GeluTanh": lambda x, scale: activations.gelu(x, approximate="tanh") * scale,
}


def activation_attributes(activation: str, values: Sequence[float]) -> dict[str, float]:
    """The values of `activation_params`, by name."""
    return dict(zip(ACTIVATION_PARAMETERS[activation], values, strict=True))


def apply_epilogue(
    x: Array, residual: Array | None, slope: Array | None, activation: str, values: Sequence[float]
) -> Array:
    """Computes the epilogue in NumPy. `x` is the layer's own result, and is overwritten."""
    if residual is not None:
        fits_in_place = residual.shape == x.shape and x.ndim > 0
        x = np.add(x, residual, out=x if fits_in_place else None)
    if not activation:
        return x
    function = partial(_FUNCTIONS[activation], **activation_attributes(activation, values))
    if slope is not None:
        return function(x, slope)
    x = np.asarray(x, order="C")
    return in_blocks(function, x, out=x)


def with_epilogue(define_layer: Definition) -> Definition:
    """The definition of a layer followed by its epilogue. The residual and the slope are inputs 3 and 4."""

    def define(
        body: FunctionBody,
        x: ir.Value,
        w: ir.Value,
        bias: OptionalValue = None,
        residual: OptionalValue = None,
        slope: OptionalValue = None,
        *others: OptionalValue,
        activation: str = "",
        activation_params: Sequence[float] = (),
        **attributes: Any,
    ) -> ir.Value:
        layer = define_layer(body, x, w, bias, *others, **attributes)
        total = body.plus(layer, residual)
        return _define_activation(body, total, slope, activation, activation_params) if activation else total

    return define


def _define_activation(
    body: FunctionBody, x: ir.Value, slope: OptionalValue, activation: str, values: Sequence[float]
) -> ir.Value:
    attributes = activation_attributes(activation, values)
    if activation == "SiLU":
        return body.add("Mul", x, body.add("Sigmoid", x))
    if activation == "HardSwish" and body.opset < 14:
        return body.add("Mul", x, body.add("HardSigmoid", x, alpha=1 / 6, beta=0.5))
    if activation == "Clip" and body.opset >= 11:
        return body.add("Clip", x, *map(body.number, values))
    if activation in ("Gelu", "GeluTanh"):
        return _define_gelu(body, x, attributes["scale"], approximate=activation == "GeluTanh")
    return body.add(activation, x, slope, **attributes)


def _define_gelu(body: FunctionBody, x: ir.Value, scale: float, *, approximate: bool) -> ir.Value:
    """scale / 2 · x · (1 + erf(x / √2)), or with tanh(√(2/π) · (x + 0.044715 x³)) for the erf."""
    if approximate:
        cube = body.add("Mul", x, body.add("Mul", x, x))
        polynomial = body.plus(x, body.times(cube, 0.044715))
        curve = body.add("Tanh", body.times(polynomial, math.sqrt(2 / math.pi)))
    else:
        curve = body.add("Erf", body.times(x, math.sqrt(0.5)))
    gate = body.plus(curve, body.number(1))
    return body.times(body.add("Mul", x, gate), scale / 2)
