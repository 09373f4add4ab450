"""Decides how one node reaches the GPU: worked out on the host, by its kernel, or through simpler operators."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn

import numpy as np

import onnxscope.engine.gpu.kernels  # noqa: F401
from onnxscope.engine.gpu.builder import KERNELS, WHY_RANDOM_ON_CPU, Builder, Derive, Dispatch, NotOnGpu, Offers, Symbol
from onnxscope.engine.gpu.capabilities import WHOLE_OPERATOR, Capabilities
from onnxscope.engine.gpu.tensors import Tensor
from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.interpreter import Interpreter, is_random
from onnxscope.engine.ops.node_errors import node_error_context
from onnxscope.engine.ops.operators import Trait
from onnxscope.engine.ops.program import Call, map_tensors, tensors_in
from onnxscope.engine.ops.registry import OPERATORS
from onnxscope.engine.ops.standard_bodies import function_body, has_function_body
from onnxscope.engine.records.profile import FallbackCause

_MAX_SHAPE_ARITHMETIC = 2**16


def lower(
    call: Call,
    operands: Sequence[Symbol],
    capabilities: Capabilities,
    read: Callable[[Tensor], Array],
    derive: Derive | None = None,
) -> tuple[list[Symbol], list[Dispatch]]:
    """The call's results and the dispatches that compute them. Raises NotOnGpu.

    Without `derive`, what the host would compute in each run becomes a constant, from the values that `read` gives.
    """
    builder = Builder(call, capabilities, read, _lower, derive)
    return _build(builder, operands), builder.dispatches


def lower_with_offers(
    call: Call, operands: Sequence[Symbol], capabilities: Capabilities
) -> tuple[list[Dispatch], Offers]:
    """The call's dispatches, and the choices that its kernels offer. Both are empty if shapes alone do not tell."""
    builder = Builder(call, capabilities, _refuse_to_read, _lower)
    try:
        _build(builder, operands)
    except NotOnGpu:
        return [], {}
    return builder.dispatches, builder.offers


def _refuse_to_read(_: Tensor) -> NoReturn:
    raise NotOnGpu(FallbackCause.DATA_DEPENDENT_SHAPE, "its plan depends on values")


def _build(builder: Builder, operands: Sequence[Symbol]) -> list[Symbol]:
    """Lowers the builder's call, and returns its results."""
    call = builder.call
    with node_error_context(call, operands), np.errstate(all="ignore"):
        if _is_heavy_host_work(call, operands):
            with suppress(NotOnGpu):
                return _lower_to_dispatches(builder, call, operands)
            builder.dispatches.clear()
        return builder.lower(call, operands)


def _is_heavy_host_work(call: Call, operands: Sequence[Symbol]) -> bool:
    """Whether the call's operands are all known, but so large that it should run on the GPU anyway.

    Real arithmetic on values that come from shapes, such as building a mask, belongs in the profile.
    """
    tensors = list(tensors_in(list(operands)))
    if call.operator.has(Trait.DATA_MOVEMENT) or any(tensor.constant is None for tensor in tensors):
        return False
    return math.prod(tensor.size for tensor in tensors) > _MAX_SHAPE_ARITHMETIC


def why_never_on_gpu(call: Call) -> NotOnGpu | None:
    """What keeps the call off the GPU whatever its inputs are, if anything does."""
    if call.bodies:
        return NotOnGpu(
            FallbackCause.CONTROL_FLOW, "the host steers control flow; the nodes inside are placed one by one"
        )
    if (entry := KERNELS.find(call)) is not None:
        unknown = entry.unknown_attribute(call)
        if unknown is None:
            return None
        return NotOnGpu(FallbackCause.UNSUPPORTED_ARGUMENT, f"its kernel lacks the attribute '{unknown}'")
    if is_random(call):
        return NotOnGpu(FallbackCause.RANDOM, WHY_RANDOM_ON_CPU)
    entry = OPERATORS.find(call)
    is_composite = entry is not None and entry.composite and entry.unknown_attribute(call) is None
    if is_composite or has_function_body(call):
        return None
    return NotOnGpu(FallbackCause.NO_KERNEL, f"there is no GPU kernel for {call.op}")


def _lower(k: Builder, call: Call, operands: Sequence[Symbol]) -> list[Symbol]:
    known = all(tensor.constant is not None for tensor in tensors_in(list(operands)))
    if known and not call.bodies and not is_random(call):
        return _fold(call, operands)
    return _lower_to_dispatches(k, call, operands)


def _lower_to_dispatches(k: Builder, call: Call, operands: Sequence[Symbol]) -> list[Symbol]:
    """Lowers a call by its kernel, or else by its composite definition, or else by its function body."""
    if (obstacle := why_never_on_gpu(call)) is not None:
        raise obstacle
    if (WHOLE_OPERATOR, call.op) in k.capabilities.avoided:
        raise NotOnGpu(FallbackCause.PRECISION, f"the kernel for {call.op} gives wrong results on this driver")
    if (entry := KERNELS.find(call)) is not None:
        returned = entry.function(k, *operands, **call.attributes)
    elif (entry := OPERATORS.find(call)) is not None and entry.composite:
        returned = entry.function(*operands, context=k, **call.attributes)
    else:
        returned = _lower_function_body(k, call, operands)
    results = list(returned) if isinstance(returned, tuple) else [returned]
    if len(results) < len(call.outputs):
        raise NotOnGpu(FallbackCause.UNSUPPORTED_ARGUMENT, f"its kernel lacks output {len(results)}")
    return results[: len(call.outputs)]


def _fold(call: Call, operands: Sequence[Symbol]) -> list[Symbol]:
    """Computes a call whose operands are all known on the host, while planning."""
    pairs = zip(call.inputs, operands, strict=True)
    scope = {name: map_tensors(operand, lambda tensor: tensor.constant) for name, operand in pairs}
    return [map_tensors(result, Tensor.of) for result in Interpreter().evaluate(call, scope)]


def _lower_function_body(k: Builder, call: Call, operands: Sequence[Symbol]) -> tuple[Symbol, ...]:
    """Lowers an operator through the function body that the ONNX standard defines for it."""
    body = function_body(call, operands)
    if body is None:
        raise NotOnGpu(FallbackCause.NO_KERNEL, f"there is no GPU kernel for {call.op}")
    scope: dict[str, Symbol] = {name: Tensor.of(array) for name, array in body.constants.items()}
    scope |= zip(call.inputs, operands, strict=True)
    for inner in body.calls:
        results = k.lower(inner, [scope[name] if name else None for name in inner.inputs])
        scope |= zip(inner.outputs, results, strict=True)
    return tuple(scope[name] if name else None for name in body.outputs)
