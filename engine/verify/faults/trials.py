"""Runs one part on the runtime under test and on the reference, and judges the difference."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.common import is_float
from onnxscope.engine.ops.operators import Trait
from onnxscope.engine.ops.program import Value
from onnxscope.engine.records.errors import ModelError, UnsupportedError
from onnxscope.engine.records.faults import Cause
from onnxscope.engine.records.steps import OutputError
from onnxscope.engine.verify.faults.parts import Nodes, Part, Scope
from onnxscope.engine.verify.faults.runner import Breakdown, Runner
from onnxscope.engine.verify.metrics import (
    FLOAT16_TOLERANCE,
    QUANTIZED_TOLERANCE,
    compare,
    default_tolerance,
    named_arrays,
)

# Attention masks add this or less to the scores that they hide.
MASKED_BELOW = -1e4
# A part that quantizes no more often than this is off by a few steps of 1/255 at most.
_FEW_QUANTIZATIONS = 3
_FEW_STEPS = 2e-2
# An error under this share of the tolerance is plain rounding, and no trace of a fault.
_NEGLIGIBLE = 0.01


@dataclass(frozen=True)
class Outcome:
    """How a part did. One that could not be tested has neither an error nor a breakdown."""

    fails: bool = False  # in the way that the whole model does
    worst: OutputError | None = None
    breakdown: Breakdown | None = None

    @property
    def error(self) -> float:
        """The worst output's error. It is infinite where there is none, so that nothing rules the part out."""
        return math.inf if self.worst is None else self.worst.error

    @property
    def severity(self) -> tuple[bool, float]:
        return self.fails, self.error

    @property
    def passes(self) -> bool:
        return self.worst is not None and self.worst.passed

    @property
    def is_negligible(self) -> bool:
        return self.worst is not None and self.worst.error <= _NEGLIGIBLE * self.worst.tolerance


@dataclass(frozen=True)
class Trial:
    """An outcome with the part and its results, which are too large to keep for every part."""

    outcome: Outcome
    part: Part | None = None
    expected: Mapping[str, Array] = field(default_factory=dict)
    got: Mapping[str, Array] = field(default_factory=dict)


@dataclass
class Tester:
    """Tests parts for the symptom that the whole model shows, until time runs out."""

    under_test: Runner
    symptom: Cause | None  # ERROR or CRASH, or None for wrong values
    tolerance: float  # of the whole model
    is_tolerance_given: bool  # by the user, so that it holds for every part
    in_float16: bool  # whether the runtime under test computes float32 models in float16
    deadline: float  # on the monotonic clock
    ran_out_of_time: bool = False

    def without_deadline(self) -> "Tester":
        return replace(self, deadline=math.inf)

    def trial(
        self,
        scope: Scope,
        nodes: Nodes,
        outputs: Sequence[ir.Value] | None = None,
        replaced: Mapping[ir.Value, Value] | None = None,
    ) -> Trial:
        """Runs the nodes on both sides, by default with only the outputs that the rest of the model needs."""
        if time.monotonic() > self.deadline:
            self.ran_out_of_time = True
            return Trial(Outcome())
        try:
            part = scope.cut(nodes, scope.cutter.outputs_of(nodes) if outputs is None else outputs, replaced)
            right = scope.reference.run(part.program, part.arguments, scope.seed)
        except (ModelError, UnsupportedError):
            return Trial(Outcome())
        if not replaced:
            scope.remember(part, right)
        expected = named_arrays(part.program.outputs, right)
        results = self.under_test.attempt(part.program, part.arguments, scope.seed)
        if isinstance(results, Breakdown):
            return Trial(Outcome(results.cause is self.symptom, breakdown=results), part, expected)
        got = named_arrays(part.program.outputs, results)
        worst = self.worst_error(part, got, expected)
        return Trial(Outcome(self.symptom is None and not worst.passed, worst), part, expected, got)

    def worst_error(self, part: Part, got: Mapping[str, Array], expected: Mapping[str, Array]) -> OutputError:
        tolerance = self.tolerance_for(part)
        # Integers that were rounded from floats differ by a step here and there, and so do their sums.
        has_rounded_integers = _quantizations(part) > 0 and any(map(_holds_floats, part.arguments))
        errors = [
            _compare(name, got.get(name), expected.get(name), tolerance, has_rounded_integers)
            for name in {**expected, **got}
        ]
        nothing_compared = OutputError("", 0.0, 0.0, 1.0, tolerance)
        return max(errors, key=lambda error: (not error.passed, error.error), default=nothing_compared)

    def tolerance_for(self, part: Part) -> float:
        """The tolerance for the part's own types, so that a float32 node of a quantized model is held strictly."""
        if self.is_tolerance_given:
            return self.tolerance
        tolerance = default_tolerance(part.program, part.arguments)
        if tolerance == QUANTIZED_TOLERANCE and _quantizations(part) <= _FEW_QUANTIZATIONS:
            tolerance = _FEW_STEPS
        return max(tolerance, FLOAT16_TOLERANCE) if self.in_float16 else tolerance


def _quantizations(part: Part) -> int:
    return sum(1 for call in part.program.all_calls() if call.operator.has(Trait.QUANTIZED))


def _holds_floats(value: Value) -> bool:
    return isinstance(value, np.ndarray) and is_float(value.dtype) and value.size > 1


def _compare(
    name: str, got: Array | None, want: Array | None, tolerance: float, has_rounded_integers: bool
) -> OutputError:
    """Compares a tensor from the inside of a model, which may be quantized or masked."""
    error = compare(name, got, want, tolerance)
    if got is None or want is None or error.problem:
        return error
    if is_float(want.dtype):
        # Beside a mask's huge values, any error in the others would look like none.
        visible = want > MASKED_BELOW
        if visible.all():
            return error
        return max(error, compare(name, got[visible], want[visible], tolerance), key=lambda each: each.error)
    if want.dtype.kind in "iu" and want.itemsize == 1:
        largest_step = np.abs(got.astype(np.int16) - want).max(initial=0)
        return replace(error, error=error.error if largest_step > 1 else 0.0, tolerance=tolerance)
    if want.dtype.kind in "iu" and has_rounded_integers:
        return replace(error, tolerance=tolerance)
    return error
