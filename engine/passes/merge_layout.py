"""Merges runs of Transpose, Reshape and Slice."""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import attribute_values, constant_of
from onnxscope.engine.ops.operators import Trait, names_with
from onnxscope.engine.passes.definition import graph_pass
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.matching import Decline, made_by, operand, parameter, require_private
from onnxscope.engine.passes.runtime_fusions import FusableAttention, require_unfused_unsqueeze

_VIEWS = names_with(Trait.VIEW)
_NO_END = 2**63 - 1


class _Range(NamedTuple):
    """What a Slice takes of one axis."""

    start: int
    end: int
    step: int


_WHOLE_AXIS = _Range(0, _NO_END, step=1)


@graph_pass("merge-layout", "standard", "Merge runs of Transpose, Reshape and Slice", removes_kernels=True)
def merge_layout(editor: Editor) -> None:
    """f(g(x)) → h(x), for two transposes, two reshapes or two slices, until none are left."""
    fusable = FusableAttention(editor)
    done = None
    while done != len(editor.rewrites):
        done = len(editor.rewrites)
        for node in editor.nodes("Transpose", "Slice", "Gemm", *_VIEWS):
            with editor.attempt(node):
                fusable.require_outside(node)
                match node.op_type:
                    case "Transpose":
                        _merge_transposes(editor, node)
                    case "Slice":
                        _merge_slices(editor, node)
                    case "Gemm":
                        _absorb_transposes(editor, node)
                    case _:
                        _merge_views(editor, node)


def permutation(editor: Editor, transpose: ir.Node) -> list[int]:
    """Returns a Transpose's order of axes, which by default reverses them."""
    if (order := transpose.attributes.get_ints("perm")) is not None:
        return [axis % len(order) for axis in order]
    if (rank := editor.rank(transpose.inputs[0])) is None:
        raise Decline("a Transpose reverses axes whose number is unknown")
    return list(range(rank))[::-1]


def _merge_transposes(editor: Editor, node: ir.Node) -> None:
    """Transpose(Transpose(x, p), q) → Transpose(x, p[q]), or x if p[q] moves no axis."""
    if (first := made_by(operand(node), "Transpose")) is None:
        return
    order = np.take(permutation(editor, first), permutation(editor, node)).tolist()
    if order == sorted(order):
        editor.substitute(node, [operand(first)], "the two transposes cancel")
    else:
        editor.replace([node], "Transpose", [operand(first)], {"perm": order}, "two transposes make one")


def _absorb_transposes(editor: Editor, gemm: ir.Node) -> None:
    """Gemm(Transpose(A), B) → Gemm(A, B) with transA flipped, and the same for B."""
    inputs = list(gemm.inputs)
    attributes = attribute_values(gemm)
    for index, flag in enumerate(("transA", "transB")):
        transpose = made_by(inputs[index], "Transpose")
        if transpose is not None and permutation(editor, transpose) == [1, 0]:
            inputs[index] = operand(transpose)
            attributes[flag] = 0 if attributes.get(flag, 0) else 1
    if inputs != list(gemm.inputs):
        editor.replace([gemm], "Gemm", inputs, attributes, "Gemm can read a matrix transposed")


def _merge_views(editor: Editor, node: ir.Node) -> None:
    """Reshape(Reshape(x, a), b) → Reshape(x, b), or x if b is its shape. Flatten and the squeezes count too."""
    if (transpose := made_by(operand(node), "Transpose")) is not None:
        _drop_views_around(editor, transpose, node)
    if node.graph is None or (first := made_by(operand(node), *_VIEWS)) is None:
        return
    source = operand(first)
    shape = editor.shape(node.outputs[0])
    reason = "only the last of several reshapes matters"
    target = constant_of(operand(node, 1)) if node.op_type == "Reshape" else None
    if shape is not None and None not in shape and shape == editor.shape(source):
        editor.substitute(node, [source], "the two reshapes cancel")
    elif first.op_type == node.op_type == "Unsqueeze":
        require_unfused_unsqueeze(node)
        _merge_unsqueezes(editor, first, node)
    elif target is not None and target.all():
        editor.replace([node], "Reshape", [source, operand(node, 1)], {}, reason)
    elif shape is not None and all(isinstance(dim, int) and dim > 0 for dim in shape):
        editor.replace([node], "Reshape", [source, np.array(shape, np.int64)], {}, reason)
    else:
        raise Decline(f"its shape depends on that of the {first.op_type} before it")


def _merge_unsqueezes(editor: Editor, first: ir.Node, second: ir.Node) -> None:
    """Unsqueeze(Unsqueeze(x, a), b) → Unsqueeze(x, b and the axes to which b moves a)."""
    first_axes = parameter(first, "axes", 1) or []
    second_axes = parameter(second, "axes", 1) or []
    if (rank := editor.rank(operand(first))) is None:
        raise Decline("its input's rank is unknown")
    final_rank = rank + len(first_axes) + len(second_axes)
    second_axes = [axis % final_rank for axis in second_axes]
    moved_to = [axis for axis in range(final_rank) if axis not in second_axes]
    axes = sorted(second_axes + [moved_to[axis] for axis in first_axes])
    patch = editor.patch(second)
    patch.commit({second.outputs[0]: patch.with_axes("Unsqueeze", operand(first), axes)}, "two unsqueezes make one")


def _drop_views_around(editor: Editor, transpose: ir.Node, last: ir.Node) -> None:
    """[…, m, n] → Reshape [batch, m, n] → Transpose [batch, n, m] → Reshape […, n, m] is one Transpose."""
    if (first := made_by(operand(transpose), "Reshape")) is None:
        return
    before = editor.shape(operand(first))
    flat = editor.shape(first.outputs[0])
    if not before or not flat or None in before or len(before) < 2 or before[-2:] != flat[-2:]:
        return
    if permutation(editor, transpose) != _last_two_swapped(len(flat)):
        return
    order = _last_two_swapped(len(before))
    if editor.shape(last.outputs[0]) == tuple(before[axis] for axis in order):
        reason = "the reshapes around it only flatten the batch and restore it"
        editor.replace([transpose, last], "Transpose", [operand(first)], {"perm": order}, reason)


def _last_two_swapped(rank: int) -> list[int]:
    return [*range(rank - 2), rank - 1, rank - 2]


def _merge_slices(editor: Editor, node: ir.Node) -> None:
    """x[a:b][c:d] → x[a + c : min(a + d, b)] on a shared axis, and x[a:b][:, c:d] → x[a:b, c:d] on different ones."""
    if (first := made_by(operand(node), "Slice")) is None:
        return
    require_private(first, [node])
    ranges = _ranges(editor, first)
    for axis, later in _ranges(editor, node).items():
        ranges[axis] = _within(ranges[axis], later, axis) if axis in ranges else later
    # Runtimes fuse sibling slices into one Split only if each names a single axis.
    ranges = {axis: each for axis, each in ranges.items() if each != _WHOLE_AXIS} or ranges
    starts = [each.start for each in ranges.values()]
    ends = [each.end for each in ranges.values()]
    steps = [each.step for each in ranges.values()]
    axes = list(ranges)
    reason = "two slices make one"
    if editor.opset < 10:
        editor.replace([node], "Slice", [operand(first)], {"starts": starts, "ends": ends, "axes": axes}, reason)
    else:
        bounds = [np.array(each, np.int64) for each in (starts, ends, axes, steps)]
        editor.replace([node], "Slice", [operand(first), *bounds], {}, reason)


def _within(outer: _Range, inner: _Range, axis: int) -> _Range:
    """Returns the range that the inner one takes of what the outer one took."""
    if min(outer.start, outer.end, inner.start, inner.end) < 0 or outer.step != 1 or inner.step != 1:
        raise Decline(f"both slices cut axis {axis}, and one has a step or counts from the end")
    return _Range(min(outer.start + inner.start, _NO_END), min(outer.start + inner.end, outer.end), step=1)


def _ranges(editor: Editor, node: ir.Node) -> dict[int, _Range]:
    """Returns what a Slice takes of each axis that it cuts."""
    starts = parameter(node, "starts", 1)
    ends = parameter(node, "ends", 2)
    axes = parameter(node, "axes", 3)
    steps = parameter(node, "steps", 4)
    rank = editor.rank(operand(node))
    if not starts or not ends or (rank is None and min(axes or [0]) < 0):
        raise Decline("the axes of a slice are unknown")
    axes = axes or list(range(len(starts)))
    if rank is not None:
        axes = [axis + rank if axis < 0 else axis for axis in axes]
    steps = steps or [1] * len(starts)
    return {axis: _Range(start, end, step) for axis, start, end, step in zip(axes, starts, ends, steps, strict=True)}
