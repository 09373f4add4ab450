"""Fuses softmax(q·k × scale + mask)·v with the transposes around it."""

import math
from typing import Any

import onnx_ir as ir

from onnxscope.engine.graph.values import ENGINE_DOMAIN, is_op
from onnxscope.engine.passes.definition import graph_pass
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.matching import (
    Decline,
    made_by,
    operand,
    operand_orders,
    other_input,
    require_closed,
    sole_consumer,
)
from onnxscope.engine.passes.merge_layout import permutation


@graph_pass("fuse-attention", "engine", "Fuse decomposed attention with the transposes around it", removes_kernels=True)
def fuse_attention(editor: Editor) -> None:
    for softmax in editor.nodes("Softmax"):
        with editor.attempt(softmax):
            _Match(editor, softmax).fuse()


class _Match:
    def __init__(self, editor: Editor, softmax: ir.Node) -> None:
        self._editor, self._softmax = editor, softmax
        self._nodes = [softmax]
        self._attributes: dict[str, Any] = {"scale": 1.0}

    def fuse(self) -> None:
        editor, weights = self._editor, self._guarded(self._softmax.outputs[0])
        second = next(
            (node for node in weights.consumers() if is_op(node, "MatMul") and node.inputs[0] is weights), None
        )
        if second is None:
            return
        scores, mask = self._masked(operand(self._softmax))
        if (first := made_by(self._unscaled(scores), "MatMul")) is None:
            raise Decline("its input is not a scaled and masked product")
        operands = {"q": operand(first), "k": operand(first, 1), "v": operand(second, 1)}
        rank = editor.rank(self._softmax.outputs[0])
        if rank is None or rank < 2 or any(editor.rank(value) != rank for value in operands.values()):
            raise Decline("the ranks of its query, key, value and scores are not known to be equal")
        if self._softmax.attributes.get_int("axis", -1 if editor.opset >= 13 else 1) % rank != rank - 1:
            raise Decline("it is not over the last axis")
        self._nodes.append(first)
        inputs = [self._untransposed(value, name, rank) for name, value in operands.items()]
        self._nodes.append(second)
        after = sole_consumer(second.outputs[0], "Transpose")
        self._attributes["perm"] = permutation(editor, after) if after else list(range(rank))
        self._nodes += filter(None, [after])
        require_closed(self._nodes, self._nodes[-1])
        reason = "these nodes spell out attention, whose kernels read and write through the transposes"
        editor.replace(self._nodes, "FusedAttention", [*inputs, mask], self._attributes, reason, domain=ENGINE_DOMAIN)

    def _guarded(self, weights: ir.Value) -> ir.Value:
        """PyTorch zeroes the rows that are masked completely."""
        test = next((node for node in weights.consumers() if is_op(node, "IsNaN")), None)
        choice = sole_consumer(test.outputs[0], "Where") if test else None
        if (
            not test
            or not choice
            or choice.inputs[2] is not weights
            or self._editor.scalar(choice.inputs[1], weights) != 0
        ):
            return weights
        self._nodes += [test, choice]
        self._attributes["nan_to_zero"] = 1
        return choice.outputs[0]

    def _masked(self, value: ir.Value) -> tuple[ir.Value, ir.Value | None]:
        if (node := made_by(value, "Add", "Where")) is None:
            return value, None
        candidates = [each for each in node.inputs[-2:] if each and self._leads_to_product(each)]
        if not candidates:
            return value, None
        self._nodes.append(node)
        scores = candidates[0]
        if node.op_type == "Add":
            return scores, other_input(node, scores)
        kept = node.inputs[1] is scores
        if (fill := self._editor.scalar(node.inputs[2 if kept else 1], scores)) is None:
            raise Decline("masked scores are not replaced with one constant")
        self._attributes |= {"masking": "keep" if kept else "drop", "fill": fill}
        return scores, operand(node)

    def _leads_to_product(self, value: ir.Value) -> bool:
        while (scaling := self._scaling(value)) is not None:
            value = scaling[0]
        return made_by(value, "MatMul") is not None

    def _scaling(self, value: ir.Value) -> tuple[ir.Value, float] | None:
        if (node := made_by(value, "Mul", "Div")) is None or sole_consumer(value) is None:
            return None
        for x, other in operand_orders(node):
            if (number := self._editor.scalar(other, x)) and math.isfinite(number):
                return x, number if node.op_type == "Mul" else 1 / number
        return None

    def _unscaled(self, value: ir.Value) -> ir.Value:
        while (scaling := self._scaling(value)) is not None:
            self._nodes += filter(None, [value.producer()])
            value, factor = scaling
            self._attributes["scale"] *= factor
        return value

    def _untransposed(self, value: ir.Value, name: str, rank: int) -> ir.Value:
        order = list(range(rank))
        while True:
            value = value if name == "v" else self._unscaled(value)
            if (transpose := made_by(value, "Transpose")) is None or sole_consumer(value) is None:
                self._attributes[f"{name}_perm"] = order
                return value
            self._nodes.append(transpose)
            order, value = [permutation(self._editor, transpose)[axis] for axis in order], operand(transpose)
