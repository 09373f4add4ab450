"""Operators with subgraphs. Their bodies run through the context, so on whichever backend is in use."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from onnxscope.engine.graph.value_types import DeclaredValue
from onnxscope.engine.graph.values import Array
from onnxscope.engine.limits import LOOP_ITERATIONS
from onnxscope.engine.ops.common import InvalidNodeError
from onnxscope.engine.ops.context import Context
from onnxscope.engine.ops.disputes import Authority, declare_dispute
from onnxscope.engine.ops.operators import Trait, no_flops
from onnxscope.engine.ops.program import Program, Value
from onnxscope.engine.ops.registry import op
from onnxscope.engine.records.operators import Kind

_control_flow = partial(op, kind=Kind.CONTROL_FLOW, cost=no_flops, traits=Trait.DATA_MOVEMENT)


@_control_flow("If")
def branch(condition: Array, *, then_branch: Program, else_branch: Program, context: Context) -> tuple[Value, ...]:
    return tuple(context.run(then_branch if condition.item() else else_branch))


def _stack(body: Program, index: int, items: Sequence[Array], axis: int = 0) -> Array:
    """Stacks the values of one scan output. Without any, its annotation must serve, with 0 for each unknown size."""
    if items:
        return np.stack(items, axis)
    declared = body.output_types()[index]
    shape = [dim if isinstance(dim, int) else 0 for dim in declared.shape or ()]
    return np.moveaxis(np.zeros((0, *shape), declared.dtype or np.float32), 0, axis)


def as_declared(single: Array, declared: DeclaredValue) -> Array:
    """A loop's counter or first condition: a scalar if the body declares one, and a vector if it declares any axes."""
    if declared.shape is None:
        return single
    return single.reshape((1,) if declared.shape else ())


@_control_flow("Loop")
def loop(
    trip_count: Array | None = None, condition: Array | None = None, *carried: Value, body: Program, context: Context
) -> tuple[Value, ...]:
    if trip_count is not None and trip_count.dtype.kind not in "iuf":
        raise InvalidNodeError("its trip count must be a number")
    count = math.inf if trip_count is None else trip_count.item()
    if len(body.inputs) != 2 + len(carried):
        raise InvalidNodeError(f"its body takes {len(body.inputs)} inputs, not {2 + len(carried)}")
    counter_type, condition_type = body.input_types[:2]
    keep_going = as_declared(np.array(True) if condition is None else condition, condition_type)
    if keep_going.item() and not can_stop(body):
        if trip_count is None:
            raise InvalidNodeError("it has no trip count and its condition never changes, so it would never end")
        _check_iterations(context, trip_count.item())

    # The body returns its condition, then the carried values, and then the scan outputs.
    first_scan = 1 + len(carried)
    state = list(carried)
    scans: list[list[Array]] = [[] for _ in body.outputs[first_scan:]]
    max_iterations = LOOP_ITERATIONS.value
    iteration = 0
    while keep_going.item() and iteration < count:
        if context.iterations[context.call] >= max_iterations:
            _check_iterations(context, 1)
        context.iterations[context.call] += 1
        counter = as_declared(np.array(iteration, np.int64), counter_type)
        results = context.run(body, [counter, keep_going, *state])
        keep_going = results[0]
        state = results[1:first_scan]
        for items, item in zip(scans, results[first_scan:], strict=True):
            items.append(item)
        iteration += 1
    stacked = [_stack(body, index, items) for index, items in enumerate(scans, first_scan)]
    return *state, *stacked


declare_dispute(
    "Loop",
    case="a body that declares its counter or its condition with a rank of 1",
    standard="passes scalars",
    onnx_runtime="passes vectors of one element",
    follows=Authority.ONNX_RUNTIME,
)
declare_dispute(
    "Loop",
    case="a Loop without a condition among its inputs",
    standard="ignores the condition that the body returns",
    onnx_runtime="stops when that is false",
    follows=Authority.ONNX_RUNTIME,
)
declare_dispute(
    "Loop",
    case="the scan outputs of no iterations",
    standard="leaves their shapes open",
    onnx_runtime="takes the body's declared or inferred shapes, with 0 for each dynamic size",
    follows=Authority.ONNX_RUNTIME,
)


def can_stop(body: Program) -> bool:
    """Whether the body's condition can ever differ from the true one that it was given."""
    condition = body.outputs[0]
    for call in reversed(body.calls):
        if call.op == "Identity" and call.outputs == (condition,):
            condition = call.inputs[0]
    is_passed_through = condition == body.inputs[1]
    is_always_true = condition in body.constants and body.constants[condition].all()
    return not (is_passed_through or is_always_true)


def _check_iterations(context: Context, more: int) -> None:
    """Refuses `more` iterations if they would take the loop over its limit for one run."""
    total = context.iterations[context.call] + more
    LOOP_ITERATIONS.check(total, f"The iterations of {context.call.describe()} would reach")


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

    state_count = len(operands) - num_scan_inputs
    state = list(operands[:state_count])
    scanned = []
    for index, x in enumerate(operands[state_count:]):
        slices = np.moveaxis(x, setting(scan_input_axes, index), 0)
        scanned.append(slices[::-1] if setting(scan_input_directions, index) else slices)

    scans: list[list[Array]] = [[] for _ in body.outputs[state_count:]]
    for current in zip(*scanned, strict=True):
        results = context.run(body, [*state, *map(np.asarray, current)])
        state = results[:state_count]
        for items, item in zip(scans, results[state_count:], strict=True):
            items.append(item)

    stacked = []
    for index, items in enumerate(scans):
        if setting(scan_output_directions, index):
            items.reverse()
        stacked.append(_stack(body, state_count + index, items, setting(scan_output_axes, index)))
    return *state, *stacked


@_control_flow("Scan", since=8)
def scan_8(
    lengths: Array | None,
    *operands: Array,
    body: Program,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
    context: Context,
) -> tuple[Array, ...]:
    """Scan in opset 8, which has a batch axis in front, and pads shorter sequences with zeros."""
    state_count = len(operands) - num_scan_inputs
    batch, longest = operands[-1].shape[:2]
    rows = []
    for index in range(batch):
        length = longest if lengths is None else int(lengths[index])
        state = [x[index, ...] for x in operands[:state_count]]
        scanned = [x[index, :length] for x in operands[state_count:]]
        results = scan(
            *state,
            *scanned,
            body=body,
            num_scan_inputs=num_scan_inputs,
            scan_input_directions=directions,
            context=context,
        )
        padded = [np.pad(x, [(0, longest - length), *[(0, 0)] * (x.ndim - 1)]) for x in results[state_count:]]
        rows.append([*results[:state_count], *padded])
    return tuple(np.stack(column) for column in zip(*rows, strict=True))


@_control_flow("SequenceMap")
def sequence_map(items: list[Array], *others: Value, body: Program, context: Context) -> tuple[list[Array], ...]:
    rows = []
    for index, item in enumerate(items):
        extra_inputs = [other[index] if isinstance(other, list) else other for other in others]
        rows.append(context.run(body, [item, *extra_inputs]))
    return tuple([row[index] for row in rows] for index in range(len(body.outputs)))
