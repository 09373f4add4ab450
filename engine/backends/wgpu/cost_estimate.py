"""Estimates a run's cost without running it: its FLOPs, its dispatches, and the nodes that would fall back."""

from dataclasses import replace
from functools import partial

import numpy as np

from onnxscope.engine.backends.wgpu.planner import symbol_like
from onnxscope.engine.gpu.builder import Dispatch, NotOnGpu, Symbol
from onnxscope.engine.gpu.capabilities import Capabilities
from onnxscope.engine.gpu.lowering import lower, why_never_on_gpu
from onnxscope.engine.gpu.shaders import Shader
from onnxscope.engine.gpu.tensors import Storage, Tensor
from onnxscope.engine.graph.shapes import Facts
from onnxscope.engine.graph.values import Array
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.ops.common import is_float
from onnxscope.engine.ops.cost import flops_of
from onnxscope.engine.ops.interpreter import implementation_of, unsupported_nodes
from onnxscope.engine.ops.precompute import precompute
from onnxscope.engine.ops.program import Call, Program, tensors_in
from onnxscope.engine.records.backends import AdapterInfo, CostEstimate, NodeCost, NodeProblem

_MAX_ELEMENTS_COMPUTED = 2**16


class _Unknown(Exception):
    """Only a run can tell this value."""


def estimate_program_cost(
    program: Program, feeds: Feeds, facts: Facts, capabilities: Capabilities, adapter: AdapterInfo | None, by_node: bool
) -> CostEstimate:
    """Lowers each node on shapes alone, and counts what it would do.

    `facts` are the inferred shapes for these feeds. They stand in for the results of nodes that are not lowered.
    """
    # The nodes that depend on no input are computed before a run, and cost it nothing.
    costs = dict.fromkeys((call.name for call in program.calls), NodeCost(0, 0, 0))
    program = precompute(program, partial(_stand_ins, facts))
    estimator = _Estimator(program, feeds, facts, capabilities)
    unsized = 0
    for call in program.calls:
        inner = [each for body in call.bodies for each in body.all_calls()]
        unsized += len(inner)
        for each in (call, *inner):
            estimator.obstacles[each] = why_never_on_gpu(each)
        cost = estimator.add(call)
        if cost is None:
            del costs[call.name]
            unsized += 1
        else:
            costs[call.name] = cost
    fallbacks = tuple(
        NodeProblem(call.name, call.op, str(obstacle))
        for call, obstacle in estimator.obstacles.items()
        if obstacle is not None and not call.bodies and implementation_of(call)
    )
    flops = sum(cost.flops for cost in costs.values())
    result = CostEstimate(adapter, flops, fallbacks, tuple(unsupported_nodes(program)), unsized)
    if not by_node:
        return result
    return replace(result, costs=costs, shaders=tuple(each.source() for each in estimator.shaders))


class _Estimator:
    """Follows a program's tensors from call to call, as the planner would."""

    def __init__(self, program: Program, feeds: Feeds, facts: Facts, capabilities: Capabilities) -> None:
        self.obstacles: dict[Call, NotOnGpu | None] = {}  # what keeps each call off the GPU
        self.shaders: dict[Shader, int] = {}  # numbered in order of first use
        self._facts = facts
        self._capabilities = capabilities
        self._scope: dict[str, Symbol] = {name: Tensor.of(array) for name, array in program.constants.items()}
        self._given: dict[Storage, Array] = {}
        for name, value in zip(program.inputs, feeds.values, strict=True):
            self._scope[name] = symbol_like(value, name)
            if isinstance(value, np.ndarray):
                self._given[self._scope[name].storage] = value

    def add(self, call: Call) -> NodeCost | None:
        """The next call's cost, or None if the sizes of its operands or its results are unknown."""
        sized = all(name in self._scope for name in call.reads)
        operands = [self._scope.get(name) if name else None for name in call.inputs]
        lowered = self._lower(call, operands) if sized and implementation_of(call) else None
        if lowered is not None:
            results, dispatches = lowered
            self._scope |= zip(call.outputs, results, strict=True)
            return self._cost(call, operands, results, dispatches) if dispatches else NodeCost(0, 0, 0)
        results = [_inferred(self._facts, name) for name in call.outputs]
        if any(result is None for name, result in zip(call.outputs, results, strict=True) if name):
            return None
        self._scope |= zip(call.outputs, results, strict=True)
        return self._cost(call, operands, results, []) if sized else None

    def _lower(self, call: Call, operands: list[Symbol]) -> tuple[list[Symbol], list[Dispatch]] | None:
        try:
            lowered = lower(call, operands, self._capabilities, self._read)
        except NotOnGpu as obstacle:
            self.obstacles[call] = obstacle.with_traceback(None)
            return None
        except _Unknown:
            return None
        self.obstacles[call] = None
        return lowered

    def _read(self, tensor: Tensor) -> Array:
        if tensor.storage not in self._given:
            raise _Unknown
        return self._given[tensor.storage].reshape(tensor.shape)

    def _cost(self, call: Call, operands: list[Symbol], results: list[Symbol], dispatches: list[Dispatch]) -> NodeCost:
        flops = flops_of(call, operands, results) if implementation_of(call) else 0
        result_bytes = sum(each.size * each.dtype.itemsize for each in tensors_in(results))
        shaders = [self.shaders.setdefault(each.shader, len(self.shaders)) for each in dispatches]
        return NodeCost(flops, result_bytes, len(dispatches), tuple(dict.fromkeys(shaders)))


def _stand_ins(facts: Facts, call: Call) -> list[Array] | None:
    """Zeros that take no memory, for large weights that come from others. Counting needs only their shapes."""
    results = [result for name in call.outputs if (result := _inferred(facts, name)) is not None]
    all_large = all(is_float(each.dtype) and each.size > _MAX_ELEMENTS_COMPUTED for each in results)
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
