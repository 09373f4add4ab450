"""Rewrites a node to work behind an extra batch axis, for when none of its own axes can carry the batch."""

import string
from collections.abc import Callable, Iterable

import onnx_ir as ir

from onnxscope.engine.passes.edits.batch.lanes import (
    data_inputs,
    einsum_terms,
    is_elementwise,
    is_reduction,
    sliced_axes,
    working_axes,
    works_along_an_axis,
)
from onnxscope.engine.passes.edits.batch.position import EXTRA
from onnxscope.engine.passes.edits.batch.site import Site
from onnxscope.engine.passes.edits.batch.tracker import integers
from onnxscope.engine.passes.matching import operand

Rule = Callable[[Site], None]

_SHIFTED = "its axes count from behind the batch"


def extra_axis_rule(site: Site) -> Rule | None:
    """The rewrite for this node, if its operator has one that suits the inputs which hold the batch."""
    batched = set(site.batched)
    if is_elementwise(site):
        return _elementwise
    if site.node.domain:
        return None
    if working_axes(site) is not None:
        return _along_axes if batched <= set(data_inputs(site)) else None
    if site.op in ("Gather", "GatherND") and 0 in batched and site.opset < 12:
        # Before opset 12, GatherND has no batch_dims.
        return _gather if site.op == "Gather" and batched == {0} else None
    if site.op == "Pad" and not site.is_constant(1):
        return None
    rule, inputs = _RULES.get(site.op, (None, ()))
    return rule if inputs is None or batched <= set(inputs) else None


def _finish(site: Site) -> None:
    site.finish(*[EXTRA] * len(site.node.outputs))


def _behind_batch(axes: Iterable[int]) -> list[int]:
    return [axis + 1 for axis in axes]


def _elementwise(site: Site) -> None:
    for index in site.batched:
        site.lifted(index, len(site.result_shape))
    _finish(site)


def _along_axes(site: Site) -> None:
    axes = _behind_batch(working_axes(site) or ())
    for index in data_inputs(site):
        site.lifted(index)
    if works_along_an_axis(site):
        site.attributes["axis"] = axes[0]
        site.explain(_SHIFTED)
    elif axes:
        site.set_parameter("axes" if is_reduction(site) else "axis", 1, axes, _SHIFTED)
    else:
        site.replace(site.tracker.add("Identity", site.lifted(0)), EXTRA, "it has no axis to reduce")
        return
    _finish(site)


def _expand(site: Site) -> None:
    site.lifted(0, len(site.result_shape))
    _finish(site)


def _tile(site: Site) -> None:
    site.lifted(0)
    site.set_input(1, site.tracker.add("Concat", integers([1]), operand(site.node, 1), axis=0), _SHIFTED)
    _finish(site)


def _pad(site: Site) -> None:
    pads = site.parameter("pads", 1) or []
    site.lifted(0)
    if axes := site.parameter("axes", 3):
        site.set_parameter("axes", 3, _behind_batch(axis % site.rank() for axis in axes), _SHIFTED)
    else:
        site.set_parameter("pads", 1, [0, *pads[: site.rank()], 0, *pads[site.rank() :]], _SHIFTED)
    _finish(site)


def _slice(site: Site) -> None:
    site.set_parameter("axes", 3, _behind_batch(sliced_axes(site)), _SHIFTED)
    site.lifted(0)
    _finish(site)


def _transpose(site: Site) -> None:
    site.lifted(0)
    site.attributes["perm"] = [0, *_behind_batch(site.attribute("perm", range(site.rank())[::-1]))]
    site.explain(_SHIFTED)
    _finish(site)


def _unsqueeze(site: Site) -> None:
    axes = [axis % len(site.result_shape) for axis in site.parameter("axes", 1) or ()]
    site.lifted(0)
    site.set_parameter("axes", 1, _behind_batch(axes), _SHIFTED)
    _finish(site)


def _unchanged(site: Site) -> None:
    """For operators that count their axes from the end, or have none."""
    site.lifted(0)
    _finish(site)


def _einsum(site: Site) -> None:
    terms, result = einsum_terms(site)
    free = [letter for letter in string.ascii_lowercase + string.ascii_uppercase if letter not in "".join(terms)]
    batch = free.pop(0)
    for index in site.batched:
        site.lifted(index)
        terms[index] = batch + terms[index]
    letters = str.maketrans(dict(zip(string.digits, free, strict=False)))
    site.attributes["equation"] = f"{','.join(terms)}->{batch}{result}".translate(letters)
    site.explain("its equation gets a letter for the batch")
    _finish(site)


def _matmul(site: Site) -> None:
    """MatMul broadcasts the extra axis, once each vector is a matrix."""
    patch = site.tracker.patch
    rank = max(site.rank(0), site.rank(1), 2)
    if min(site.rank(0), site.rank(1)) > 1:
        for index in site.batched:
            site.lifted(index, rank)
        _finish(site)
        return
    if list(site.batched) == [0] and site.rank(1) <= 2:
        _unchanged(site)
        return
    left = site.lifted(0, rank) if 0 in site.batched else operand(site.node, 0)
    # A vector on the right becomes a column, so it is padded to one axis less.
    right = site.lifted(1, rank - 1 if site.rank(1) == 1 else rank) if 1 in site.batched else operand(site.node, 1)
    added = []
    if site.rank(0) == 1:
        left = left if 0 in site.batched else patch.with_axes("Unsqueeze", left, [0])
        added.append(rank - 1)
    if site.rank(1) == 1:
        right = patch.with_axes("Unsqueeze", right, [rank if 1 in site.batched else 1])
        added.append(rank)
    result = patch.with_axes("Squeeze", patch.add("MatMul", left, right), added)
    site.replace(result, EXTRA, "each sample is multiplied by itself")


def _gather(site: Site) -> None:
    axis = site.attribute("axis", 0) % site.rank()
    if 1 not in site.batched:
        site.lifted(0)
        site.attributes["axis"] = axis + 1
        site.explain(_SHIFTED)
        _finish(site)
        return
    patch = site.tracker.patch
    indices = site.lifted(1)
    if 0 not in site.batched and axis == 0:
        _finish(site)
        return
    count = site.rank(1)
    if 0 in site.batched:
        # GatherND picks from the axis that follows the batch, and gives [B, indices, pre, post].
        others = [each for each in range(1, site.rank() + 1) if each != axis + 1]
        data = _transposed(site, site.lifted(0), [0, axis + 1, *others])
        indices = patch.with_axes("Unsqueeze", patch.add("Cast", indices, to=ir.DataType.INT64), [count + 1])
        picked = patch.add("GatherND", data, indices, batch_dims=1)
        order = [0, *range(count + 1, count + 1 + axis), *range(1, count + 1)]
    else:
        picked = patch.add("Gather", operand(site.node), indices, axis=axis)
        order = [axis, *range(axis), *range(axis + 1, axis + 1 + count)]
    order += range(len(order), len(site.result_shape) + 1)
    site.replace(_transposed(site, picked, order), EXTRA, "each sample picks with its own indices")


def _gather_nd(site: Site) -> None:
    shared = site.attribute("batch_dims", 0)
    site.lifted(1)
    if 0 in site.batched or shared:
        site.lifted(0)
        site.attributes["batch_dims"] = shared + 1
        site.explain("each sample is picked from by itself")
    _finish(site)


def _scatter_nd(site: Site) -> None:
    """The indices leave the last axes whole, so the batch moves to the last axis for this node, and back after it."""
    operands = [_transposed(site, site.lifted(at), [*range(1, site.rank(at) + 1), 0]) for at in (0, 2)]
    inputs = [operands[0], operand(site.node, 1), operands[1]]
    written = site.tracker.patch.node("ScatterND", inputs, site.attributes, like=site.node).outputs[0]
    result = _transposed(site, written, [site.rank(), *range(site.rank())])
    site.replace(result, EXTRA, "its indices are used for every sample")


def _transposed(site: Site, x: ir.Value, order: list[int]) -> ir.Value:
    return x if order == sorted(order) else site.tracker.add("Transpose", x, perm=order)


# Each with the inputs that may hold the batch, or None if all may.
_RULES: dict[str, tuple[Rule, tuple[int, ...] | None]] = {
    "Einsum": (_einsum, None),
    "Expand": (_expand, (0,)),
    "Gather": (_gather, None),
    "GatherND": (_gather_nd, None),
    "MatMul": (_matmul, None),
    "Pad": (_pad, (0,)),
    "ScatterND": (_scatter_nd, (0, 2)),
    "Slice": (_slice, (0,)),
    "Tile": (_tile, (0,)),
    "Transpose": (_transpose, (0,)),
    "Trilu": (_unchanged, (0,)),
    "Unsqueeze": (_unsqueeze, (0,)),
}
