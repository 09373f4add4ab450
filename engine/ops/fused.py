"""The engine's own operators, in NumPy. `documentation.py` describes them, and `expansion.py` defines them."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from onnxscope.engine.graph.values import ENGINE_DOMAIN, Array
from onnxscope.engine.ops import activations
from onnxscope.engine.ops.arithmetic import clip
from onnxscope.engine.ops.common import in_blocks
from onnxscope.engine.ops.context import Context
from onnxscope.engine.ops.convolution import conv, conv_flops, conv_transpose, conv_transpose_flops
from onnxscope.engine.ops.linear import matmul, matmul_flops
from onnxscope.engine.ops.normalization import standardize
from onnxscope.engine.ops.operators import NodeShapes, Trait, per_element
from onnxscope.engine.ops.pooling import pool_flops
from onnxscope.engine.ops.quantization import matmul_integer
from onnxscope.engine.ops.registry import op
from onnxscope.engine.ops.windows import POOL_ATTRIBUTES, TRANSPOSED_ATTRIBUTES, WINDOW_ATTRIBUTES
from onnxscope.engine.records.operators import Kind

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
CHANNELS_LAST_POOL_ATTRIBUTES = POOL_ATTRIBUTES | {"count_include_pad", "storage_order"}

_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "Relu": activations.relu,
    "Clip": clip,
    "PRelu": activations.prelu,
    "LeakyRelu": activations.leaky_relu,
    "Elu": activations.elu,
    "Sigmoid": activations.sigmoid,
    "Tanh": np.tanh,
    "HardSigmoid": activations.hard_sigmoid,
    "HardSwish": activations.hard_swish,
    "SiLU": activations.swish,
    "Gelu": lambda x, scale: activations.gelu(x) * scale,
    "GeluTanh": lambda x, scale: activations.gelu(x, approximate="tanh") * scale,
}


class ChainStep(NamedTuple):
    """One operator of an Elementwise node. Operands are numbered: the node's inputs, then each step's result."""

    op: str
    operands: list[int | None]
    attributes: dict[str, Any]

    def to_text(self) -> str:
        return json.dumps(self)

    @staticmethod
    def parse(text: str) -> "ChainStep":
        return ChainStep(*json.loads(text))


def run_chain(apply: Callable[..., Any], operands: Sequence[Any], steps: Sequence[str]) -> Any:
    values = list(operands)
    for step in map(ChainStep.parse, steps):
        values.append(apply(step.op, *(None if at is None else values[at] for at in step.operands), **step.attributes))
    return values[-1]


def activation_attributes(activation: str, values: Sequence[float]) -> dict[str, float]:
    return dict(zip(ACTIVATION_PARAMETERS[activation], values, strict=True))


def _attention_flops(node: NodeShapes) -> int:
    depth, keys = (node.inputs[1][axis] for axis in node.attributes["k_perm"][-2:])
    width = node.inputs[2][node.attributes["v_perm"][-1]]
    return int(2 * node.output_size // max(width, 1) * keys * (depth + width))


def _chain_flops(node: NodeShapes) -> int:
    return len(node.attributes["steps"]) * node.output_size


def _finish(x: Array, residual: Array | None, slope: Array | None, activation: str, values: Sequence[float]) -> Array:
    """x is the product's own result, and is overwritten."""
    if residual is not None:
        x = np.add(x, residual, out=x if residual.shape == x.shape and x.ndim else None)
    if not activation:
        return x
    function = partial(_FUNCTIONS[activation], **activation_attributes(activation, values))
    if slope is not None:
        return function(x, slope)
    return in_blocks(function, x := np.asarray(x, order="C"), out=x)


@op(
    "FusedConv",
    kind=Kind.CONVOLUTION,
    cost=conv_flops,
    domain=ENGINE_DOMAIN,
    widen=True,
    also=WINDOW_ATTRIBUTES | {"group"},
)
def fused_conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    residual: Array | None = None,
    slope: Array | None = None,
    *,
    layout: str = "NCHW",
    activation: str = "",
    activation_params: Sequence[float] = (),
    **geometry: Any,
) -> Array:
    if layout == "NHWC":
        result = np.ascontiguousarray(np.moveaxis(conv(np.moveaxis(x, -1, 1), w, bias, **geometry), 1, -1))
    else:
        result = conv(x, w, bias, **geometry)
    return _finish(result, residual, slope, activation, activation_params)


@op(
    "ConvTransposeMatMul",
    kind=Kind.CONVOLUTION,
    cost=conv_transpose_flops,
    domain=ENGINE_DOMAIN,
    widen=True,
    also=TRANSPOSED_ATTRIBUTES | {"group"},
)
def conv_transpose_matmul(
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
    return _finish(conv_transpose(x, w, bias, **geometry), residual, slope, activation, activation_params)


@op("FullyConnected", kind=Kind.MATMUL, cost=matmul_flops, domain=ENGINE_DOMAIN, widen=True)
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


@op("IntegerFullyConnected", kind=Kind.MATMUL, cost=matmul_flops, traits=Trait.QUANTIZED, domain=ENGINE_DOMAIN)
def integer_fully_connected(
    a: Array,
    w: Array,
    bias: Array | None,
    residual: Array | None,
    slope: Array | None,
    a_zero: Array | None,
    w_zero: Array | None,
    a_scale: Array,
    w_scale: Array | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
) -> Array:
    result = matmul_integer(a, w, a_zero, w_zero).astype(np.float32) * (
        a_scale if w_scale is None else a_scale * w_scale
    )
    return _finish(result if bias is None else result + bias, residual, slope, activation, activation_params)


@op("ChannelsLastPool", kind=Kind.POOLING, cost=pool_flops, domain=ENGINE_DOMAIN, also=CHANNELS_LAST_POOL_ATTRIBUTES)
def channels_last_pool(x: Array, *, pool: str, context: Context, **geometry: Any) -> Array:
    return np.ascontiguousarray(np.moveaxis(context.apply(pool, np.moveaxis(x, -1, 1), **geometry), 1, -1))


@op("Norm", kind=Kind.NORMALIZATION, cost=per_element(7), domain=ENGINE_DOMAIN, widen=True)
def norm(x: Array, scale: Array, bias: Array | None = None, *, axis: int, epsilon: float, center: int) -> Array:
    """Layer normalization, or without `center` RMS normalization, at any opset. `axis` is negative."""
    result = standardize(x, axis, epsilon, bool(center))[0] * scale
    return np.asarray(result if bias is None else result + bias)


@op("FusedAttention", kind=Kind.ATTENTION, cost=_attention_flops, domain=ENGINE_DOMAIN, widen=True)
def fused_attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    *,
    scale: float,
    q_perm: list[int],
    k_perm: list[int],
    v_perm: list[int],
    perm: list[int],
    masking: str = "add",
    fill: float = 0.0,
    nan_to_zero: int = 0,
) -> Array:
    """softmax(q·k × scale, masked)·v, each transposed by its `perm`. A boolean mask says what to keep or to drop."""
    scores = q.transpose(q_perm) @ k.transpose(k_perm) * scale
    if mask is not None:
        scores = scores + mask if masking == "add" else np.where(mask == (masking == "keep"), scores, fill)
    weights = activations.softmax(scores)
    if nan_to_zero:
        weights[np.isnan(weights)] = 0
    return np.ascontiguousarray((weights @ v.transpose(v_perm)).transpose(perm))


@op("Elementwise", kind=Kind.ELEMENTWISE, cost=_chain_flops, traits=Trait.ELEMENTWISE, domain=ENGINE_DOMAIN)
def elementwise(*operands: Array, steps: list[str], context: Context) -> Array:
    return np.asarray(run_chain(context.apply, operands, steps))
