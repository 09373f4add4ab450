"""The types and shapes of one call's results, from those of its operands, without computing it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from onnxscope.engine.graph.values import Array, DType
from onnxscope.engine.ops.common import Sizes, axis_in
from onnxscope.engine.ops.program import Call
from onnxscope.engine.ops.registry import MICROSOFT_DOMAIN
from onnxscope.engine.ops.standard_bodies import node_proto, schema_of, type_proto

ResultType = tuple[Sizes, DType]

# ONNX's inference reads the values only of operands that hold sizes, axes or scales.
_MAX_SHAPE_PARAMETER_SIZE = 256


def result_types(call: Call, operands: Sequence[Any]) -> list[ResultType | None] | None:
    """A type for each output that is not left out, or None unless all are tensors of known shapes.

    An operand needs only a shape and a dtype. Where it is an array, its values are read too.
    """
    rule = _RULES.get((call.domain, call.op))
    found = rule(*operands, **call.attributes) if rule else _inferred_by_onnx(call, operands)
    padded = [*found, *[None] * len(call.outputs)][: len(call.outputs)]
    if any(name and each is None for name, each in zip(call.outputs, padded, strict=True)):
        return None
    return padded


def _inferred_by_onnx(call: Call, operands: Sequence[Any]) -> Sequence[ResultType | None]:
    schema = schema_of(call)
    if schema is None or call.bodies:
        return []
    given = {name: operand for name, operand in zip(call.inputs, operands, strict=True) if operand is not None}
    call = replace(call, inputs=tuple(name if name in given else "" for name in call.inputs))
    types = {name: type_proto(operand) for name, operand in given.items()}
    values = {name: onnx.numpy_helper.from_array(x) for name, x in given.items() if _is_shape_parameter(x)}
    opsets = [onnx.helper.make_opsetid(domain, version) for domain, version in call.opsets.items()]
    try:
        inferred = onnx.shape_inference.infer_node_outputs(
            schema, node_proto(call, schema), types, values, opset_imports=opsets
        )
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, TypeError, RuntimeError):
        return []
    return [_fully_known(inferred[name].tensor_type) if name in inferred else None for name in call.outputs]


def _is_shape_parameter(operand: Any) -> bool:
    return isinstance(operand, np.ndarray) and operand.size <= _MAX_SHAPE_PARAMETER_SIZE


def _fully_known(tensor: onnx.TypeProto.Tensor) -> ResultType | None:
    dims = tensor.shape.dim
    if not tensor.elem_type or not tensor.HasField("shape") or not all(dim.HasField("dim_value") for dim in dims):
        return None
    return tuple(dim.dim_value for dim in dims), onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)


def _packed_matmul(a: Array, *_: Any, N: int, **__: Any) -> list[ResultType]:
    return [((*a.shape[:-1], N), a.dtype)]


def _gather_block_quantized(
    table: Array, indices: Array, scales: Array, *_: Any, bits: int = 4, gather_axis: int = 0, **__: Any
) -> list[ResultType]:
    unpacked = list(table.shape)
    if table.dtype == np.uint8:
        unpacked[-1] = unpacked[-1] * 8 // bits
    axis = axis_in(gather_axis, len(unpacked))
    return [((*unpacked[:axis], *indices.shape, *unpacked[axis + 1 :]), scales.dtype)]


def _dynamic_quantize_matmul(a: Array, b: Array, *_: Any) -> list[ResultType]:
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return [((*batch, *a.shape[-2:-1], b.shape[-1]), a.dtype)]


def _dynamic_quantize_lstm(x: Array, w: Array, r: Array, *_: Any, **__: Any) -> list[ResultType]:
    steps, batch, _width = x.shape
    directions, hidden, _gates = r.shape
    state = (directions, batch, hidden)
    return [((steps, *state), x.dtype), (state, x.dtype), (state, x.dtype)]


def _simplified_layer_normalization(x: Array, scale: Array, **_: Any) -> list[ResultType]:
    return [(x.shape, scale.dtype)]


def _mixture_of_experts(x: Array, *_: Any, **__: Any) -> list[ResultType]:
    return [(x.shape, x.dtype)]


def _linear_attention(
    q: Array, k: Array, v: Array, *_: Any, q_num_heads: int, kv_num_heads: int, **__: Any
) -> list[ResultType]:
    batch, length, width = q.shape
    value_size = v.shape[2] // kv_num_heads
    state = (batch, kv_num_heads, width // q_num_heads, value_size)
    return [((batch, length, max(q_num_heads, kv_num_heads) * value_size), q.dtype), (state, q.dtype)]


def _gated_delta_net(q: Array, *others: Array | None, **_: Any) -> list[ResultType]:
    state = others[5] if len(others) > 5 else None
    if state is None:
        return []
    is_packed = others[1] is None
    tokens = q.shape[:-1] if is_packed else q.shape[:-2]
    return [((*tokens, *state.shape[1:3]), q.dtype), (state.shape, state.dtype)]


# The operators that ONNX has no schema for, and that are not composed of ones that it has.
_RULES: dict[tuple[str, str], Callable[..., Sequence[ResultType | None]]] = {
    (MICROSOFT_DOMAIN, "MatMulNBits"): _packed_matmul,
    (MICROSOFT_DOMAIN, "MatMulBnb4"): _packed_matmul,
    (MICROSOFT_DOMAIN, "GatherBlockQuantized"): _gather_block_quantized,
    (MICROSOFT_DOMAIN, "MoE"): _mixture_of_experts,
    (MICROSOFT_DOMAIN, "QMoE"): _mixture_of_experts,
    (MICROSOFT_DOMAIN, "LinearAttention"): _linear_attention,
    (MICROSOFT_DOMAIN, "GatedDeltaNet"): _gated_delta_net,
    (MICROSOFT_DOMAIN, "DynamicQuantizeMatMul"): _dynamic_quantize_matmul,
    (MICROSOFT_DOMAIN, "DynamicQuantizeLSTM"): _dynamic_quantize_lstm,
    ("", "SimplifiedLayerNormalization"): _simplified_layer_normalization,
}
