"""Keeps a step from computing the logits of any position but the last."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from onnxscope.engine.backends.wgpu.decoding.step_builder import StepBuilder, part_of
from onnxscope.engine.backends.wgpu.decoding.values import Fixed
from onnxscope.engine.gpu.builder import Symbol
from onnxscope.engine.gpu.tensors import Tensor
from onnxscope.engine.ops.operators import Trait
from onnxscope.engine.ops.program import Call

# They multiply each row of their first input by a weight, whatever the other rows hold.
_ROW_MATMULS = frozenset({"MatMul", "FullyConnected", "MatMulInteger", "IntegerMatMul", "MatMulNBits", "MatMulBnb4"})


def last_logits(builder: StepBuilder, logits: Fixed, parent: Call) -> Fixed:
    """The last row of the logits, as [1, vocabulary]. The calls for the other rows are left without a reader."""
    head = _head(builder.calls, builder.symbols, logits.name)
    if head:
        first = head[0].inputs[0]
        replaced = {first: _last_row(builder, Fixed(first, builder.symbols[first]), head[0])}
        for call in head:
            operands = [replaced.get(name) or _named(builder, name) for name in call.inputs]
            (replaced[call.outputs[0]],) = builder.on_device(replace(call, outputs=call.outputs[:1]), operands)
        logits = replaced[logits.name]
    rows = builder.constant(np.array([-1, logits.symbol.shape[-1]], np.int64))
    (matrix,) = builder.on_device(part_of(parent, "Reshape", 2), [logits, rows])
    return _last_row(builder, matrix, parent)


def _named(builder: StepBuilder, name: str) -> Fixed | None:
    return Fixed(name, builder.symbols[name]) if name else None


def _last_row(builder: StepBuilder, x: Fixed, parent: Call) -> Fixed:
    rows = x.symbol.shape[-2]
    bounds = [builder.constant(np.array([bound], np.int64)) for bound in (rows - 1, rows, -2)]
    return builder.on_device(part_of(parent, "Slice", 4), [x, *bounds])[0]


def _head(calls: Sequence[Call], symbols: Mapping[str, Symbol], logits: str) -> list[Call]:
    """The last matmul and the element-wise calls from there to the logits, if they treat each row alone."""
    producers = {call.outputs[0]: call for call in calls if len(call.outputs) == 1}
    head: list[Call] = []
    name = logits
    while (call := producers.get(name)) is not None:
        head.insert(0, call)
        with_rows = Counter(each for each in call.inputs if each and _has_rows(symbols[each]))
        if call.op in _ROW_MATMULS:
            x, weight, *others = call.inputs
            # A quantized weight's scales have rows, but not the input's. A residual has the input's.
            scales = [each for each in others if each in with_rows]
            are_scales = call.op != "FullyConnected" and all(symbols[each].constant is not None for each in scales)
            is_weight = symbols[weight].constant is not None and symbols[weight].ndim > 0
            return head if x in with_rows and is_weight and (not scales or are_scales) else []
        if len(with_rows) != 1 or not (call.operator.has(Trait.ELEMENTWISE) or call.op == "Identity"):
            return []
        (name,) = with_rows
    return []


def _has_rows(symbol: Symbol) -> bool:
    return isinstance(symbol, Tensor) and symbol.ndim >= 2 and symbol.shape[-2] > 1
