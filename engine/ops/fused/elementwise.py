"""Elementwise: a chain of element-wise operators that runs as one kernel.

Its attribute `steps` holds the chain's instructions, each as JSON.
"""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.common import InvalidNodeError
from onnxscope.engine.ops.context import Context
from onnxscope.engine.ops.fused.declaration import FunctionBody, fused_op
from onnxscope.engine.ops.operators import NodeShapes, Trait
from onnxscope.engine.records.operators import Kind


class Instruction(NamedTuple):
    """One operator of the chain. Operands are numbered: the node's inputs, then each instruction's result."""

    op: str
    operands: list[int | None]  # None for an optional input that is left out
    attributes: dict[str, Any]

    def to_text(self) -> str:
        return json.dumps(self)

    @staticmethod
    def parse(text: str) -> "Instruction":
        try:
            return msgspec.convert(json.loads(text), Instruction)
        except (json.JSONDecodeError, msgspec.ValidationError) as error:
            raise InvalidNodeError(f"one of its steps is damaged ({error})") from error


def run_chain(apply: Callable[..., Any], inputs: Sequence[Any], instructions: Sequence[str]) -> Any:
    """The chain's result. `apply` runs one standard operator, on whatever values the backend works with."""
    values = list(inputs)
    for instruction in map(Instruction.parse, instructions):
        operands = [None if number is None else values[number] for number in instruction.operands]
        values.append(apply(instruction.op, *operands, **instruction.attributes))
    return values[-1]


def _flops(node: NodeShapes) -> int:
    return len(node.attributes["steps"]) * node.output_size


def _define(body: FunctionBody, *inputs: ir.Value, steps: Sequence[str]) -> ir.Value:
    result: ir.Value = run_chain(body.add, inputs, steps)
    return result


@fused_op(
    "Elementwise",
    kind=Kind.ELEMENTWISE,
    traits=Trait.ELEMENTWISE,
    cost=_flops,
    definition=_define,
    description="`Elementwise(…)` runs the element-wise operators in `steps` as one kernel. Their operands are "
    "numbered: the node's inputs, then each step's result.",
)
def elementwise(*operands: Array, steps: list[str], context: Context) -> Array:
    return np.asarray(run_chain(context.apply, operands, steps))
