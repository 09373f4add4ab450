"""Fusion of decomposed layer and RMS normalization: into standard operators, or at any opset into the engine's.

    deviation  = x − ReduceMean(x)            for layer normalization; for RMS normalization it is x
    variance   = ReduceMean(deviation²)
    normalized = deviation / Sqrt(variance + epsilon)
    y          = normalized × scale + bias    both optional, and a bias only for layer normalization

The means run over the last axes. Each line has its matcher below.
"""

from collections.abc import Callable, Sequence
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
from onnxscope.engine.records.steps import NewerOpset

# What may stand between the mean, the root and the division in a normalization of an unknown form.
_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Max", "Clip", "Relu", "Cast")
_REACH = 4


@dataclass
class _Norm:
    """A whole match."""

    x: ir.Value
    nodes: list[ir.Node]  # the last gives the result
    axis: int
    epsilon: float
    center: bool  # whether it subtracts the mean
    scale: Array
    bias: Array | None


@dataclass
class _Deviation:
    """x − ReduceMean(x), or x itself, which has no nodes."""

    x: ir.Value
    nodes: list[ir.Node]


@dataclass
class _Variance:
    """ReduceMean(deviation²) + epsilon."""

    deviation: ir.Value
    epsilon: ir.Value
    square: ir.Node
    mean: ir.Node
    add: ir.Node


@dataclass
class _Division:
    """numerator / root."""

    numerator: ir.Value
    nodes: list[ir.Node]


@graph_pass("recognize-norms", "standard", "Write decomposed layer and RMS normalization as one node")
def recognize_norms(editor: Editor) -> None:
    """(x − mean) / √(variance + ε) × scale + bias → LayerNormalization; with no mean, RMSNormalization."""
    for root in editor.nodes("Sqrt", "Pow"):
        with editor.attempt(root):
            if (norm := _match_norm(editor, root)) is None:
                continue
            op, since = ("LayerNormalization", 17) if norm.center else ("RMSNormalization", 23)
            if editor.opset < since:
                raise Decline(f"it is {op}, which came with opset {since}", NewerOpset(since))
            if norm.scale.dtype == np.float64:
                raise Decline(f"{op} computes in float32, and this in float64")
            inputs = (norm.x, norm.scale, norm.bias)
            attributes = {"axis": norm.axis, "epsilon": norm.epsilon}
            editor.replace(norm.nodes, op, inputs, attributes, f"these nodes are a decomposed {op}")


@graph_pass("fuse-norms", "engine", "Fuse decomposed layer and RMS normalization at any opset", removes_kernels=True)
def fuse_norms(editor: Editor) -> None:
    """(x − mean) / √(variance + ε) × scale + bias → Norm, whose `center` says whether the mean is there."""
    for root in editor.nodes("Sqrt", "Pow"):
        with editor.attempt(root):
            if (norm := _match_norm(editor, root)) is None:
                continue
            inputs = (norm.x, norm.scale, norm.bias)
            attributes = {"axis": norm.axis, "epsilon": norm.epsilon, "center": int(norm.center)}
            reason = f"these nodes are a decomposed {'layer' if norm.center else 'RMS'} normalization"
            editor.replace(norm.nodes, "Norm", inputs, attributes, reason, domain=ENGINE_DOMAIN)


def _match_norm(editor: Editor, root: ir.Node) -> _Norm | None:
    """Matches the whole pattern around its square root, the one node that every form of it has."""
    # normalized = deviation / root(variance + epsilon)
    variance = _match_variance(editor, operand(root))
    if variance is None:
        _decline_if_like_a_norm(editor, root, "its variance is not written as ReduceMean(deviation²) + epsilon")
        return None
    division = _match_division(editor, root)
    if division is None:
        _decline_if_like_a_norm(editor, root, "its root is not used for one division and nothing else")
        return None

    # deviation = x − mean(x), in both places. Some exporters compute it twice.
    axis = _first_axis(editor, variance.mean)
    deviation = _match_deviation(editor, variance.deviation, axis)
    numerator = _match_deviation(editor, division.numerator, axis)
    center = bool(deviation.nodes)
    if numerator.x is not deviation.x or bool(numerator.nodes) != center:
        _decline_if_like_a_norm(editor, root, "it divides another value than the one whose variance it takes")
        return None
    x = deviation.x
    if (epsilon := editor.scalar(variance.epsilon, x)) is None:
        raise Decline("its epsilon is not one constant")
    matched = [*deviation.nodes, *numerator.nodes, variance.square, variance.mean, variance.add, root, *division.nodes]
    nodes = list(dict.fromkeys(matched))
    require_closed(nodes, nodes[-1])

    # y = normalized × scale + bias
    scale = _take_constant(editor, nodes, "Mul", x, axis)
    bias = _take_constant(editor, nodes, "Add", x, axis) if center else None
    scale, bias = _broadcast_constants(editor, x, axis, scale, bias)
    return _Norm(x, nodes, axis, epsilon, center, scale, bias)


def _decline_if_like_a_norm(editor: Editor, root: ir.Node, difference: str) -> None:
    """Gives a reason where something is divided by the root of a mean square, in a form that no matcher knows."""
    exponent = editor.scalar(root.inputs[1], root.outputs[0]) if root.op_type == "Pow" else 0.5
    if exponent not in (0.5, -0.5):
        return
    before = _within_reach(root, ir.Node.predecessors)
    after = _within_reach(root, ir.Node.successors)
    has_mean_square = any(
        node.op_type == "ReduceMean" and made_by(operand(node), "Pow", "Mul", "Cast") for node in before
    )
    divides = exponent < 0 or any(node.op_type in ("Div", "Reciprocal") for node in after)
    if has_mean_square and divides:
        raise Decline(f"it looks like a normalization, but {difference}")


def _within_reach(root: ir.Node, neighbours: Callable[[ir.Node], Sequence[ir.Node]]) -> list[ir.Node]:
    """The nodes that a few steps of element-wise arithmetic lead to, in one direction."""
    found: list[ir.Node] = []
    frontier = [root]
    for _ in range(_REACH):
        reached = [each for node in frontier for each in neighbours(node)]
        found += reached
        frontier = [node for node in dict.fromkeys(reached) if node.op_type in _ARITHMETIC]
    return found


def _match_deviation(editor: Editor, value: ir.Value, axis: int) -> _Deviation:
    """Sub(x, ReduceMean(x)). Any other value is its own x."""
    difference = made_by(value, "Sub")
    mean = made_by(operand(difference, 1), "ReduceMean") if difference else None
    if difference and mean and operand(mean) is operand(difference) and _first_axis(editor, mean) == axis:
        return _Deviation(operand(mean), [mean, difference])
    return _Deviation(value, [])


def _match_variance(editor: Editor, value: ir.Value) -> _Variance | None:
    """Add(ReduceMean(square), epsilon), where the square is Pow(deviation, 2) or Mul(deviation, deviation)."""
    if (add := made_by(value, "Add")) is None:
        return None
    mean = made_by(add.inputs[0], "ReduceMean") or made_by(add.inputs[1], "ReduceMean")
    if mean is None:
        return None
    if (square := made_by(operand(mean), "Pow", "Mul")) is None:
        return None
    deviation = operand(square)
    if square.op_type == "Pow" and editor.scalar(square.inputs[1], deviation) != 2:
        return None
    if square.op_type == "Mul" and square.inputs[1] is not deviation:
        return None
    return _Variance(deviation, other_input(add, mean.outputs[0]), square, mean, add)


def _match_division(editor: Editor, root: ir.Node) -> _Division | None:
    """n / Sqrt(v), n × (1 / Sqrt(v)), n × Reciprocal(Sqrt(v)) or n × Pow(v, −0.5)."""
    result = root.outputs[0]
    if root.op_type == "Pow":
        return _match_multiplication(result, []) if editor.scalar(root.inputs[1], result) == -0.5 else None
    division = sole_consumer(result, "Div", "Reciprocal")
    if division is None or division.inputs[-1] is not result:
        return None
    if division.op_type == "Reciprocal" or editor.scalar(division.inputs[0], result) == 1:
        return _match_multiplication(division.outputs[0], [division])
    return _Division(operand(division), [division])


def _match_multiplication(reciprocal: ir.Value, nodes: list[ir.Node]) -> _Division | None:
    """n × reciprocal, after the nodes that made the reciprocal of the root."""
    if (multiply := sole_consumer(reciprocal, "Mul")) is None:
        return None
    return _Division(other_input(multiply, reciprocal), [*nodes, multiply])


def _first_axis(editor: Editor, mean: ir.Node) -> int:
    """Returns the mean's first axis, counted from the end. The mean must be over all axes from there on."""
    axes = parameter(mean, "axes", 1) or []
    if rank := editor.rank(operand(mean)):
        axes = [axis - rank if axis >= 0 else axis for axis in axes]
    last_axes = list(range(-len(axes), 0))
    if not axes or sorted(axes) != last_axes or not mean.attributes.get_int("keepdims", 1):
        raise Decline("it normalizes over other axes than the last ones")
    return last_axes[0]


def _take_constant(editor: Editor, nodes: list[ir.Node], op: str, x: ir.Value, axis: int) -> Array | None:
    """Appends the next node if it applies a constant that spans only the normalized axes, and returns that."""
    result = nodes[-1].outputs[0]
    if (node := sole_consumer(result, op)) is None:
        return None
    if (constant := constant_of(other_input(node, result))) is None:
        return None
    shape = editor.shape(x) or ()
    rank = len(shape) if shape else -axis
    if constant.ndim > rank or any(size != 1 for size in constant.shape[:axis]):
        return None
    trailing = constant.shape[axis:]
    aligned = zip(reversed(shape), reversed(trailing), strict=False)
    if any(dim == 1 and size != 1 for dim, size in aligned):  # It would broadcast x.
        return None
    nodes.append(node)
    return constant.reshape(trailing)


def _broadcast_constants(
    editor: Editor, x: ir.Value, axis: int, scale: Array | None, bias: Array | None
) -> tuple[Array, Array | None]:
    """Returns the scale and the bias in the shape of the normalized axes. A missing scale is all ones."""
    shape = _normalized_shape(editor, x, axis, scale)
    dtype = editor.dtype(x)
    if shape is None or dtype is None or (bias is not None and np.broadcast_shapes(bias.shape, shape) != shape):
        raise Decline("the size of what it normalizes is unknown")
    if scale is None:
        scale = np.ones((), dtype)
    if bias is not None:
        bias = np.broadcast_to(bias, shape)
    return np.broadcast_to(scale, shape), bias


def _normalized_shape(editor: Editor, x: ir.Value, axis: int, scale: Array | None) -> tuple[int, ...] | None:
    """Returns the sizes of the normalized axes, from the shape of x or else from that of the scale."""
    sizes = [dim for dim in (editor.shape(x) or ())[axis:] if isinstance(dim, int)]
    if len(sizes) == -axis:
        return tuple(sizes)
    if scale is None or scale.size == 1:
        return None
    return scale.shape
