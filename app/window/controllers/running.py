"""Runs and measures the current step on the selected backend."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget
from shiboken6 import isValid

from onnxscope.app.state.activity import Severity
from onnxscope.app.state.steps import StepState
from onnxscope.app.state.window_state import WindowState
from onnxscope.app.window.file_dialogs import ALL_FILES, FileDialogs, FileType
from onnxscope.app.window.settings import Settings
from onnxscope.app.window.workers import Workers
from onnxscope.app.worker import window_jobs, workflows
from onnxscope.engine.records.backends import Tuned
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.profile import Profile
from onnxscope.engine.text.backends import describe_tuning
from onnxscope.engine.text.parsing import parse_sweep
from onnxscope.views.dialogs.measuring import MeasuringDialog
from onnxscope.views.dialogs.runtime import RuntimeDialog

_ARCHIVES = FileType("NumPy archives", (".npz",))
_ORT_PROFILES = FileType("Profiles and saved consoles", (".json", ".log", ".txt"))


class RunController:
    def __init__(
        self, window: QWidget, state: WindowState, workers: Workers, files: FileDialogs, settings: Settings
    ) -> None:
        self._window = window
        self._state = state
        self._engine = workers.engine
        self._files = files
        self._settings = settings
        state.set_measuring(settings.measuring)

    def profile(self) -> None:
        state = self._state
        job = self._engine.run(state.current_recipe, workflows.profile_step, state.backends.options, state.measuring)
        job.then(partial(state.set_profile, state.results))

    def run(self, save_to: Path | None = None) -> None:
        state = self._state
        results = state.results
        job = self._engine.run(state.current_recipe, workflows.run_and_summarize, state.backends.options, save_to)
        job.then(lambda summary: state.set_outputs(results, summary.outputs))

    def run_and_save(self) -> None:
        if target := self._files.ask_to_save("Save the outputs", "outputs.npz", _ARCHIVES):
            self.run(target.path)

    def sweep(self, dimension: str, sizes: str) -> None:
        state = self._state
        try:
            dimension, parsed_sizes = parse_sweep(f"{dimension}={sizes}")
        except UsageError as error:
            state.activity.fail(str(error))
            return
        job = self._engine.run(
            state.current_recipe, workflows.sweep_step, dimension, parsed_sizes, state.backends.options, state.measuring
        )
        job.then(partial(state.set_sweep, state.results))

    def measure_current_gain(self) -> None:
        state = self._state
        job = self._engine.run(state.current_recipe, workflows.measure_gain, state.backends.options, state.measuring)
        job.then(partial(state.set_gain, state.results))

    def tune(self) -> None:
        """Autotunes the kernels, and then profiles, because the figures on show are those of the old variants."""
        state = self._state

        def done(tuned: tuple[Tuned, ...]) -> None:
            self.profile()
            summary = describe_tuning(tuned)
            state.activity.report(
                f"{summary} Other steps keep their figures until they are profiled again.", Severity.SUCCESS
            )

        self._engine.run(state.current_recipe, workflows.tune_step, state.backends.options).then(done)
        state.drop_cost_estimates(state.backends.options)

    def measure_gains(self) -> None:
        state = self._state
        numbers = [number for number, step in enumerate(state.steps) if step.info.rewrites]
        recipe = state.recipe_of(len(state.steps) - 1)
        sides = state.totals.to_measure()
        self._engine.call(window_jobs.measure_gains, recipe, state.backends.options, state.measuring, numbers, sides)

    def edit_measuring_options(self) -> None:
        dialog = MeasuringDialog(self._state.measuring, self._window)
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.submitted.connect(self._state.set_measuring)
        dialog.submitted.connect(self._settings.set_measuring)
        dialog.open()

    def edit_runtime_options(self) -> None:
        backends = self._state.backends
        assert backends.configurable is not None
        dialog = RuntimeDialog(backends.configurable.options, self._window)
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.submitted.connect(backends.configure)
        job = self._engine.submit(lambda worker: worker.run_function(workflows.list_providers), in_background=True)
        job.then(lambda providers: dialog.show_providers(providers) if isValid(dialog) else None)
        dialog.open()

    def import_ort_profile(self) -> None:
        state = self._state
        importer = state.backends.profile_importer
        assert importer is not None
        if path := self._files.ask_to_open("Import an ONNX Runtime profile", _ORT_PROFILES, ALL_FILES):
            job = self._engine.run(state.current_recipe, workflows.import_ort_profile, path, importer.options)
            job.then(partial(self._show_imported, state.steps.current))

    def _show_imported(self, step: StepState, profile: Profile) -> None:
        """Files the profile under the backend that made it."""
        state = self._state
        options = state.backends.options_of(profile.backend)
        with state.events.batch():
            state.backends.select(options)
            state.set_profile(step.results[options], profile)
