"""Merges runs of Transpose, Reshape and Slice."""

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import attribute_values, constant_of
from onnxscope.engine.ops.operators import Trait, names_with
from onnxscope.engine.passes.definition import graph_pass
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.matching import Decline, made_by, operand, parameter, require_private

_VIEWS = names_with(Trait.VIEW)
_NO_END = 2**63 - 1
_ONE_SLICE = "two slices make one"


@graph_pass("merge-layout", "standard", "Merge runs of Transpose, Reshape and Slice", removes_kernels=True)
def merge_layout(editor: Editor) -> None:
    done = None
    while done != len(editor.rewrites):
        done = len(editor.rewrites)
        for node in editor.nodes("Transpose", "Slice", "Gemm", *_VIEWS):
            merge = {"Transpose": _merge_transposes, "Slice": _merge_slices, "Gemm": _absorb_transposes}
            with editor.attempt(node):
                merge.get(node.op_type, _merge_views)(editor, node)


def permutation(editor: Editor, transpose: ir.Node) -> list[int]:
    if (order := transpose.attributes.get_ints("perm")) is not None:
        return [axis % len(order) for axis in order]
    if (rank := editor.rank(transpose.inputs[0])) is None:
        raise Decline("a Transpose reverses axes whose number is unknown")
    return list(range(rank))[::-1]


def _merge_transposes(editor: Editor, node: ir.Node) -> None:
    if (first := made_by(operand(node), "Transpose")) is None:
        return
    order = np.take(permutation(editor, first), permutation(editor, node)).tolist()
    if order == sorted(order):
        editor.substitute(node, [operand(first)], "the two transposes cancel")
    else:
        editor.replace([node], "Transpose", [operand(first)], {"perm": order}, "two transposes make one")


def _absorb_transposes(editor: Editor, gemm: ir.Node) -> None:
    inputs, attributes = list(gemm.inputs), attribute_values(gemm)
    for index, flag in enumerate(("transA", "transB")):
        if (transpose := made_by(inputs[index], "Transpose")) and permutation(editor, transpose) == [1, 0]:
            inputs[index], attributes[flag] = operand(transpose), int(not attributes.get(flag, 0))
    if inputs != list(gemm.inputs):
        editor.replace([gemm], "Gemm", inputs, attributes, "Gemm can read a matrix transposed")


def _merge_views(editor: Editor, node: ir.Node) -> None:
    if (transpose := made_by(operand(node), "Transpose")) is not None:
        _drop_views_around(editor, transpose, node)
    if node.graph is None or (first := made_by(operand(node), *_VIEWS)) is None:
        return
    source, shape, reason = operand(first), editor.shape(node.outputs[0]), "only the last of several reshapes matters"
    target = constant_of(operand(node, 1)) if node.op_type == "Reshape" else None
    if shape is not None and None not in shape and shape == editor.shape(source):
        editor.substitute(node, [source], "the two reshapes cancel")
    elif first.op_type == node.op_type == "Unsqueeze":
        _merge_unsqueezes(editor, first, node)
    elif target is not None and target.all():
        editor.replace([node], "Reshape", [source, operand(node, 1)], {}, reason)
    elif shape is not None and all(isinstance(dim, int) and dim > 0 for dim in shape):
        editor.replace([node], "Reshape", [source, np.array(shape, np.int64)], {}, reason)
    else:
        raise Decline(f"its shape depends on that of the {first.op_type} before it")


def _merge_unsqueezes(editor: Editor, first: ir.Node, second: ir.Node) -> None:
    early, late, rank = (
        parameter(first, "axes", 1) or [],
        parameter(second, "axes", 1) or [],
        editor.rank(operand(first)),
    )
    if rank is None:
        raise Decline("its input's rank is unknown")
    final = rank + len(early) + len(late)
    late = [axis % final for axis in late]
    others = [axis for axis in range(final) if axis not in late]
    patch = editor.patch(second)
    merged = patch.with_axes("Unsqueeze", operand(first), sorted([*late, *(others[axis] for axis in early)]))
    patch.commit({second.outputs[0]: merged}, "two unsqueezes make one")


def _drop_views_around(editor: Editor, transpose: ir.Node, last: ir.Node) -> None:
    """Exporters flatten a batch, transpose its matrices, and restore it."""
    if (first := made_by(operand(transpose), "Reshape")) is None:
        return
    before, flat, after = (editor.shape(value) for value in (operand(first), first.outputs[0], last.outputs[0]))
    if not before or not flat or None in before or len(before) < 2 or before[-2:] != flat[-2:]:
        return
    if permutation(editor, transpose) == _last_two_swapped(len(flat)) and after == (
        *before[:-2],
        before[-1],
        before[-2],
    ):
        order, reason = _last_two_swapped(len(before)), "the reshapes around it only flatten the batch and restore it"
        editor.replace([transpose, last], "Transpose", [operand(first)], {"perm": order}, reason)


def _last_two_swapped(rank: int) -> list[int]:
    return [*range(rank - 2), rank - 1, rank - 2]


def _merge_slices(editor: Editor, node: ir.Node) -> None:
    if (first := made_by(operand(node), "Slice")) is None:
        return
    require_private(first, [node])
    cuts = _cuts(editor, first)
    for axis, (start, end, step) in _cuts(editor, node).items():
        if axis in cuts:
            offset, limit, stride = cuts[axis]
            if min(offset, limit, start, end) < 0 or (stride, step) != (1, 1):
                raise Decline(f"both slices cut axis {axis}, and one has a step or counts from the end")
            start, end = min(offset + start, _NO_END), min(offset + end, limit)
        cuts[axis] = start, end, step
    starts, ends, steps = map(list, zip(*cuts.values(), strict=True))
    if editor.opset < 10:
        editor.replace(
            [node], "Slice", [operand(first)], {"starts": starts, "ends": ends, "axes": list(cuts)}, _ONE_SLICE
        )
    else:
        bounds = (np.array(each, np.int64) for each in (starts, ends, list(cuts), steps))
        editor.replace([node], "Slice", [operand(first), *bounds], {}, _ONE_SLICE)


def _cuts(editor: Editor, node: ir.Node) -> dict[int, tuple[int, int, int]]:
    starts, ends, axes, steps = (parameter(node, n, at) for at, n in enumerate(("starts", "ends", "axes", "steps"), 1))
    rank = editor.rank(operand(node))
    if not starts or not ends or (rank is None and min(axes or [0]) < 0):
        raise Decline("the axes of a slice are unknown")
    chosen = [axis + (rank or 0) * (axis < 0) for axis in axes or range(len(starts))]
    return dict(zip(chosen, zip(starts, ends, steps or [1] * len(starts), strict=True), strict=True))
