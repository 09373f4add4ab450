"""The work that a node needs, from its shapes alone. A multiply-add is 2 FLOPs.

Products count their multiply-adds only, as papers do. Moving data is free, and other arithmetic counts once per
element that it reads or writes, whichever is more.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.common import Sizes
from onnxscope.engine.ops.program import Call

Shapes = Sequence[Sizes]

_MOVES_DATA = frozenset({
    "BitCast", "Cast", "CastLike", "Compress", "Concat", "ConcatFromSequence", "Constant", "ConstantOfShape",
    "DepthToSpace", "Dropout", "Expand", "EyeLike", "Flatten", "Gather", "GatherElements", "GatherND", "Identity", "If",
    "Loop", "NonZero", "OneHot", "Pad", "Range", "Reshape", "Scan", "Scatter", "ScatterElements", "ScatterND", "Shape",
    "Size", "Slice", "SpaceToDepth", "Split", "SplitToSequence", "Squeeze", "Tile", "Transpose", "Trilu", "Unsqueeze",
})  # fmt: skip
# Arithmetic steps per element, where that is well above one.
_STEPS = {
    "BatchNormalization": 2, "Softmax": 5, "LogSoftmax": 5, "LayerNormalization": 7, "InstanceNormalization": 7,
    "GroupNormalization": 7, "SkipLayerNormalization": 8, "RMSNormalization": 4, "SimplifiedLayerNormalization": 4,
    "SkipSimplifiedLayerNormalization": 5, "RotaryEmbedding": 3, "Norm": 7, "QLinearSoftmax": 5,
    "EmbedLayerNormalization": 9, "QEmbedLayerNormalization": 9,
}  # fmt: skip


def _conv(call: Call, inputs: Shapes, output: Sizes) -> int:
    return 2 * math.prod(output) * math.prod(inputs[3 if call.op == "QLinearConv" else 1][1:])


def _conv_transpose(call: Call, inputs: Shapes, output: Sizes) -> int:
    return 2 * math.prod(inputs[0]) * math.prod(inputs[1][1:])


def _matmul(call: Call, inputs: Shapes, output: Sizes) -> int:
    a = inputs[0]
    if call.attributes.get("transA") and len(a) > 1:
        return 2 * math.prod(output) * a[0 if call.attributes.get("transBatchA") else -2]
    return 2 * math.prod(output) * a[-1]


def _pool(call: Call, inputs: Shapes, output: Sizes) -> int:
    return math.prod(output) * math.prod(call.attributes["kernel_shape"])


def _recurrent(call: Call, inputs: Shapes, output: Sizes) -> int:
    return 2 * math.prod(inputs[0][:2]) * (math.prod(inputs[1]) + math.prod(inputs[2]))


def _einsum(call: Call, inputs: Shapes, output: Sizes) -> int:
    terms = call.attributes["equation"].replace(" ", "").partition("->")[0].split(",")
    sizes: dict[object, int] = {}
    operands: list[set[object]] = []
    for term, shape in zip(terms, inputs, strict=True):
        before, _, after = term.partition("...")
        labels: list[object] = [*before, *range(len(shape) - len(before) - len(after))[::-1], *after]
        sizes |= {label: max(size, sizes.get(label, 0)) for label, size in zip(labels, shape, strict=True)}
        operands.append(set(labels))
    # Contracted in pairs from the left. A label that stands once, or in the result, is carried along.
    held, flops = operands[0], 0
    for index, labels_here in enumerate(operands[1:], 1):
        flops += 2 * math.prod(sizes[label] for label in held | labels_here)
        later = set[object]().union(*operands[index + 1 :], call.attributes["equation"].partition("->")[2])
        held = (held ^ labels_here) | {
            label for label in held & labels_here if label in later or isinstance(label, int)
        }
    return flops or math.prod(inputs[0])


def _past_length(inputs: Shapes, index: int) -> int:
    return inputs[index][-2] if len(inputs) > index and inputs[index] else 0


def _attention(call: Call, inputs: Shapes, output: Sizes) -> int:
    past = _past_length(inputs, 8 if call.op == "QAttention" else 4)
    if not call.domain:
        return 2 * (math.prod(inputs[0]) + math.prod(output)) * (inputs[1][-2] + past)
    (batch, length, depth), projected = inputs[0], inputs[1][1]
    query_width = (projected - output[-1]) // 2
    return 2 * batch * length * (depth * projected + (query_width + output[-1]) * (length + past))


def _multi_head_attention(call: Call, inputs: Shapes, output: Sizes) -> int:
    return 2 * (math.prod(inputs[0]) + math.prod(output)) * (inputs[1][-2] + _past_length(inputs, 6))


def _fused_attention(call: Call, inputs: Shapes, output: Sizes) -> int:
    depth, keys = (inputs[1][axis] for axis in call.attributes["k_perm"][-2:])
    width = inputs[2][call.attributes["v_perm"][-1]]
    return int(2 * math.prod(output) // max(width, 1) * keys * (depth + width))


_FORMULAS: dict[str, Callable[[Call, Shapes, Sizes], int]] = {
    **dict.fromkeys(("Conv", "FusedConv", "ConvInteger", "QLinearConv"), _conv),
    **dict.fromkeys(("MatMul", "Gemm", "FullyConnected", "FusedGemm", "FusedMatMul"), _matmul),
    **dict.fromkeys(("MatMulInteger", "IntegerFullyConnected", "QLinearMatMul", "MatMulNBits"), _matmul),
    **dict.fromkeys(("QGemm", "MatMulIntegerToFloat", "DynamicQuantizeMatMul"), _matmul),
    **dict.fromkeys(("MaxPool", "AveragePool", "LpPool", "ChannelsLastPool", "QLinearAveragePool"), _pool),
    **dict.fromkeys(("RNN", "GRU", "LSTM", "DynamicQuantizeLSTM"), _recurrent),
    **dict.fromkeys(("ConvTranspose", "ConvTransposeMatMul"), _conv_transpose),
    "FusedAttention": _fused_attention,
    "Elementwise": lambda call, _, output: len(call.attributes["steps"]) * math.prod(output),
    "Einsum": _einsum,
    **dict.fromkeys(("Attention", "QAttention"), _attention),
    "MultiHeadAttention": _multi_head_attention,
}


def moves_data(call: Call) -> bool:
    return call.op in _MOVES_DATA or call.op.startswith(("Sequence", "Optional"))


def _shapes(values: Sequence[Any]) -> Shapes:
    return [getattr(value, "shape", ()) for value in values]


def flops_of(call: Call, operands: Sequence[Any], results: Sequence[Any]) -> int:
    """Operands and results need only a `shape`."""
    if moves_data(call):
        return 0
    inputs, outputs = _shapes(operands), _shapes(results)
    if call.op == "GroupQueryAttention":  # Only its second result tells how many keys there are.
        return 4 * math.prod(outputs[0]) * (outputs[1][2] if len(outputs) > 1 else outputs[0][1])
    if formula := _FORMULAS.get(call.op):
        return formula(call, inputs, outputs[0])
    return max(map(math.prod, (*inputs[:1], *outputs[:1])), default=0) * _STEPS.get(call.op, 1)


def bytes_of(call: Call, operands: Sequence[Array], results: Sequence[Array]) -> int:
    """What a CPU call reads and writes at the least. A view moves nothing, and a gather only what it picks."""
    written = sum(r.nbytes for r in results if not any(np.may_share_memory(r, x) for x in operands))
    if not written or call.op in ("Shape", "Size") or call.op.startswith("Gather"):
        return 2 * written
    return written + sum(x.nbytes for x in operands)
