"""The batch through the nodes that read or change only a shape."""

import math

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import is_op, name_of
from onnxscope.engine.passes.edits.batch.position import EXTRA, FIRST, Position, after_reshape, elements_before
from onnxscope.engine.passes.edits.batch.site import Site
from onnxscope.engine.passes.edits.batch.tracker import Size, integers
from onnxscope.engine.passes.matching import operand

_ONE_SAMPLE = "sizes are computed for one sample, and the batch is added where they are used"


def through_reshape(site: Site) -> None:
    """Reshape(x, [1, S, H, D]) → Reshape(x, [0, S, H, D]), and Reshape(x, [S, H, D]) → Reshape(x, [S, -1, D])."""
    target = site.parameter("shape", 1) or []
    source = site.batched[0]
    position = after_reshape(source, site.shape(), site.result_shape)
    if position is None:
        site.move(0, EXTRA)
        source = EXTRA
        position = after_reshape(source, site.shape(), site.result_shape) or EXTRA
    copies = [] if site.attribute("allowzero") else [axis for axis, size in enumerate(target) if size == 0]
    in_place = not source.is_extra and not position.is_extra and source.axis == position.axis
    # A size of 0 copies that of the input, which is wrong where the batch has left or entered that axis.
    copies_hold = not copies or (not source.is_extra and (in_place or {source.axis, position.axis}.isdisjoint(copies)))
    if position != EXTRA and copies_hold and (target[position.axis] == -1 or position.axis in copies):
        site.finish(position)
        return
    sizes = _target_sizes(site, target, copies) if site.is_constant(1) or not copies_hold or position == EXTRA else None
    reason = f"its target gets the batch in {'an extra axis' if position == EXTRA else f'axis {position.axis}'}"
    tracker = site.tracker
    if sizes is None:
        multiplier = tracker.multiplier(len(target), position.axis)
        site.set_input(1, tracker.add("Mul", operand(site.node, 1), multiplier), reason)
        site.finish(position)
        return
    if position == EXTRA:
        sizes.insert(0, 1)
    own = sizes[position.axis]
    keeps_axis = in_place and own == site.shape()[source.axis] == 1
    if (keeps_axis or (source == EXTRA and position.axis == 0 and own == 1)) and 0 not in sizes:
        # Unlike -1, this lets shape inference carry the batch's name along.
        sizes[position.axis] = 0
        site.attributes.pop("allowzero", None)
    elif -1 not in sizes and all(isinstance(size, int) for size in sizes):
        sizes[position.axis] = -1
    elif own != -1:
        sizes[position.axis] = tracker.add("Mul", tracker.batch_size(), tracker.vector([own]))
    site.set_input(1, tracker.vector(sizes), reason)
    site.finish(position)


def _target_sizes(site: Site, target: list[int], copies: list[int]) -> list[Size]:
    """One sample's sizes in a Reshape's target, with no 0 that copies. One -1 may remain."""
    tracker = site.tracker
    sizes: list[Size] = []
    for axis, size in enumerate(target):
        if tracker.sample_run.is_fixed(name_of(site.node.outputs[0]), axis):
            sizes.append(site.result_shape[axis])
        elif axis in copies:
            sizes.append(tracker.size(operand(site.node), axis))
        elif site.is_constant(1) or size == -1:
            sizes.append(size)
        else:
            sizes.append(tracker.add("Gather", operand(site.node, 1), integers([axis])))
    return sizes


def through_flatten(site: Site) -> None:
    source = site.batched[0]
    split = site.attribute("axis", 1)
    split += site.rank() if split < 0 else 0
    if source == EXTRA:
        site.attributes["axis"] = split + 1
        site.explain("its axis counts from behind the batch")
        site.finish(FIRST)
    elif source.axis < split:
        site.finish(Position(0, elements_before(source, site.shape())))
    else:
        site.finish(Position(1, math.prod(site.shape()[split : source.axis]) * source.outer))


def through_squeeze(site: Site) -> None:
    """A Squeeze keeps the batch's axis, which becomes an extra one."""
    source = site.batched[0]
    given = site.parameter("axes", 1)
    axes = [axis % site.rank() for axis in given or ()] or [at for at, size in enumerate(site.shape()) if size == 1]
    if source != EXTRA and source.axis not in axes:
        site.finish(Position(source.axis - sum(axis < source.axis for axis in axes), source.outer))
        return
    x = operand(site.node)
    # In the order of the tensor with its batch in front.
    others = [axis for axis in range(site.rank()) if source == EXTRA or axis != source.axis]
    if source.axis:
        x = site.tracker.add("Transpose", x, perm=[source.axis, *others])
    if remaining := [at for at, axis in enumerate(others, 1) if axis in axes]:
        x = site.tracker.patch.with_axes("Squeeze", x, remaining)
    elif not source.axis:
        x = site.tracker.add("Identity", x)
    site.replace(x, EXTRA, "the batch is not squeezed away")


def through_shape(site: Site) -> None:
    """Shape(x) → the shape of one sample."""
    tracker = site.tracker
    source = site.batched[0]
    x = operand(site.node)
    axes = range(site.rank())[site.attribute("start", 0) : site.attribute("end")]
    if source != EXTRA and (source.axis not in axes or _is_never_read(site, axes.index(source.axis))):
        return
    if all(tracker.sample_run.is_fixed(name_of(x), axis) for axis in axes):
        site.replace(integers([site.shape()[axis] for axis in axes]), None, _ONE_SAMPLE)
    elif source == EXTRA:
        site.replace(tracker.add("Gather", tracker.add("Shape", x), integers(axes) + 1), None, _ONE_SAMPLE)
    else:
        shape = tracker.patch.node("Shape", [x], site.attributes, like=site.node).outputs[0]
        divisor = tracker.multiplier(len(axes), axes.index(source.axis))
        site.replace(tracker.add("Div", shape, divisor), None, _ONE_SAMPLE)


def _is_never_read(site: Site, entry: int) -> bool:
    """Whether only other entries are picked from a Shape's result."""
    sample_run = site.tracker.sample_run
    shape = site.node.outputs[0]

    def picks_others(reader: ir.Node) -> bool:
        if not is_op(reader, "Gather") or reader.inputs[0] is not shape:
            return False
        name = name_of(reader.inputs[1])
        is_known = name in sample_run.fixed_values and name in sample_run.values
        return is_known and not np.any(sample_run.values[name] % site.result_shape[0] == entry)

    return not shape.is_graph_output() and all(map(picks_others, shape.consumers()))


def through_size(site: Site) -> None:
    tracker = site.tracker
    total = tracker.add("Size", operand(site.node))
    batch_size = tracker.patch.with_axes("Squeeze", tracker.batch_size(), [0])
    site.replace(tracker.add("Div", total, batch_size), None, _ONE_SAMPLE)
