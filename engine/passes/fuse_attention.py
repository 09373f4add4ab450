"""Fusion of decomposed attention with the transposes around it."""

import math
from collections.abc import Iterable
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
    """Transpose(Softmax(mask(scale × Q·K))·V) → FusedAttention(q, k, v, mask).

    Q, K, V  are q, k and v after any transposes; Q and K may carry parts of the scale
    mask(s)  is s, s + mask, Where(mask, s, fill) or Where(mask, fill, s)
    Softmax  may be followed by Where(IsNaN(p), 0, p)
    """
    for softmax in editor.nodes("Softmax"):
        with editor.attempt(softmax):
            _Match(editor, softmax).fuse()


class _Match:
    """Collects the nodes and attributes of the attention around one Softmax."""

    def __init__(self, editor: Editor, softmax: ir.Node) -> None:
        self._editor = editor
        self._softmax = softmax
        self._nodes = [softmax]
        self._attributes: dict[str, Any] = {"scale": 1.0}

    def fuse(self) -> None:
        editor = self._editor

        # output = weights·V
        weights = self._guarded(self._softmax.outputs[0])
        matmuls = (node for node in weights.consumers() if is_op(node, "MatMul") and node.inputs[0] is weights)
        output_matmul = next(matmuls, None)
        if output_matmul is None:
            return

        # weights = Softmax(mask(scale × Q·K))
        scores, mask = self._masked(operand(self._softmax))
        scores_matmul = made_by(self._unscaled(scores), "MatMul")
        if scores_matmul is None:
            raise Decline("its input is not a scaled and masked MatMul")
        operands = {"q": operand(scores_matmul), "k": operand(scores_matmul, 1), "v": operand(output_matmul, 1)}
        rank = self._common_rank(operands.values())

        # The transposes before and after.
        self._nodes.append(scores_matmul)
        inputs = [self._untransposed(value, name, rank) for name, value in operands.items()]
        self._nodes.append(output_matmul)
        self._attributes["perm"] = list(range(rank))
        if transpose := sole_consumer(output_matmul.outputs[0], "Transpose"):
            self._attributes["perm"] = permutation(editor, transpose)
            self._nodes.append(transpose)

        require_closed(self._nodes, self._nodes[-1])
        reason = "these nodes are decomposed attention, whose kernels read and write through the transposes"
        editor.replace(self._nodes, "FusedAttention", [*inputs, mask], self._attributes, reason, domain=ENGINE_DOMAIN)

    def _common_rank(self, operands: Iterable[ir.Value]) -> int:
        """Returns the rank of the scores. The operands must share it, and the Softmax be over its last axis."""
        editor = self._editor
        rank = editor.rank(self._softmax.outputs[0])
        if rank is None or rank < 2 or any(editor.rank(value) != rank for value in operands):
            raise Decline("the ranks of its query, key, value and scores are not known to be equal")
        default_axis = -1 if editor.opset >= 13 else 1
        if self._softmax.attributes.get_int("axis", default_axis) % rank != rank - 1:
            raise Decline("it is not over the last axis")
        return rank

    def _guarded(self, weights: ir.Value) -> ir.Value:
        """Matches Where(IsNaN(weights), 0, weights), with which PyTorch zeroes fully masked rows."""
        is_nan = next((node for node in weights.consumers() if is_op(node, "IsNaN")), None)
        if is_nan is None:
            return weights
        where = sole_consumer(is_nan.outputs[0], "Where")
        if where is None or where.inputs[2] is not weights or self._editor.scalar(where.inputs[1], weights) != 0:
            return weights
        self._nodes += [is_nan, where]
        self._attributes["nan_to_zero"] = 1
        return where.outputs[0]

    def _masked(self, value: ir.Value) -> tuple[ir.Value, ir.Value | None]:
        """Matches mask(scores), and returns the scores and the mask."""
        if (node := made_by(value, "Add", "Where")) is None:
            return value, None
        candidates = [each for each in node.inputs[-2:] if each and self._comes_from_matmul(each)]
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

    def _comes_from_matmul(self, value: ir.Value) -> bool:
        while (scaling := self._scaling(value)) is not None:
            value = scaling[0]
        return made_by(value, "MatMul") is not None

    def _scaling(self, value: ir.Value) -> tuple[ir.Value, float] | None:
        """Matches x × c or x / c, and returns x and the factor."""
        node = made_by(value, "Mul", "Div")
        if node is None or sole_consumer(value) is None:
            return None
        for x, other in operand_orders(node):
            number = self._editor.scalar(other, x)
            if number and math.isfinite(number):
                factor = number if node.op_type == "Mul" else 1 / number
                return x, factor
        return None

    def _unscaled(self, value: ir.Value) -> ir.Value:
        """Takes the constant factors before the value into the scale, and returns what they scale."""
        while (scaling := self._scaling(value)) is not None:
            if producer := value.producer():
                self._nodes.append(producer)
            value, factor = scaling
            self._attributes["scale"] *= factor
        return value

    def _untransposed(self, value: ir.Value, name: str, rank: int) -> ir.Value:
        """Takes the transposes before q, k or v into its permutation, and returns what they transpose."""
        order = list(range(rank))
        while True:
            if name != "v":
                value = self._unscaled(value)
            transpose = made_by(value, "Transpose")
            if transpose is None or sole_consumer(value) is None:
                self._attributes[f"{name}_perm"] = order
                return value
            self._nodes.append(transpose)
            earlier = permutation(self._editor, transpose)
            order = [earlier[axis] for axis in order]
            value = operand(transpose)
