"""Runs a converted piece with its own weights, but without rounding anything that it computes."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.common import HALF_TYPES, widened
from onnxscope.engine.ops.interpreter import Interpreter
from onnxscope.engine.ops.operators import Trait
from onnxscope.engine.ops.program import Call, Value
from onnxscope.engine.records.errors import UnsupportedError


class Unrounded(Interpreter):
    """An interpreter that computes in float32, and does not round where a node quantizes.

    Quantized activations stay floats here, so only operators that are defined on floats too can follow them.
    """

    def __init__(self, seed: int, *, keeps_ranges: bool) -> None:
        """A quantizer may drop a Clip and let the range do its work. Without `keeps_ranges`, only a Relu's is done."""
        super().__init__(seed)
        self._keeps_ranges = keeps_ranges

    def evaluate(self, call: Call, scope: Mapping[str, Value]) -> list[Value]:
        scope = {name: _widened(scope[name]) for name in call.reads}
        given: list[Value] = [*(scope.get(name) for name in call.inputs), None, None, None, None]
        x, second, third, fourth = given[:4]
        if call.op == "DynamicQuantizeLinear":
            return [x, np.ones((), np.float32), np.zeros((), np.float32)][: len(call.outputs)]
        if call.op == "QuantizeLinear" and second.size == 1:
            if third is not None and third.dtype.kind not in "iu":
                raise UnsupportedError(f"{call.describe()} quantizes to {third.dtype}.")
            limits = np.iinfo(np.uint8 if third is None else third.dtype)
            low = limits.min if self._keeps_ranges or _float(third) == limits.min else -np.inf
            high = limits.max if self._keeps_ranges else np.inf
            return [np.clip(x / second + _float(third), low, high).astype(np.float32)]
        if call.op == "DequantizeLinear" and x.dtype == np.float32 and second.size == 1:
            return [np.asarray((x - _float(third)) * second)]
        if call.op in ("MatMulInteger", "ConvInteger"):
            if third is not None and third.size > 1:
                raise UnsupportedError(f"{call.describe()} has a zero point for each row.")
            zero = _float(fourth)
            if call.op == "ConvInteger":
                zero = zero.reshape(-1, *[1] * (second.ndim - 1))
            operands = {"a": _float(x) - _float(third), "b": _float(second) - zero}
            return super().evaluate(replace(call, op=call.op.removesuffix("Integer"), inputs=("a", "b")), operands)
        # Our MatMulNBits never rounds its activations.
        if call.operator.has(Trait.QUANTIZED) and call.op != "MatMulNBits":
            raise UnsupportedError(f"{call.describe()} has no form without rounding.")
        results = super().evaluate(call, scope)
        if call.op == "Cast" and results[0].dtype in HALF_TYPES:
            return [x.astype(np.float32)]
        return results


def _widened(value: Value) -> Value:
    return widened(value) if isinstance(value, np.ndarray) else value


def _float(x: Array | None) -> Array:
    """An operand as float32. A zero point that is left out is 0."""
    return np.asarray(0 if x is None else x, np.float32)
