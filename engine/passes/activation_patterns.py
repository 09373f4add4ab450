"""Finds GELU, SiLU and HardSwish where they are spelled out: x times a gate of x, times constants in any order."""

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from numpy.polynomial import Polynomial

from onnxscope.engine.graph.values import is_op, name_of
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.matching import (
    Decline,
    input_of,
    made_by,
    operand,
    other_input,
    require_closed,
    sole_consumer,
)

_ROOT = math.sqrt(2 / math.pi)
# By the gate's operator: the activation, the gate's argument as a polynomial in x, and the constant factor.
_FORMS: dict[str, tuple[str, list[float], float]] = {
    "Erf": ("Gelu", [0, math.sqrt(0.5)], 0.5),
    "Tanh": ("GeluTanh", [0, _ROOT, 0, 0.044715 * _ROOT], 0.5),
    "Sigmoid": ("SiLU", [0, 1], 1),
    "HardSigmoid": ("HardSwish", [0, 1], 1),
    "Clip": ("HardSwish", [3, 1], 1 / 6),
}
_DEEPEST = 6


@dataclass(frozen=True)
class Gated:
    activation: str
    x: str  # the value's name, which outlasts rewrites of its producer
    nodes: tuple[ir.Node, ...]  # the last gives the result
    scale: float  # 1, but for a GELU whose factor of 0.5 is elsewhere

    def operand(self) -> ir.Value:
        return next(value for node in self.nodes for value in node.inputs if value and value.name == self.x)


def find_gated(editor: Editor) -> list[Gated]:
    found = []
    for gate in editor.nodes(*_FORMS):
        # Of the gates only Clip and Erf take integers, whose division would round.
        if gate.op_type in ("Clip", "Erf") and "float" not in (editor.dtype(gate.inputs[0]) or ""):
            continue
        with editor.attempt(gate):
            if match := _Matcher(editor, gate).match():
                require_closed(match.nodes, match.nodes[-1])
                found.append(match)
    return found


class _Matcher:
    def __init__(self, editor: Editor, gate: ir.Node) -> None:
        self._editor, self._gate = editor, gate
        self._activation, self._argument, self._factor = _FORMS[gate.op_type]
        # Constants are as precise as their type, and exporters write some with five digits.
        self._tolerance = {"float16": 2e-3, "bfloat16": 1e-2}.get(editor.dtype(gate.outputs[0]) or "", 1e-5)

    def match(self) -> Gated | None:
        nodes = self._gate_nodes()
        if not nodes:
            return None
        factor, x, best = 1.0, None, None
        while (step := sole_consumer(nodes[-1].outputs[0], "Mul", "Div")) is not None:
            value = nodes[-1].outputs[0]
            other = other_input(step, value)
            if (number := self._editor.scalar(other, value)) and (step.op_type == "Mul" or step.inputs[0] is value):
                factor *= number if step.op_type == "Mul" else 1 / number
            elif x is None and step.op_type == "Mul" and (found := self._find_x(other)):
                x, own_factor, side_nodes = found
                factor, nodes = factor * own_factor, [*side_nodes, *nodes]
            else:
                break
            nodes = [*nodes, step]
            if x is not None and self._close([factor], [self._factor]):
                return Gated(self._activation, name_of(x), tuple(dict.fromkeys(nodes)), 1.0)
            if x is not None and best is None and self._activation.startswith("Gelu"):
                best = Gated(self._activation, name_of(x), tuple(dict.fromkeys(nodes)), factor / self._factor)
        return best

    def _gate_nodes(self) -> list[ir.Node]:
        gate, result = self._gate, self._gate.outputs[0]
        if gate.op_type in ("Erf", "Tanh"):
            add = sole_consumer(result, "Add")
            return [gate, add] if add and self._editor.scalar(other_input(add, result), result) == 1 else []
        if gate.op_type == "HardSigmoid":
            slope = gate.attributes.get_float("alpha", 0.2), gate.attributes.get_float("beta", 0.5)
            return [gate] if self._close(list(slope), [1 / 6, 0.5]) else []
        if gate.op_type == "Clip":
            given = (self._editor.scalar(input_of(gate, at), result) for at in (1, 2))
            bounds = [gate.attributes.get_float(name, value) for name, value in zip(("min", "max"), given, strict=True)]
            return [gate] if bounds == [0, 6] else []
        return [gate]

    def _find_x(self, value: ir.Value) -> tuple[ir.Value, float, list[ir.Node]] | None:
        """The x of which `value` is a multiple and the gate's argument the right polynomial."""
        scaling = made_by(value, "Mul", "Div")
        for x in filter(None, (value, *(scaling.inputs if scaling else ()))):
            nodes: list[ir.Node] = []
            outer, inner = (self._polynomial(each, x, nodes, _DEEPEST) for each in (value, operand(self._gate)))
            if outer is not None and inner is not None and len(outer.coef) == 2 and not outer.coef[0]:
                if self._close(inner.coef.astype(float).tolist(), self._argument):
                    return x, float(outer.coef[1]), nodes
                if self._gate.op_type in ("Erf", "Tanh"):
                    raise Decline("its argument has other constants than GELU's")
        return None

    def _polynomial(self, value: ir.Value | None, x: ir.Value, nodes: list[ir.Node], depth: int) -> Polynomial | None:
        if value is x:
            return Polynomial([0.0, 1.0])
        if (number := self._editor.scalar(value, x)) is not None:
            return Polynomial([number])
        if not depth or (node := made_by(value, "Add", "Mul", "Div", "Pow")) is None:
            return None
        a, b = (self._polynomial(each, x, nodes, depth - 1) for each in node.inputs)
        if a is None or b is None:
            return None
        nodes.append(node)
        if is_op(node, "Add", "Mul"):
            return a + b if node.op_type == "Add" else a * b
        if len(b.coef) > 1 or not b.coef[0]:
            return None
        return a / float(b.coef[0]) if node.op_type == "Div" else a ** int(b.coef[0]) if b.coef[0] in (2, 3) else None

    def _close(self, found: list[float], wanted: list[float]) -> bool:
        return len(found) == len(wanted) and bool(np.allclose(found, wanted, rtol=self._tolerance, atol=0))
