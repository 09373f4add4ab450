"""Fuses spelled-out layer and RMS normalization: into the standard's operators, or at any opset into the engine's."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import ENGINE_DOMAIN, Array, constant_of
from onnxscope.engine.passes.definition import graph_pass
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.matching import (
    Decline,
    made_by,
    operand,
    other_input,
    parameter,
    require_closed,
    sole_consumer,
)


@dataclass
class _Norm:
    x: ir.Value
    nodes: list[ir.Node]  # the last gives the result
    axis: int
    epsilon: float
    center: bool
    scale: Array
    bias: Array | None


@graph_pass("recognize-norms", "standard", "Write decomposed layer and RMS normalization as one node")
def recognize_norms(editor: Editor) -> None:
    for root in editor.nodes("Sqrt", "Pow"):
        with editor.attempt(root):
            if (norm := _match(editor, root)) is None:
                continue
            op, since = ("LayerNormalization", 17) if norm.center else ("RMSNormalization", 23)
            if editor.opset < since:
                raise Decline(f"it is {op}, which came with opset {since}")
            if norm.scale.dtype == np.float64:
                raise Decline(f"{op} computes in float32, and this in float64")
            attributes, inputs = {"axis": norm.axis, "epsilon": norm.epsilon}, (norm.x, norm.scale, norm.bias)
            editor.replace(norm.nodes, op, inputs, attributes, f"these nodes spell out {op}")


@graph_pass("fuse-norms", "engine", "Fuse decomposed layer and RMS normalization at any opset", removes_kernels=True)
def fuse_norms(editor: Editor) -> None:
    for root in editor.nodes("Sqrt", "Pow"):
        with editor.attempt(root):
            if (norm := _match(editor, root)) is not None:
                attributes = {"axis": norm.axis, "epsilon": norm.epsilon, "center": int(norm.center)}
                reason = f"these nodes spell out {'layer' if norm.center else 'RMS'} normalization"
                editor.replace(
                    norm.nodes, "Norm", (norm.x, norm.scale, norm.bias), attributes, reason, domain=ENGINE_DOMAIN
                )


def _match(editor: Editor, root: ir.Node) -> _Norm | None:
    """From the root of variance + epsilon, outwards."""
    if (add := made_by(operand(root), "Add")) is None:
        return None
    variance = made_by(add.inputs[0], "ReduceMean") or made_by(add.inputs[1], "ReduceMean")
    square = made_by(operand(variance), "Pow", "Mul") if variance else None
    if variance is None or square is None:
        return None
    deviations = operand(square)
    squares = (
        editor.scalar(square.inputs[1], deviations) == 2 if square.op_type == "Pow" else square.inputs[1] is deviations
    )
    if not squares or not (division := _division(editor, root)):
        return None
    divided, after = division
    axis, nodes = _first_axis(editor, variance), [square, variance, add, root, *after]
    x, centering = _centering(editor, deviations, axis)
    # Some exporters subtract the mean twice.
    same_x, again = (x, []) if divided is deviations else _centering(editor, divided, axis)
    if same_x is not x or (divided is not deviations and not (centering and again)):
        return None
    if (epsilon := editor.scalar(other_input(add, variance.outputs[0]), x)) is None:
        raise Decline("its epsilon is not one constant")
    nodes = list(dict.fromkeys([*centering, *again, *nodes]))
    require_closed(nodes, nodes[-1])

    scale = _take_constant(editor, nodes, "Mul", x, axis)
    bias = _take_constant(editor, nodes, "Add", x, axis) if centering else None
    sizes, dtype = [dim for dim in (editor.shape(x) or ())[axis:] if isinstance(dim, int)], editor.dtype(x)
    shape = tuple(sizes) if len(sizes) == -axis else None if scale is None or scale.size == 1 else scale.shape
    if shape is None or dtype is None or (bias is not None and np.broadcast_shapes(bias.shape, shape) != shape):
        raise Decline("the size of what it normalizes is unknown")
    scale = np.broadcast_to(np.ones((), dtype) if scale is None else scale, shape)
    return _Norm(
        x, nodes, axis, epsilon, bool(centering), scale, None if bias is None else np.broadcast_to(bias, shape)
    )


def _division(editor: Editor, root: ir.Node) -> tuple[ir.Value, list[ir.Node]] | None:
    """What is divided by the root, and the nodes that do it."""
    value, nodes = root.outputs[0], []
    if root.op_type == "Pow":
        if editor.scalar(root.inputs[1], value) != -0.5:
            return None
    elif (step := sole_consumer(value, "Div", "Reciprocal")) is None or step.inputs[-1] is not value:
        return None
    elif step.op_type == "Div" and editor.scalar(step.inputs[0], value) != 1:
        return operand(step), [step]
    else:
        value, nodes = step.outputs[0], [step]
    product = sole_consumer(value, "Mul")
    return None if product is None else (other_input(product, value), [*nodes, product])


def _first_axis(editor: Editor, mean: ir.Node) -> int:
    """Counted from the end. The mean must be over all axes from there on."""
    rank = editor.rank(operand(mean))
    axes = sorted(axis - rank if rank and axis >= 0 else axis for axis in parameter(mean, "axes", 1) or ())
    if not axes or axes != list(range(-len(axes), 0)) or not mean.attributes.get_int("keepdims", 1):
        raise Decline("it normalizes over other axes than the last ones")
    return axes[0]


def _centering(editor: Editor, value: ir.Value, axis: int) -> tuple[ir.Value, list[ir.Node]]:
    """x and the nodes of x − mean(x), or the value itself if it is no such difference."""
    difference = made_by(value, "Sub")
    mean = made_by(operand(difference, 1), "ReduceMean") if difference else None
    if difference and mean and operand(mean) is operand(difference) and _first_axis(editor, mean) == axis:
        return operand(mean), [mean, difference]
    return value, []


def _take_constant(editor: Editor, nodes: list[ir.Node], op: str, x: ir.Value, axis: int) -> Array | None:
    """Appends the next node if it applies a constant that spans the normalized axes only."""
    result, shape = nodes[-1].outputs[0], editor.shape(x)
    if (node := sole_consumer(result, op)) is None or (constant := constant_of(other_input(node, result))) is None:
        return None
    if constant.ndim > (len(shape) if shape else -axis) or any(size != 1 for size in constant.shape[:axis]):
        return None
    trailing = constant.shape[axis:]
    if any(dim == 1 != size for dim, size in zip(reversed(shape or ()), reversed(trailing), strict=False)):
        return None
    nodes.append(node)
    return constant.reshape(trailing)
