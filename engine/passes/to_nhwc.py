"""Layout conversion: moves convolutions, and the regions between them, to channels-last (NHWC)."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from onnxscope.engine.graph.values import ENGINE_DOMAIN, Array, attribute_values, constant_of, is_op, is_used
from onnxscope.engine.ops.common import channels_first_order, channels_last_order
from onnxscope.engine.ops.operators import Trait, operator_of
from onnxscope.engine.passes.converted_values import ConvertedValues
from onnxscope.engine.passes.definition import graph_pass
from onnxscope.engine.passes.disputed import require_undisputed
from onnxscope.engine.passes.editor import Editor, Patch
from onnxscope.engine.passes.matching import Decline, made_by, operand, parameter, required_constant

_Operand = ir.Value | Array | None


@graph_pass("to-nhwc", "engine", "Move convolutions and the regions between them to channels-last", default=False)
def to_nhwc(editor: Editor) -> None:
    """f(x) → ToNCHW(f_nhwc(ToNHWC(x))), for each Conv and each node after it that has a channels-last form.

    The transposes between two moved nodes cancel, which leaves one at each edge of a region.
    """
    mover = _Mover(editor)
    for node in editor.nodes():
        with editor.attempt(node):
            mover.consider(node)


class _Mover:
    """Moves nodes to channels-last, one at a time and in the order of the graph."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._converted = ConvertedValues(self._to_channels_last, self._to_channels_first)
        self._rank = 4  # of the node in hand

    def consider(self, node: ir.Node) -> None:
        """Moves the node if it starts a region, or if it reads from one and can continue it."""
        editor = self._editor
        attributes = attribute_values(node)
        operator = (node.domain, node.op_type)
        starts_region = operator in (("", "Conv"), (ENGINE_DOMAIN, "FusedConv")) and "layout" not in attributes
        if not starts_region and not any(map(self._converted.is_native, node.inputs)):
            return
        if is_op(node, "Transpose") and attributes.get("perm") == channels_last_order(len(attributes.get("perm", ()))):
            patch = editor.patch(node)
            patch.commit(
                {node.outputs[0]: self._converted.of(patch, operand(node))}, "its input is channels-last already"
            )
            return
        self._rank = editor.rank(node.outputs[0]) or 0
        if self._rank < 3 or editor.dtype(node.outputs[0]) is None or any(map(is_used, node.outputs[1:])):
            raise Decline("its output is not known to be one tensor with channels and pixels")
        if starts_region:
            self._convolution(node, attributes)
        elif operator_of(node).has(Trait.ELEMENTWISE):
            self._move(node, operator, range(len(node.inputs)), attributes)
        elif is_op(node, "Concat"):
            self._move(node, operator, range(len(node.inputs)), {"axis": self._axis(attributes["axis"])})
        elif is_op(node, "MaxPool", "AveragePool"):
            require_undisputed(editor, node)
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
        attributes = {**attributes, "kernel_shape": kernel, "layout": "NHWC"}
        data_inputs = [0, 3, 4]  # the image, the residual and PRelu's slope
        self._move(node, (ENGINE_DOMAIN, "FusedConv"), data_inputs, attributes)

    def _reduction(self, node: ir.Node) -> None:
        is_global = is_op(node, "GlobalAveragePool", "GlobalMaxPool")
        axes = list(range(2, self._rank)) if is_global else parameter(node, "axes", 1)
        if not axes or not node.attributes.get_int("keepdims", 1):
            raise Decline("it drops axes, so the region ends here")
        op = "ReduceMax" if is_op(node, "GlobalMaxPool", "ReduceMax") else "ReduceMean"
        patch = self._editor.patch(node)
        x = self._converted.of(patch, operand(node))
        self._finish(patch, node, patch.with_axes(op, x, sorted(map(self._axis, axes))))

    def _resize(self, node: ir.Node, attributes: dict[str, Any]) -> None:
        cropping = attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
        if attributes.get("mode") == "cubic" or cropping or "axes" in attributes or self._rank != 4:
            raise Decline("runtimes lack this kind of Resize with the channels last")
        scales_and_sizes = [_per_axis_channels_last(value) for value in node.inputs[2:]]
        patch = self._editor.patch(node)
        inputs = [self._converted.of(patch, operand(node)), node.inputs[1], *scales_and_sizes]
        self._finish(patch, node, patch.node("Resize", inputs, attributes, like=node).outputs[0])

    def _move(self, node: ir.Node, operator: tuple[str, str], data: Sequence[int], attributes: dict[str, Any]) -> None:
        """Replaces the node with this operator, given as domain and name, whose `data` inputs are channels-last."""
        inputs: list[_Operand] = list(node.inputs)
        pending = []
        for at, value in enumerate(node.inputs):
            if value is None or at not in data or self._editor.rank(value) == 0:
                continue
            constant = constant_of(value)
            if constant is not None and constant.size == 1 and constant.ndim < self._rank:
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
            inputs[at] = self._converted.of(patch, value)
        domain, op = operator
        self._finish(patch, node, patch.node(op, inputs, attributes, domain=domain, like=node).outputs[0])

    def _finish(self, patch: Patch, node: ir.Node, channels_last: ir.Value) -> None:
        result = self._converted.back(patch, self._described(patch, channels_last, node.outputs[0]))
        patch.commit({node.outputs[0]: result}, "with its channels last, it needs no transposes to its neighbours")

    def _axis(self, axis: int) -> int:
        """Returns the place of a channels-first axis in the channels-last layout."""
        return channels_last_order(self._rank).index(axis % self._rank)

    def _described(self, patch: Patch, channels_last: ir.Value, value: ir.Value) -> ir.Value:
        """Records the type and shape of a value's channels-last form, and returns that form."""
        shape = self._editor.shape(value)
        if shape:
            shape = tuple(shape[at] for at in channels_last_order(len(shape)))
        return patch.describe(channels_last, self._editor.dtype(value), shape)

    def _to_channels_last(self, patch: Patch, value: ir.Value) -> ir.Value:
        before = made_by(value, "Transpose")
        if before is not None and list(before.attributes.get_ints("perm", ())) == channels_first_order(self._rank):
            return operand(before)
        return self._described(patch, patch.add("Transpose", value, perm=channels_last_order(self._rank)), value)

    def _to_channels_first(self, patch: Patch, channels_last: ir.Value) -> ir.Value:
        return patch.add("Transpose", channels_last, perm=channels_first_order(self._rank))


def _per_axis_channels_last(value: ir.Value | None) -> Array | None:
    """Reorders Resize's scales or sizes, which have an element for each of the four axes, or are empty."""
    if value is None:
        return None
    per_axis = required_constant(value, "its size or scale")
    return per_axis[channels_last_order(4)] if per_axis.size else per_axis
