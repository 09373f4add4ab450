"""The window's state: the records that the worker has sent, and the recipe from which it can make them again."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from PySide6.QtCore import QObject, Signal

from onnxscope.app.window.runner import Runner
from onnxscope.app.worker import jobs, window_jobs
from onnxscope.app.worker.context import LogLine, Progress, Recipe
from onnxscope.app.worker.window_jobs import Opened, ShapesReady, StepReady, StepVerified
from onnxscope.engine.records.backends import AdapterInfo, RunOptions
from onnxscope.engine.records.graph import GraphIndex, ModelInfo, OutputSummary
from onnxscope.engine.records.inputs import InputInfo, InputOptions
from onnxscope.engine.records.profile import Profile
from onnxscope.engine.records.steps import ExportReport, PassChoice, PassInfo, StepInfo, Target, freezes
from onnxscope.views.graph.layout import Layout


@dataclass
class StepState:
    info: StepInfo
    index: GraphIndex
    layout: Layout
    profiles: dict[RunOptions, Profile] = field(default_factory=dict)
    outputs: dict[RunOptions, tuple[OutputSummary, ...]] = field(default_factory=dict)


class Session(QObject):
    changed = Signal()
    adapters_listed = Signal()
    opened = Signal()
    stepped = Signal()
    profiled = Signal()
    ran = Signal()
    progressed = Signal(str)
    noted = Signal(str)
    failed = Signal(str)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.runner = Runner(self)
        self.runner.received.connect(self._receive)
        self.runner.failed.connect(self.failed)
        self.runner.busy_changed.connect(self.changed)
        self.adapters: tuple[AdapterInfo, ...] | None = None
        self.catalog: tuple[PassInfo, ...] = ()
        self.pipeline: tuple[PassChoice, ...] = ()
        self.options = RunOptions()
        self.recipe = Recipe(Path())
        self.model: ModelInfo | None = None
        self.inputs: tuple[InputInfo, ...] = ()
        self.steps: list[StepState] = []
        self.current = 0
        self._ask_for_catalogs()

    @property
    def step(self) -> StepState:
        return self.steps[self.current]

    def open(self, path: Path) -> None:
        """The model that is open stays so until the new one has loaded."""
        if self.runner.busy and self.adapters is not None:
            self.cancel()
        self.runner.submit(lambda worker: worker.call(window_jobs.open_model, Recipe(path.absolute())))

    def cancel(self) -> None:
        self.runner.cancel()
        if self.adapters is None:
            self._ask_for_catalogs()

    def choose(self, options: RunOptions) -> None:
        self.options = options
        self.changed.emit()

    def set_pipeline(self, pipeline: tuple[PassChoice, ...]) -> None:
        self._keep_steps(lambda count: pipeline[:count] == self.pipeline[:count])
        self.pipeline = pipeline
        self.changed.emit()

    def step_forward(self) -> None:
        """To the next step that changes something, or that has a near miss to tell of."""
        later = (n for n in range(self.current + 1, len(self.steps)) if self.steps[n].info.is_eventful)
        if (number := next(later, None)) is not None or len(self.steps) > len(self.pipeline):
            self.go_to(len(self.pipeline) if number is None else number)
        elif not self.runner.busy:
            recipe, first = self._recipe_of(len(self.pipeline)), len(self.steps)
            self.runner.submit(lambda worker: worker.call(window_jobs.advance, recipe, first, once=True))

    def step_back(self) -> None:
        self.go_to(next((n for n in range(self.current - 1, 0, -1) if self.steps[n].info.is_eventful), 0))

    def go_to(self, number: int) -> None:
        """Applies the passes up to that step where they are still pending."""
        first = len(self.steps)
        if number < first:
            self.current = max(number, 0)
        elif not self.runner.busy:
            recipe = self._recipe_of(number)
            self.runner.submit(lambda worker: worker.call(window_jobs.advance, recipe, first))
        self.changed.emit()

    def set_inputs(self, options: InputOptions, accepted: Callable[[], None], refused: Callable[[str], None]) -> None:
        def done(inputs: tuple[InputInfo, ...]) -> None:
            self.recipe, self.inputs = replace(self.recipe, inputs=options), inputs
            self._keep_steps(lambda count: not freezes(self.pipeline[:count]))
            # Figures from other inputs would mislead beside the new ones.
            self.steps = [StepState(replace(s.info, verification=None), s.index, s.layout) for s in self.steps]
            checked = self._recipe_of(len(self.steps) - 1)
            self.runner.submit(lambda worker: worker.call(window_jobs.verify_steps, checked))
            self.changed.emit()
            accepted()

        recipe = self.recipe
        self.runner.submit(lambda worker: worker.call(jobs.set_inputs, recipe, options), done, refused)

    def profile(self) -> None:
        step, options, recipe = self.step, self.options, self._recipe_of(self.current)

        def done(profile: Profile) -> None:
            step.profiles[options] = profile
            self.profiled.emit()

        self.runner.submit(lambda worker: worker.call(jobs.profile, recipe, options), done)

    def run(self, save_to: Path | None = None) -> None:
        step, options, recipe = self.step, self.options, self._recipe_of(self.current)

        def done(result: tuple[object, tuple[OutputSummary, ...]]) -> None:
            step.outputs[options] = result[1]
            self.ran.emit()

        self.runner.submit(lambda worker: worker.call(jobs.run, recipe, options, save_to), done)

    def export(self, path: Path, target: Target) -> None:
        def done(report: ExportReport) -> None:
            verdict = f" Verification {report.verification.describe()}." if report.verification else ""
            left_out = f" Left out, as not standard ONNX: {', '.join(report.left_out)}." if report.left_out else ""
            if report.written:
                self.noted.emit(f"Wrote {path}.{verdict}{left_out}")
            else:
                self.failed.emit(f"Nothing was written.{verdict}")

        recipe = self._recipe_of(self.current)
        self.runner.submit(lambda worker: worker.call(jobs.export, recipe, path, target), done)

    def _keep_steps(self, still_holds: Callable[[int], bool]) -> None:
        self.steps = [step for number, step in enumerate(self.steps) if still_holds(number)]
        self.current = min(self.current, len(self.steps) - 1)

    def _recipe_of(self, number: int) -> Recipe:
        return replace(self.recipe, passes=self.pipeline[:number])

    def _ask_for_catalogs(self) -> None:
        def take_passes(passes: tuple[PassInfo, ...]) -> None:
            self.catalog = passes
            self.pipeline = self.pipeline or tuple(PassChoice(each.name) for each in passes if each.default)

        def take_adapters(adapters: tuple[AdapterInfo, ...]) -> None:
            self.adapters = adapters
            self.adapters_listed.emit()

        def do_without(message: str) -> None:
            take_adapters(())
            self.failed.emit(f"The GPU adapters could not be listed. {message}")

        self.runner.submit(lambda worker: worker.call(jobs.list_passes), take_passes)
        self.runner.submit(lambda worker: worker.call(jobs.list_adapters), take_adapters, do_without)

    def _receive(self, message: object) -> None:
        match message:
            case Progress(text):
                self.progressed.emit(text)
                return
            case LogLine(_, text):
                self.noted.emit(text)
            case Opened():
                self.recipe, self.model, self.inputs, self.steps = message.recipe, message.model, message.inputs, []
                self._add_step(message.original)
                self.opened.emit()
                if notes := [*message.model.warnings, *filter(None, [message.input_problem])]:
                    self.noted.emit("\n".join(notes))
            case ShapesReady(graph):
                self.steps[0].index = GraphIndex(graph)
            case StepReady():
                self._add_step(message)
                self.stepped.emit()
            case StepVerified(number, verification):
                step = self.steps[number]
                step.info = replace(step.info, verification=verification)
                if verification.verdict == "failed":
                    self.failed.emit(f"{step.info.name} changed the results. Verification {verification.describe()}.")
        self.changed.emit()

    def _add_step(self, ready: StepReady) -> None:
        if ready.graph is None or ready.layout is None:
            # The same graph, so also the same measurements.
            self.steps.append(replace(self.steps[-1], info=ready.info))
        else:
            self.steps.append(StepState(ready.info, GraphIndex(ready.graph), ready.layout))
        self.current = ready.number
