"""Checks a step, or a backend, against the reference NumPy run of the original."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import ml_dtypes
import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import Array
from onnxscope.engine.inputs.feeds import Feeds, at_other_shapes
from onnxscope.engine.ops.common import is_float
from onnxscope.engine.ops.interpreter import Interpreter, require_supported
from onnxscope.engine.ops.operators import Trait
from onnxscope.engine.ops.program import Call, Program, Value
from onnxscope.engine.records.errors import (
    InternalError,
    ModelError,
    OnnxscopeError,
    UnsupportedError,
    UsageError,
    suppress_expected_errors,
)
from onnxscope.engine.records.steps import OutputError, Verification
from onnxscope.engine.text.wording import format_shape, listed
from onnxscope.engine.verify.divergence import RunProgram, find_divergence, first_wrong_in_isolation
from onnxscope.engine.verify.metrics import FLOAT16_TOLERANCE, compare_all, default_tolerance, named_arrays


def run_reference(program: Program, feeds: Feeds) -> list[Value]:
    """Runs a program on the NumPy interpreter, whose results define what is right."""
    require_supported(program)
    return Interpreter(feeds.seed).run(program, feeds.values)


@dataclass(frozen=True)
class _Case:
    """One set of inputs, with the original's outputs for it."""

    feeds: Feeds
    expected: dict[str, Array]


class Verifier:
    """Checks programs against an original. It keeps the original's outputs, so each check costs one run per shape."""

    def __init__(
        self, model: ir.Model, original: Program, feeds: Feeds, tolerance: float | None = None, lossy: bool = False
    ) -> None:
        """Sets the reference and the tolerance. `lossy` raises the default to float16's."""
        if tolerance is not None and not 0 <= tolerance < math.inf:
            raise UsageError(f"The tolerance must be a number of at least 0, not {tolerance}.")
        self._model = model
        self._original = original
        self._feeds = feeds
        if tolerance is None:
            tolerance = default_tolerance(original, feeds.values)
            if lossy:
                tolerance = max(tolerance, FLOAT16_TOLERANCE)
        self._tolerance = tolerance

    def check(
        self, candidate: Program, run: RunProgram = run_reference, *, by_node: bool = False, frozen: bool = False
    ) -> Verification:
        """Runs a candidate, and compares its outputs with the original's.

        With `by_node`, the nodes at fault are looked for too. A `frozen` candidate takes only the first shapes.
        """
        if isinstance(self._cases, str):
            return Verification("unverified", self._feeds.generated, note=self._cases)
        result = Verification("passed", self._feeds.generated)
        cases = self._cases[:1] if frozen else self._cases
        for count, case in enumerate(cases, 1):
            try:
                errors = self._errors(candidate, run(candidate, case.feeds), case)
            except (ModelError, UnsupportedError) as error:
                failure = OutputError(candidate.outputs[0], math.inf, math.inf, 0.0, self._tolerance, str(error))
                result = replace(result, verdict="failed", outputs=(failure,), shapes_checked=count, note=str(error))
                return _note_second_shape(case, result)
            worse = count == 1 or max((each.error for each in errors), default=0) > (result.error or 0)
            failing = not all(each.passed for each in errors)
            result = replace(result, shapes_checked=count)
            if worse or failing:
                result = replace(result, outputs=errors)
            if by_node and (failing or count == 1):
                result = find_divergence(result, self._original, candidate, run, case.feeds, self._tolerance)
            if failing:
                return _note_second_shape(case, self._judge(result, candidate, run, case))
        return result

    @cached_property
    def _cases(self) -> list[_Case] | str:
        """The inputs to check on, or the reason why the original cannot run."""
        try:
            cases = [self._case(self._feeds)]
        except InternalError:
            raise
        except OnnxscopeError as error:
            return f"the original cannot run: {error}"
        # Many models declare a dimension dynamic and run with one size only.
        with suppress_expected_errors():
            other = at_other_shapes(self._model, self._feeds)
            if other is not None:
                cases.append(self._case(other))
        return cases

    def _case(self, feeds: Feeds) -> _Case:
        return _Case(feeds, named_arrays(self._original.outputs, run_reference(self._original, feeds)))

    def _errors(self, program: Program, outputs: list[Value], case: _Case) -> tuple[OutputError, ...]:
        return compare_all(named_arrays(program.outputs, outputs), case.expected, self._tolerance)

    def _judge(self, result: Verification, candidate: Program, run: RunProgram, case: _Case) -> Verification:
        """Decides whether outputs beyond the tolerance are a failure, or inconclusive.

        A difference is excused only if rounding moves the original as far, and each node is right in itself.
        """
        try:
            noisy = Interpreter(case.feeds.seed).run(self._original, case.feeds.values, observer=_rounding_noise())
            drift = {each.name: each.error for each in self._errors(self._original, noisy, case)}
        except ModelError:
            drift = {}
        failing = [each for each in result.outputs if not each.passed]
        if not all(drift.get(each.name, 0) > max(each.tolerance, min(each.error, 1) / 4) for each in failing):
            problems = (f"{each.name}: {each.problem}" for each in failing if each.problem)
            return replace(result, verdict="failed", note=next(problems, ""))
        if wrong := first_wrong_in_isolation(self._original, candidate, run, case.feeds, self._tolerance):
            return replace(result, verdict="failed", note=f"{wrong} is off even when given the original's values")
        note = "rounding alone moves the original this much, and each node is right on the original's values"
        return replace(result, verdict="inconclusive", note=note)


def _note_second_shape(case: _Case, result: Verification) -> Verification:
    """Adds a note if the fault shows only at the second shape, whose inputs are generated."""
    if result.shapes_checked == 1:
        return result
    shapes = listed([f"{info.name} {format_shape(info.shape)}" for info in case.feeds.infos])
    note = f"the first shape passed, and the second is {shapes}"
    if result.note:
        note += f"; {result.note}"
    return replace(result, generated_inputs=True, note=note)


def _rounding_noise() -> Callable[[Call, list[Value]], list[Value]]:
    """An observer that moves the result of each computing node by a few units in its last place."""
    random = np.random.default_rng(0)

    def disturb(call: Call, value: Value) -> Value:
        if not isinstance(value, np.ndarray) or not is_float(value.dtype) or value.itemsize < 2:
            return value
        if call.operator.has(Trait.DATA_MOVEMENT):
            return value
        ulps = 1 if value.itemsize == 2 else 4
        size = float(ml_dtypes.finfo(value.dtype).eps) * ulps
        return np.asarray(value * (1 + random.uniform(-size, size, value.shape))).astype(value.dtype)

    return lambda call, results: [disturb(call, value) for value in results]
