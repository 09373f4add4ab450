"""MoE and QMoE. The routing stays on the device: a row has a slot for each expert that it will choose."""

import math
from typing import Any

from onnxscope.engine.gpu.builder import Builder, NotOnGpu, kernel
from onnxscope.engine.gpu.tensors import FLOAT32, INT32, Tensor, ceil_div
from onnxscope.engine.ops.microsoft.experts import (
    MOE_ATTRIBUTES,
    QMOE_ATTRIBUTES,
    Layer,
    Mixture,
    float_mixture,
    quantized_mixture,
)
from onnxscope.engine.ops.registry import MICROSOFT_DOMAIN
from onnxscope.engine.records.profile import FallbackCause

# Indices of single weights must fit 32 bits.
_MAX_WEIGHTS = 2**30
_LARGEST_FLOAT = 3.4e38
# The columns of a result that one thread computes, by variant.
_COLUMNS = {"four columns": 4, "one column": 1}


@kernel("MoE", domain=MICROSOFT_DOMAIN, also=MOE_ATTRIBUTES)
def mixture_of_experts(builder: Builder, *operands: Tensor | None, **attributes: Any) -> Tensor:
    return _mix(builder, float_mixture(*operands, **attributes))


@kernel("QMoE", domain=MICROSOFT_DOMAIN, also=QMOE_ATTRIBUTES)
def quantized_mixture_of_experts(builder: Builder, *operands: Tensor | None, **attributes: Any) -> Tensor:
    return _mix(builder, quantized_mixture(*operands, **attributes))


def _mix(k: Builder, mixture: Mixture) -> Tensor:
    k.require_float(mixture.x, mixture.router, mixture.router_weights)
    chosen, shares = _route(k, mixture)
    inner = _project(k, mixture.first, mixture.x, chosen, slots_per_row=mixture.k)
    linear = None if mixture.third is None else _project(k, mixture.third, mixture.x, chosen, slots_per_row=mixture.k)
    outputs = _project(k, mixture.second, _activate(k, mixture, inner, linear), chosen, slots_per_row=1)
    result = k.new(mixture.x.shape, mixture.x.dtype)
    k.dispatch(
        "experts",
        {"x": outputs, "shares": shares},
        {"y": result},
        {"width": mixture.second.outputs, "k": mixture.k},
        threads=result.size,
        loop_iterations=mixture.k,
        variant="experts, sum",
        stage="sum",
    )
    return result


def _route(k: Builder, mixture: Mixture) -> tuple[Tensor, Tensor]:
    """The expert of each slot, and its share of its row's result."""
    rows, experts = mixture.router.shape
    chosen = k.new((rows * mixture.k,), INT32)
    shares = k.new(chosen.shape, FLOAT32)
    k.dispatch(
        "experts",
        {"scores": mixture.router, "weights": mixture.router_weights},
        {"chosen": chosen, "shares": shares},
        {"experts": experts, "k": mixture.k},
        threads=rows,
        workgroup=64,
        loop_iterations=(experts + 2) * (mixture.k + 1),
        variant="experts, routing",
        stage="route",
        normalizes=bool(mixture.normalize_routing_weights),
    )
    return chosen, shares


def _activate(k: Builder, mixture: Mixture, inner: Tensor, linear: Tensor | None) -> Tensor:
    result = k.new((inner.shape[0], mixture.second.inputs), FLOAT32)
    k.dispatch(
        "experts",
        {"x": inner, "linear": linear},
        {"y": result},
        {
            "width": mixture.second.inputs,
            "alpha": float(mixture.activation_alpha),
            "beta": float(mixture.activation_beta),
            "limit": min(float(mixture.swiglu_limit), _LARGEST_FLOAT),
        },
        threads=result.size,
        variant="experts, activation",
        stage="activate",
        activation=mixture.activation_type,
        fusion=mixture.swiglu_fusion,
    )
    return result


def _project(k: Builder, layer: Layer, x: Tensor, chosen: Tensor, slots_per_row: int) -> Tensor:
    """Multiplies each slot's row of x by the weights of that slot's expert."""
    k.require_float(layer.bias, layer.scales if layer.bits else layer.weights)
    experts = layer.weights.shape[0]
    slots = chosen.size
    result = k.new((slots, layer.outputs), FLOAT32)
    block_size = layer.inputs // layer.blocks
    # A thread loads a word of packed weights or four floats at once, where blocks are made of those.
    step = 32 // layer.bits if layer.bits else 4
    if block_size % step:
        step = 1
    # A CPU gains from sharing each load of x between columns, and a graphics card from having more threads.
    variants = list(_COLUMNS) if k.capabilities.software else list(reversed(_COLUMNS))
    columns = _COLUMNS[k.choose("experts", (slots, layer.outputs, layer.inputs, layer.bits), variants)]
    parameters = {"n": layer.outputs, "k": layer.inputs, "block_size": block_size, "slots_per_row": slots_per_row}
    if layer.zero_points is not None:
        per_byte = 8 // layer.bits
        parameters["zeros_per_expert"] = math.prod(layer.zero_points.shape[1:]) * per_byte
        parameters["zeros_per_column"] = layer.zero_points.shape[2] * per_byte if layer.block_size else 1

    stored = {"w": layer.weights, "scales": layer.scales, "zeros": layer.zero_points, "bias": layer.bias}
    weights = {name: tensor for name, tensor in stored.items() if tensor is not None}
    # Which experts are read is known only in a run. This counts as many as the slots can reach.
    weight_bytes = sum(map(_bytes, weights.values())) * min(slots, experts) // experts
    moved_bytes = weight_bytes + _bytes(x) + _bytes(result)
    group = _experts_per_binding(k, layer)
    for first in range(0, experts, group):
        count = min(group, experts - first)
        k.dispatch(
            "experts_matmul",
            {"x": x, "chosen": chosen} | {name: _some(tensor, first, count) for name, tensor in weights.items()},
            {"y": result},
            parameters | {"first_expert": first, "experts": count},
            threads=slots * ceil_div(layer.outputs, columns),
            workgroup=64,
            loop_iterations=layer.inputs // step + 2 * layer.blocks,
            vectors=("x", "w") if step > 1 else (),
            variant="experts, matmul",
            flops=_portion(2 * result.size * layer.inputs, first, count, experts),
            moved_bytes=_portion(moved_bytes, first, count, experts),
            bits=layer.bits,
            step=step,
            columns=columns,
        )
    return result


def _bytes(tensor: Tensor) -> int:
    return tensor.size * tensor.dtype.itemsize


def _portion(total: int, first: int, count: int, experts: int) -> int:
    """These experts' part of a total, rounded so that the parts add up to it."""
    return total * (first + count) // experts - total * first // experts


def _experts_per_binding(k: Builder, layer: Layer) -> int:
    one_expert = max(_bytes(layer.weights) // layer.weights.shape[0], 1)
    fitting = min(k.capabilities.binding_bytes // one_expert, _MAX_WEIGHTS // max(layer.outputs * layer.inputs, 1))
    return int(max(fitting, 1))


def _some(tensor: Tensor, first: int, count: int) -> Tensor:
    """The part of a weight that belongs to some of the experts."""
    if count == tensor.shape[0]:
        return tensor
    if tensor.constant is None:
        raise NotOnGpu(FallbackCause.BINDING_SIZE, "its experts are above the binding limit, and are not constant")
    return Tensor.of(tensor.constant[first : first + count], tensor.storage.label)
