"""Verifies steps against their original, and finds the rewrite at fault."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.ops.program import Program
from onnxscope.engine.passes.catalog import is_lossy
from onnxscope.engine.passes.history import Step
from onnxscope.engine.records.errors import DeviceError, InternalError, UsageError
from onnxscope.engine.records.steps import Verification
from onnxscope.engine.verify.bisection import find_faulty_rewrite
from onnxscope.engine.verify.divergence import RunProgram
from onnxscope.engine.verify.verifier import Verifier


class StepChecker:
    """For one set of inputs. `steps` always lead from the original to the one that is checked."""

    def __init__(self, feeds_for: Callable[[Step], Feeds]) -> None:
        self._feeds_for = feeds_for
        self._verifiers: dict[tuple[float | None, bool], Verifier] = {}

    def verify(self, steps: Sequence[Step], tolerance: float | None, run: RunProgram | None = None) -> Verification:
        """With `run`, on that backend and node by node."""
        if run is None:
            result = self.check(steps, tolerance, steps[-1].program)
        else:
            result = self._verifier(steps, tolerance).check(
                steps[-1].program, run, by_node=True, frozen=is_frozen(steps)
            )
        if result.verdict != "failed":
            return result
        fault = find_faulty_rewrite(
            list(steps), lambda each: self.check(steps, tolerance, each.program).verdict == "failed"
        )
        return replace(result, faulty_rewrite=fault)

    def check(self, steps: Sequence[Step], tolerance: float | None, program: Program) -> Verification:
        """A program that stands for the last step."""
        try:
            verifier = self._verifier(steps, tolerance)
        except _NoInputs as error:
            return Verification("unverified", generated_inputs=True, note=f"it cannot be run: {error}")
        return verifier.check(program, frozen=is_frozen(steps))

    def _verifier(self, steps: Sequence[Step], tolerance: float | None) -> Verifier:
        try:
            self._feeds_for(steps[0])
            feeds = self._feeds_for(steps[-1])
        except InternalError:
            raise
        except (UsageError, DeviceError) as error:
            raise _NoInputs(str(error)) from error
        key = tolerance, any(each.choice and is_lossy(each.choice) for each in steps)
        if key not in self._verifiers:
            self._verifiers[key] = Verifier(steps[0].model, steps[0].program, feeds, *key)
        return self._verifiers[key]


class _NoInputs(UsageError):
    """Unlike a bad tolerance, this leaves a step unverified."""


def is_frozen(steps: Sequence[Step]) -> bool:
    return any(each.input_shapes for each in steps)
