"""Gives lossy steps their samples, their calibration and their verdict, and keeps what is slow to make."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from onnxscope.engine.inputs.dimension_names import NameConflicts
from onnxscope.engine.inputs.feeder import Feeder
from onnxscope.engine.inputs.feeds import Feeds, make_feeds
from onnxscope.engine.inputs.samples import Sample, Samples
from onnxscope.engine.ops.program import Program
from onnxscope.engine.passes.catalog import find_pass, is_lossy
from onnxscope.engine.passes.history import Step
from onnxscope.engine.passes.quantize.calibration import Calibration
from onnxscope.engine.quantize.calibrate import calibrate
from onnxscope.engine.quantize.judge import Judge
from onnxscope.engine.quantize.reach import unreached_nodes
from onnxscope.engine.quantize.samples import SplitSamples, read_samples
from onnxscope.engine.quantize.target import backend_to_judge, host_backend
from onnxscope.engine.records.budgets import AccuracyBudget
from onnxscope.engine.records.errors import ModelError, UnsupportedError
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.engine.records.measuring import ReportProgress
from onnxscope.engine.records.steps import PassChoice, Verdict, Verification
from onnxscope.engine.text.wording import counted, listed
from onnxscope.engine.verify.steps import changed_nodes
from onnxscope.engine.verify.verifier import join_notes

_log = logging.getLogger("onnxscope")


class SampleStore:
    """The latest samples and calibration of one open model, with one choice of inputs."""

    def __init__(self, open_set: Callable[[Step, Path, InputOptions], Samples], feeder: Feeder) -> None:
        self._open_set = open_set
        self._feeder = feeder
        self._samples: tuple[object, SplitSamples] | None = None  # each with what it was made from
        self._calibration: tuple[object, Calibration] | None = None

    def forget(self) -> None:
        """Has the samples read again, since their files may have changed."""
        self._samples = None
        self._calibration = None

    def samples(self, step: Step, inputs: InputOptions | None) -> SplitSamples:
        """The samples that these options name, or else the current inputs."""
        reference = step.reference

        def only_sample() -> Feeds:
            return self._feeder.feeds_for(reference) if inputs is None else make_feeds(reference.model, inputs)

        key = (reference, inputs)
        if self._samples is None or self._samples[0] != key:
            options = inputs or replace(self._feeder.options, sources=())
            samples = read_samples(reference.model, partial(self._open_set, reference), options, only_sample)
            for warning in samples.warnings:
                _log.warning(warning)
            self._samples = (key, samples)
        return self._samples[1]

    def one_sample(self, step: Step, inputs: InputOptions) -> Feeds:
        """The sample that steps without a requirement are checked on: the first that is held out."""
        _, feeds = self.samples(step, inputs).judged[0]
        return feeds

    def calibration(
        self, history: Sequence[Step], inputs: InputOptions | None, progress: ReportProgress
    ) -> Calibration:
        """The calibration for a pass after the last step. Quantizing passes in a row share that of the float model."""
        history = list(history)
        while _is_quantizing(history[-1]):
            history.pop()
        samples = self.samples(history[-1], inputs)
        # Passes are deterministic, so a step that is built again, as for an export, has the same calibration.
        key = (samples, [(_what_it_does(step), step.input_shapes) for step in history if step.info.rewrites])
        if self._calibration is None or self._calibration[0] != key:
            self._calibration = (key, calibrate(history[-1], samples.calibration, host_backend(), progress))
        return self._calibration[1]

    def verdict(
        self, stage: Sequence[Step], budget: AccuracyBudget, program: Program, unproven: Collection[str]
    ) -> Verification:
        """Holds a program against the stage's reference. Samples that a step was calibrated on have no say.

        The samples must run what the lossy steps changed, and the `unproven` nodes of the steps before those.
        """
        samples = self.samples(stage[0], budget.inputs)
        generated = bool(samples.generated_inputs)
        judged = samples.all
        note = ""
        if any(map(_is_quantizing, stage)):
            judged = samples.judged
            note = _describe_held_out(stage, budget, samples)
        for _, feeds in judged:
            NameConflicts(feeds.infos).require_harmless(stage)
        backend = backend_to_judge(budget.running, stage[0].program, program)
        try:
            judge = Judge(backend, stage[0].program)
            judge.expected(judged[0])
        except (ModelError, UnsupportedError) as error:
            return Verification("unverified", generated, note=f"the original cannot run: {error}")
        try:
            accuracy = judge.measure(program, backend.open(program), judged, budget.requirements)
        except (ModelError, UnsupportedError) as error:
            return Verification("failed", generated, note=str(error), judges=(backend.name,))
        verdict: Verdict = "passed" if all(each.passed for each in accuracy) else "failed"
        result = Verification(verdict, generated, note=note, judges=(backend.name,), accuracy=accuracy)
        return _in_view_of_reach(result, stage, program, judged, unproven) if verdict == "passed" else result


def _in_view_of_reach(
    passed: Verification, stage: Sequence[Step], program: Program, judged: Sequence[Sample], unproven: Collection[str]
) -> Verification:
    """The verdict, or "inconclusive" if changed nodes never ran."""
    first = next((at for at, step in enumerate(stage) if at and step.choice and is_lossy(step.choice)), 1)
    unreached = unreached_nodes(program, {*changed_nodes(stage[first - 1 :]), *unproven}, judged)
    never_ran = tuple(name for names in unreached.values() for name in names)
    if not never_ran:
        return passed
    doubt = f"no judged sample was seen to reach {counted(len(never_ran), 'changed node')}: {listed(never_ran)}"
    return replace(passed, verdict="inconclusive", never_ran=never_ran, note=join_notes(passed.note, doubt))


def _describe_held_out(stage: Sequence[Step], budget: AccuracyBudget, samples: SplitSamples) -> str:
    """Says whether the judged samples are new to every step that was calibrated."""
    if not samples.held_out:
        return "this is the sample that it was calibrated on"
    for step in filter(_is_quantizing, stage):
        own = step.choice.budget if step.choice else None
        if own is not None and own.inputs != budget.inputs:
            return f"{step.info.name} was calibrated on another set of samples, which may include these"
    return "these samples were held out"


def _what_it_does(step: Step) -> PassChoice | None:
    """The step's choice, without samples that it is only checked on."""
    return step.choice if step.choice is None or _is_quantizing(step) else replace(step.choice, budget=None)


def _is_quantizing(step: Step) -> bool:
    return step.choice is not None and find_pass(step.choice.name).calibration is not None
