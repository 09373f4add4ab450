"""The work and the memory traffic of one call. Each operator declares the formula for its own FLOPs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.common import Sizes
from onnxscope.engine.ops.operators import NodeShapes, Trait
from onnxscope.engine.ops.program import Call
from onnxscope.engine.records.operators import Kind


def _shapes(values: Sequence[Any]) -> list[Sizes]:
    return [getattr(value, "shape", ()) for value in values]


def flops_of(call: Call, operands: Sequence[Any], results: Sequence[Any]) -> int:
    """The call's FLOPs. Operands and results need only a `shape`."""
    return call.operator.cost(NodeShapes(_shapes(operands), _shapes(results), call.attributes, call.version, operands))


def share_of_experts(call: Call, rows: int, experts: int) -> float:
    """The share of a mixture's weights that its rows can reach. It is exact for one row, and else an upper bound."""
    return float(min(1, rows * call.attributes.get("k", 1) / max(experts, 1)))


def bytes_of(call: Call, operands: Sequence[Array], results: Sequence[Array], flops: int) -> int:
    """The fewest bytes that a CPU call reads and writes. A view moves nothing, and a gather only what it picks."""
    new_results = [result for result in results if not any(np.may_share_memory(result, x) for x in operands)]
    written = sum(result.nbytes for result in new_results)
    if not written or call.operator.kind is Kind.SHAPE or call.operator.has(Trait.GATHERS):
        return 2 * written
    if call.operator.has(Trait.IGNORES_LAST_INPUT_VALUES):
        operands = operands[:-1]
    read = sum(x.nbytes for x in operands)
    if call.operator.has(Trait.CHOOSES_EXPERTS):
        weights = sum(x.nbytes for x in operands[2:])
        read -= weights - int(weights * share_of_experts(call, *operands[1].shape))
    if call.operator.kind is Kind.RESIZE:
        # It reads only what it samples, which is at most one element for each FLOP.
        read = min(read, flops * operands[0].itemsize + sum(x.nbytes for x in operands[1:]))
    return written + read
