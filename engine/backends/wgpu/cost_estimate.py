"""Estimates a run's cost without running it: its FLOPs, its dispatches, and the nodes that would fall back."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from onnxscope.engine.backends.wgpu.control_flow_cost import (
    NO_COST,
    NOT_REACHED,
    UNSIZED,
    ControlFlowCosts,
    Outcome,
    Tally,
)
from onnxscope.engine.backends.wgpu.known_values import MAX_ELEMENTS_COMPUTED, KnownValues, UnknownValueError
from onnxscope.engine.backends.wgpu.qdq import runnable
from onnxscope.engine.gpu.builder import Dispatch, NotOnGpu, Symbol
from onnxscope.engine.gpu.capabilities import Capabilities
from onnxscope.engine.gpu.lowering import lower, why_never_on_gpu
from onnxscope.engine.gpu.shaders import Shader
from onnxscope.engine.gpu.tensors import Tensor
from onnxscope.engine.graph.shapes import Facts
from onnxscope.engine.graph.values import Array
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.ops.common import is_float
from onnxscope.engine.ops.cost import flops_of
from onnxscope.engine.ops.interpreter import implementation_of, unsupported_nodes
from onnxscope.engine.ops.node_errors import node_error_context
from onnxscope.engine.ops.program import Call, Program, tensors_in
from onnxscope.engine.records.backends import AdapterInfo, CostEstimate, NodeCost, NodeProblem
from onnxscope.engine.records.errors import suppress_expected_errors


def estimate_program_cost(
    program: Program, feeds: Feeds, facts: Facts, capabilities: Capabilities, adapter: AdapterInfo | None, by_node: bool
) -> CostEstimate:
    """Lowers each node on shapes alone, and counts what it would do.

    `facts` are the inferred shapes for these feeds. They stand in where nothing else tells a node's results.
    """
    estimator = _Estimator(facts, capabilities)
    arguments = [estimator.values.variable(x, name) for name, x in zip(program.inputs, feeds.values, strict=True)]
    tally = estimator.run({}, program, arguments).tally
    # A node in a loop may have had known shapes in some iterations only.
    costs = {name: replace(cost, partial=True) if name in tally.unsized else cost for name, cost in tally.costs.items()}
    uncounted = tally.unsized | {name for name, cost in costs.items() if cost.partial}
    fallbacks = tuple(
        NodeProblem(call.name, call.op, str(obstacle))
        for call, obstacle in estimator.obstacles.items()
        if obstacle is not None and not call.bodies and implementation_of(call)
    )
    result = CostEstimate(
        adapter=adapter,
        flops=tally.flops,
        fallbacks=fallbacks,
        unsupported=tuple(unsupported_nodes(program)),
        unsized_nodes=len(uncounted),
        assumed_branches=tuple(sorted(tally.assumed_branches)),
    )
    if not by_node:
        return result
    return replace(result, costs=costs, shaders=tuple(each.source() for each in estimator.shaders))


class _Estimator:
    """Follows a program's tensors from call to call, as the planner would."""

    def __init__(self, facts: Facts, capabilities: Capabilities) -> None:
        self.obstacles: dict[Call, NotOnGpu | None] = {}  # what keeps each call off the GPU
        self.shaders: dict[Shader, int] = {}  # numbered in order of first use
        self.values = KnownValues()
        self._facts = facts
        self._capabilities = capabilities
        self._control_flow = ControlFlowCosts(self.values)
        self._precomputed: dict[Program, Program] = {}

    def run(self, outer: Mapping[str, Symbol], program: Program, arguments: Sequence[Symbol]) -> Outcome:
        """The cost of one run of a graph or a subgraph. `outer` holds the values of the graphs around it."""
        if program not in self._precomputed:
            self._precomputed[program] = runnable(program, partial(_stand_ins, self._facts))
        remaining = self._precomputed[program]
        arriving = {name: outer.get(name, UNSIZED) for name in program.captures}
        arriving |= zip(program.inputs, arguments, strict=True)
        scope = {name: self._passed_on(symbol) for name, symbol in arriving.items()}
        scope |= {name: Tensor.of(array) for name, array in remaining.constants.items()}
        # The nodes that depend on no input are computed before a run, and cost it nothing. Nor do fused ones.
        folded = set(program.calls).difference(remaining.calls)
        tally = Tally({call.name: NO_COST for call in program.calls if call in folded})
        for call in remaining.calls:
            operands = [scope.get(name, UNSIZED) if name else None for name in call.inputs]
            if call.bodies:
                results = self._add_control_flow(call, operands, scope, tally)
            else:
                results = self._add_call(call, operands, tally)
            scope |= zip(call.outputs, results, strict=True)
        return Outcome(tally, [self._passed_on(scope.get(name, UNSIZED)) for name in program.outputs])

    def _passed_on(self, symbol: Symbol) -> Symbol:
        return symbol if symbol is UNSIZED else self.values.passed_on(symbol)

    def _add_control_flow(
        self, call: Call, operands: list[Symbol], scope: Mapping[str, Symbol], tally: Tally
    ) -> list[Symbol]:
        """Enters the cost of the call's subgraphs into the tally, and returns its results."""
        outcome = None
        if implementation_of(call):
            with suppress_expected_errors(), node_error_context(call, [x for x in operands if x is not UNSIZED]):
                outcome = self._control_flow.follow(call, operands, partial(self.run, scope))
        inner = [each for body in call.bodies for each in body.all_calls()]
        if outcome is None:
            outcome = Outcome(Tally(unsized={each.name for each in inner}), [])
        for each in inner:
            if outcome.tally.costs.get(each.name, NOT_REACHED) == NOT_REACHED:
                self.obstacles.setdefault(each, why_never_on_gpu(each))
        tally.add(outcome.tally)
        tally.costs.setdefault(call.name, NO_COST)
        return self._with_facts(call, outcome.results)

    def _add_call(self, call: Call, operands: list[Symbol], tally: Tally) -> list[Symbol]:
        """Enters the call's cost into the tally, and returns its results."""
        self.obstacles.setdefault(call, why_never_on_gpu(call))
        if any(each is UNSIZED for each in operands):
            tally.unsized.add(call.name)
            return self._with_facts(call, [])
        lowered = self._lower(call, operands) if implementation_of(call) else None
        results, dispatches = lowered or (self._results_on_cpu(call, operands), [])
        if not implementation_of(call) or any(each is UNSIZED for each in results):
            tally.unsized.add(call.name)
            return results
        self.values.compute_if_small(call, operands, results)
        is_free = lowered is not None and not dispatches
        tally.costs[call.name] = NO_COST if is_free else self._cost(call, operands, results, dispatches)
        return results

    def _lower(self, call: Call, operands: list[Symbol]) -> tuple[list[Symbol], list[Dispatch]] | None:
        try:
            lowered = lower(call, operands, self._capabilities, self.values.read)
        except NotOnGpu as obstacle:
            self.obstacles[call] = obstacle.with_traceback(None)
            return None
        except UnknownValueError:
            return None
        self.obstacles[call] = None
        return lowered

    def _results_on_cpu(self, call: Call, operands: list[Symbol]) -> list[Symbol]:
        results = None
        with suppress_expected_errors():
            results = self.values.results_of(call, operands)
        return self._with_facts(call, results or [])

    def _with_facts(self, call: Call, results: Sequence[Symbol]) -> list[Symbol]:
        """A symbol for each of the call's outputs: the one given, or else an inferred one, or else UNSIZED."""
        completed = []
        for index, name in enumerate(call.outputs):
            if index < len(results) and results[index] is not UNSIZED:
                completed.append(results[index])
            elif name:
                completed.append(_inferred(self._facts, name) or UNSIZED)
            else:
                completed.append(None)
        return completed

    def _cost(self, call: Call, operands: list[Symbol], results: list[Symbol], dispatches: list[Dispatch]) -> NodeCost:
        flops = flops_of(call, self.values.with_contents(operands), results)
        result_bytes = sum(each.size * each.dtype.itemsize for each in tensors_in(results))
        shaders = [self.shaders.setdefault(each.shader, len(self.shaders)) for each in dispatches]
        return NodeCost(flops, result_bytes, len(dispatches), tuple(dict.fromkeys(shaders)), flops_per_call=flops)


def _stand_ins(facts: Facts, call: Call) -> list[Array] | None:
    """Zeros that take no memory, for large weights that come from others. Counting needs only their shapes."""
    results = [result for name in call.outputs if (result := _inferred(facts, name)) is not None]
    all_large = all(is_float(each.dtype) and each.size > MAX_ELEMENTS_COMPUTED for each in results)
    if len(results) < len(call.outputs) or not all_large:
        return None
    return [np.broadcast_to(np.zeros((), each.dtype), each.shape) for each in results]


def _inferred(facts: Facts, name: str) -> Tensor | None:
    """A tensor of the inferred type and shape, if both are fully known."""
    fact = facts.get(name)
    if fact is None or fact.likely_shape is None or fact.dtype is None:
        return None
    sizes = tuple(dim for dim in fact.likely_shape if isinstance(dim, int))
    return Tensor.new(sizes, fact.dtype) if len(sizes) == len(fact.likely_shape) else None
