"""Verifies steps, and finds the rewrite at fault.

An edit is checked against the step before it. A pass is checked against its reference: the latest edit, or else the
original. So a history falls into stages, each a reference with the passes that follow it.
"""

import gc
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from weakref import WeakKeyDictionary

from onnxscope.engine.backends.onnxruntime.isolated import is_installed
from onnxscope.engine.graph.identity import copy_origins
from onnxscope.engine.graph.load import load
from onnxscope.engine.graph.summary import weights_of
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.ops.flatten import flatten
from onnxscope.engine.ops.program import Program
from onnxscope.engine.passes.catalog import is_lossy
from onnxscope.engine.passes.history import Step, stages_of
from onnxscope.engine.records.budgets import AccuracyBudget
from onnxscope.engine.records.errors import DeviceError, InternalError, UsageError
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.engine.records.steps import Verdict, Verification
from onnxscope.engine.text.wording import listed
from onnxscope.engine.verify.bisection import find_faulty_rewrite
from onnxscope.engine.verify.edits.ort_check import judge_edited_file
from onnxscope.engine.verify.edits.trial import EditTrial
from onnxscope.engine.verify.edits.verdict import check_edit
from onnxscope.engine.verify.ort_judge import OrtJudge, with_opinion
from onnxscope.engine.verify.streaming import RunProgram
from onnxscope.engine.verify.verifier import Verifier, join_notes

# How far each verdict falls short. A step's is no better than that of any step which it rests on.
_DOUBT: dict[Verdict, int] = {"passed": 0, "changed": 0, "inconclusive": 1, "unverified": 2, "failed": 3}

# Holds a program, which stands for the last step of a stage, to a budget's requirements. The names are those of changed
# nodes that never ran when the earlier steps were checked.
BudgetJudge = Callable[[Sequence[Step], AccuracyBudget, Program, Collection[str]], Verification]


class StepChecker:
    """Verifies steps on one set of inputs. A `history` leads from the original to the step that is checked."""

    def __init__(
        self,
        feeds_for: Callable[[Step], Feeds],
        one_sample: Callable[[Step, InputOptions], Feeds],
        judge_budget: BudgetJudge,
    ) -> None:
        self._one_sample = one_sample
        self._feeds_for = feeds_for
        self._judge_budget = judge_budget
        self._verifiers: WeakKeyDictionary[Step, dict[tuple[float | None, bool], Verifier]] = WeakKeyDictionary()
        self._own_verdicts: WeakKeyDictionary[Step, dict[float | None, Verification]] = WeakKeyDictionary()
        self._last_verdicts: WeakKeyDictionary[Step, Verification] = WeakKeyDictionary()

    def known_verdict(self, step: Step) -> Verification | None:
        """The verdict that this step was given last."""
        return self._last_verdicts.get(step)

    def verify(self, history: Sequence[Step], tolerance: float | None) -> Verification:
        """The step's verdict. It is worked out once, and a pass that changed nothing inherits the one before it."""
        verdict = self._in_history(self._own_verdict(history, tolerance), history[:-1], history[-1], tolerance)
        self._last_verdicts[history[-1]] = verdict
        return verdict

    def verify_on(
        self, run: RunProgram | None, history: Sequence[Step], tolerance: float | None, can_force: bool = True
    ) -> Verification:
        """The step's verdict on another backend, or without `run` on NumPy, with the nodes that differ."""
        stage = stages_of(history)[-1]
        result = self._verifier(stage, tolerance).check(
            stage[-1].program,
            run,
            by_node=True,
            frozen=is_frozen(stage),
            changed=changed_nodes(stage),
            can_force=can_force,
        )
        return self._in_history(self._with_faulty_rewrite(result, stage, tolerance), history, None, tolerance)

    def verifier_of(self, history: Sequence[Step], tolerance: float | None) -> Verifier:
        """What holds the cases and the tolerance that the last step is checked with."""
        return self._verifier(stages_of(history)[-1], tolerance)

    def check(self, history: Sequence[Step], tolerance: float | None, program: Program) -> Verification:
        """Verifies a program that stands for the last step against that step's reference.

        A stage with requirements is held to those, and any other to the tolerance, on NumPy.
        """
        stage = stages_of(history)[-1]
        if budget := _budget_of(stage):
            return self._check_requirements(history, tolerance, budget, program)
        try:
            verifier = self._verifier(stage, tolerance, self._own_sample(stage))
        except _NoInputs as error:
            return error.verdict
        return verifier.check(program, frozen=is_frozen(stage), changed=changed_nodes(stage))

    def check_file(
        self, history: Sequence[Step], tolerance: float | None, path: Path, source: Path | None
    ) -> Verification:
        """Verifies the last step's export: as read back on NumPy, and on ONNX Runtime beside the `source` file."""
        read_back = load(path, keep_initializer_inputs=True, known=weights_of(history[-1].model))
        copy_origins(history[-1].model, read_back.model)
        result = self.check(history, tolerance, flatten(read_back.model))
        del read_back
        gc.collect()  # A graph is full of cycles, and this one may hold a second copy of the weights.
        stages = stages_of(history)
        try:
            # A stage with requirements has been judged on its own runtime, and no tolerance holds across it.
            exact = [stage for stage in stages if not _budget_of(stage)]
            for stage in exact:
                if len(stages) == 1 or any(step.info.rewrites for step in stage[1:]):
                    file = path if stage is stages[-1] else None
                    result = self._judged(result, stage, tolerance, file, source if stage is stages[0] else None)
            if len(exact) == len(stages) > 1 and result.verdict != "failed" and is_installed():
                result = with_opinion(result, self._judge_edits(history, tolerance, path, source))
        except _NoInputs:
            pass
        return self._in_history(result, history, None, tolerance)

    def _check_requirements(
        self, history: Sequence[Step], tolerance: float | None, budget: AccuracyBudget, program: Program
    ) -> Verification:
        """Measures a program on the budget's samples, and names any earlier step that only this measurement covers."""
        stage = stages_of(history)[-1]
        start = len(history) - len(stage)
        # Each step that is held to the tolerance is checked together with those before it, so the last speaks for all.
        earlier = {
            start + at: self._own_verdict(history[: start + at + 1], tolerance)
            for at in range(1, len(stage))
            if stage[at].info.rewrites and not _budget_of(stage[: at + 1])
        }
        last = earlier[max(earlier)] if earlier else None
        result = self._judge_budget(stage, budget, program, last.never_ran if last else ())
        if last is None or last.verdict == "passed" or not result.accuracy:
            return result
        number = next(number for number, each in earlier.items() if each.verdict == last.verdict)
        note = (
            f"the verdict of step {number}, {history[number].info.name}, is {last.verdict}, "
            "so only this measurement of the whole result covers it"
        )
        return replace(result, note=join_notes(result.note, note))

    def _judged(
        self, ours: Verification, stage: Sequence[Step], tolerance: float | None, path: Path | None, source: Path | None
    ) -> Verification:
        """Adds ONNX Runtime's opinion of a stage's passes. `path` and `source` hold its last and its first step."""
        judge = OrtJudge(self._verifier(stage, tolerance, self._own_sample(stage)), source, is_frozen(stage))
        result = judge.add_verdict(ours, path or stage[-1].model)
        if result.verdict != "failed" or ours.verdict == "failed":
            return result
        fault = find_faulty_rewrite(stage, lambda step: judge.judge_model(step.model).verdict == "failed")
        return replace(result, faulty_rewrite=fault)

    def _judge_edits(
        self, history: Sequence[Step], tolerance: float | None, path: Path, source: Path | None
    ) -> Verification:
        verifiers = [self._verifier(stage, tolerance) for stage in stages_of(history)]
        widest = max(verifier.tolerance for verifier in verifiers)
        return judge_edited_file(history, verifiers[0], verifiers[-1].feeds, path, source, widest)

    def _own_verdict(self, history: Sequence[Step], tolerance: float | None) -> Verification:
        """The verdict on the last step alone, whatever became of its reference."""
        step = history[-1]
        verdicts = self._own_verdicts.setdefault(step, {})
        verdict = verdicts.get(tolerance)
        if verdict is None and len(history) > 1 and not step.info.rewrites and history[-2].edit is None:
            verdict = self._own_verdicts.get(history[-2], {}).get(tolerance)
        if verdict is None and step.edit is not None:
            verdict = self._check_edit(step, tolerance)
        if verdict is None:
            verdict = self.check(history, tolerance, step.program)
            verdict = self._with_faulty_rewrite(verdict, stages_of(history)[-1], tolerance)
        verdicts[tolerance] = verdict
        return verdict

    def _check_edit(self, step: Step, tolerance: float | None) -> Verification:
        assert step.edit is not None
        try:
            after = self._verifier([step], tolerance)
            before = self._feeds([step.edit.before])
        except _NoInputs as error:
            return error.verdict
        return check_edit(EditTrial(step, step.edit, after.feeds, before, after.tolerance))

    def _in_history(
        self, result: Verification, earlier: Sequence[Step], step: Step | None, tolerance: float | None
    ) -> Verification:
        """The result, with the step that it was checked against, and no better than the verdicts that it rests on.

        Those are each edit's among the `earlier` steps, and that of each step which an edit was applied to.
        """
        history = [*earlier, step] if step else list(earlier)
        edits = [number for number, each in enumerate(history) if each.edit is not None]
        if not edits:
            return result
        is_edit = step is not None and step.edit is not None
        result = replace(result, reference_step=edits[-1] - 1 if is_edit else edits[-1])
        changes = []
        for number in sorted({*edits, *(each - 1 for each in edits)}):
            if number >= len(earlier) or not any(each.info.rewrites for each in history[: number + 1]):
                continue
            other = self._own_verdict(history[: number + 1], tolerance)
            if other.verdict == "changed":
                changes.append(f"{number} ({history[number].info.name})")
            if _DOUBT[other.verdict] > _DOUBT[result.verdict]:
                reason = f" ({other.note})" if other.note else ""
                note = (
                    f"it rests on step {number}, {history[number].info.name}, whose verdict is {other.verdict}{reason}"
                )
                result = replace(result, verdict=other.verdict, note=join_notes(note, result.note))
        if changes and step is None:
            note = f"the results differ from the original's on purpose, through step {listed(changes)}"
            return replace(result, note=join_notes(result.note, note))
        return result

    def _with_faulty_rewrite(
        self, result: Verification, stage: Sequence[Step], tolerance: float | None
    ) -> Verification:
        def fails(step: Step) -> bool:
            return self.check(stage, tolerance, step.program).verdict == "failed"

        # No single rewrite is at fault where many add a little error each.
        if result.verdict != "failed" or _budget_of(stage):
            return result
        return replace(result, faulty_rewrite=find_faulty_rewrite(list(stage), fails))

    def _feeds(self, stage: Sequence[Step]) -> Feeds:
        try:
            self._feeds_for(stage[0])
            return self._feeds_for(stage[-1])
        except InternalError:
            raise
        except (UsageError, DeviceError) as error:
            raise _NoInputs(str(error)) from error

    def _own_sample(self, stage: Sequence[Step]) -> Feeds | None:
        """One of the samples that the last step was given. Frozen shapes are those of the current inputs instead."""
        choice = stage[-1].choice
        if choice and choice.budget and choice.budget.inputs and not is_frozen(stage):
            # They may fit only the inputs that a later edit makes.
            with suppress(UsageError):
                return self._one_sample(stage[0], choice.budget.inputs)
        return None

    def _verifier(self, stage: Sequence[Step], tolerance: float | None, sample: Feeds | None = None) -> Verifier:
        reference = stage[0]
        feeds = sample or self._feeds(stage)
        lossy = any(step.choice and is_lossy(step.choice) for step in stage[1:])
        verifiers = self._verifiers.setdefault(reference, {})
        known = verifiers.get((tolerance, lossy))
        if known is None or known.feeds is not feeds:
            verifiers[tolerance, lossy] = Verifier(reference.model, reference.program, feeds, tolerance, lossy)
        return verifiers[tolerance, lossy]


class _NoInputs(UsageError):
    """The model cannot be fed. Unlike a bad tolerance, this leaves a step unverified."""

    @property
    def verdict(self) -> Verification:
        return Verification("unverified", generated_inputs=True, note=f"it cannot be run: {self}")


def _budget_of(stage: Sequence[Step]) -> AccuracyBudget | None:
    """The budget of the latest step that changed something and has requirements."""
    budgets = (step.choice.budget for step in reversed(stage) if step.choice and step.info.rewrites)
    return next((budget for budget in budgets if budget and budget.requirements), None)


def changed_nodes(stage: Sequence[Step]) -> set[str]:
    """The names of all nodes that a pass removed, added or changed."""
    diffs = (step.info.diff for step in stage[1:])
    return {name for diff in diffs for name in (*diff.removed, *diff.added, *diff.changed)}


def is_frozen(history: Sequence[Step]) -> bool:
    """Whether the last step takes only the input shapes that it was made with."""
    return any(step.input_shapes for step in history)
