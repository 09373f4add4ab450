"""Finds decomposed GELU, SiLU and HardSwish. Each is factor × x × gate(polynomial in x), multiplied in any order.

Gelu      = 1/2 × x × (1 + Erf(x / √2))
GeluTanh  = 1/2 × x × (1 + Tanh(√(2/π) × (x + 0.044715 x³)))
SiLU      =       x × Sigmoid(x)
HardSwish =       x × HardSigmoid(x, alpha=1/6, beta=1/2)
          = 1/6 × x × Clip(x + 3, 0, 6)
"""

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


@dataclass(frozen=True)
class _Form:
    """One line of the table above."""

    activation: str
    argument: list[float]  # the gate's, as the coefficients of 1, x, x² and x³
    factor: float


_TANH_SCALE = math.sqrt(2 / math.pi)
_FORMS_BY_GATE = {
    "Erf": _Form("Gelu", argument=[0, math.sqrt(0.5)], factor=0.5),
    "Tanh": _Form("GeluTanh", argument=[0, _TANH_SCALE, 0, 0.044715 * _TANH_SCALE], factor=0.5),
    "Sigmoid": _Form("SiLU", argument=[0, 1], factor=1),
    "HardSigmoid": _Form("HardSwish", argument=[0, 1], factor=1),
    "Clip": _Form("HardSwish", argument=[3, 1], factor=1 / 6),
}
_MAX_POLYNOMIAL_DEPTH = 6


@dataclass(frozen=True)
class ActivationMatch:
    """A decomposed activation."""

    activation: str
    x: str  # the value's name, which outlasts rewrites of its producer
    nodes: tuple[ir.Node, ...]  # the last gives the result
    scale: float  # 1, but for a GELU whose factor of 0.5 is elsewhere

    def operand(self) -> ir.Value:
        return next(value for node in self.nodes for value in node.inputs if value and value.name == self.x)


def find_activations(editor: Editor) -> list[ActivationMatch]:
    found = []
    for gate in editor.nodes(*_FORMS_BY_GATE):
        # Of the gates only Clip and Erf take integers, whose division would round.
        if gate.op_type in ("Clip", "Erf") and "float" not in (editor.dtype(gate.inputs[0]) or ""):
            continue
        with editor.attempt(gate):
            if match := _Matcher(editor, gate).match():
                require_closed(match.nodes, match.nodes[-1])
                found.append(match)
    return found


class _Matcher:
    """Matches the activation around one gate."""

    def __init__(self, editor: Editor, gate: ir.Node) -> None:
        self._editor = editor
        self._gate = gate
        self._form = _FORMS_BY_GATE[gate.op_type]
        # Constants are as precise as their type, and exporters write some with five digits.
        self._tolerance = {"float16": 2e-3, "bfloat16": 1e-2}.get(editor.dtype(gate.outputs[0]) or "", 1e-5)

    def match(self) -> ActivationMatch | None:
        """Follows the multiplications after the gate, until they have brought in x and the whole factor."""
        nodes = self._gate_nodes()
        if not nodes:
            return None
        form = self._form
        factor = 1.0
        x = None
        scaled_gelu = None  # the fallback, if the factor never comes out right
        while (node := sole_consumer(nodes[-1].outputs[0], "Mul", "Div")) is not None:
            value = nodes[-1].outputs[0]
            other = other_input(node, value)
            number = self._editor.scalar(other, value)
            if number and node.op_type == "Mul":
                factor *= number
            elif number and node.inputs[0] is value:
                factor *= 1 / number
            elif x is None and node.op_type == "Mul" and (found := self._find_x(other)):
                x, own_factor, side_nodes = found
                factor *= own_factor
                nodes = [*side_nodes, *nodes]
            else:
                break
            nodes.append(node)
            if x is None:
                continue
            matched = tuple(dict.fromkeys(nodes))
            if self._close([factor], [form.factor]):
                return ActivationMatch(form.activation, name_of(x), matched, scale=1.0)
            if scaled_gelu is None and form.activation in ("Gelu", "GeluTanh"):
                scaled_gelu = ActivationMatch(form.activation, name_of(x), matched, scale=factor / form.factor)
        return scaled_gelu

    def _gate_nodes(self) -> list[ir.Node]:
        """Matches 1 + Erf, 1 + Tanh, or a gate with the right attributes. Returns no nodes for anything else."""
        gate = self._gate
        result = gate.outputs[0]
        if gate.op_type in ("Erf", "Tanh"):
            add = sole_consumer(result, "Add")
            return [gate, add] if add and self._editor.scalar(other_input(add, result), result) == 1 else []
        if gate.op_type == "HardSigmoid":
            alpha = gate.attributes.get_float("alpha", 0.2)
            beta = gate.attributes.get_float("beta", 0.5)
            return [gate] if self._close([alpha, beta], [1 / 6, 0.5]) else []
        if gate.op_type == "Clip":
            low = gate.attributes.get_float("min", self._editor.scalar(input_of(gate, 1), result))
            high = gate.attributes.get_float("max", self._editor.scalar(input_of(gate, 2), result))
            return [gate] if low == 0 and high == 6 else []
        return [gate]

    def _find_x(self, value: ir.Value) -> tuple[ir.Value, float, list[ir.Node]] | None:
        """Finds the x for which `value` is c × x and the gate has the right argument. Returns x, c and their nodes."""
        candidates = [value]
        if scaling := made_by(value, "Mul", "Div"):
            candidates += [each for each in scaling.inputs if each is not None]
        for x in candidates:
            nodes: list[ir.Node] = []
            multiple = self._polynomial(value, x, nodes, _MAX_POLYNOMIAL_DEPTH)
            argument = self._polynomial(operand(self._gate), x, nodes, _MAX_POLYNOMIAL_DEPTH)
            if multiple is None or argument is None or multiple.degree() != 1 or multiple.coef[0] != 0:
                continue
            if self._close(argument.coef.astype(float).tolist(), self._form.argument):
                return x, float(multiple.coef[1]), nodes
            if self._gate.op_type in ("Erf", "Tanh"):
                raise Decline("its argument has other constants than GELU's")
        return None

    def _polynomial(self, value: ir.Value | None, x: ir.Value, nodes: list[ir.Node], depth: int) -> Polynomial | None:
        """Returns the value as a polynomial in x, if it is one, and appends the nodes that compute it."""
        if value is x:
            return Polynomial([0.0, 1.0])
        if (number := self._editor.scalar(value, x)) is not None:
            return Polynomial([number])
        node = made_by(value, "Add", "Mul", "Div", "Pow")
        if node is None or depth == 0:
            return None
        a, b = (self._polynomial(each, x, nodes, depth - 1) for each in node.inputs)
        if a is None or b is None:
            return None
        nodes.append(node)
        if is_op(node, "Add", "Mul"):
            return a + b if node.op_type == "Add" else a * b
        if len(b.coef) > 1 or not b.coef[0]:
            return None
        if node.op_type == "Div":
            return a / float(b.coef[0])
        return a ** int(b.coef[0]) if b.coef[0] in (2, 3) else None

    def _close(self, found: list[float], wanted: list[float]) -> bool:
        return len(found) == len(wanted) and bool(np.allclose(found, wanted, rtol=self._tolerance, atol=0))
