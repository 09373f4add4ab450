"""Counts a run's work and finds what would fall back, without running it."""

from dataclasses import replace
from functools import partial

import numpy as np

from onnxscope.engine.backends.wgpu.planner import symbol_like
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
from onnxscope.engine.ops.precompute import precompute
from onnxscope.engine.ops.program import Call, Program, tensors_in
from onnxscope.engine.records.backends import AdapterInfo, CostEstimate, NodeCost, NodeProblem

_MAX_ELEMENTS_COMPUTED = 2**16


class _Unknown(Exception):
    """Only a run can tell this value."""


def forecast(
    program: Program, feeds: Feeds, facts: Facts, capabilities: Capabilities, adapter: AdapterInfo | None, by_node: bool
) -> CostEstimate:
    """`facts` are the inferred shapes for these feeds. They stand in for the results of nodes that are not lowered."""
    costs = dict.fromkeys((call.name for call in program.calls), NodeCost(0, 0, 0))
    shaders: dict[Shader, int] = {}
    program = precompute(program, partial(_stand_ins, facts))
    scope: dict[str, Symbol] = {name: Tensor.of(array) for name, array in program.constants.items()}
    scope |= {name: symbol_like(value, name) for name, value in zip(program.inputs, feeds.values, strict=True)}
    pairs = zip(program.inputs, feeds.values, strict=True)
    given = {scope[name].storage: value for name, value in pairs if isinstance(value, np.ndarray)}

    def read(tensor: Tensor) -> Array:
        if tensor.storage not in given:
            raise _Unknown
        return given[tensor.storage].reshape(tensor.shape)

    unsized = 0
    reasons: dict[Call, str | None] = {}
    for call in program.calls:
        inner = [each for body in call.bodies for each in body.all_calls()]
        for each in (call, *inner):
            obstacle = why_never_on_gpu(each)
            reasons[each] = None if obstacle is None else str(obstacle)
        unsized += len(inner)
        sized, computes = all(name in scope for name in call.reads), True
        dispatches: list[Dispatch] = []
        operands = [scope.get(name) if name else None for name in call.inputs]
        results = [_inferred(facts, name) for name in call.outputs]
        complete = all(result is not None for name, result in zip(call.outputs, results, strict=True) if name)
        if sized and implementation_of(call):
            try:
                results, dispatches = lower(call, operands, capabilities, read)
                complete, computes, reasons[call] = True, bool(dispatches), None
            except NotOnGpu as reason:
                reasons[call] = str(reason)
            except _Unknown:
                pass
        if complete:
            scope |= zip(call.outputs, results, strict=True)
        if sized and complete:
            costs[call.name] = NodeCost(
                flops_of(call, operands, results) if computes and implementation_of(call) else 0,
                sum(each.size * each.dtype.itemsize for each in tensors_in(results)) if computes else 0,
                len(dispatches),
                tuple(dict.fromkeys(shaders.setdefault(each.shader, len(shaders)) for each in dispatches)),
            )
        else:
            del costs[call.name]
            unsized += 1
    fallbacks = tuple(
        NodeProblem(call.name, call.op, reason)
        for call, reason in reasons.items()
        if reason and not call.bodies and implementation_of(call)
    )
    flops = sum(cost.flops for cost in costs.values())
    result = CostEstimate(adapter, flops, fallbacks, tuple(unsupported_nodes(program)), unsized)
    return replace(result, costs=costs, shaders=tuple(each.source() for each in shaders)) if by_node else result


def _stand_ins(facts: Facts, call: Call) -> list[Array] | None:
    """Zeros that take no memory, for large weights that come from others. Counting needs only their shapes."""
    results = [result for name in call.outputs if (result := _inferred(facts, name)) is not None]
    if len(results) < len(call.outputs) or not all(
        is_float(each.dtype) and each.size > _MAX_ELEMENTS_COMPUTED for each in results
    ):
        return None
    return [np.broadcast_to(np.zeros((), each.dtype), each.shape) for each in results]


def _inferred(facts: Facts, name: str) -> Tensor | None:
    fact = facts.get(name)
    if fact is None or fact.likely_shape is None or fact.dtype is None:
        return None
    sizes = tuple(dim for dim in fact.likely_shape if isinstance(dim, int))
    return Tensor.new(sizes, fact.dtype) if len(sizes) == len(fact.likely_shape) else None
