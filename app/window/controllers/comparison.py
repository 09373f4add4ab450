"""Compares two profiles, or the current step with another model."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from onnxscope.app.state.comparison import ProfileChoice
from onnxscope.app.state.events import MODEL_LOADED, Event
from onnxscope.app.state.window_state import WindowState
from onnxscope.app.window.file_dialogs import ALL_FILES, CAPTURES, MODELS, FileDialogs
from onnxscope.app.window.workers import Workers
from onnxscope.app.worker import window_jobs, workflows
from onnxscope.app.worker.process import report_progress
from onnxscope.engine.records.captures import NamedProfile
from onnxscope.engine.records.comparisons import Comparison
from onnxscope.engine.records.measuring import COMPARE_DEFAULTS
from onnxscope.engine.text.profile import describe_profile_device


class ComparisonController:
    def __init__(self, state: WindowState, workers: Workers, files: FileDialogs) -> None:
        self._state = state
        self._workers = workers
        self._files = files
        state.events.subscribe(Event.COMPARISON_PAIR | MODEL_LOADED, self._compare_chosen)

    def show_differences(self) -> None:
        """Puts the graph of another file beside the current step's."""
        state = self._state
        if path := self._files.ask_to_open("Compare with a model", MODELS, ALL_FILES):
            job = self._workers.engine.call(window_jobs.compare_with, state.current_recipe, path)
            job.then(partial(state.show_other_file, state.steps.current))

    def add_capture(self) -> None:
        if path := self._files.ask_to_open("Compare with a capture", CAPTURES):
            self._workers.layout_worker.run_function(workflows.read_named_profile, path).then(
                partial(self._offer_capture, path)
            )

    def run_against_model(self) -> None:
        """Runs the current step interleaved with a baseline model, which gets the same passes and inputs."""
        state = self._state
        path = self._files.ask_to_open("Run interleaved with a baseline model", MODELS, ALL_FILES)
        if path is None:
            return
        candidate = state.current_recipe
        baseline = replace(candidate.unpinned(), path=path)
        job = self._workers.engine.run_function(
            workflows.compare_files,
            baseline,
            candidate,
            state.backends.options,
            COMPARE_DEFAULTS,
            None,
            report_progress,
        )
        job.then(lambda result: state.comparisons.set_interleaved_result(result, str(path), candidate.path.name))

    def _offer_capture(self, path: Path, found: NamedProfile) -> None:
        title = f"{path.name}: {describe_profile_device(found.profile)}"
        self._state.comparisons.add_capture(ProfileChoice(title, found.profile, found.size_bytes))

    def _compare_chosen(self) -> None:
        comparisons = self._state.comparisons
        baseline = comparisons.baseline
        candidate = comparisons.candidate
        if baseline is None or candidate is None:
            if len(comparisons.choices) < 2:
                comparisons.set_result(None)
            return

        def done(result: Comparison) -> None:
            if comparisons.baseline is baseline and comparisons.candidate is candidate:
                comparisons.set_result(result)

        pair = [NamedProfile(each.title, each.profile, each.size_bytes) for each in (baseline, candidate)]
        self._workers.layout_worker.run_function(workflows.compare_named_profiles, pair[0], pair[1]).then(done)
