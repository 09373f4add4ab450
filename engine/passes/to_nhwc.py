"""Moves convolutions, and the regions between them, to channels-last."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import ENGINE_DOMAIN, Array, attribute_values, constant_of, is_op, is_used
from onnxscope.engine.ops.common import channels_first_order, channels_last_order
from onnxscope.engine.ops.operators import Trait, operator_of
from onnxscope.engine.passes.converted_values import ConvertedValues
from onnxscope.engine.passes.definition import graph_pass
from onnxscope.engine.passes.editor import Editor, Patch
from onnxscope.engine.passes.matching import Decline, made_by, operand, parameter, required_constant

_Operand = ir.Value | Array | None


@graph_pass("to-nhwc", "engine", "Move convolutions and the regions between them to channels-last", default=False)
def to_nhwc(editor: Editor) -> None:
    mover = _Mover(editor)
    for node in editor.nodes():
        with editor.attempt(node):
            mover.consider(node)


class _Mover:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._twins = ConvertedValues(self._to_channels_last, self._to_channels_first)
        self._rank = 4  # of the node in hand

    def consider(self, node: ir.Node) -> None:
        editor, attributes, kind = self._editor, attribute_values(node), (node.domain, node.op_type)
        starts = kind in (("", "Conv"), (ENGINE_DOMAIN, "FusedConv")) and "layout" not in attributes
        if not starts and not any(map(self._twins.is_native, node.inputs)):
            return
        if is_op(node, "Transpose") and attributes.get("perm") == channels_last_order(len(attributes.get("perm", ()))):
            patch = editor.patch(node)
            patch.commit({node.outputs[0]: self._twins.of(patch, operand(node))}, "its input is channels-last already")
            return
        self._rank = editor.rank(node.outputs[0]) or 0
        if self._rank < 3 or editor.dtype(node.outputs[0]) is None or any(map(is_used, node.outputs[1:])):
            raise Decline("its output is not known to be one tensor with channels and pixels")
        if starts:
            self._convolution(node, attributes)
        elif operator_of(node).has(Trait.ELEMENTWISE):
            self._move(node, kind, range(len(node.inputs)), attributes)
        elif is_op(node, "Concat"):
            self._move(node, kind, range(len(node.inputs)), {"axis": self._axis(attributes["axis"])})
        elif is_op(node, "MaxPool", "AveragePool"):
            self._move(node, (ENGINE_DOMAIN, "ChannelsLastPool"), [0], {**attributes, "pool": node.op_type})
        elif is_op(node, "GlobalAveragePool", "GlobalMaxPool", "ReduceMean", "ReduceMax"):
            self._reduction(node)
        elif is_op(node, "Resize") and editor.opset >= 11:
            self._resize(node, attributes)
        else:
            raise Decline(f"{node.op_type} has no channels-last form, so the region ends here")

    def _convolution(self, node: ir.Node, attributes: dict[str, Any]) -> None:
        kernel = attributes.get("kernel_shape") or list((self._editor.shape(node.inputs[1]) or ())[2:])
        if len(kernel) != self._rank - 2 or not all(isinstance(size, int) for size in kernel):
            raise Decline("its kernel's shape is unknown")
        self._move(
            node, (ENGINE_DOMAIN, "FusedConv"), [0, 3, 4], {**attributes, "kernel_shape": kernel, "layout": "NHWC"}
        )

    def _reduction(self, node: ir.Node) -> None:
        axes = list(range(2, self._rank)) if node.op_type.startswith("Global") else parameter(node, "axes", 1)
        if not axes or not node.attributes.get_int("keepdims", 1):
            raise Decline("it drops axes, so the region ends here")
        patch, op = self._editor.patch(node), "ReduceMax" if "Max" in node.op_type else "ReduceMean"
        self._finish(
            patch, node, patch.with_axes(op, self._twins.of(patch, operand(node)), sorted(map(self._axis, axes)))
        )

    def _resize(self, node: ir.Node, attributes: dict[str, Any]) -> None:
        cropping = attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
        if attributes.get("mode") == "cubic" or cropping or "axes" in attributes or self._rank != 4:
            raise Decline("runtimes lack this kind of Resize with the channels last")
        bounds = [value and required_constant(value, "its size or scale") for value in node.inputs[2:]]
        moved = [
            each[channels_last_order(4)] if isinstance(each, np.ndarray) and each.size else each for each in bounds
        ]
        patch = self._editor.patch(node)
        inputs = [self._twins.of(patch, operand(node)), node.inputs[1], *moved]
        self._finish(patch, node, patch.node("Resize", inputs, attributes, like=node).outputs[0])

    def _move(self, node: ir.Node, kind: tuple[str, str], data: Sequence[int], attributes: dict[str, Any]) -> None:
        inputs: list[_Operand] = list(node.inputs)
        pending = []
        for at, value in enumerate(node.inputs):
            if value is None or at not in data or self._editor.rank(value) == 0:
                continue
            if (constant := constant_of(value)) is not None and constant.size == 1 and constant.ndim < self._rank:
                continue
            if constant is not None:
                full = constant.reshape((1,) * (self._rank - constant.ndim) + constant.shape)
                inputs[at] = full.transpose(channels_last_order(self._rank))
            elif self._editor.rank(value) == self._rank:
                pending.append((at, value))
            else:
                raise Decline(f"its input '{value.name}' has fewer axes, which would line up differently")
        patch = self._editor.patch(node)
        for at, value in pending:
            inputs[at] = self._twins.of(patch, value)
        self._finish(patch, node, patch.node(kind[1], inputs, attributes, domain=kind[0], like=node).outputs[0])

    def _finish(self, patch: Patch, node: ir.Node, twin: ir.Value) -> None:
        result = self._twins.back(patch, self._described(patch, twin, node.outputs[0]))
        patch.commit({node.outputs[0]: result}, "with its channels last, it needs no transposes to its neighbours")

    def _axis(self, axis: int) -> int:
        return channels_last_order(self._rank).index(axis % self._rank)

    def _described(self, patch: Patch, twin: ir.Value, value: ir.Value) -> ir.Value:
        shape = self._editor.shape(value)
        return patch.describe(
            twin, self._editor.dtype(value), shape and tuple(shape[at] for at in channels_last_order(len(shape)))
        )

    def _to_channels_last(self, patch: Patch, value: ir.Value) -> ir.Value:
        before = made_by(value, "Transpose")
        if before is not None and list(before.attributes.get_ints("perm", ())) == channels_first_order(self._rank):
            return operand(before)
        return self._described(patch, patch.add("Transpose", value, perm=channels_last_order(self._rank)), value)

    def _to_channels_first(self, patch: Patch, twin: ir.Value) -> ir.Value:
        return patch.add("Transpose", twin, perm=channels_first_order(self._rank))
