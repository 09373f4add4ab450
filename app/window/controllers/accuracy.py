"""Finds where a step lost accuracy, and converts to float16 again with the nodes that must stay in float32."""

from dataclasses import replace
from pathlib import Path

from onnxscope.app.state.window_state import WindowState
from onnxscope.app.window.controllers.model import ModelController
from onnxscope.app.window.controllers.passes import PassController
from onnxscope.app.window.file_dialogs import ALL_FILES, MODEL_SUFFIXES, MODELS, FileDialogs, FileType
from onnxscope.app.window.workers import Workers
from onnxscope.app.worker import workflows
from onnxscope.engine.records.steps import PassChoice

_REFERENCES = FileType("Models and outputs", (*MODEL_SUFFIXES, ".npz"))


class AccuracyController:
    def __init__(
        self, state: WindowState, workers: Workers, files: FileDialogs, model: ModelController, passes: PassController
    ) -> None:
        self._state = state
        self._engine = workers.engine
        self._files = files
        self._model = model
        self._passes = passes
        self._tolerance = ""
        self._samples = ""

    def set_tolerance(self, text: str) -> None:
        self._tolerance = text.strip()

    def set_samples(self, folder: str) -> None:
        self._samples = folder.strip()

    def ask_for_reference(self) -> None:
        if path := self._files.ask_to_open("Choose the reference", _REFERENCES, MODELS, ALL_FILES):
            self.diagnose(path)

    def diagnose(self, reference: Path | None) -> None:
        """Compares the current step with a model or saved outputs, or without one with its original."""
        state = self._state
        try:
            tolerance = float(self._tolerance) if self._tolerance else None
        except ValueError:
            state.activity.fail(f"The tolerance is a number such as 1e-2, not '{self._tolerance}'.")
            return
        samples = Path(self._samples).expanduser() if self._samples else None
        results = state.results
        job = self._engine.run(
            state.current_recipe,
            workflows.diagnose_against_file,
            reference,
            state.backends.options,
            samples,
            tolerance,
            state.measuring.ranking_seconds,
        )
        job.then(lambda diagnosis: state.set_diagnosis(results, diagnosis, reference))

    def convert_with_keep_list(self) -> None:
        """Converts the diagnosis's reference to float16, with the diagnosis's list kept in float32."""
        state = self._state
        diagnosis = state.results.diagnosis
        reference = state.results.reference
        if diagnosis is None or not diagnosis.keep or not state.can_start_job:
            return
        choice = PassChoice("to-float16", {"keep": diagnosis.keep})
        state.set_pipeline(state.pipeline.with_choice(choice))
        number = state.pipeline.passes.index(choice) + 1
        if reference is None:
            self._passes.go_to(number)
        else:
            state.pipeline.keep_lists_are_for = reference
            self._model.open_at_step(replace(state.recipe.unpinned(), path=reference), number)
