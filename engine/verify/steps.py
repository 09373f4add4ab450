"""Verifies steps against their original, and finds the rewrite at fault."""

import gc
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from weakref import WeakKeyDictionary

from onnxscope.engine.graph.identity import copy_origins
from onnxscope.engine.graph.load import load
from onnxscope.engine.graph.summary import weights_of
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.ops.flatten import flatten
from onnxscope.engine.ops.program import Program
from onnxscope.engine.passes.catalog import is_lossy
from onnxscope.engine.passes.history import Step
from onnxscope.engine.records.errors import DeviceError, InternalError, UsageError
from onnxscope.engine.records.steps import Verification
from onnxscope.engine.verify.bisection import find_faulty_rewrite
from onnxscope.engine.verify.ort_judge import OrtJudge
from onnxscope.engine.verify.streaming import RunProgram
from onnxscope.engine.verify.verifier import Verifier


class StepChecker:
    """Verifies steps on one set of inputs. A `history` leads from the original to the step that is checked."""

    def __init__(self, feeds_for: Callable[[Step], Feeds]) -> None:
        self._feeds_for = feeds_for
        self._verifiers: dict[tuple[float | None, bool], Verifier] = {}
        self._verdicts: WeakKeyDictionary[Step, dict[float | None, Verification]] = WeakKeyDictionary()

    def known_verdict(self, step: Step) -> Verification | None:
        """The verdict that this step was given last."""
        return next(reversed(self._verdicts.get(step, {}).values()), None)

    def verify(self, history: Sequence[Step], tolerance: float | None) -> Verification:
        """The step's verdict. It is worked out once, and a pass that changed nothing inherits the one before it."""
        step = history[-1]
        verdicts = self._verdicts.setdefault(step, {})
        verdict = verdicts.pop(tolerance, None)
        if verdict is None and len(history) > 1 and not step.info.rewrites:
            verdict = self._verdicts.get(history[-2], {}).get(tolerance)
        if verdict is None:
            verdict = self._with_faulty_rewrite(self.check(history, tolerance, step.program), history, tolerance)
        verdicts[tolerance] = verdict
        return verdict

    def verify_on(
        self, run: RunProgram | None, history: Sequence[Step], tolerance: float | None, can_force: bool = True
    ) -> Verification:
        """The step's verdict on another backend, or without `run` on NumPy, with the nodes that differ."""
        verifier = self._verifier(history, tolerance)
        result = verifier.check(
            history[-1].program,
            run,
            by_node=True,
            frozen=is_frozen(history),
            changed=_changed_nodes(history),
            can_force=can_force,
        )
        return self._with_faulty_rewrite(result, history, tolerance)

    def check(self, history: Sequence[Step], tolerance: float | None, program: Program) -> Verification:
        """Verifies a program that stands for the last step, on NumPy."""
        try:
            verifier = self._verifier(history, tolerance)
        except _NoInputs as error:
            return Verification("unverified", generated_inputs=True, note=f"it cannot be run: {error}")
        return verifier.check(program, frozen=is_frozen(history), changed=_changed_nodes(history))

    def check_file(
        self, history: Sequence[Step], tolerance: float | None, path: Path, source: Path | None
    ) -> Verification:
        """Verifies the last step's export: as read back on NumPy, and on ONNX Runtime beside the `source` file."""
        read_back = load(path, keep_initializer_inputs=True, known=weights_of(history[-1].model))
        copy_origins(history[-1].model, read_back.model)
        ours = self.check(history, tolerance, flatten(read_back.model))
        del read_back
        gc.collect()  # A graph is full of cycles, and this one may hold a second copy of the weights.
        try:
            judge = OrtJudge(self._verifier(history, tolerance), source, is_frozen(history))
        except _NoInputs:
            return ours
        result = judge.add_verdict(ours, path)
        if result.verdict != "failed" or ours.verdict == "failed":
            return result
        fault = find_faulty_rewrite(history, lambda step: judge.judge_model(step.model).verdict == "failed")
        return replace(result, faulty_rewrite=fault)

    def _with_faulty_rewrite(
        self, result: Verification, history: Sequence[Step], tolerance: float | None
    ) -> Verification:
        def fails(step: Step) -> bool:
            return self.check(history, tolerance, step.program).verdict == "failed"

        if result.verdict != "failed":
            return result
        return replace(result, faulty_rewrite=find_faulty_rewrite(list(history), fails))

    def _verifier(self, history: Sequence[Step], tolerance: float | None) -> Verifier:
        original = history[0]
        try:
            self._feeds_for(original)
            feeds = self._feeds_for(history[-1])
        except InternalError:
            raise
        except (UsageError, DeviceError) as error:
            raise _NoInputs(str(error)) from error
        lossy = any(step.choice and is_lossy(step.choice) for step in history)
        if (tolerance, lossy) not in self._verifiers:
            self._verifiers[tolerance, lossy] = Verifier(original.model, original.program, feeds, tolerance, lossy)
        return self._verifiers[tolerance, lossy]


class _NoInputs(UsageError):
    """The model cannot be fed. Unlike a bad tolerance, this leaves a step unverified."""


def _changed_nodes(history: Sequence[Step]) -> set[str]:
    """The names of all nodes that a pass removed, added or changed."""
    diffs = (step.info.diff for step in history)
    return {name for diff in diffs for name in (*diff.removed, *diff.added, *diff.changed)}


def is_frozen(history: Sequence[Step]) -> bool:
    """Whether the last step takes only the input shapes that it was made with."""
    return any(step.input_shapes for step in history)
