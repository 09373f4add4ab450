"""The work that can be asked of the current step."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from PySide6.QtCore import QObject, Signal

from onnxscope.app.window.captures import capture_of
from onnxscope.app.window.session import Session
from onnxscope.app.worker import window_jobs, workflows
from onnxscope.engine.records.accuracy import Diagnosis
from onnxscope.engine.records.backends import Tuned
from onnxscope.engine.records.captures import NamedProfile, ReportFormat
from onnxscope.engine.records.profile import Profile, Sweep
from onnxscope.engine.records.recipe import Recipe
from onnxscope.engine.records.steps import ExportReport, Target
from onnxscope.engine.records.summaries import RunSummary
from onnxscope.engine.text.backends import describe_tuning
from onnxscope.engine.text.parsing import parse_sweep
from onnxscope.engine.text.steps import describe_verification
from onnxscope.engine.text.wording import counted, listed


class Tasks(QObject):
    profiled = Signal()
    ran = Signal()
    compared = Signal()
    diagnosed = Signal()

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._session, self._submit = session, session.runner.submit

    @property
    def _recipe(self) -> Recipe:
        return self._session.recipe_of(self._session.current)

    def profile(self) -> None:
        recipe, options = self._recipe, self._session.options
        self._submit(lambda worker: worker.run(recipe, workflows.profile_step, options), self._keeping_profile())

    def import_ort(self, path: Path) -> None:
        recipe, options = self._recipe, self._session.options
        self._submit(
            lambda worker: worker.run(recipe, workflows.import_ort_profile, path, options), self._keeping_profile()
        )

    def diagnose(self, reference: Path | None, samples: str, tolerance: str) -> None:
        session = self._session
        results, recipe, folder = (
            session.results,
            self._recipe,
            Path(samples).expanduser() if samples else None,
        )
        try:
            allowed = float(tolerance) if tolerance else None
        except ValueError:
            session.failed.emit(f"The tolerance is a number such as 1e-2, not '{tolerance}'.")
            return

        def done(diagnosis: Diagnosis) -> None:
            results.diagnosis, results.reference = diagnosis, reference
            self.diagnosed.emit()

        options = session.options
        self._submit(
            lambda worker: worker.run(recipe, workflows.diagnose_against_file, reference, options, folder, allowed),
            done,
        )

    def tune(self) -> None:
        """Profiles afterwards, because the figures on show are of the old variants."""

        def done(tuned: tuple[Tuned, ...]) -> None:
            self.profile()
            session.noted.emit(
                f"{describe_tuning(tuned)} Other steps keep their figures until they are profiled again."
            )

        session = self._session
        options, recipe = session.options, self._recipe
        for results in (step.results[options] for step in session.steps):
            results.forecast, results.asked = None, {}
        self._submit(lambda worker: worker.run(recipe, workflows.tune_step, options), done)

    def sweep(self, dimension: str, sizes: str) -> None:
        session = self._session
        results, options, recipe = session.results, session.options, self._recipe

        def done(sweep: Sweep) -> None:
            results.sweep = sweep

        text = f"{dimension}={sizes}"
        self._submit(lambda worker: worker.run(recipe, workflows.sweep_step, *parse_sweep(text), options), done)

    def save_capture(self, path: Path) -> None:
        session = self._session
        assert session.model is not None
        capture = capture_of(session.model, session.inputs, session.steps, session.pipeline)
        session.drawer.submit(
            lambda worker: worker.run_function(workflows.write_capture, capture, path), self._session.announcing(path)
        )

    def export_profile(self, kind: ReportFormat, path: Path) -> None:
        session = self._session
        assert session.model is not None
        assert session.results.profile is not None
        recorded = NamedProfile(
            Path(session.model.path).name, session.results.profile, session.model.size_bytes, session.results.sweep
        )
        session.drawer.submit(
            lambda worker: worker.run_function(workflows.write_report, recorded, kind, path),
            self._session.announcing(path),
        )

    def measure_gains(self) -> None:
        session = self._session
        numbers = [number for number, step in enumerate(session.steps) if step.info.rewrites]
        options, recipe = session.options, session.recipe_of(len(session.steps) - 1)
        self._submit(lambda worker: worker.call(window_jobs.measure_gains, recipe, options, numbers))

    def run(self, save_to: Path | None = None) -> None:
        session = self._session
        results, options, recipe = session.results, session.options, self._recipe

        def done(result: RunSummary) -> None:
            results.outputs = result.outputs
            self.ran.emit()

        self._submit(lambda worker: worker.run(recipe, workflows.run_and_summarize, options, save_to), done)

    def export(self, path: Path, target: Target) -> None:
        def done(report: ExportReport) -> None:
            verdict = f" Verification {describe_verification(report.verification)}." if report.verification else ""
            left_out = f" Left out, as not standard ONNX: {', '.join(report.left_out)}." if report.left_out else ""
            if report.written:
                nodes = f", with {counted(report.steps[-1].nodes_after, 'node')}" if report.steps else ""
                doubtful = report.left_out or (report.verification and report.verification.verdict != "passed")
                (self._session.noted if doubtful else self._session.wrote).emit(
                    f"Wrote {path}{nodes}.{verdict}{left_out}"
                )
            else:
                self._session.failed.emit(f"Nothing was written.{verdict}")

        recipe = self._recipe
        self._submit(lambda worker: worker.run(recipe, workflows.export_step, path, target), done)

    def cut(self, nodes: Sequence[str], path: Path) -> None:
        def done(inputs: Path) -> None:
            self._session.noted.emit(
                f"Wrote {listed(nodes, 3)} to {path}, with any subgraphs, and the inputs to {inputs.name}."
            )

        recipe = self._recipe
        self._submit(lambda worker: worker.run(recipe, workflows.cut_nodes, nodes, path), done)

    def compare_with(self, path: Path) -> None:
        def done(other: window_jobs.OtherFile) -> None:
            self._session.set_other(step, other)
            self.compared.emit()

        step, recipe = self._session.step, self._recipe
        self._submit(lambda worker: worker.call(window_jobs.compare_with, recipe, path), done)

    def provide(
        self, what: Literal["forecast", "errors"], *, back: int = 0, again: bool = False, quiet: bool = False
    ) -> None:
        """Asks once for what the step `back` from the current one lacks; with `again`, also after a failure."""
        session, number = self._session, self._session.current - back
        results, options, recipe = (
            session.steps[number].results[session.options],
            session.options,
            session.recipe_of(number),
        )
        if not session.can_run:
            results.problems[what] = "A capture holds only what was measured."
            return
        under_way = results.asked.get(what) == session.runner.generation and what not in results.problems
        if getattr(results, what) is not None or under_way or (what in results.asked and not again):
            return

        def done(result: Any) -> None:
            setattr(results, what, result)
            session.changed.emit()

        def refused(message: str) -> None:
            results.problems[what] = message
            session.changed.emit()
            if not quiet:
                session.failed.emit(message)

        results.asked[what] = session.runner.generation
        results.problems.pop(what, None)
        job: tuple[Any, ...] = (
            (workflows.estimate_cost, options.adapter, True) if what == "forecast" else (workflows.node_errors, options)
        )
        self._submit(lambda worker: worker.run(recipe, *job), done, refused, quiet=quiet)

    def _keeping_profile(self) -> Callable[[Profile], None]:
        """It goes to the step that is current now, wherever the user is by then."""
        results = self._session.results

        def done(profile: Profile) -> None:
            results.profile = profile
            self.profiled.emit()

        return done
