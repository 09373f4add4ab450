"""Carries the batch through one node: along a lane where there is one, and else on an extra axis."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import captures_of, name_of, subgraphs_of
from onnxscope.engine.ops.operators import Trait, operator_of
from onnxscope.engine.passes.edits.batch.extra_axis import extra_axis_rule
from onnxscope.engine.passes.edits.batch.lanes import Lane, lanes_of, sliced_axes, working_axes
from onnxscope.engine.passes.edits.batch.position import EXTRA, FIRST, Position
from onnxscope.engine.passes.edits.batch.site import Site
from onnxscope.engine.passes.edits.batch.tracker import Tracker, integers
from onnxscope.engine.passes.edits.batch.views import (
    through_flatten,
    through_reshape,
    through_shape,
    through_size,
    through_squeeze,
)
from onnxscope.engine.passes.matching import Decline, operand


def propagate(node: ir.Node, tracker: Tracker) -> None:
    """Rewrites the node if it must, and records where the batch lies in its results."""
    tracker.visit(node)
    site = Site(node, tracker)
    if any(True for _ in subgraphs_of(node)):
        _through_subgraphs(site)
        return
    if node.op_type == "CastLike":
        site.batched.pop(1, None)  # Only its type is read.
    if not site.batched:
        return
    try:
        if not node.domain and node.op_type in _OWN_RULES and list(site.batched) == [0]:
            _OWN_RULES[node.op_type](site)
        else:
            _through_any(site)
    except Decline as reason:
        _give_up(site, str(reason))


def _through_any(site: Site) -> None:
    if site.op == "Reshape":
        raise Decline("its target would differ from sample to sample")
    if _works_along_the_batch(site):
        raise Decline("it computes along the batch axis, which mixes the samples")
    lanes = [lane for lane in lanes_of(site) if _can_carry(site, lane)]
    for index, position in site.batched.items():
        for lane in lanes:
            # An extra axis goes back into a leading axis of size 1, where it most likely came from.
            is_there = lane.inputs[index] == position.axis
            if is_there and (position != EXTRA or site.shape(index)[0] == 1):
                _along_lane(site, lane, position.outer)
                return
    if rule := extra_axis_rule(site):
        rule(site)
    elif lanes:
        _along_lane(site, min(lanes, key=lambda lane: _size_of(site, lane) != 1), 1)
    else:
        raise Decline("it has no axis that can carry the batch")


def _works_along_the_batch(site: Site) -> bool:
    position = site.batched.get(0)
    if position is None or position == EXTRA or site.shape()[position.axis] != 1:
        return False
    if operator_of(site.node).has(Trait.DATA_MOVEMENT):  # It only picks and joins, which it can do for each sample.
        return False
    return position.axis in (working_axes(site) or ())


def _size_of(site: Site, lane: Lane) -> int | None:
    """The lane's size at a batch of 1, in the first result that is asked for."""
    for at, value in enumerate(site.node.outputs):
        shape = site.tracker.shape(value)
        if value.name and (axis := _output_axis(lane, at)) < len(shape):
            return shape[axis]
    return None


def _output_axis(lane: Lane, index: int) -> int:
    return lane.outputs[min(index, len(lane.outputs) - 1)]


def _can_carry(site: Site, lane: Lane) -> bool:
    """Whether every input with the batch has the lane at its full size, and the others fit beside them."""
    if not all(index in lane.inputs for index in site.batched):
        return False
    size = _size_of(site, lane)
    for index, axis in lane.inputs.items():
        own = site.shape(index)[axis] if axis < site.rank(index) else None
        is_broadcast = lane.broadcasts and own == 1 and index not in site.batched
        if own != size and not is_broadcast:
            return False
    return True


def _along_lane(site: Site, lane: Lane, outer: int) -> None:
    for index, axis in lane.inputs.items():
        is_broadcast = lane.broadcasts and site.shape(index)[axis] == 1 and not _is_matrix_operand(site, index)
        if index in site.batched or not is_broadcast:
            site.move(index, Position(axis, outer))
    if not site.node.domain and site.op in _BAKED_SIZES:
        _BAKED_SIZES[site.op](site, lane.outputs[0])
    size = _size_of(site, lane)
    positions = []
    for at, value in enumerate(site.node.outputs):
        axis = _output_axis(lane, at)
        has_lane = site.tracker.shape(value)[axis : axis + 1] == (size,)
        positions.append(Position(axis, outer) if has_lane else None)
    site.finish(*positions)


def _is_matrix_operand(site: Site, index: int) -> bool:
    """Of Gemm's inputs, only the bias is broadcast."""
    return site.op == "Gemm" and index < 2


def _open_slice(site: Site, axis: int) -> None:
    """x[0:1] → x[0:]."""
    axes = sliced_axes(site)
    if axis not in axes:
        return
    entry = axes.index(axis)
    reason = f"it takes all of axis {axis}, where the batch lies"
    if (site.parameter("starts", 1) or [])[entry] != 0:
        site.set_entry("starts", 1, entry, 0, reason)
    ends = site.tracker.sample_run.values.get(name_of(site.node.inputs[2])) if len(site.node.inputs) > 2 else None
    site.set_entry("ends", 2, entry, int(np.iinfo(np.int64 if ends is None else ends.dtype).max), reason)


def _open_expand(site: Site, axis: int) -> None:
    """A size of 1 in Expand's shape keeps the input's, however large."""
    shape = site.parameter("shape", 1) or []
    entry = axis - len(site.result_shape) + len(shape)
    if entry >= 0 and shape[entry] != 1:
        site.set_entry("shape", 1, entry, 1, f"it leaves axis {axis}, where the batch lies, as it is")


def _scale_resize(site: Site, axis: int) -> None:
    sizes = site.parameter("sizes", 3)
    axes = [each % site.rank() for each in site.attribute("axes", range(site.rank()))]
    if sizes and axis in axes:
        multiplier = site.tracker.multiplier(len(sizes), axes.index(axis))
        site.set_input(3, site.tracker.add("Mul", operand(site.node, 3), multiplier), "its sizes get the batch")


def _through_subgraphs(site: Site) -> None:
    """Subgraphs are not rewritten. They get the batch in front, and the proof shows whether they can take it."""
    tracker = site.tracker
    read = [value for value in (*site.node.inputs, *captures_of(site.node)) if value and tracker.position(value)]
    if not read:
        return
    if all(tracker.position(value) == FIRST and tracker.shape(value)[0] == 1 for value in read):
        site.finish(*(FIRST if tracker.shape(value)[:1] == (1,) else None for value in site.node.outputs))
    else:
        _give_up(site, "the batch is not followed into subgraphs")


def _give_up(site: Site, reason: str) -> None:
    """Leaves the node as it is. It gets its inputs in their old ranks, so that a batch of 1 still runs."""
    tracker = site.tracker
    node = site.node
    tracker.editor.decline(node, reason)
    readers = [node, *(inner for graph in subgraphs_of(node) for inner in graph.all_nodes())]
    changed = []
    for reader in readers:
        for index, value in enumerate(reader.inputs):
            if value is None or tracker.position(value) != EXTRA or name_of(value) in tracker.sample_run.sequences:
                continue
            restored = (
                tracker.moved(value, FIRST) if tracker.shape(value) else tracker.add("Reshape", value, integers([]))
            )
            reader.replace_input_with(index, restored)
            changed.append(reader)
    if changed:
        tracker.patch.commit({}, f"'{node.name}' cannot take the batch, and gets its inputs as they were")


_OWN_RULES: dict[str, Callable[[Site], None]] = {
    "Flatten": through_flatten,
    "Reshape": through_reshape,
    "SequenceAt": lambda site: site.finish(site.batched[0]),
    "SequenceLength": lambda site: site.finish(None),
    "Shape": through_shape,
    "Size": through_size,
    "Squeeze": through_squeeze,
}
# The operators with a parameter that holds the size of a lane.
_BAKED_SIZES: dict[str, Callable[[Site, int], None]] = {
    "Expand": _open_expand,
    "Resize": _scale_resize,
    "Slice": _open_slice,
}
