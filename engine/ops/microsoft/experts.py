"""A mixture of experts: each row goes through the k feed-forward networks that its router scores highest."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.activations import gelu, relu, softmax, swish
from onnxscope.engine.ops.common import InvalidNodeError, Sizes, ceil_div, widened
from onnxscope.engine.ops.context import Operand
from onnxscope.engine.ops.microsoft.blocks import unpack_bits
from onnxscope.engine.ops.operators import NodeShapes, Trait
from onnxscope.engine.ops.registry import MICROSOFT_DOMAIN, op
from onnxscope.engine.records.operators import Kind

MOE_ATTRIBUTES = frozenset(
    {
        "k",
        "normalize_routing_weights",
        "activation_type",
        "activation_alpha",
        "activation_beta",
        "swiglu_fusion",
        "swiglu_limit",
    }
)
QMOE_ATTRIBUTES = MOE_ATTRIBUTES | {
    "expert_weight_bits",
    "fc1_expert_weight_bits",
    "fc2_expert_weight_bits",
    "fc3_expert_weight_bits",
    "block_size",
    "weights_prepacked",
    "accuracy_level",
}
_MOE_DEFAULTS = {"use_sparse_mixer": 0, "swiglu_limit_after_activation": 0}
_PLAIN_ACTIVATIONS = ("relu", "gelu", "silu", "identity")
_GATED_ACTIVATIONS = ("swiglu", "geglu")


@dataclass(frozen=True)
class Layer:
    """One linear layer of all the experts, with weights of [experts, outputs, inputs]."""

    weights: Operand
    bias: Operand = None
    scales: Operand = None
    zero_points: Operand = None
    bits: int = 0  # of packed weights; 0 for floats
    block_size: int = 0  # the inputs that share a scale; 0 for all of them

    @property
    def outputs(self) -> int:
        return int(self.weights.shape[1])

    @property
    def inputs(self) -> int:
        return int(self.weights.shape[2] * 8 // (self.bits or 8))

    @property
    def blocks(self) -> int:
        return self.inputs // self.block_size if self.block_size else 1

    def check(self, name: str, experts: int, outputs: int, inputs: int) -> None:
        expected: dict[str, tuple[Operand, Sizes]] = {"bias": (self.bias, (experts, outputs))}
        if not self.bits:
            expected["weights"] = self.weights, (experts, outputs, inputs)
        elif self.scales is None or self.weights.dtype != np.uint8 or inputs % (self.block_size or 1):
            raise InvalidNodeError(f"{name} needs uint8 weights in whole blocks, and their scales")
        else:
            *leading, last = [experts, outputs, self.blocks] if self.block_size else [experts, outputs]
            expected["weights"] = self.weights, (experts, outputs, ceil_div(inputs * self.bits, 8))
            expected["scales"] = self.scales, (*leading, last)
            expected["zero points"] = self.zero_points, (*leading, ceil_div(last * self.bits, 8))
        for role, (operand, shape) in expected.items():
            if operand is not None and operand.shape != shape:
                raise InvalidNodeError(f"{name}'s {role} must have the shape {list(shape)}, not {list(operand.shape)}")


@dataclass(frozen=True)
class Mixture:
    """A node's operands and options, in the form that both backends compute from."""

    x: Operand
    router: Operand  # the scores, as [rows, experts]
    first: Layer
    second: Layer
    third: Layer | None  # gives the linear half of a gated activation, unless `first` gives both halves
    router_weights: Operand = None  # weigh the chosen experts in place of the scores' softmax
    k: int = 1
    normalize_routing_weights: int = 0
    activation_type: str = "relu"
    activation_alpha: float = 1.0
    activation_beta: float = 0.0
    swiglu_fusion: int = 0  # the halves are apart (0), interleaved (1) or one after the other (2)
    swiglu_limit: float = math.inf

    def __post_init__(self) -> None:
        self._check_activation()
        *leading, hidden = self.x.shape
        if any(len(layer.weights.shape) != 3 for layer in self.layers):
            raise InvalidNodeError("its weights must have three dimensions")
        experts = self.first.weights.shape[0]
        for scores in (self.router, self.router_weights):
            if scores is not None and scores.shape != (math.prod(leading), experts):
                raise InvalidNodeError("its router must give one score for each row and each expert")
        if not 1 <= self.k <= experts:
            raise InvalidNodeError(f"it cannot choose {self.k} of {experts} experts")
        inner = self.second.inputs
        self.first.check("fc1", experts, 2 * inner if self.is_fused else inner, hidden)
        self.second.check("fc2", experts, hidden, inner)
        if self.third is not None:
            self.third.check("fc3", experts, inner, hidden)

    def _check_activation(self) -> None:
        name = self.activation_type
        if name not in (*_PLAIN_ACTIVATIONS, *_GATED_ACTIVATIONS):
            raise NotImplementedError(f"the activation '{name}' is not supported")
        if self.is_fused and self.swiglu_fusion not in (1, 2):
            raise InvalidNodeError(f"{name} needs either swiglu_fusion=1 or 2, or the weights of fc3")
        if self.swiglu_fusion and not self.is_fused:
            raise NotImplementedError("swiglu_fusion is supported only with swiglu or geglu, and without fc3")

    @property
    def layers(self) -> list[Layer]:
        return [layer for layer in (self.first, self.second, self.third) if layer is not None]

    @property
    def is_fused(self) -> bool:
        """Whether the first layer gives both the gate and the linear half."""
        return self.activation_type in _GATED_ACTIVATIONS and self.third is None


def float_mixture(
    x: Operand,
    router: Operand,
    weights1: Operand,
    bias1: Operand,
    weights2: Operand,
    bias2: Operand = None,
    weights3: Operand = None,
    bias3: Operand = None,
    **options: Any,
) -> Mixture:
    """What the operands and attributes of MoE mean."""
    third = None if weights3 is None else Layer(weights3, bias3)
    return Mixture(x, router, Layer(weights1, bias1), Layer(weights2, bias2), third, **options)


def quantized_mixture(
    x: Operand,
    router: Operand,
    weights1: Operand,
    scales1: Operand,
    bias1: Operand,
    weights2: Operand,
    scales2: Operand = None,
    bias2: Operand = None,
    weights3: Operand = None,
    scales3: Operand = None,
    bias3: Operand = None,
    zero_points1: Operand = None,
    zero_points2: Operand = None,
    zero_points3: Operand = None,
    router_weights: Operand = None,
    *float_scales: Operand,
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int = 0,
    fc2_expert_weight_bits: int = 0,
    fc3_expert_weight_bits: int = 0,
    block_size: int = 0,
    weights_prepacked: int = -1,
    accuracy_level: int = 0,  # a lower bound, which float32 always meets
    **options: Any,
) -> Mixture:
    """What the operands and attributes of QMoE mean."""
    if any(each is not None for each in float_scales):
        raise NotImplementedError("the scales of 4-bit and 8-bit floats are not supported")
    if weights_prepacked == 1:
        raise NotImplementedError("weights that are prepacked for CUDA are not supported")

    def layer(weights: Operand, bias: Operand, scales: Operand, zero_points: Operand, own_bits: int) -> Layer:
        bits = own_bits or expert_weight_bits
        if bits not in (2, 4, 8):
            raise NotImplementedError(f"{bits}-bit weights are not supported")
        return Layer(weights, bias, scales, zero_points, bits, max(block_size, 0))

    first = layer(weights1, bias1, scales1, zero_points1, fc1_expert_weight_bits)
    second = layer(weights2, bias2, scales2, zero_points2, fc2_expert_weight_bits)
    third = None if weights3 is None else layer(weights3, bias3, scales3, zero_points3, fc3_expert_weight_bits)
    if router_weights is None:
        # ONNX Runtime's QMoE takes the softmax of the chosen scores alone, whatever the attribute says.
        options["normalize_routing_weights"] = 1
    return Mixture(x, router, first, second, third, router_weights, **options)


def _mixture_flops(node: NodeShapes, layers: tuple[int, int]) -> int:
    """The matmuls of the chosen experts alone. `layers` are the inputs that hold the weights of fc1 and fc3."""
    first, third = (node.inputs[at][1] if at < len(node.inputs) and node.inputs[at] else 0 for at in layers)
    is_fused = node.attributes.get("activation_type") in _GATED_ACTIVATIONS and not third
    inner = first // 2 if is_fused else first
    chosen: int = node.attributes.get("k", 1)
    return 2 * node.output_size * chosen * (first + third + inner)


@op(
    "MoE",
    kind=Kind.MATMUL,
    cost=lambda node: _mixture_flops(node, (2, 6)),
    traits=Trait.CHOOSES_EXPERTS,
    domain=MICROSOFT_DOMAIN,
    also=MOE_ATTRIBUTES,
    only_default=_MOE_DEFAULTS,
)
def mixture_of_experts(*operands: Array | None, **attributes: Any) -> Array:
    return _mix(float_mixture(*operands, **attributes))


@op(
    "QMoE",
    kind=Kind.MATMUL,
    cost=lambda node: _mixture_flops(node, (2, 8)),
    traits=Trait.CHOOSES_EXPERTS | Trait.QUANTIZED,
    domain=MICROSOFT_DOMAIN,
    also=QMOE_ATTRIBUTES,
    only_default={**_MOE_DEFAULTS, "quant_type": "int"},
)
def quantized_mixture_of_experts(*operands: Array | None, **attributes: Any) -> Array:
    return _mix(quantized_mixture(*operands, **attributes))


def _mix(mixture: Mixture) -> Array:
    rows = widened(mixture.x).reshape(-1, mixture.x.shape[-1])
    chosen, shares = _route(mixture)
    result = np.zeros_like(rows)
    for expert in np.unique(chosen):
        taken, places = np.nonzero(chosen == expert)
        inner = _project(mixture.first, expert, rows[taken])
        linear = None if mixture.third is None else _project(mixture.third, expert, rows[taken])
        output = _project(mixture.second, expert, _activate(mixture, inner, linear))
        result[taken] += shares[taken, places, None] * output
    return result.reshape(mixture.x.shape).astype(mixture.x.dtype, copy=False)


def _route(mixture: Mixture) -> tuple[Array, Array]:
    """Each row's experts and their shares of its result, as [rows, k]. Of equal scores, the first wins."""
    scores = widened(mixture.router)
    chosen = np.argsort(-scores, axis=1, kind="stable")[:, : mixture.k]
    weights = softmax(scores) if mixture.router_weights is None else widened(mixture.router_weights)
    shares = np.take_along_axis(weights, chosen, axis=1)
    if mixture.normalize_routing_weights:
        total = shares.sum(axis=1, keepdims=True)
        shares = np.where(total == 0, 0, shares / total)
    # ONNX Runtime skips an expert whose share is negative.
    return chosen, np.maximum(shares, 0)


def _project(layer: Layer, expert: int, rows: Array) -> Array:
    weights = _dequantized(layer, expert) if layer.bits else widened(layer.weights[expert])
    result = rows @ weights.T
    return np.asarray(result if layer.bias is None else result + widened(layer.bias[expert]))


def _dequantized(layer: Layer, expert: int) -> Array:
    levels = unpack_bits(layer.weights[expert], layer.bits).reshape(layer.outputs, layer.blocks, -1).astype(np.float32)
    scales = layer.scales[expert]
    if layer.zero_points is None:
        levels -= 1 << (layer.bits - 1)
    else:
        zero_points = unpack_bits(layer.zero_points[expert], layer.bits)[..., : scales.shape[-1]]
        levels -= zero_points.reshape(layer.outputs, layer.blocks, 1)
    levels *= scales.astype(np.float32).reshape(layer.outputs, layer.blocks, 1)
    return levels.reshape(layer.outputs, layer.inputs)


def _activate(mixture: Mixture, gate: Array, linear: Array | None) -> Array:
    if mixture.swiglu_fusion == 1:
        gate, linear = gate[:, 0::2], gate[:, 1::2]
    elif mixture.swiglu_fusion == 2:
        gate, linear = np.split(gate, 2, axis=1)
    name = mixture.activation_type
    if name == "swiglu":
        assert linear is not None
        gate = np.minimum(gate, mixture.swiglu_limit)
        linear = np.clip(linear, -mixture.swiglu_limit, mixture.swiglu_limit) + mixture.activation_beta
        gate = swish(gate, alpha=mixture.activation_alpha)
    elif name == "silu":
        gate = swish(gate)
    elif name in ("gelu", "geglu"):
        gate = gelu(gate, approximate="tanh")
    elif name == "relu":
        gate = relu(gate)
    return gate if linear is None else gate * linear
