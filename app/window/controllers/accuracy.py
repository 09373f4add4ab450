"""Finds where a step lost accuracy, and converts to float16 again with the nodes that must stay in float32."""

from dataclasses import replace
from pathlib import Path

from onnxscope.app.state.events import Event
from onnxscope.app.state.window_state import WindowState
from onnxscope.app.window.controllers.model import ModelController
from onnxscope.app.window.controllers.passes import PassController
from onnxscope.app.window.file_dialogs import ALL_FILES, MODEL_SUFFIXES, MODELS, FileDialogs, FileType
from onnxscope.app.window.workers import Workers
from onnxscope.app.worker import workflows
from onnxscope.app.worker.process import report_early
from onnxscope.engine.records.accuracy import Diagnosis
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.names import split_names
from onnxscope.engine.records.steps import PassChoice
from onnxscope.engine.text.parsing import parse_tolerance
from onnxscope.engine.text.requirements import parse_requirements

_REFERENCES = FileType("Models and outputs", (*MODEL_SUFFIXES, ".npz"))
_TO_FLOAT16 = "to-float16"
# The verdict is what matters then. Continue ranks the rest.
_SECONDS_AFTER_CONVERTING = 2.0


class AccuracyController:
    def __init__(
        self, state: WindowState, workers: Workers, files: FileDialogs, model: ModelController, passes: PassController
    ) -> None:
        self._state = state
        self._workers = workers
        self._files = files
        self._model = model
        self._passes = passes
        self._tolerance = ""
        self._requirements = ""
        self._samples = ""
        self._converting: PassChoice | None = None  # to check once it has been applied
        state.events.subscribe(Event.BUSY, self._check_conversion)

    def set_tolerance(self, text: str) -> None:
        self._tolerance = text.strip()

    def set_requirements(self, text: str) -> None:
        self._requirements = text.strip()

    def set_samples(self, folder: str) -> None:
        self._samples = folder.strip()

    def ask_for_reference(self) -> None:
        if path := self._files.ask_to_open("Choose the reference", _REFERENCES, MODELS, ALL_FILES):
            self.diagnose(path)

    def diagnose(self, reference: Path | None) -> None:
        """Compares the current step with a model or saved outputs, or without one with its original."""
        self._diagnose(reference)

    def resume(self) -> None:
        """Goes on with a diagnosis that ran out of time."""
        results = self._state.results
        self._diagnose(results.reference, resume=results.diagnosis)

    def convert_with_keep_list(self) -> None:
        """Converts the diagnosis's reference to float16 with its list kept in float32, and then checks the result."""
        state = self._state
        diagnosis = state.results.diagnosis
        reference = state.results.reference
        if diagnosis is None or not diagnosis.keep or not state.can_start_job:
            return
        if reference is not None and reference.resolve() == state.recipe.path.resolve():
            reference = None
        # The diagnosis took what this step keeps already for granted. Those names mean nothing in another file.
        kept = self._kept_already() if reference is None else ()
        choice = PassChoice(_TO_FLOAT16, {"keep": tuple(dict.fromkeys((*kept, *diagnosis.keep)))})
        # No listener may start a job of its own between the change and the conversion.
        with state.events.batch():
            state.set_pipeline(state.pipeline.with_choice(choice))
            number = state.pipeline.passes.index(choice) + 1
            if reference is None:
                state.steps.go_to(min(number, len(state.steps) - 1))
                self._passes.apply_up_to(number)
            else:
                state.pipeline.keep_lists_are_for = reference
                self._model.open_at_step(replace(state.recipe.unpinned(), path=reference), number)
            self._converting = choice
        self._check_conversion()

    def _kept_already(self) -> tuple[str, ...]:
        for choice in self._state.current_recipe.passes:
            if choice.name == _TO_FLOAT16:
                keep = choice.options.get("keep", ())
                return tuple(map(str, keep)) if isinstance(keep, tuple) else tuple(split_names(str(keep)))
        return ()

    def _check_conversion(self) -> None:
        """Once the work has ended, diagnoses the converted step, unless that was cancelled or failed."""
        state = self._state
        choice = self._converting
        if choice is None or state.activity.busy:
            return
        self._converting = None
        if state.can_run and state.current_recipe.passes[-1:] == (choice,):
            self._diagnose(None, seconds=_SECONDS_AFTER_CONVERTING)

    def _diagnose(self, reference: Path | None, seconds: float | None = None, resume: Diagnosis | None = None) -> None:
        state = self._state
        try:
            tolerance = parse_tolerance(self._tolerance)
            requirements = parse_requirements(self._requirements or None)
        except UsageError as error:
            state.activity.fail(str(error))
            return
        samples = Path(self._samples).expanduser() if self._samples else None
        results = state.results

        def show_verdict(verdict: Diagnosis) -> None:
            if resume is None:  # If the ranking is cancelled, Continue starts it again.
                state.set_diagnosis(results, replace(verdict, out_of_time=True), reference)

        self._workers.on_verdict = show_verdict
        job = self._workers.engine.run(
            state.current_recipe,
            workflows.diagnose_against_file,
            reference,
            state.backends.options,
            samples,
            tolerance,
            seconds or state.measuring.ranking_seconds,
            resume,
            requirements,
            report_early,
        )
        job.then(lambda diagnosis: state.set_diagnosis(results, diagnosis, reference))
