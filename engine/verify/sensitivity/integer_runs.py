"""Makes the tensors between integer operators visible as floats, so that they can be paired with the reference's."""

from dataclasses import replace

import numpy as np

from onnxscope.engine.ops.program import Call, Program

# Where each operator has its result's scale, which the zero point follows. The other QLinear ones end with the two.
_SCALE_INPUTS = {"QLinearConv": 6, "QGemm": 7, "QLinearConcat": 0}
_OPSETS = {"": 13}


def with_float_results(program: Program) -> Program:
    """The program with each QLinear operator's result dequantized and quantized again, which changes no value."""
    calls: list[Call] = []
    for call in program.calls:
        parameters = _result_parameters(call, program)
        if parameters is None:
            calls.append(call)
            continue
        (result,) = call.outputs
        integers = f"{result}::integers"
        floats = f"{result}::floats"
        calls += [
            replace(call, outputs=(integers,)),
            Call(call.name, "DequantizeLinear", "", _OPSETS, (integers, *parameters), (floats,), {}, call.origins),
            Call(call.name, "QuantizeLinear", "", _OPSETS, (floats, *parameters), (result,), {}, ()),
        ]
    return replace(program, calls=tuple(calls))


def _result_parameters(call: Call, program: Program) -> tuple[str, ...] | None:
    """The names of the scale and the zero point of a call's 8-bit result, if both are single constants."""
    if call.op not in _SCALE_INPUTS and not call.op.startswith("QLinear"):
        return None
    start = _SCALE_INPUTS.get(call.op, len(call.inputs) - 2)
    names = call.inputs[start : start + 2]
    arrays = [program.constants[name] for name in names if name in program.constants]
    if len(arrays) != 2 or len(call.outputs) != 1 or any(array.size != 1 for array in arrays):
        return None
    scale, zero = arrays
    return names if scale.dtype == np.float32 and zero.dtype in (np.int8, np.uint8) else None
