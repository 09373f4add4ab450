"""A model with its steps and inputs. The window, the command line and Python programs all work through this."""

import logging
import math
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial, wraps
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

import numpy as np

from onnxscope.engine.backends.selection import choose_device, open_session, run_once
from onnxscope.engine.backends.wgpu.cost_estimate import forecast
from onnxscope.engine.backends.wgpu.session import GpuSession
from onnxscope.engine.backends.wgpu.tuning import tune
from onnxscope.engine.gpu.adapters import choose_adapter, list_adapters
from onnxscope.engine.gpu.capabilities import Capabilities
from onnxscope.engine.gpu.device import Device
from onnxscope.engine.graph.annotations import StaleAnnotations
from onnxscope.engine.graph.invalid_models import invalid_model_context
from onnxscope.engine.graph.load import load
from onnxscope.engine.graph.matching import match_models
from onnxscope.engine.graph.scopes import scopes_of
from onnxscope.engine.graph.shapes import infer_shapes
from onnxscope.engine.graph.snapshot import snapshot
from onnxscope.engine.graph.summary import summarize
from onnxscope.engine.graph.values import Array
from onnxscope.engine.inputs.feeder import Feeder
from onnxscope.engine.inputs.feeds import Feeds, shared_feeds
from onnxscope.engine.ops.interpreter import require_supported
from onnxscope.engine.ops.operators import kind_of
from onnxscope.engine.ops.program import Value
from onnxscope.engine.passes.catalog import find_pass
from onnxscope.engine.passes.history import Step
from onnxscope.engine.profile.comparison import exact_change
from onnxscope.engine.profile.measure import ReportProgress
from onnxscope.engine.profile.profiler import Profiler, ProfileTarget
from onnxscope.engine.profile.reports.capture import write_capture
from onnxscope.engine.profile.statistics import DEFAULT_SECONDS
from onnxscope.engine.records.accuracy import Diagnosis
from onnxscope.engine.records.backends import CostEstimate, NodeCost, RunOptions, Tuned
from onnxscope.engine.records.captures import Capture, CapturedStep
from onnxscope.engine.records.comparisons import Comparison
from onnxscope.engine.records.differences import ModelDiff
from onnxscope.engine.records.errors import ModelError, UsageError
from onnxscope.engine.records.graph import GraphSnapshot, ModelInfo, Scope
from onnxscope.engine.records.inputs import InputInfo, InputOptions
from onnxscope.engine.records.profile import Profile, Sweep
from onnxscope.engine.records.steps import (
    ExportReport,
    Gain,
    OptionValue,
    PassChoice,
    StepInfo,
    Target,
    Verification,
)
from onnxscope.engine.text.pass_options import flat_options
from onnxscope.engine.verify.cut import write_cut
from onnxscope.engine.verify.divergence import RunProgram, errors_by_node
from onnxscope.engine.verify.metrics import named_arrays
from onnxscope.engine.verify.probe import probe, weight_named
from onnxscope.engine.verify.sensitivity.diagnosis import diagnose, samples_in
from onnxscope.engine.verify.steps import StepChecker
from onnxscope.engine.verify.verifier import run_reference
from onnxscope.engine.workflows.export import export, refuse_lasting_loss

_log = logging.getLogger("onnxscope")

_AUTOMATIC, _GENERATED = RunOptions(), InputOptions()


_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _blames_an_invalid_model(
    method: Callable[Concatenate["Document", _Arguments], _Result],
) -> Callable[Concatenate["Document", _Arguments], _Result]:
    @wraps(method)
    def guarded(document: "Document", /, *arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        with invalid_model_context(document._steps[0].model):
            return method(document, *arguments, **keywords)

    return guarded


class Document:
    """`step` always counts from the original at 0, and defaults to the latest."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        start = time.perf_counter()
        loaded = load(Path(path))
        self._load_ms = (time.perf_counter() - start) * 1000
        self.info: ModelInfo = summarize(loaded)
        self._steps = [Step.original(loaded.model)]
        self._stale = StaleAnnotations(loaded.model)
        self._use(Feeder(self._steps[0], _GENERATED, None, self._stale.warn))

    @property
    def steps(self) -> tuple[StepInfo, ...]:
        return tuple(step.info for step in self._steps)

    @property
    def inputs(self) -> tuple[InputInfo, ...]:
        return self._feeder.feeds.infos

    def set_inputs(self, options: InputOptions = _GENERATED, *, arrays: Mapping[str, Value] | None = None) -> None:
        """Inputs that neither `arrays` nor the options give are generated."""
        feeder = Feeder(self._steps[0], options, arrays, self._stale.warn)
        _ = feeder.feeds  # Wrong inputs fail here, and leave the old ones in place.
        self._use(feeder)

    @_blames_an_invalid_model
    def apply(self, /, name: str, **options: OptionValue) -> StepInfo:
        """Adds the step that this pass makes of the latest one."""
        shapes = {info.name: info.shape for info in self.inputs} if find_pass(name).freezes_shapes else None
        self._steps.append(self._steps[-1].then(PassChoice(name, options), shapes))
        return self._steps[-1].info

    def back(self) -> None:
        """Drops the latest step."""
        if len(self._steps) == 1:
            raise UsageError("No pass has been applied.")
        self._steps.pop()

    @_blames_an_invalid_model
    def graph(self, *, step: int = -1, shapes: bool = True) -> GraphSnapshot:
        chosen = self._step(step)
        if shapes and chosen is self._steps[0]:
            self._stale.warn(chosen.facts)
        return snapshot(chosen.model, chosen.facts if shapes else {}, self._scopes, kind_of)

    @_blames_an_invalid_model
    def run(self, options: RunOptions = _AUTOMATIC, *, step: int = -1) -> dict[str, Array]:
        """The outputs by name and in order, with a sequence's items as NAME.0, NAME.1, …"""
        program = self._step(step).program
        outputs = run_once(_device(options), options, program, self._feeds_for(self._step(step)))
        return {name: np.array(array) for name, array in named_arrays(program.outputs, outputs).items()}

    @_blames_an_invalid_model
    def profile(
        self,
        options: RunOptions = _AUTOMATIC,
        *,
        step: int = -1,
        warmup: int = 1,
        runs: int | None = None,
        seconds: float = DEFAULT_SECONDS,
        progress: ReportProgress = _log.debug,
    ) -> Profile:
        """Without `runs`, it runs until the median is stable or `seconds` have passed."""
        return Profiler(options, warmup, runs, seconds, progress).profile(self._subject(self._step(step)))

    def import_ort_profile(
        self, path: str | os.PathLike[str], options: RunOptions = _AUTOMATIC, *, step: int = -1
    ) -> Profile:
        """A profile that ONNX Runtime wrote for this step. FLOPs are those of the current inputs' shapes."""
        return Profiler(options, 0, None, DEFAULT_SECONDS, _log.debug).imported(
            self._subject(self._step(step)), Path(path)
        )

    def sweep(
        self,
        dimension: str,
        sizes: Sequence[int],
        options: RunOptions = _AUTOMATIC,
        *,
        step: int = -1,
        warmup: int = 1,
        runs: int | None = None,
        seconds: float = DEFAULT_SECONDS,
        progress: ReportProgress = _log.debug,
    ) -> Sweep:
        """Latency and memory at each size of a dynamic dimension. Inputs that change shape are generated."""
        profiler = Profiler(options, warmup, runs, seconds, progress)
        return profiler.sweep(self._subject(self._step(step)), dimension, sizes)

    @_blames_an_invalid_model
    def compare(
        self,
        baseline: "Document",
        options: RunOptions = _AUTOMATIC,
        *,
        tolerance: float | None = None,
        warmup: int = 1,
        runs: int | None = None,
        seconds: float = DEFAULT_SECONDS,
        progress: ReportProgress = _log.debug,
    ) -> Comparison:
        """Runs the latest steps of both in turns, on the baseline's inputs where they fit."""
        profiler, old = Profiler(options, warmup, runs, seconds, progress), baseline._subject(baseline._steps[-1])
        shared = shared_feeds(self._steps[0].model, old.feeds)
        new = self._subject(self._steps[-1], shared)
        differences, renamed = match_models(baseline._steps[0].model, self._steps[0].model)
        result = profiler.compare(old, new, renamed, tolerance, same_inputs=shared is not None)
        size = exact_change(baseline.info.size_bytes, self.info.size_bytes)
        return replace(result, size_bytes=size, interface=differences.interface)

    def capture(
        self, path: str | os.PathLike[str], profiles: Iterable[Profile] = (), sweep: Sweep | None = None
    ) -> None:
        """Saves the graph and log of every step, with these profiles and a sweep of the latest, for the window."""
        names, profiles, steps = tuple(each.info.name for each in self._steps[1:]), tuple(profiles), []
        if any(p.model_sha256 != self.info.sha256 or p.passes != names[: len(p.passes)] for p in profiles):
            raise UsageError("A capture takes only profiles of this document's own steps.")
        for number, each in enumerate(self._steps):
            graph = self.graph(step=number) if each.info.rewrites or not number else None
            own, sweeps = (
                tuple(p for p in profiles if len(p.passes) == number),
                (sweep,) if sweep and each is self._steps[-1] else (),
            )
            steps.append(
                CapturedStep(each.info, graph, flat_options(each.choice.options) if each.choice else {}, own, sweeps)
            )
        write_capture(Capture(self.info, self.inputs, tuple(steps)), Path(path))

    def tune(
        self, options: RunOptions = _AUTOMATIC, *, step: int = -1, progress: ReportProgress = _log.debug
    ) -> tuple[Tuned, ...]:
        """Times each kernel's variants at this step's shapes. Later runs on this adapter and driver use the winners."""
        chosen = self._step(step)
        session = open_session(chosen.program, choose_device(options, measuring=True)[0], options)
        if not isinstance(session, GpuSession):
            raise UsageError("Only kernels on a wgpu adapter have variants to tune.")
        return tune(session, self._feeds_for(chosen), progress)

    @_blames_an_invalid_model
    def forecast(self, *, step: int = -1, adapter: str | None = None, by_node: bool = False) -> CostEstimate:
        """The FLOPs of a run and the nodes that would leave the GPU, without running."""
        feeds = self._feeds_for(chosen := self._step(step), constants_only=True)
        shapes = {info.name: info.shape for info in feeds.infos}
        facts = infer_shapes(self._steps[0].model, None, shapes)
        if chosen.model is not self._steps[0].model:
            facts = infer_shapes(chosen.model, facts, shapes)
        if adapter is None and not list_adapters():
            return forecast(chosen.program, feeds, facts, Capabilities(), None, by_node)
        found = choose_adapter(adapter)
        return forecast(chosen.program, feeds, facts, found.capabilities, found.info, by_node)

    @_blames_an_invalid_model
    def tensor(self, name: str, options: RunOptions = _AUTOMATIC, *, step: int = -1) -> Value:
        """Any weight, input or intermediate value. One in a subgraph is taken from NumPy, and from the last trip."""
        chosen = self._step(step)
        if (weight := weight_named(chosen.model, chosen.program, name)) is not None:
            return weight
        return probe(chosen.program, [name], self._runner(options), self._feeds_for(chosen))[0]

    @_blames_an_invalid_model
    def errors(self, options: RunOptions = _AUTOMATIC, *, step: int = -1) -> dict[str, float]:
        """By node, how far its results on this backend lie from those of the original's plain NumPy run."""
        chosen = self._step(step)
        require_supported(self._steps[0].program)
        return errors_by_node(self._steps[0].program, chosen.program, self._runner(options), self._feeds_for(chosen))

    @_blames_an_invalid_model
    def cut(self, nodes: Iterable[str], path: str | os.PathLike[str], *, step: int = -1) -> Path:
        """Writes these nodes as a model of their own. Returns the .npz beside it that holds what they were fed."""
        chosen = self._step(step)
        if Path(path).resolve() == Path(self.info.path).resolve():
            raise UsageError(f"A cut must not replace the model that it is taken from, {path}.")
        return write_cut(chosen, nodes, self._feeds_for(chosen), Path(path))

    @_blames_an_invalid_model
    def match(self, baseline: "Document", *, step: int = -1) -> tuple[ModelDiff, dict[str, str]]:
        """How this differs from the baseline's latest step, and the name here of each of its nodes that has a match."""
        return match_models(baseline._steps[-1].model, self._step(step).model)

    def gain(
        self, options: RunOptions = _AUTOMATIC, *, step: int = -1, warmup: int = 1, runs: int | None = None
    ) -> Gain:
        """What the step's pass changes in latency, dispatches and peak memory."""
        if len(steps := self._path_to(self._step(step))) == 1:
            raise UsageError("The original has no step before it.")
        return Profiler(options, warmup, runs, DEFAULT_SECONDS, _log.debug).gain(*map(self._subject, steps[-2:]))

    @_blames_an_invalid_model
    def verify(
        self, options: RunOptions | None = None, *, step: int = -1, tolerance: float | None = None
    ) -> Verification:
        """Against the original's plain NumPy run. With `options`, the step runs on that backend, node by node."""
        steps = self._path_to(self._step(step))
        if options is None:
            return self._checker.verify(steps, tolerance)
        if options.backend != "onnxruntime":
            require_supported(steps[-1].program)
        self._feeds_for(steps[-1])
        if (device := _device(options)) is None and len(steps) == 1 and options.backend != "onnxruntime":
            _log.warning("This compares NumPy with itself, and can find only NaN. Choose the wgpu backend, or passes.")
        return self._checker.verify(steps, tolerance, partial(run_once, device, options))

    @_blames_an_invalid_model
    def diagnose(
        self,
        reference: "Document | str | os.PathLike[str] | None" = None,
        options: RunOptions | None = None,
        *,
        step: int = -1,
        samples: str | os.PathLike[str] | None = None,
        tolerance: float | None = None,
        seconds: float = 60.0,
        progress: ReportProgress = _log.debug,
    ) -> Diagnosis:
        """Ranks the nodes that cost accuracy against another document, against saved outputs, or the original."""
        chosen, original = self._step(step), self._steps[0]
        if not 0 <= (tolerance or 0) < math.inf or not seconds > 0:
            raise UsageError("The tolerance must be a number of at least 0, and there must be some time.")
        against = (
            reference._steps[-1].program
            if isinstance(reference, Document)
            else Path(reference)
            if reference
            else original.program
        )

        def cases() -> Iterable[tuple[str, Feeds]]:
            if samples:
                return samples_in(original.model, Path(samples), self._feeder.options)
            return [("", self._feeds_for(chosen))]

        run = run_reference if options is None else self._runner(options)
        return diagnose(chosen.program, against, cases, run, tolerance, seconds, progress)

    @_blames_an_invalid_model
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
        history = self._path_to(self._step(step))
        if Path(path).resolve() == Path(self.info.path).resolve():
            refuse_lasting_loss(history, Path(path))
        return export(history, Path(path), target, self._checker if verify else None, tolerance)

    @cached_property
    def _scopes(self) -> dict[str, Scope]:
        return scopes_of(self._steps[0].model)

    def _subject(self, step: Step, feeds: Feeds | None = None) -> ProfileTarget:
        passes = tuple(each.info.name for each in self._path_to(step)[1:])
        return ProfileTarget(
            step, feeds or self._feeds_for(step), self.info.sha256, passes, self._scopes, self._load_ms, self._costs
        )

    def _costs(self) -> Mapping[str, NodeCost]:
        with suppress(ModelError):
            return self.forecast(step=0, by_node=True).costs
        return {}

    def _runner(self, options: RunOptions) -> RunProgram:
        return partial(run_once, _device(options), options)

    def _step(self, index: int) -> Step:
        if not -len(self._steps) <= index < len(self._steps):
            raise UsageError(f"There is no step {index}; the latest is {len(self._steps) - 1}.")
        return self._steps[index]

    def _path_to(self, last: Step) -> list[Step]:
        return self._steps[: self._steps.index(last) + 1]

    def _use(self, feeder: Feeder) -> None:
        self._feeder, self._feeds_for, self._checker = feeder, feeder.feeds_for, StepChecker(feeder.feeds_for)


def _device(options: RunOptions) -> Device | None:
    device, note = choose_device(options, measuring=False)
    if note:
        _log.warning(note)
    return device
