"""What is known about an operator without running it: its kind, its traits and its cost."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from functools import cache
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscope.engine.ops.common import Sizes
from onnxscope.engine.records.operators import Kind


class Trait(Flag):
    """The facts about an operator that passes, findings and verification ask for."""

    NONE = 0
    # It does no arithmetic, so it adds no rounding noise of its own and is never worth a dispatch on constants.
    DATA_MOVEMENT = auto()
    # It only picks and moves values, so that rounding them before it or after it gives the same result.
    COPIES_VALUES = auto()
    # Its result can share its input's memory, on at least one backend.
    MAY_ALIAS = auto()
    # It gives the same elements, in the same order, another shape.
    VIEW = auto()
    # It reads only those elements of its first input that its indices pick.
    GATHERS = auto()
    # Each element of its result depends only on the inputs' elements at that position, after broadcasting.
    ELEMENTWISE = auto()
    # It is element-wise in its first input, and any others are a bias or settings. Passes do not fuse or move it.
    ELEMENTWISE_IN_FIRST_INPUT = auto()
    # It reads only the shape or the type of its last input, and none of that input's values.
    IGNORES_LAST_INPUT_VALUES = auto()
    # It reduces its first input over a list of `axes`, as ReduceSum does.
    REDUCES_AXES = auto()
    # It works along the axis that its attribute `axis` names, and treats the entries of the other axes alike.
    WORKS_ALONG_AXIS = auto()
    # It keeps a running total along the axis that its second input names, as CumSum does.
    ACCUMULATES = auto()
    # It normalizes over its `axis` and all the axes after it.
    NORMALIZES_TRAILING_AXES = auto()
    # It quantizes activations, or computes on quantized ones. A runtime may do so inside it, as in MatMulNBits.
    # Weights that are only stored quantized do not count.
    QUANTIZED = auto()
    # Its second input scores the experts, and it reads the weights of only the `k` best for each row.
    CHOOSES_EXPERTS = auto()
    # It can draw random numbers.
    RANDOM = auto()
    # It counts, accumulates or scales in its input's type, for which float16 is too coarse.
    UNSAFE_IN_FLOAT16 = auto()


@dataclass(frozen=True)
class NodeShapes:
    """All that a cost may depend on. An input that is left out, or is no tensor, has the shape ()."""

    inputs: Sequence[Sizes]
    outputs: Sequence[Sizes]
    attributes: Mapping[str, Any]
    version: int = 1
    operands: Sequence[Any] = ()  # arrays, where their values are known

    def integer_input(self, index: int) -> int | None:
        """The value of an input that holds one integer, such as an axis, if it is given and known."""
        operand = self.operands[index] if index < len(self.operands) else None
        return int(operand.item()) if isinstance(operand, np.ndarray) and operand.size == 1 else None

    @property
    def output_size(self) -> int:
        """The number of elements in the first output."""
        return math.prod(self.outputs[0])


# A node's FLOPs. A multiply-add is 2, and matmuls and convolutions count their multiply-adds only, as papers do.
Cost = Callable[[NodeShapes], int]


def no_flops(node: NodeShapes) -> int:
    """The cost of an operator that only moves data."""
    return 0


@cache
def per_element(flops: int) -> Cost:
    """The cost of `flops` for each element of the first input or of the first output, whichever is larger."""

    def cost(node: NodeShapes) -> int:
        sizes = [math.prod(shape) for shape in (*node.inputs[:1], *node.outputs[:1])]
        return flops * max(sizes, default=0)

    return cost


@cache
def per_output_element(flops: int) -> Cost:
    """The cost of `flops` for each element of the first output, however large the input that it picks from."""

    def cost(node: NodeShapes) -> int:
        return flops * node.output_size

    return cost


@dataclass(frozen=True)
class Operator:
    """An operator's declaration, which holds for all its versions."""

    kind: Kind
    cost: Cost
    traits: Trait = Trait.NONE

    def has(self, trait: Trait) -> bool:
        return trait in self.traits


# What is assumed of an operator that nobody declared, such as a model's own function.
UNKNOWN_OPERATOR = Operator(Kind.OTHER, per_element(1))

_by_name: dict[str, dict[str, Operator]] = {}  # and then by domain


def declare(*names: str, kind: Kind, cost: Cost, traits: Trait = Trait.NONE, domain: str = "") -> None:
    """Declares operators without giving them a function. `@op` calls this for those that have one."""
    operator = Operator(kind, cost, traits)
    for name in names:
        earlier = _by_name.setdefault(name, {}).setdefault(domain, operator)
        if earlier != operator:
            raise ValueError(f"The versions of {name} declare different kinds, traits or costs.")


def find_operator(name: str, domain: str = "") -> Operator:
    """The operator's declaration, or UNKNOWN_OPERATOR."""
    return _by_name.get(name, {}).get(domain, UNKNOWN_OPERATOR)


def find_operator_in_any_domain(name: str) -> Operator:
    """The declaration for a name that comes without its domain, as a profile's kernels do."""
    return next(iter(_by_name.get(name, {}).values()), UNKNOWN_OPERATOR)


def operator_of(node: ir.Node) -> Operator:
    return find_operator(node.op_type, node.domain)


def kind_of(node: ir.Node) -> Kind:
    return operator_of(node).kind


def names_with(trait: Trait) -> frozenset[str]:
    """The standard operators that have the trait."""
    return frozenset(name for name in _by_name if find_operator(name).has(trait))
