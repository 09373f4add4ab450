"""`@fused_op`, and the builder with which a fused operator is defined in standard ONNX."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import ENGINE_DOMAIN, DType, without_trailing_gaps
from onnxscope.engine.ops.common import channels_first_order, channels_last_order
from onnxscope.engine.ops.operators import Cost, Trait
from onnxscope.engine.ops.registry import op
from onnxscope.engine.records.operators import Kind

OptionalValue: TypeAlias = ir.Value | None
# Takes a FunctionBody, the node's inputs and its attributes as keywords, and returns the node's result.
Definition: TypeAlias = Callable[..., ir.Value]

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class FusedOperator:
    """What a fused operator has beyond a standard one, since ONNX knows nothing of it."""

    definition: Definition
    description: str  # Markdown, for the inspector


FUSED_OPERATORS: dict[str, FusedOperator] = {}


def fused_op(
    name: str,
    *,
    kind: Kind,
    cost: Cost,
    definition: Definition,
    description: str,
    traits: Trait = Trait.NONE,
    widen: bool = False,
    also: frozenset[str] = frozenset(),
) -> Callable[[_Function], _Function]:
    """`@op` for an operator of the engine's domain. An export holds its `definition` as a local function."""
    FUSED_OPERATORS[name] = FusedOperator(definition, description)
    return op(name, domain=ENGINE_DOMAIN, kind=kind, cost=cost, traits=traits, widen=widen, also=also)


class FunctionBody:
    """Collects the standard nodes that define one fused node, at the model's opset and for the node's type."""

    def __init__(self, opset: int, dtype: DType) -> None:
        self.opset = opset
        self.dtype = dtype
        self.nodes: list[ir.Node] = []

    def add(self, op_type: str, *inputs: OptionalValue, **attributes: Any) -> ir.Value:
        """Appends a node, and returns its result."""
        node = ir.node(op_type, without_trailing_gaps(inputs), attributes)
        node.outputs[0].name = f"{op_type.lower()}_{len(self.nodes)}"
        self.nodes.append(node)
        return node.outputs[0]

    def number(self, value: float) -> ir.Value:
        """A scalar constant of the node's type."""
        return self.add("Constant", value=ir.tensor(np.array(value, self.dtype)))

    def times(self, x: ir.Value, factor: float) -> ir.Value:
        return x if factor == 1 else self.add("Mul", x, self.number(factor))

    def plus(self, x: ir.Value, term: OptionalValue) -> ir.Value:
        return x if term is None else self.add("Add", x, term)

    def add_channels_last(self, op_type: str, x: ir.Value, *others: OptionalValue, **geometry: Any) -> ir.Value:
        """Appends a convolution or a pool, between transposes that let it take and give channels last."""
        rank = len(geometry["kernel_shape"]) + 2
        channels_first = self.add("Transpose", x, perm=channels_first_order(rank))
        result = self.add(op_type, channels_first, *others, **geometry)
        return self.add("Transpose", result, perm=channels_last_order(rank))
