"""An open model with its steps, inputs and results, and the view of one step that workflows take."""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

from onnxscope.engine.backends.scope import request_scope
from onnxscope.engine.backends.sessions import SessionCache
from onnxscope.engine.graph.annotations import StaleAnnotations
from onnxscope.engine.graph.data_files import require_unchanged
from onnxscope.engine.graph.invalid_models import invalid_model_context
from onnxscope.engine.graph.load import load
from onnxscope.engine.graph.scopes import scopes_of
from onnxscope.engine.graph.summary import summarize
from onnxscope.engine.graph.values import Array
from onnxscope.engine.inputs.dimension_names import NameConflicts
from onnxscope.engine.inputs.feeder import Feeder
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.inputs.language.folder import with_folder
from onnxscope.engine.inputs.language.parts import model_file_of
from onnxscope.engine.inputs.language.spectrogram import note_feature_input
from onnxscope.engine.inputs.samples import Samples, SampleSet, entries_in
from onnxscope.engine.inputs.weight_files import pinned, read_weight
from onnxscope.engine.ops.operators import kind_of
from onnxscope.engine.ops.program import Value
from onnxscope.engine.passes.catalog import find_pass
from onnxscope.engine.passes.history import Step, stages_of
from onnxscope.engine.passes.quantize.calibration import Calibration
from onnxscope.engine.quantize.store import SampleStore
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.graph import Scope
from onnxscope.engine.records.inputs import InputInfo, InputOptions
from onnxscope.engine.records.language import PartRole
from onnxscope.engine.records.measuring import ReportProgress
from onnxscope.engine.records.steps import Gain, PassChoice
from onnxscope.engine.verify.steps import StepChecker

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_log = logging.getLogger("onnxscope")


class Workspace:
    """The state that outlives a workflow. `Document` has one, and so has the worker process."""

    def __init__(self, path: Path, keep_initializer_inputs: bool = False) -> None:
        start = time.perf_counter()
        path = model_file_of(path)
        self._path = path.absolute()
        self._stamp = _stamp_of(path)
        loaded = load(path, keep_initializer_inputs)
        self.keep_initializer_inputs = keep_initializer_inputs
        self.load_ms = (time.perf_counter() - start) * 1000
        self.info = with_folder(summarize(loaded), loaded.model)
        note_feature_input(loaded.model, path)
        self.steps = [Step.original(loaded.model)]
        self.stale_annotations = StaleAnnotations(loaded.model)
        self.sessions = SessionCache()
        # The value that was looked at last, with its step, options and name.
        self.last_tensor: tuple[tuple[Step, RunOptions, str], Array] | None = None
        self._use(Feeder(self.steps, InputOptions(), None, self.stale_annotations.warn))

    @property
    def source(self) -> Path | None:
        """The model's file, unless it has changed since it was read."""
        return self._path if self._stamp and _stamp_of(self._path) == self._stamp else None

    @property
    def folder(self) -> Path:
        return self._path.parent

    @cached_property
    def scopes(self) -> dict[str, Scope]:
        """The modules that each original node lies in."""
        return scopes_of(self.steps[0].model, kind_of)

    def require_unchanged(self) -> None:
        """Raises if the model's external data has changed since it was mapped."""
        require_unchanged(self.info.data_files)

    def at(self, index: int = -1, progress: ReportProgress = _log.debug) -> "StepContext":
        """The step with this index. The original is 0, and the latest -1."""
        if not -len(self.steps) <= index < len(self.steps):
            raise UsageError(f"There is no step {index}; the latest is {len(self.steps) - 1}.")
        count = index % len(self.steps) + 1
        return StepContext(self, tuple(self.steps[:count]), progress)

    def set_inputs(self, options: InputOptions, arrays: Mapping[str, Value] | None = None) -> None:
        """Chooses inputs for the original, or else for the first edit that takes them."""
        self.require_unchanged()
        feeder = Feeder(self.steps, options, arrays, self.stale_annotations.warn)
        _ = feeder.feeds  # Wrong inputs fail here, and leave the old ones in place.
        for description in feeder.name_conflicts(self.steps[0]).descriptions:
            _log.warning("%s The model declares them equal.", description)
        self._use(feeder)

    def apply(self, choice: PassChoice, progress: ReportProgress = _log.debug) -> "StepContext":
        """Adds the step that a pass or an edit makes of the latest one."""
        added = self.at(-1, progress).then(choice)
        self.steps.append(added.step)
        return added

    def keep_steps(self, count: int) -> None:
        """Drops all but the first `count` steps, with what was kept for them."""
        if count < len(self.steps):
            del self.steps[count:]
            self.sessions.clear()
            self.last_tensor = None

    def sample_set(self, reference: Step, source: Path, options: InputOptions) -> Samples:
        """The samples in a folder or a text file, for the original or an edit.

        Audio and text are for the encoder if this is its decoder, whose samples then come from decoding them.
        """
        if self._follows_an_encoder and (entries := entries_in(source))[0].is_text_or_audio:
            # That module opens the other parts as workspaces, so it imports this one.
            from onnxscope.engine.workflows.decoder_samples import DecoderSamples

            context = self.at(0) if reference is self.steps[0] else self.at(0).followed_by(reference)
            return DecoderSamples(context, entries, options)
        return SampleSet(reference.model, Path(self.info.path), source, options)

    @property
    def _follows_an_encoder(self) -> bool:
        folder = self.info.folder
        if folder is None or not folder.has_encoder:
            return False
        decoders = (part.file for part in folder.parts if part.role not in (PartRole.ENCODER, PartRole.OTHER))
        return self._path.name in decoders

    def _use(self, feeder: Feeder) -> None:
        self.feeder = feeder
        self.samples = SampleStore(self.sample_set, feeder)
        self.checker = StepChecker(feeder.feeds_for, self.samples.one_sample, self.samples.verdict)
        # Each step's latest gain on each device.
        self.gains: WeakKeyDictionary[Step, dict[str, Gain]] = WeakKeyDictionary()
        self.last_tensor = None


def _stamp_of(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


@dataclass(frozen=True)
class StepContext:
    """One step of an open model, with the steps that led to it, and where to report progress."""

    workspace: Workspace
    history: tuple[Step, ...]  # from the original to this step
    progress: ReportProgress

    @property
    def step(self) -> Step:
        return self.history[-1]

    @property
    def original(self) -> Step:
        return self.history[0]

    @property
    def reference(self) -> "StepContext":
        """The latest edit up to this step, or else the original. It has this step's inputs and tensor names."""
        return self.earlier(self.history.index(self.step.reference))

    @property
    def number(self) -> int:
        return len(self.history) - 1

    @property
    def passes(self) -> tuple[str, ...]:
        return tuple(step.info.name for step in self.history[1:])

    @property
    def inputs(self) -> tuple[InputInfo, ...]:
        self.workspace.require_unchanged()
        return self.workspace.feeder.feeds_of(self.step).infos

    def feeds(self) -> Feeds:
        """The inputs' values, once it is sure that this step takes them and that a run fits into memory."""
        self.require_consistent_sizes()
        return self.workspace.feeder.feeds_for(self.step)

    def require_consistent_sizes(self, feeds: Feeds | None = None) -> None:
        """Raises if the inputs, or these other feeds, give a dimension name two sizes and a pass relied on the name."""
        stages = stages_of(self.history)
        if feeds is not None:
            NameConflicts(feeds.infos).require_harmless(stages[-1])
            return
        for stage in stages:
            self.workspace.feeder.name_conflicts(stage[0]).require_harmless(stage)

    def earlier(self, number: int) -> "StepContext":
        """The step with this number on the way here."""
        return replace(self, history=self.history[: number + 1])

    def followed_by(self, step: Step) -> "StepContext":
        return replace(self, history=(*self.history, step))

    def then(self, choice: PassChoice, array: Array | None = None) -> "StepContext":
        """The step that a pass or an edit makes of this one. It is not added to the workspace.

        `array` stands in for the file that an edit would name.
        """
        self.progress(f"Applying {choice.name}")
        self.workspace.require_unchanged()
        if array is None and find_pass(choice.name).effect:
            choice = pinned(choice)
            array = read_weight(choice)
        with invalid_model_context(self.original.model):
            shapes = {info.name: info.shape for info in self.inputs} if find_pass(choice.name).freezes_shapes else None
            return self.followed_by(self.step.then(choice, shapes, array=array, calibration=self._calibration(choice)))

    def _calibration(self, choice: PassChoice) -> Calibration | None:
        need = find_pass(choice.name).calibration
        if need is None or (need == "optional" and choice.budget is None):
            return None
        inputs = choice.budget.inputs if choice.budget else None
        return self.workspace.samples.calibration(self.history, inputs, self.progress)


def workflow(
    function: Callable[Concatenate[StepContext, _Arguments], _Result],
) -> Callable[Concatenate[StepContext, _Arguments], _Result]:
    """Marks a workflow on a step. An unforeseen error in it is put down to the model only if that is invalid."""

    @wraps(function)
    def guarded(context: StepContext, /, *arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        workspaces = [each.workspace for each in (context, *arguments) if isinstance(each, StepContext)]
        for workspace in workspaces:
            workspace.require_unchanged()
        with invalid_model_context(context.original.model), request_scope(context.workspace.folder):
            result = function(context, *arguments, **keywords)
        # A result that was computed while the weights changed is that of neither model.
        for workspace in workspaces:
            workspace.require_unchanged()
        return result

    return guarded
