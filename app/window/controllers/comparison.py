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
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.text.profile import describe_profile_device
from onnxscope.engine.text.requirements import parse_requirements


class ComparisonController:
    def __init__(self, state: WindowState, workers: Workers, files: FileDialogs) -> None:
        self._state = state
        self._workers = workers
        self._files = files
        self._requirements = ""
        self._samples = ""
        state.events.subscribe(Event.COMPARISON_PAIR | MODEL_LOADED, self._compare_chosen)

    def set_requirements(self, text: str) -> None:
        self._requirements = text.strip()

    def set_samples(self, path: str) -> None:
        self._samples = path.strip()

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
        """Runs the current step interleaved with a baseline model, which gets the same passes and inputs.

        While a generation is on show, both generate from its prompt, unless samples or a requirement ask for outputs.
        """
        state = self._state
        try:
            requirements = parse_requirements(self._requirements or None)
        except UsageError as error:
            state.activity.fail(str(error))
            return
        path = self._files.ask_to_open("Run interleaved with a baseline model", MODELS, ALL_FILES)
        if path is None:
            return
        candidate = state.current_recipe
        baseline = replace(candidate.unpinned(), path=path)
        engine = self._workers.engine
        options = state.backends.options
        measuring = state.measuring.for_comparing
        samples = Path(self._samples).expanduser() if self._samples else None
        request = state.results.shown_request
        if request and not requirements and not samples:
            job = engine.run_function(
                workflows.compare_generating_files, baseline, candidate, request, options, measuring, report_progress
            )
        else:
            job = engine.run_function(
                workflows.compare_files,
                baseline,
                candidate,
                options,
                measuring,
                None,
                report_progress,
                requirements,
                samples,
            )
        job.then(lambda result: state.comparisons.set_interleaved_result(result, str(path), candidate.path.name))

    def compare_with_and_without(self, position: int) -> None:
        """Measures the pipeline with and without this entry, interleaved, up to the current step or to the entry."""
        state = self._state
        pipeline = state.pipeline
        last = max(position, pipeline.position_of(state.steps.number)) if state.steps.number > 0 else position
        before = tuple(entry.choice for entry in pipeline.entries[:position] if entry.enabled)
        after = tuple(entry.choice for entry in pipeline.entries[position + 1 : last + 1] if entry.enabled)
        choice = pipeline.entries[position].choice
        job = self._workers.engine.call(
            window_jobs.compare_pipelines,
            state.current_recipe,
            (*before, *after),
            (*before, choice, *after),
            state.backends.options,
            state.measuring.for_comparing,
        )
        end = f", up to {after[-1].name}" if after else ""
        titles = (f"Without {choice.name}{end}", f"With {choice.name}{end}")
        job.then(lambda result: state.comparisons.set_interleaved_result(result, *titles))

    def _offer_capture(self, path: Path, found: NamedProfile) -> None:
        title = f"{path.name}: {describe_profile_device(found.profile)}"
        self._state.comparisons.add_capture(ProfileChoice(title, found.profile, found.size_bytes, found.generation))

    def _compare_chosen(self) -> None:
        comparisons = self._state.comparisons
        baseline = comparisons.baseline
        candidate = comparisons.candidate
        if baseline is None or candidate is None:
            return

        def done(result: Comparison) -> None:
            if not (comparisons.is_captured(baseline) or comparisons.is_captured(candidate)):
                result = replace(result, size_bytes=None)  # Both come from one file, whatever their steps made of it.
            if comparisons.baseline is baseline and comparisons.candidate is candidate:
                comparisons.set_result(result)

        pair = [
            NamedProfile(each.title, each.profile, each.size_bytes, generation=each.generation)
            for each in (baseline, candidate)
        ]
        self._workers.layout_worker.run_function(workflows.compare_named_profiles, pair[0], pair[1]).then(done)
