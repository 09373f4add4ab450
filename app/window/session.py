"""The window's state: the records that the worker has sent, and the recipe from which it can make them again."""

import gc
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from PySide6.QtCore import QObject, QTimer, Signal

from onnxscope.app.window.captures import fill
from onnxscope.app.window.runner import Runner
from onnxscope.app.window.steps import Results, StepState
from onnxscope.app.worker import drawing_jobs, window_jobs, workflows
from onnxscope.app.worker.context import LogLine, ProgressMessage
from onnxscope.app.worker.window_jobs import (
    CaptureOpened,
    GainMeasured,
    Opened,
    OtherFile,
    ShapesReady,
    StepReady,
    StepVerified,
)
from onnxscope.engine.records.backends import AdapterInfo, RunOptions
from onnxscope.engine.records.captures import is_capture
from onnxscope.engine.records.graph import ModelInfo
from onnxscope.engine.records.inputs import InputInfo, InputOptions
from onnxscope.engine.records.recipe import Recipe
from onnxscope.engine.records.steps import PassChoice, PassInfo, StepInfo
from onnxscope.engine.text.steps import describe_verification
from onnxscope.views.graph.layout.topology import Figure
from onnxscope.views.panes.passes import PipelineEntry

_SMALL_GRAPH, _RECORDS_FREED_AT_ONCE = 1000, 10_000
_NO_MODEL = "A capture holds no weights, so nothing can run. Open the model for that."


class Session(QObject):
    changed = Signal()
    adapters_listed = Signal()
    opened = Signal(bool)  # whether it is the same file again
    closed = Signal()
    stepped = Signal()
    progressed = Signal(str)
    noted = Signal(str)
    wrote = Signal(str)
    failed = Signal(str)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.runner, self.drawer = Runner(self, "onnxscope.engine.workflows"), Runner(self, drawing_jobs.__name__)
        for runner in (self.runner, self.drawer):
            runner.received.connect(self._receive)
            runner.failed.connect(self.failed)
        self.runner.busy_changed.connect(self.changed)
        self.adapters: tuple[AdapterInfo, ...] | None = None
        self.catalog: tuple[PassInfo, ...] = ()
        self.entries: tuple[PipelineEntry, ...] = ()
        self.options = RunOptions()
        self.recipe = Recipe(Path())
        self.model: ModelInfo | None = None
        self.inputs: tuple[InputInfo, ...] = ()
        self.steps: list[StepState] = []
        self.current = 0
        self.captured_devices: list[str] | None = None  # None unless a capture is open
        self._live_entries: tuple[PipelineEntry, ...] = ()
        self._keep_list_is_for: Path | None = None
        self._has_shapes = True
        self._other: tuple[StepState, OtherFile] | None = None
        self._discarded: list[StepState | list[object]] = []
        self._ask_for_catalogs()
        self.drawer.submit(lambda worker: worker.call(drawing_jobs.start))

    @property
    def step(self) -> StepState:
        return self.steps[self.current]

    @property
    def can_run(self) -> bool:
        return self.model is not None and self.captured_devices is None

    @property
    def results(self) -> Results:
        return self.step.results[self.options]

    @property
    def pipeline(self) -> tuple[PassChoice, ...]:
        return tuple(entry.choice for entry in self.entries if entry.enabled)

    @property
    def other(self) -> OtherFile | None:
        """The file that the current step is being compared with."""
        return self._other[1] if self._other and self._other[0] is self.step else None

    @property
    def has_measurements(self) -> bool:
        return any(each.profile or each.gain or each.sweep for step in self.steps for each in step.results.values())

    def recipe_of(self, number: int) -> Recipe:
        return replace(self.recipe, passes=self.pipeline[:number])

    def open(self, path: Path) -> None:
        """The model that is open stays so until the new one has loaded."""
        self._open(Recipe(path.absolute()), 0)

    def reload(self) -> None:
        """Reads the file again, with the same inputs, and goes to the same step."""
        self._open(replace(self.recipe, sha256=None), self.current)

    def close_model(self) -> None:
        """Ending the worker gives back its memory, its GPU objects and the model's files."""
        self._keep_steps(lambda _: False)
        self.model, self.inputs, self.current, self._other, self._has_shapes = None, (), 0, None, True
        self._leave_capture()
        self.cancel()
        self.closed.emit()
        self.changed.emit()

    def cancel(self) -> None:
        self.runner.cancel()
        if self.adapters is None:
            self._ask_for_catalogs()
        if not self._has_shapes:
            recipe = self.recipe
            self.runner.submit(lambda worker: worker.call(window_jobs.infer_shapes, recipe), quiet=True)

    def close(self) -> None:
        self.drawer.cancel()  # Both workers then end at the same time.
        self.runner.close()
        self.drawer.close()

    def choose(self, options: RunOptions) -> None:
        self.options = options
        self.changed.emit()

    def set_entries(self, entries: tuple[PipelineEntry, ...]) -> None:
        """The steps from the first change on are discarded."""
        if self.runner.busy or not self.can_run:
            self.noted.emit("The passes can be changed when the current work has ended." if self.can_run else _NO_MODEL)
            return
        before, self.entries = self.pipeline, entries
        self._keep_steps(lambda count: before[:count] == self.pipeline[:count])
        self.changed.emit()

    def toggle_pass(self, name: str) -> None:
        self.set_entries(tuple(replace(e, enabled=e.enabled != (e.choice.name == name)) for e in self.entries))

    def move_pass(self, name: str, onto: str) -> None:
        names, entries = [entry.choice.name for entry in self.entries], list(self.entries)
        entries.insert(names.index(onto), entries.pop(names.index(name)))
        self.set_entries(tuple(entries))

    def apply_next(self, name: str) -> None:
        """Moves a pass that is still to come to just after the current step, and applies it."""
        names, done = [entry.choice.name for entry in self.entries], self.pipeline[: self.current]
        if self.runner.busy or any(choice.name == name for choice in done):
            return
        entries = [entry for entry in self.entries if entry.choice.name != name]
        place = 1 + [entry.choice for entry in entries].index(done[-1]) if done else 0
        entries.insert(place, replace(self.entries[names.index(name)], enabled=True))
        self.set_entries(tuple(entries))
        self.go_to(self.current + 1)

    def convert_keeping(self) -> None:
        """Converts the diagnosis's reference to float16, with its list kept in float32."""
        diagnosis, reference = self.results.diagnosis, self.results.reference
        if diagnosis is None or not diagnosis.keep or self.runner.busy:
            return
        entry = PipelineEntry(choice := PassChoice("to-float16", {"keep": diagnosis.keep}), True)
        self.set_entries(tuple(entry if each.choice.name == choice.name else each for each in self.entries))
        if reference is None:
            self.go_to(self.pipeline.index(choice) + 1)
        else:
            self._keep_list_is_for = reference
            self._open(Recipe(reference, self.recipe.inputs), self.pipeline.index(choice) + 1)

    def announcing(self, path: Path) -> Callable[[object], None]:
        """The callback for a job that writes this file."""
        return lambda _: self.wrote.emit(f"Wrote {path}.")

    def refuses_to_run(self) -> bool:
        if not self.can_run:
            self.noted.emit(_NO_MODEL)
        return not self.can_run

    def step_forward(self) -> None:
        """To the next step that changes something, or that has a near miss to tell of."""
        later = (n for n in range(self.current + 1, len(self.steps)) if self.steps[n].info.is_eventful)
        if (number := next(later, None)) is not None or len(self.steps) > len(self.pipeline):
            self.go_to(len(self.pipeline) if number is None else number)
        elif not self.runner.busy:
            recipe, first = self.recipe_of(len(self.pipeline)), len(self.steps)
            self.runner.submit(lambda worker: worker.call(window_jobs.advance, recipe, first, once=True))

    def step_back(self) -> None:
        self.go_to(next((n for n in range(self.current - 1, 0, -1) if self.steps[n].info.is_eventful), 0))

    def go_to(self, number: int) -> None:
        """Applies the passes up to that step where they are still pending."""
        if number < len(self.steps):
            self.current = max(number, 0)
        elif not self.runner.busy:
            self._advance(number)
        self.changed.emit()

    def set_inputs(self, options: InputOptions, accepted: Callable[[], None], refused: Callable[[str], None]) -> None:
        def done(inputs: tuple[InputInfo, ...]) -> None:
            self.recipe, self.inputs = replace(self.recipe, inputs=options), inputs
            freezing = {info.name for info in self.catalog if info.freezes_shapes}
            self._keep_steps(lambda count: freezing.isdisjoint(each.name for each in self.pipeline[:count]))
            # Figures from other inputs would mislead beside the new ones.
            old, self.steps = self.steps, []
            for step in old:
                self._append(
                    replace(step.info, verification=None), step.figure if step.info.rewrites or not self.steps else None
                )
            checked = self.recipe_of(len(self.steps) - 1)
            self.runner.submit(lambda worker: worker.call(window_jobs.verify_steps, checked))
            self.changed.emit()
            accepted()

        recipe = self.recipe
        self.runner.submit(
            lambda worker: worker.call(window_jobs.set_inputs, replace(recipe, inputs=options)), done, refused
        )

    def set_other(self, step: StepState, other: OtherFile | None) -> None:
        self._other = other and (step, other)
        self.changed.emit()

    def _open(self, recipe: Recipe, number: int) -> None:
        # A new worker starts sooner than the old one frees the steps of a large graph.
        heavy = len(self.steps) > 1 and self.steps[0].figure.topology.nodes > 5 * _SMALL_GRAPH
        if (heavy or not self.runner.idle) and self.adapters is not None:
            self.runner.cancel()
        if is_capture(recipe.path):
            self.runner.submit(lambda worker: worker.call(window_jobs.open_capture, recipe.path))
            return
        self.runner.submit(lambda worker: worker.call(window_jobs.open_model, recipe), lambda _: self._advance(number))

    def _advance(self, number: int) -> None:
        recipe, first = self.recipe_of(number), len(self.steps)
        if number >= first:
            self.runner.submit(lambda worker: worker.call(window_jobs.advance, recipe, first))

    def _keep_steps(self, still_holds: Callable[[int], bool]) -> None:
        count = next((number for number in range(len(self.steps)) if not still_holds(number)), len(self.steps))
        self._discarded += self.steps[count:]
        self.steps, self.current = self.steps[:count], min(self.current, count - 1)
        QTimer.singleShot(0, self, self._free_a_piece)

    def _free_a_piece(self) -> None:
        """A step's records outlive it and go in pieces, because freeing a large graph at once holds the window."""
        if self._discarded:
            if isinstance(piece := self._discarded.pop(), StepState):
                graph, size = piece.figure.index.graph, _RECORDS_FREED_AT_ONCE
                records: list[object] = [*graph.nodes, *graph.tensors.values()]
                self._discarded += (records[at : at + size] for at in range(0, len(records), size))
            QTimer.singleShot(10, self, self._free_a_piece)
        elif all(step.figure.topology.nodes < _SMALL_GRAPH for step in self.steps):
            gc.unfreeze()

    def _ask_for_catalogs(self) -> None:
        def take_passes(passes: tuple[PassInfo, ...]) -> None:
            self.catalog = passes
            self.entries = self.entries or tuple(PipelineEntry(PassChoice(each.name), each.default) for each in passes)

        def take_adapters(adapters: tuple[AdapterInfo, ...]) -> None:
            self.adapters = adapters
            self.adapters_listed.emit()

        def do_without(message: str) -> None:
            take_adapters(())
            self.failed.emit(f"The GPU adapters could not be listed. {message}")

        self.runner.submit(lambda worker: worker.run_function(workflows.list_passes), take_passes)
        self.runner.submit(lambda worker: worker.run_function(workflows.list_adapters), take_adapters, do_without)

    def _receive(self, message: object) -> None:
        match message:
            case ProgressMessage(text):
                self.progressed.emit(text)
                return
            case LogLine(_, text):
                self.noted.emit(text)
            case Opened():
                again = self.model is not None and message.recipe.path == self.recipe.path
                self._start_over(message.recipe, message.model, message.inputs)
                if not again and message.recipe.path != self._keep_list_is_for:
                    self._drop_keep_list()
                self._keep_list_is_for, self._has_shapes = None, False
                self.current = self._append(message.original.info, message.original.figure)
                self.opened.emit(again)
                if notes := [*message.model.warnings, *message.input_problems]:
                    self.noted.emit("\n".join(notes))
            case CaptureOpened(path, capture, figures):
                self._start_over(Recipe(path), capture.model, capture.inputs)
                for captured, figure in zip(capture.steps, figures, strict=True):
                    self._append(captured.info, figure)
                    fill(self.steps[-1], captured)
                self._live_entries = self.entries
                self.entries = tuple(PipelineEntry(PassChoice(s.info.name, s.options), True) for s in capture.steps[1:])
                self.captured_devices = list(dict.fromkeys(str(key.adapter) for s in self.steps for key in s.results))
                self.current = max(
                    (n for n, step in enumerate(capture.steps) if step.profiles), default=len(figures) - 1
                )
                self.opened.emit(False)
            case ShapesReady(index):
                self._has_shapes = True
                self.steps[0].figure = replace(self.steps[0].figure, index=index)
            case StepReady(_, info, figure):
                self.current = self._append(info, figure)
                self.stepped.emit()
            case StepVerified(number, verification):
                step = self.steps[number]
                step.info = replace(step.info, verification=verification)
                if verification.verdict == "failed":
                    self.failed.emit(
                        f"{step.info.name} changed the results. Verification {describe_verification(verification)}."
                    )
            case GainMeasured(number, options, gain):
                self.steps[number].results[options].gain = gain
        self.changed.emit()

    def _start_over(self, recipe: Recipe, model: ModelInfo, inputs: tuple[InputInfo, ...]) -> None:
        self._keep_steps(lambda _: False)
        self.recipe, self.model, self.inputs, self._other, self._has_shapes = recipe, model, inputs, None, True
        self._leave_capture()

    def _drop_keep_list(self) -> None:
        """It names another model's nodes."""
        self.entries = tuple(
            PipelineEntry(PassChoice(each.choice.name), False) if each.choice.options.get("keep") else each
            for each in self.entries
        )

    def _leave_capture(self) -> None:
        if self.captured_devices is not None:
            self.entries, self.captured_devices = self._live_entries, None

    def _append(self, info: StepInfo, figure: Figure | None) -> int:
        # Without a figure it is the same graph, and so has the same results.
        self.steps.append(replace(self.steps[-1], info=info) if figure is None else StepState(info, figure))
        return len(self.steps) - 1
