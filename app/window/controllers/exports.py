"""Writes models, captures and profiles to files."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from onnxscope.app.state.activity import Severity
from onnxscope.app.state.window_state import WindowState
from onnxscope.app.window.file_dialogs import CAPTURES, RECIPES, FileDialogs, FileType, SaveTarget
from onnxscope.app.window.workers import Workers
from onnxscope.app.worker import workflows
from onnxscope.engine.records.captures import CapturedStep, NamedProfile, ReportFormat, build_capture, profiled_step
from onnxscope.engine.records.steps import ExportReport, PassChoice, Target
from onnxscope.engine.text.pass_options import flat_options
from onnxscope.engine.text.profile import describe_profile_device
from onnxscope.engine.text.steps import describe_verification, describe_written_files, quantization_notes
from onnxscope.engine.text.wording import counted, listed

# Not "standard ONNX", since the model or a quantizing pass may bring in other domains, such as com.microsoft.
_ONNX_MODEL = FileType("ONNX model", (".onnx",))
_MODEL_TARGETS: dict[FileType, Target] = {
    _ONNX_MODEL: "standard",
    FileType("ONNX with the fused nodes as functions", (".onnx",)): "engine",
}
_REPORT_FORMATS: dict[FileType, ReportFormat] = {
    FileType("Report", (".html",)): "html",
    FileType("Chrome trace for Perfetto", (".json",)): "trace",
    FileType("Kernels", (".csv",)): "csv",
    FileType("All records", (".json",)): "json",
}


class ExportController:
    def __init__(self, state: WindowState, workers: Workers, files: FileDialogs) -> None:
        self._state = state
        self._workers = workers
        self._files = files

    def export_step(self) -> None:
        if target := self._files.ask_to_save(self._export_title(), "optimized.onnx", *_MODEL_TARGETS):
            recipe = self._state.current_recipe
            job = self._workers.engine.run(recipe, workflows.export_step, target.path, _MODEL_TARGETS[target.type])
            job.then(partial(self._report_export, recipe.passes))

    def _export_title(self) -> str:
        """The parts of a language model find each other by their names, so the title says which name to keep."""
        model = self._state.model
        if model is None or model.folder is None or not model.folder.has_encoder:
            return "Export this step"
        return f"Export this step. For a whole model, save it as {Path(model.path).name} in an empty folder"

    def steps_in_recipe(self) -> int:
        """A recipe goes up to the current step, or on to the last edit."""
        pipeline = self._state.pipeline
        edits = [number for number, choice in enumerate(pipeline.passes, 1) if pipeline.is_edit(choice)]
        return max([self._state.steps.number, *edits])

    def save_recipe(self, then: Callable[[], object] = lambda: None) -> None:
        """`then` is called only once the file is written."""
        state = self._state
        if target := self._files.ask_to_save("Save the steps as a recipe", "recipe.json", RECIPES):
            recipe = state.recipe_of(self.steps_in_recipe())

            def done(_: object) -> None:
                state.pipeline.mark_saved(recipe.passes)
                state.activity.report(
                    f"Wrote {counted(len(recipe.passes), 'step')} to {target.path}.", Severity.SUCCESS
                )
                then()

            self._workers.engine.run(recipe, workflows.save_recipe, target.path).then(done)

    def cut_selection(self) -> None:
        state = self._state
        selection = state.selection.current
        assert selection is not None
        index = state.steps.current.figure.index
        nodes = sorted({index.outermost(name) for name in selection.members})
        target = self._files.ask_to_save("Cut the selection out", "cut.onnx", _ONNX_MODEL)
        if target is None:
            return

        def done(inputs: Path) -> None:
            state.activity.report(
                f"Wrote {listed(nodes, 3)} to {target.path}, with any subgraphs, and the inputs to {inputs.name}.",
                Severity.SUCCESS,
            )

        self._workers.engine.run(state.current_recipe, workflows.cut_nodes, nodes, target.path).then(done)

    def save_capture(self, then: Callable[[], object] = lambda: None) -> None:
        """Saves the listed steps with their measurements. `then` is called only once the file is written."""
        state = self._state
        if target := self._files.ask_to_save("Save a capture", "oxs", CAPTURES):
            assert state.model is not None
            capture = build_capture(state.model, state.archive.inputs.infos, self._captured_steps())
            saved = state.saved.current_measurements()
            left_out = self.describe_left_out()

            def done(_: object) -> None:
                state.saved.add(saved)
                if left_out:
                    state.activity.note(f"Wrote {target.path}. {left_out}")
                else:
                    state.activity.report_written(target.path)
                then()

            self._workers.layout_worker.run_function(workflows.write_capture, capture, target.path).then(done)

    def describe_left_out(self) -> str:
        """Says what a capture saved now would not hold, if anything."""
        state = self._state
        parts = []
        if count := state.saved.count_unsaved(after_saving=True):
            parts.append(f"{counted(count, 'measurement')} of other pipelines or inputs (return to those to save them)")
        if state.totals.has_measurements:
            parts.append("the measured totals (it estimates them from the steps' gains)")
        if state.comparisons.interleaved_models:
            parts.append("the interleaved comparison")
        if any(results.diagnosis for step in state.steps for results in step.results.values()):
            parts.append("the sensitivity ranking")
        return f"A capture leaves out {'; '.join(parts)}." if parts else ""

    def export_profile(self) -> None:
        state = self._state
        results = state.results
        assert state.model is not None
        profile = results.shown_profile
        assert profile is not None
        named = NamedProfile(Path(state.model.path).name, profile, state.model.size_bytes, results.sweep)
        if target := self._files.ask_to_save("Export the profile", "html", *_REPORT_FORMATS):
            kind = _report_format(target)
            if kind == "html":
                steps = self._captured_steps()[: state.steps.number + 1]
                named = replace(named, step=profiled_step(steps, describe_profile_device(named.profile)))
            job = self._workers.layout_worker.run_function(workflows.write_report, named, kind, target.path)
            job.then(lambda _: state.activity.report_written(target.path))

    def _captured_steps(self) -> list[CapturedStep]:
        passes = self._state.pipeline.passes
        captured = []
        for number, step in enumerate(self._state.steps):
            results = step.results.values()
            captured.append(
                CapturedStep(
                    step.info,
                    step.figure.index.graph,
                    options=flat_options(passes[number - 1].options) if number > 0 else {},
                    profiles=tuple(each.profile for each in results if each.profile),
                    sweeps=tuple(each.sweep for each in results if each.sweep),
                    gains=tuple(each.gain for each in results if each.gain),
                    generations=tuple(each.generation for each in results if each.generation),
                )
            )
        return captured

    def _report_export(self, passes: tuple[PassChoice, ...], report: ExportReport) -> None:
        activity = self._state.activity
        verification = report.verification
        outcome = describe_verification(verification) if verification else ""
        verdict = f" Verification {outcome}." if verification else ""
        if not report.written:
            activity.fail(f"Nothing was written.{verdict}")
            return
        self._state.pipeline.mark_saved(passes)
        if verification and report.has_changed_results:
            verdict = f" An edit changed its results. Against the edited model, verification {outcome}."
        nodes = f", with {counted(report.steps[-1].nodes_after, 'node')}" if report.steps else ""
        left_out = f" Left out, as not standard ONNX: {', '.join(report.left_out)}." if report.left_out else ""
        has_passed = verification is None or verification.verdict == "passed"
        is_doubtful = not has_passed or report.has_changed_results or report.has_unproven_step
        pipeline = self._state.pipeline
        if later := sum(map(pipeline.is_edit, pipeline.passes[len(passes) :])):
            left_out += f" It lacks {counted(later, 'edit')} after this step."
            is_doubtful = True
        notes = "".join(f" {note}" for note in (*quantization_notes(report), report.folder_note) if note)
        activity.report(
            f"Wrote {describe_written_files(report)}{nodes}.{verdict}{left_out}{notes}",
            Severity.NOTE if is_doubtful or report.folder_note else Severity.SUCCESS,
        )


def _report_format(target: SaveTarget) -> ReportFormat:
    """A typed suffix goes before the chosen file type, which only settles which of the two JSON formats is meant."""
    suffix = target.path.suffix.lower()
    fitting = [file_type for file_type in _REPORT_FORMATS if suffix in file_type.suffixes]
    if fitting and target.type not in fitting:
        return _REPORT_FORMATS[fitting[0]]
    return _REPORT_FORMATS[target.type]
