"""Edits the pipeline, and moves through its steps."""

from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget

from onnxscope.app.state.events import Event
from onnxscope.app.state.pipeline import Entries
from onnxscope.app.state.window_state import WindowState
from onnxscope.app.window.workers import Workers
from onnxscope.app.worker import window_jobs
from onnxscope.engine.records.steps import NewerOpset, PassChoice
from onnxscope.views.dialogs.pipeline import PipelineDialog

CAPTURE_CANNOT_RUN = "A capture holds no weights, so nothing can run. Open the model for that."


class PassController:
    def __init__(self, window: QWidget, state: WindowState, workers: Workers) -> None:
        self._window = window
        self._state = state
        self._engine = workers.engine
        state.events.subscribe(Event.BUSY | Event.STEPS_DISCARDED, self._count_exported_nodes)

    def set_pipeline(self, entries: Entries) -> None:
        """Changes the pipeline. Passes after the change become pending, but edits that were on show are made again."""
        state = self._state
        shown = (
            [state.steps[number].choice for number in state.steps.current.edit_numbers] if state.can_start_job else []
        )
        self._change_pipeline(entries)
        numbers = [number for number, choice in enumerate(state.pipeline.passes, 1) if choice in shown]
        if numbers and numbers[-1] > state.steps.number:
            state.steps.go_to(min(numbers[-1], len(state.steps) - 1))
            self.apply_up_to(numbers[-1])

    def _change_pipeline(self, entries: Entries) -> None:
        state = self._state
        if not state.can_run:
            state.activity.note(CAPTURE_CANNOT_RUN)
        elif state.activity.busy:
            state.activity.note("The passes can be changed when the current work has ended.")
        else:
            state.set_pipeline(entries)
            self.verify_remaining()

    def verify_remaining(self) -> None:
        """Verifies the listed steps that have no verdict on the current inputs."""
        state = self._state
        numbers = [number for number, step in enumerate(state.steps) if step.choice and not step.info.verification]
        if numbers:
            self._engine.call(window_jobs.verify_steps, state.recipe_of(numbers[-1]), numbers)

    def toggle(self, position: int) -> None:
        self.set_pipeline(self._state.pipeline.with_toggled(position))

    def move(self, position: int, onto: int) -> None:
        self.set_pipeline(self._state.pipeline.with_moved(position, onto))

    def edit_options(self, position: int | None = None) -> None:
        """Opens the pipeline's dialog, at that entry. It lists the passes, and leaves the edits where they are."""
        pipeline = self._state.pipeline
        places = [at for at, entry in enumerate(pipeline.entries) if not pipeline.is_edit(entry.choice)]
        dialog = PipelineDialog(pipeline.catalog, [pipeline.entries[at] for at in places], self._window)
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.submitted.connect(lambda passes: self.set_pipeline(pipeline.with_passes(passes)))
        dialog.open()
        if position is not None:
            dialog.go_to(places.index(position))

    def apply_next(self, name: str) -> None:
        """Moves a pass that is still to come to just after the current step, and applies it."""
        state = self._state
        is_applied = any(choice.name == name for choice in state.current_recipe.passes)
        if state.activity.busy or is_applied:
            return
        self.apply_pipeline(state.pipeline.with_next(name, state.steps.number), state.steps.number + 1)

    def apply_pipeline(self, entries: Entries, number: int) -> None:
        """Changes the pipeline, and goes to this step of it."""
        could_change = self._state.can_start_job
        self._change_pipeline(entries)
        if could_change:
            self._state.steps.go_to(min(number, len(self._state.steps) - 1))
            self.apply_up_to(number)

    def apply_remedy(self, remedy: NewerOpset) -> None:
        """Converts to the newer opset first, and applies the passes up to the current step again."""
        state = self._state
        choice = PassChoice("set-opset", {"version": remedy.version})
        others = [each for each in state.current_recipe.passes if each.name != choice.name]
        self.apply_pipeline(state.pipeline.with_first(choice), len(others) + 1)

    def step_forward(self) -> None:
        """Goes to the next step that has a rewrite or a skipped rewrite to show."""
        state = self._state
        last = len(state.pipeline.passes)
        eventful = state.steps.next_eventful()
        if eventful is not None:
            self.go_to(eventful)
        elif last < len(state.steps):
            self.go_to(last)
        elif not state.activity.busy:
            self._engine.call(window_jobs.advance, state.recipe_of(last), len(state.steps), once=True)

    def step_back(self) -> None:
        self.go_to(self._state.steps.previous_eventful())

    def apply_all(self) -> None:
        self.go_to(len(self._state.pipeline.passes))

    def go_to(self, number: int) -> None:
        """Shows a step. Passes up to it that are still pending are applied first."""
        if number < len(self._state.steps):
            self._state.steps.go_to(number)
        elif not self._state.activity.busy:
            self.apply_up_to(number)

    def apply_up_to(self, number: int) -> None:
        first = len(self._state.steps)
        if number >= first:
            self._engine.call(window_jobs.advance, self._state.recipe_of(number), first)

    def _count_exported_nodes(self) -> None:
        state = self._state
        if not state.can_start_job or state.totals.exported_nodes is not None:
            return
        key = state.totals.export_key
        recipe = state.recipe_of(len(state.steps) - 1)
        job = self._engine.submit(
            lambda worker: worker.call(window_jobs.count_exported_nodes, recipe), in_background=True
        )
        # A failure leaves the count blank. The export itself reports it.
        job.then(partial(state.totals.set_exported_nodes, key), failed=lambda _: None)
