"""Adds up the cost of subgraphs: the branch that an If takes, and the iterations of a loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from onnxscope.engine.backends.wgpu.known_values import KnownValues
from onnxscope.engine.backends.wgpu.planner import symbol_like
from onnxscope.engine.gpu.builder import Symbol
from onnxscope.engine.gpu.tensors import INT64, Tensor
from onnxscope.engine.ops.program import Call, Program, map_tensors
from onnxscope.engine.records.backends import NodeCost
from onnxscope.engine.records.errors import suppress_expected_errors

# A loop whose iterations differ is followed one by one, until an estimate has gone through this many calls that way.
_MAX_CALLS_UNROLLED = 20_000
NO_COST = NodeCost(0, 0, 0)
NOT_REACHED = NodeCost(0, 0, 0, calls=0, flops_per_call=None)
# Stands for a value of which not even the shape is known. None is an empty optional.
UNSIZED = object()


@dataclass
class Tally:
    """The cost of some calls, by name. A call whose shapes are unknown has no entry."""

    costs: dict[str, NodeCost] = field(default_factory=dict)
    unsized: set[str] = field(default_factory=set)
    assumed_branches: set[str] = field(default_factory=set)  # the Ifs whose condition is unknown

    @property
    def flops(self) -> int:
        return sum(cost.flops for cost in self.costs.values())

    @property
    def is_exact(self) -> bool:
        return not (self.unsized or self.assumed_branches or any(cost.partial for cost in self.costs.values()))

    def add(self, other: "Tally", times: int = 1) -> None:
        """Adds another's work, done `times` times. Memory and dispatches stay those of one call."""
        for name, cost in other.costs.items():
            earlier = self.costs.get(name, NOT_REACHED)
            flops = earlier.flops + times * cost.flops
            calls = earlier.calls + times * cost.calls
            self.costs[name] = NodeCost(
                flops=flops,
                result_bytes=max(earlier.result_bytes, cost.result_bytes),
                dispatches=max(earlier.dispatches, cost.dispatches),
                shaders=tuple(dict.fromkeys((*earlier.shaders, *cost.shaders))),
                calls=calls,
                flops_per_call=flops // calls if calls else cost.flops_per_call,
                partial=earlier.partial or (cost.partial and times > 0),
            )
        if times:
            self.unsized |= other.unsized
            self.assumed_branches |= other.assumed_branches

    def mark_partial(self) -> None:
        self.costs = {name: replace(cost, partial=True) for name, cost in self.costs.items()}


@dataclass(frozen=True)
class Outcome:
    """The cost of running a subgraph or a node, with its results. Those may be UNSIZED."""

    tally: Tally
    results: list[Symbol]


RunBody = Callable[[Program, Sequence[Symbol]], Outcome]


class ControlFlowCosts:
    """Follows the nodes that have subgraphs, through one estimate."""

    def __init__(self, values: KnownValues) -> None:
        self._values = values
        self._calls_left = _MAX_CALLS_UNROLLED

    def follow(self, call: Call, operands: Sequence[Symbol], run: RunBody) -> Outcome | None:
        """The cost of the call's subgraphs, or None if it cannot be followed."""
        if call.domain:
            return None
        if call.op == "If":
            return self._branch(call, operands[0], run)
        if call.op == "Loop":
            return self._loop(call, operands, run)
        if any(each is UNSIZED for each in operands):
            return None
        if call.op == "Scan" and call.version >= 9:
            return self._scan(call, operands, run)
        if call.op == "SequenceMap":
            return self._sequence_map(call, operands, run)
        return None

    def _scalar(self, symbol: Symbol) -> int | None:
        content = self._values.content(symbol) if isinstance(symbol, Tensor) else None
        return None if content is None or content.size != 1 else int(content.item())

    def _branch(self, call: Call, condition: Symbol, run: RunBody) -> Outcome | None:
        """The branch that is taken, or else the larger one. The other's nodes run 0 times."""
        is_true = self._scalar(condition)
        taken = None if is_true is None else call.attributes["then_branch" if is_true else "else_branch"]
        outcomes = {}
        for body in call.bodies:
            if body is taken:
                outcomes[body] = run(body, [])
                continue
            # A branch that these inputs do not take need not fit their shapes.
            with suppress_expected_errors():
                outcomes[body] = run(body, [])
        if not outcomes:
            return None
        tally = Tally()
        if taken is None:
            taken = max(outcomes, key=lambda body: outcomes[body].tally.flops)
            tally.assumed_branches.add(call.name)
            # What is unknown in either branch could make it the larger one.
            tally.unsized.update(*(outcome.tally.unsized for outcome in outcomes.values()))
        for body, outcome in outcomes.items():
            tally.add(outcome.tally, times=1 if body is taken else 0)
        for body in call.bodies:
            _add_idle_calls(tally, body)
        return Outcome(tally, outcomes[taken].results)

    def _loop(self, call: Call, operands: Sequence[Symbol], run: RunBody) -> Outcome | None:
        body = call.attributes["body"]
        trip_count, condition = [*operands, None, None][:2]
        carried = list(operands[2:])
        if len(body.inputs) != 2 + len(carried):
            return None
        limit = np.inf if trip_count is None else self._scalar(trip_count)
        starts = 1 if condition is None else self._scalar(condition)
        first_scan = 1 + len(carried)

        # One iteration on unknown values stands for all, if it keeps their shapes and depends on none of them.
        unknown = [_without_content(each) for each in carried]
        general = run(body, [Tensor.new((), INT64), self._values.variable(np.array(True)), *unknown])
        is_steady = _shapes(general.results[1:first_scan]) == _shapes(carried)
        never_stops = self._scalar(general.results[0]) == 1
        is_exact = is_steady and never_stops and general.tally.is_exact
        tally = Tally()
        if starts == 0 or (limit is not None and limit <= 0):
            tally.add(general.tally, times=0)
            _add_idle_calls(tally, body)
            return Outcome(tally, [*carried, *(_stacked(each, 0) for each in general.results[first_scan:])])
        if starts and limit is not None:
            if is_exact and limit < np.inf:
                tally.add(general.tally, times=int(limit))
                return Outcome(tally, [*unknown, *(_stacked(x, int(limit)) for x in general.results[first_scan:])])
            results = self._unroll(body, limit, carried, run, tally)
            if results is not None:
                return Outcome(tally, results)
        if not tally.costs:
            tally.add(general.tally)
        tally.mark_partial()
        return Outcome(tally, unknown if is_steady else [])

    def _unroll(
        self, body: Program, limit: float, carried: list[Symbol], run: RunBody, tally: Tally
    ) -> list[Symbol] | None:
        """Adds one iteration after another to the tally. Returns the loop's results, if it gets to the end."""
        first_scan = 1 + len(carried)
        calls = 1 + sum(1 for _ in body.all_calls())
        iteration = 0
        while self._calls_left > 0:
            self._calls_left -= calls
            counter = self._values.variable(np.array(iteration, np.int64))
            outcome = run(body, [counter, self._values.variable(np.array(True)), *carried])
            tally.add(outcome.tally)
            carried = outcome.results[1:first_scan]
            goes_on = self._scalar(outcome.results[0])
            iteration += 1
            if iteration >= limit or goes_on == 0:
                return [*carried, *(_stacked(each, iteration) for each in outcome.results[first_scan:])]
            if goes_on is None:
                return None
        return None

    def _scan(self, call: Call, operands: Sequence[Symbol], run: RunBody) -> Outcome | None:
        body = call.attributes["body"]
        scanned_count = call.attributes.get("num_scan_inputs", 0)
        if not 0 < scanned_count <= len(operands) or len(body.inputs) != len(operands):
            return None
        state_count = len(operands) - scanned_count
        state = [_without_content(each) for each in operands[:state_count]]
        axes = call.attributes.get("scan_input_axes") or [0] * scanned_count
        slices = []
        for tensor, axis in zip(operands[state_count:], axes, strict=True):
            sizes = list(tensor.shape)
            length = sizes.pop(axis)
            slices.append(Tensor.new(tuple(sizes), tensor.dtype))
        outcome = run(body, [*state, *slices])
        tally = Tally()
        tally.add(outcome.tally, times=length)
        scans = outcome.results[state_count:]
        output_axes = call.attributes.get("scan_output_axes") or [0] * len(scans)
        stacked = [_stacked(each, length, axis) for each, axis in zip(scans, output_axes, strict=True)]
        return Outcome(tally, [*state, *stacked])

    def _sequence_map(self, call: Call, operands: Sequence[Symbol], run: RunBody) -> Outcome | None:
        body = call.attributes["body"]
        if len(body.inputs) != len(operands):
            return None
        tally = Tally()
        rows = []
        for index in range(len(operands[0])):
            outcome = run(body, [each[index] if isinstance(each, list) else each for each in operands])
            tally.add(outcome.tally)
            rows.append(outcome.results)
        _add_idle_calls(tally, body)
        columns = [[row[index] for row in rows] for index in range(len(body.outputs))]
        return Outcome(tally, [UNSIZED if UNSIZED in column else column for column in columns])


def _add_idle_calls(tally: Tally, body: Program) -> None:
    """Enters the calls that were not reached, and so cost nothing whatever their shapes."""
    for call in body.all_calls():
        if call.name not in tally.unsized:
            tally.costs.setdefault(call.name, NOT_REACHED)


def _without_content(symbol: Symbol) -> Symbol:
    return symbol if symbol is UNSIZED else symbol_like(symbol, "")


def _shapes(symbols: list[Symbol]) -> object:
    return map_tensors(symbols, lambda each: each if each is UNSIZED else each.shape)


def _stacked(item: Symbol, count: int, axis: int = 0) -> Symbol:
    """A scan output of `count` such items."""
    if not isinstance(item, Tensor):
        return UNSIZED
    sizes = list(item.shape)
    sizes.insert(axis % (item.ndim + 1), count)
    return Tensor.new(tuple(sizes), item.dtype)
