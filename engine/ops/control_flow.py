"""Operators with subgraphs. Their bodies run through the context, so on whichever backend is in use."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.limits import LOOP_ITERATIONS
from onnxscope.engine.ops.common import InvalidNodeError
from onnxscope.engine.ops.context import Context
from onnxscope.engine.ops.operators import Trait, no_flops
from onnxscope.engine.ops.program import Program, Value
from onnxscope.engine.ops.registry import op
from onnxscope.engine.records.operators import Kind

_control_flow = partial(op, kind=Kind.CONTROL_FLOW, cost=no_flops, traits=Trait.DATA_MOVEMENT)


@_control_flow("If")
def branch(condition: Array, *, then_branch: Program, else_branch: Program, context: Context) -> tuple[Value, ...]:
    return tuple(context.run(then_branch if condition.item() else else_branch))


def _stacked(body: Program, index: int, items: Sequence[Array], axis: int = 0) -> Array:
    if items:
        return np.stack(items, axis)
    declared = body.output_types[index]
    shape = [dim if isinstance(dim, int) else 0 for dim in declared.shape or ()]
    return np.moveaxis(np.zeros((0, *shape), declared.dtype or np.float32), 0, axis)


@_control_flow("Loop")
def loop(
    trips: Array | None = None, condition: Array | None = None, *carried: Value, body: Program, context: Context
) -> tuple[Value, ...]:
    if trips is not None and trips.dtype.kind not in "iuf":
        raise InvalidNodeError("its trip count must be a number")
    state, first_scan = list(carried), 1 + len(carried)
    scans: list[list[Array]] = [[] for _ in body.outputs[first_scan:]]
    going, trip = np.array(True) if condition is None else condition, 0
    if going.item() and not _can_stop(body):
        if trips is None:
            raise InvalidNodeError("it has no trip count and its condition never changes, so it would never end")
        _check_trips(context, trips.item())
    most_trips = LOOP_ITERATIONS.value
    while going.item() and (trips is None or trip < trips.item()):
        if context.trips[context.call] >= most_trips:
            _check_trips(context, 1)
        context.trips[context.call] += 1
        results = context.run(body, [np.array(trip, np.int64), going, *state])
        going, state, trip = results[0], results[1:first_scan], trip + 1
        for scan, item in zip(scans, results[first_scan:], strict=True):
            scan.append(item)
    return *state, *(_stacked(body, index, scan) for index, scan in enumerate(scans, first_scan))


def _can_stop(body: Program) -> bool:
    condition = body.outputs[0]
    for call in reversed(body.calls):
        if call.op == "Identity" and call.outputs == (condition,):
            condition = call.inputs[0]
    return condition != body.inputs[1] and not (condition in body.constants and body.constants[condition].all())


def _check_trips(context: Context, more: int) -> None:
    LOOP_ITERATIONS.check(context.trips[context.call] + more, f"The trips of {context.call.describe()} would reach")


@_control_flow("Scan", since=9)
def scan(
    *operands: Array,
    body: Program,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    context: Context,
) -> tuple[Array, ...]:
    def setting(values: Sequence[int], index: int) -> int:
        return values[index] if values else 0

    states = len(operands) - num_scan_inputs
    state = list(operands[:states])
    scanned = [
        np.moveaxis(x, setting(scan_input_axes, index), 0)[:: -1 if setting(scan_input_directions, index) else 1]
        for index, x in enumerate(operands[states:])
    ]
    scans: list[list[Array]] = [[] for _ in body.outputs[states:]]
    for items in zip(*scanned, strict=True):
        results = context.run(body, [*state, *map(np.asarray, items)])
        state = results[:states]
        for each, item in zip(scans, results[states:], strict=True):
            each.append(item)
    return *state, *(
        _stacked(
            body, states + i, each[:: -1 if setting(scan_output_directions, i) else 1], setting(scan_output_axes, i)
        )
        for i, each in enumerate(scans)
    )


@_control_flow("Scan", since=8)
def scan_8(
    lengths: Array | None,
    *operands: Array,
    body: Program,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
    context: Context,
) -> tuple[Array, ...]:
    """Opset 8 has a batch axis in front, and pads shorter sequences with zeros."""
    states, longest = len(operands) - num_scan_inputs, operands[-1].shape[1]
    rows = []
    for index in range(len(operands[-1])):
        length = longest if lengths is None else int(lengths[index])
        row = [*(x[index, ...] for x in operands[:states]), *(x[index, :length] for x in operands[states:])]
        out = scan(*row, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions, context=context)
        padded = (np.pad(x, [(0, longest - length), *[(0, 0)] * (x.ndim - 1)]) for x in out[states:])
        rows.append([*out[:states], *padded])
    return tuple(map(np.stack, zip(*rows, strict=True)))


@_control_flow("SequenceMap")
def sequence_map(items: list[Array], *others: Value, body: Program, context: Context) -> tuple[list[Array], ...]:
    rows = [
        context.run(body, [item, *(other[index] if isinstance(other, list) else other for other in others)])
        for index, item in enumerate(items)
    ]
    return tuple([row[index] for row in rows] for index in range(len(body.outputs)))
