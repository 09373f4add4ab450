"""A model with its steps and inputs. The window, the command line and Python programs all work through this."""

import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from onnxscope.engine.gpu.adapters import choose_adapter, list_adapters
from onnxscope.engine.gpu.capabilities import Capabilities
from onnxscope.engine.gpu.device import Device
from onnxscope.engine.graph.load import load
from onnxscope.engine.graph.save import StagedFile, save
from onnxscope.engine.graph.shapes import infer_shapes
from onnxscope.engine.graph.snapshot import snapshot
from onnxscope.engine.graph.summary import summarize
from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.expansion import with_definitions, without_engine_nodes
from onnxscope.engine.ops.flatten import flatten
from onnxscope.engine.ops.interpreter import require_supported
from onnxscope.engine.ops.program import Program, Value
from onnxscope.engine.passes.catalog import find_pass
from onnxscope.engine.passes.history import Step
from onnxscope.engine.profile.measure import measure
from onnxscope.engine.records.backends import Forecast, RunOptions
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.graph import GraphSnapshot, ModelInfo
from onnxscope.engine.records.inputs import InputInfo, InputOptions
from onnxscope.engine.records.profile import Profile
from onnxscope.engine.records.steps import ExportReport, PassChoice, StepInfo, Target, Verification
from onnxscope.engine.runtime.comparison import named_arrays
from onnxscope.engine.runtime.forecast import forecast
from onnxscope.engine.runtime.inputs import Feeds, make_feeds
from onnxscope.engine.runtime.sessions import choose_device, open_session, run_once
from onnxscope.engine.runtime.verification import Verifier

_log = logging.getLogger("onnxscope")

_AUTOMATIC, _GENERATED = RunOptions(), InputOptions()


class Document:
    """`step` always counts from the original at 0, and defaults to the latest."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        loaded = load(Path(path))
        self.info: ModelInfo = summarize(loaded)
        self._steps = [Step.original(loaded.model)]
        self._feeds: Feeds | None = None
        self._verifiers: dict[float | None, Verifier] = {}

    @property
    def steps(self) -> tuple[StepInfo, ...]:
        return tuple(step.info for step in self._steps)

    @property
    def inputs(self) -> tuple[InputInfo, ...]:
        return self._current_feeds().infos

    def set_inputs(self, options: InputOptions = _GENERATED, *, arrays: Mapping[str, Value] | None = None) -> None:
        """Inputs that neither `arrays` nor the options give are generated."""
        self._feeds = make_feeds(self._steps[0].model, options, arrays)
        self._verifiers.clear()

    def apply(self, name: str, **options: int) -> StepInfo:
        """Adds the step that this pass makes of the latest one."""
        self._steps.append(self._steps[-1].then(PassChoice(name, options)))
        return self._steps[-1].info

    def back(self) -> None:
        """Drops the latest step."""
        if len(self._steps) == 1:
            raise UsageError("No pass has been applied.")
        self._steps.pop()

    def graph(self, *, step: int = -1, shapes: bool = True) -> GraphSnapshot:
        chosen = self._step(step)
        return snapshot(chosen.model, chosen.facts if shapes else {})

    def run(self, options: RunOptions = _AUTOMATIC, *, step: int = -1) -> dict[str, Array]:
        """The outputs by name and in order, with a sequence's items as NAME.0, NAME.1, …"""
        program = self._step(step).program
        outputs = run_once(_device(options), options, program, self._current_feeds())
        return {name: np.array(array) for name, array in named_arrays(program.outputs, outputs).items()}

    def profile(
        self,
        options: RunOptions = _AUTOMATIC,
        *,
        step: int = -1,
        warmup: int = 1,
        runs: int | None = None,
        progress: Callable[[str], None] = _log.debug,
    ) -> Profile:
        chosen, feeds = self._step(step), self._current_feeds()
        device, note = choose_device(options, measuring=True)
        passes = tuple(each.name for each in self._choices(chosen))
        session = open_session(chosen.program, device, options)
        profile = measure(session, feeds, self.info.sha256, passes, warmup=warmup, runs=runs, progress=progress)
        return replace(profile, notes=(note, *profile.notes)) if note else profile

    def forecast(self, *, step: int = -1, adapter: str | None = None) -> Forecast:
        """The FLOPs of a run and the nodes that would leave the GPU, without running."""
        chosen, feeds = self._step(step), self._current_feeds()
        shapes = {info.name: info.shape for info in feeds.infos}
        facts = infer_shapes(chosen.model, infer_shapes(self._steps[0].model, None, shapes), shapes)
        if adapter is None and not list_adapters():
            return forecast(chosen.program, feeds, facts, Capabilities(), None)
        found = choose_adapter(adapter)
        return forecast(chosen.program, feeds, facts, found.capabilities, found.info)

    def verify(
        self, options: RunOptions | None = None, *, step: int = -1, tolerance: float | None = None
    ) -> Verification:
        """Against the original's plain NumPy run. With `options`, the step runs on that backend, node by node."""
        program = self._step(step).program
        if options is None:
            return self._verify(program, tolerance)
        require_supported(program)
        self._current_feeds()
        return self._verifier(tolerance).check(program, partial(run_once, _device(options), options), by_node=True)

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        step: int = -1,
        target: Target = "standard",
        verify: bool = True,
        tolerance: float | None = None,
    ) -> ExportReport:
        """Writes nothing if a step, or the file as read back, fails verification."""
        if target not in ("standard", "engine"):
            raise UsageError(f"The target is standard or engine, not '{target}'.")
        with StagedFile(Path(path)) as staged:
            steps, left_out = self._steps_for(self._step(step), target)
            infos, verification = [], None
            for each in steps[1:]:
                if verify and (each.info.rewrites or verification is None):
                    verification = self._verify(each.program, tolerance)
                infos.append(replace(each.info, verification=verification))
                if verification and verification.verdict == "failed":
                    return ExportReport(str(path), False, tuple(infos), left_out, verification)
            save((with_definitions if target == "engine" else without_engine_nodes)(steps[-1].model), staged)
            if verify:
                verification = self._verify(flatten(load(staged.path).model), tolerance)
            written = verification is None or verification.verdict != "failed"
            if written:
                staged.commit()
        return ExportReport(str(path), written, tuple(infos), left_out, verification)

    def _step(self, index: int) -> Step:
        if not -len(self._steps) <= index < len(self._steps):
            raise UsageError(f"There is no step {index}; the latest is {len(self._steps) - 1}.")
        return self._steps[index]

    def _choices(self, last: Step) -> list[PassChoice]:
        return [step.choice for step in self._steps[: self._steps.index(last) + 1] if step.choice]

    def _steps_for(self, last: Step, target: Target) -> tuple[list[Step], tuple[str, ...]]:
        """The steps to export, replayed from where the first engine pass is left out, and the passes left out."""
        steps, left_out = self._steps[:1], []
        for index, choice in enumerate(self._choices(last), 1):
            if target == "standard" and find_pass(choice.name).kind == "engine":
                left_out.append(choice.name)
            else:
                steps.append(steps[-1].then(choice) if left_out else self._steps[index])
        return steps, tuple(left_out)

    def _current_feeds(self) -> Feeds:
        if self._feeds is None:
            self._feeds = make_feeds(self._steps[0].model, _GENERATED)
        return self._feeds

    def _verifier(self, tolerance: float | None) -> Verifier:
        if tolerance not in self._verifiers:
            original = self._steps[0]
            self._verifiers[tolerance] = Verifier(original.model, original.program, self._current_feeds(), tolerance)
        return self._verifiers[tolerance]

    def _verify(self, program: Program, tolerance: float | None) -> Verification:
        try:
            self._current_feeds()
        except UsageError as error:
            return Verification("unverified", generated_inputs=True, note=f"no inputs could be made: {error}")
        return self._verifier(tolerance).check(program)


def _device(options: RunOptions) -> Device | None:
    device, note = choose_device(options, measuring=False)
    if note:
        _log.warning(note)
    return device
