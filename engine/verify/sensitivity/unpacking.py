"""Unpacks MatMulNBits' weights once. Each ablation would do so again, which takes far longer than its matmuls."""

from dataclasses import replace

import numpy as np

from onnxscope.engine.ops.microsoft.blocks import n_bit_weights
from onnxscope.engine.ops.program import Call, Program
from onnxscope.engine.ops.registry import MICROSOFT_DOMAIN
from onnxscope.engine.verify.sensitivity.deadline import Deadline

# Weights beyond this many unpacked bytes stay packed.
MAX_UNPACKED_BYTES = 2**31
_OPSETS = {"": 13}


def with_unpacked_weights(program: Program, deadline: Deadline) -> Program:
    """A program that computes the same, with a float32 MatMul for each MatMulNBits that there is room for."""
    calls = []
    constants = dict(program.constants)
    room = MAX_UNPACKED_BYTES
    for call in program.calls:
        size = _unpacked_bytes(call, program)
        if size is None or size > room:
            calls.append(call)
            continue
        deadline.check()
        room -= size
        source, packed, scales, zeros, groups, bias = (*call.inputs, "", "", "")[:6]
        sizes = {name: call.attributes[name] for name in ("K", "N", "block_size", "bits") if name in call.attributes}
        (result,) = call.outputs
        weight = f"{result}::weight"
        optional = constants.get(zeros), constants.get(groups)
        constants[weight] = n_bit_weights(constants[packed], constants[scales], *optional, **sizes).T
        product = f"{result}::product" if bias else result
        calls.append(Call(call.name, "MatMul", "", _OPSETS, (source, weight), (product,), {}, call.origins))
        if bias:
            calls.append(Call(call.name, "Add", "", _OPSETS, (product, bias), (result,), {}, call.origins))
    return replace(program, calls=tuple(calls), constants=constants)


def _unpacked_bytes(call: Call, program: Program) -> int | None:
    """The size of a MatMulNBits' weight in float32. None for other calls, and where it is no float32 constant."""
    if (call.domain, call.op) != (MICROSOFT_DOMAIN, "MatMulNBits") or call.attributes.get("weight_prepacked"):
        return None
    if any(name and name not in program.constants for name in call.inputs[1:]):
        return None
    if program.constants[call.inputs[2]].dtype != np.float32:
        return None
    return int(4 * call.attributes["K"] * call.attributes["N"])
