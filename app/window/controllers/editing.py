"""Makes edits. Each is tried in the worker first, and then becomes an entry of the pipeline after the current step."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget
from shiboken6 import isValid

from onnxscope.app.state.pipeline import Entries
from onnxscope.app.state.window_state import WindowState
from onnxscope.app.window.controllers.passes import PassController
from onnxscope.app.window.file_dialogs import ALL_FILES, RECIPES, FileDialogs
from onnxscope.app.window.workers import Workers
from onnxscope.app.worker import edit_jobs, workflows
from onnxscope.engine.records.graph import GraphSnapshot, NodeInfo
from onnxscope.engine.records.steps import PassChoice, PassInfo
from onnxscope.views.dialogs import edit_forms as forms
from onnxscope.views.dialogs.edit_dialog import EditDialog, Form
from onnxscope.views.selection import Selection


class EditController:
    def __init__(
        self, window: QWidget, state: WindowState, workers: Workers, files: FileDialogs, passes: PassController
    ) -> None:
        self._window = window
        self._state = state
        self._engine = workers.engine
        self._files = files
        self._passes = passes

    # What the selection offers. All of it is empty while no edit can be made.

    @property
    def graph(self) -> GraphSnapshot:
        return self._state.steps.current.figure.index.graph

    @property
    def selection(self) -> Selection | None:
        selection = self._state.selection
        return selection.current if self._state.can_start_job and not selection.was_picked_earlier else None

    @property
    def node(self) -> NodeInfo | None:
        selection = self.selection
        if selection is None or selection.role != "node":
            return None
        return self._state.steps.current.figure.index.by_name.get(selection.name)

    @property
    def tensor(self) -> str:
        """The selected input or output, or the selected node's first result."""
        if node := self.node:
            return next(filter(None, node.outputs), "")
        return self._terminal("input") or self._terminal("output")

    @property
    def weights(self) -> list[str]:
        """Those that the selected node reads."""
        names = self.node.inputs if self.node else ()
        return [name for name in dict.fromkeys(names) if name and self.graph.tensors[name].constant]

    def has_inputs(self) -> bool:
        return self._state.can_start_job and bool(self.graph.inputs)

    def has_named_dimensions(self) -> bool:
        return self._state.can_start_job and bool(forms.named_dimensions(self.graph))

    def can_remove(self) -> bool:
        selection = self.selection
        return selection is not None and (bool(selection.members) or self._terminal("output") in self.graph.outputs)

    def can_add_output(self) -> bool:
        return bool(self.tensor) and self.tensor not in self.graph.outputs

    def _terminal(self, role: str) -> str:
        selection = self.selection
        return selection.name if selection is not None and selection.role == role else ""

    # The edits

    def rename_selected(self) -> None:
        node = self.node
        self.ask(forms.rename(node.name, "node") if node else forms.rename(self.tensor, "tensor"))

    def rename_tensor(self, tensor: str) -> None:
        self.ask(forms.rename(tensor, "tensor"))

    def remove_selected(self) -> None:
        """Drops the selected output, or bypasses the selected nodes."""
        selection = self.selection
        assert selection is not None
        if selection.role == "output":
            self.apply(PassChoice("drop-outputs", {"outputs": (selection.name,)}))
            return
        members = selection.members
        nodes = tuple(node.name for node in self.graph.nodes if node.name in members and node.parent not in members)
        self.apply(PassChoice("remove", {"nodes": nodes}))

    def set_attribute(self, key: str = "") -> None:
        if node := self.node:
            self.ask(forms.set_attribute(node, key))

    def rewire(self, tensor: str = "") -> None:
        if node := self.node:
            self.ask(forms.rewire(self.graph, node, tensor))

    def insert_after(self, tensor: str) -> None:
        self.ask(forms.insert(self.graph, tensor))

    def replace_weight(self, weights: list[str]) -> None:
        self.ask(forms.set_weight(self.graph, weights))

    def add_output(self, tensor: str) -> None:
        self.apply(PassChoice("add-outputs", {"tensors": (tensor,)}))

    def end_at(self, tensor: str) -> None:
        self.apply(PassChoice("cut", {"outputs": (tensor,)}))

    def cut(self, start: str = "") -> None:
        self.ask(forms.cut(self.graph, start))

    def set_shape(self) -> None:
        self.ask(forms.set_shape(self.graph, self._terminal("input")))

    def set_dimension(self) -> None:
        self.ask(forms.set_dimension(self.graph))

    def set_type(self) -> None:
        selection = self.selection
        self.ask(
            forms.set_type(self.graph, selection.role, selection.name) if selection else forms.set_type(self.graph)
        )

    def make_batch_dynamic(self) -> None:
        self.ask(forms.dynamic_batch())

    def fold_preprocessing(self) -> None:
        self.ask(forms.fold_preprocessing(self.graph, self._state.recipe.inputs, self._terminal("input")))

    def set_metadata(self) -> None:
        self.ask(forms.set_metadata(self._state.metadata))

    def store_weights(self) -> None:
        self.ask(forms.store_weights())

    # Edits that are in the list

    def edit_options(self, position: int) -> None:
        """Opens the options of the pipeline's entry, be it a pass or an edit."""
        choice = self._state.pipeline.entries[position].choice
        if not self._state.pipeline.is_edit(choice):
            self._passes.edit_options(position)
            return

        def show(catalog: tuple[PassInfo, ...]) -> None:
            info = next(each for each in catalog if each.name == choice.name)
            self.ask(forms.for_step(info, choice), position)

        self._engine.run_function(workflows.list_edits).then(show)

    def remove_entry(self, position: int) -> None:
        self._passes.set_pipeline(self._state.pipeline.without(position))

    def replay_recipe(self) -> None:
        """Adds a recipe's steps after the current one. If any no longer applies, it adds none."""
        state = self._state
        path = self._files.ask_to_open("Replay a recipe", RECIPES, ALL_FILES)
        if path is None or not state.can_start_job:
            return
        number = state.steps.number

        def done(tried: edit_jobs.RecipeTried) -> None:
            was_saved = not state.pipeline.unsaved_edits
            self._show(state.pipeline.with_replayed(tried.choices, number), number + len(tried.choices))
            if was_saved:
                state.pipeline.mark_saved(state.pipeline.passes)
            if tried.warnings:
                state.activity.note("\n".join(tried.warnings))

        self._engine.call(edit_jobs.try_recipe, state.current_recipe, path).then(done)

    # From a choice to a step

    def ask(self, form: Form, position: int | None = None) -> None:
        """Opens a dialog, which stays open with the reason if the edit is refused."""
        dialog = EditDialog(form, self._window)
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.submitted.connect(partial(self._submit, dialog, position))
        dialog.open()

    def apply(self, choice: PassChoice) -> None:
        self._try(choice, None, self._state.activity.fail, lambda: True)

    def _submit(self, dialog: EditDialog, position: int | None, choice: PassChoice) -> None:
        def close() -> bool:
            is_wanted = is_open()
            if is_wanted:
                dialog.accept()
            return is_wanted

        def is_open() -> bool:
            return isValid(dialog) and dialog.isVisible()

        def refuse(reason: str) -> None:
            if is_open():
                dialog.show_error(reason)

        self._try(choice, position, refuse, close)

    def _try(
        self, choice: PassChoice, position: int | None, refuse: Callable[[str], None], confirm: Callable[[], bool]
    ) -> None:
        """Adds the edit after the current step, or puts it in the place of the entry at `position`.

        `confirm` is asked once the edit has been accepted, since the user may have cancelled meanwhile.
        """
        state = self._state
        if not state.can_start_job:
            refuse("The model can be edited when the current work has ended.")
            return
        pipeline = state.pipeline
        before = state.steps.number if position is None else pipeline.steps_before(position)

        def done(chosen: PassChoice) -> None:
            if not confirm():
                return
            if position is None:
                self._show(pipeline.with_inserted(chosen, before), before + 1)
            else:
                self._show(pipeline.with_replaced(position, chosen), before + 1)

        job = self._engine.call(edit_jobs.try_edit, state.recipe_of(before), choice)
        job.then(done, failed=refuse, cancelled=partial(refuse, "The edit was cancelled."))

    def _show(self, entries: Entries, number: int) -> None:
        """Changes the pipeline, and goes to this step of it."""
        state = self._state
        state.set_pipeline(entries)
        state.steps.go_to(min(number, len(state.steps) - 1))
        self._passes.verify_remaining()
        self._passes.apply_up_to(number)
