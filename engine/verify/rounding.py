"""Tells whether a difference could come from rounding alone, as it can in a model that amplifies tiny errors."""

from collections.abc import Callable, Sequence

import ml_dtypes
import numpy as np

from onnxscope.engine.ops.common import is_float
from onnxscope.engine.ops.interpreter import Interpreter
from onnxscope.engine.ops.operators import Trait
from onnxscope.engine.ops.program import Call, Program, Value
from onnxscope.engine.records.errors import ModelError
from onnxscope.engine.records.steps import OutputError
from onnxscope.engine.verify.cases import Case
from onnxscope.engine.verify.metrics import compare_all, named_arrays
from onnxscope.engine.verify.packing import Packing


def is_within_rounding(original: Program, case: Case, failing: Sequence[OutputError], packing: Packing) -> bool:
    """Whether noise in the last places of every node's result moves each of these outputs about as far."""
    if case.forced or any(each.wrong_shape for each in failing):
        return False
    try:
        noisy = Interpreter(case.feeds.seed).run(original, case.feeds.values, observer=_rounding_noise())
    except ModelError:
        return False
    errors = compare_all(named_arrays(original.outputs, noisy), case.expected, 0, packing)
    drift = {each.name: each.error for each in errors}
    return all(drift.get(each.name, 0) > max(each.tolerance, min(each.error, 1) / 4) for each in failing)


def _rounding_noise() -> Callable[[Call, list[Value]], list[Value]]:
    """Moves the result of each computing node by a few units in its last place."""
    random = np.random.default_rng(0)

    def disturb(call: Call, value: Value) -> Value:
        if not isinstance(value, np.ndarray) or not is_float(value.dtype) or value.itemsize < 2:
            return value
        if call.operator.has(Trait.DATA_MOVEMENT):
            return value
        size = float(ml_dtypes.finfo(value.dtype).eps) * (1 if value.itemsize == 2 else 4)
        return np.asarray(value * (1 + random.uniform(-size, size, value.shape))).astype(value.dtype)

    return lambda call, results: [disturb(call, value) for value in results]
