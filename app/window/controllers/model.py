"""Opens, reloads and closes the model, and sets its inputs."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from PySide6.QtWidgets import QWidget

from onnxscope.app.state.archive import InputSet
from onnxscope.app.state.events import Event
from onnxscope.app.state.window_state import WindowState
from onnxscope.app.window.controllers.passes import PassController
from onnxscope.app.window.controllers.unsaved import UnsavedController
from onnxscope.app.window.file_dialogs import ALL_FILES, MODEL_SUFFIXES, MODELS, FileDialogs, FileType
from onnxscope.app.window.settings import Settings
from onnxscope.app.window.workers import Workers
from onnxscope.app.worker import drawing_jobs, window_jobs, workflows
from onnxscope.app.worker.window_jobs import InputsRead
from onnxscope.engine.records.captures import is_capture
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.engine.records.recipe import Recipe
from onnxscope.views.dialogs.inputs import InputsDialog

_MODELS_AND_CAPTURES = FileType("Models and captures", (*MODEL_SUFFIXES, ".oxs"))
# A new worker starts sooner than the old one frees more nodes than this, counted over all steps.
_MAX_NODES_FREED_BY_WORKER = 40_000


class ModelController:
    def __init__(
        self,
        window: QWidget,
        state: WindowState,
        workers: Workers,
        files: FileDialogs,
        passes: PassController,
        settings: Settings,
        unsaved: UnsavedController,
    ) -> None:
        self._window = window
        self._state = state
        self._workers = workers
        self._engine = workers.engine
        self._files = files
        self._passes = passes
        self._settings = settings
        self._unsaved = unsaved

    def start_workers(self) -> None:
        self._request_catalogs()
        self._workers.layout_worker.call(drawing_jobs.start)

    def ask_to_open(self) -> None:
        if path := self._files.ask_to_open("Open a model or a capture", _MODELS_AND_CAPTURES, MODELS, ALL_FILES):
            self.request_open(path)

    def ask_to_open_folder(self) -> None:
        if path := self._files.ask_for_folder("Open a language model's folder"):
            self.request_open(path)

    # The user's commands come through these three, which first ask about unsaved measurements and edits.

    def request_open(self, path: Path) -> None:
        self._unsaved.ask_before(partial(self.open, path))

    def request_reload(self) -> None:
        self._unsaved.ask_before(self.reload, keeps_edits=True)

    def request_close(self) -> None:
        self._unsaved.ask_before(self.close)

    def open(self, path: Path, then: Callable[[], object] = lambda: None) -> None:
        """Opens a model or a capture. The one that is open stays so until the new one has loaded.

        `then` is called once a model has loaded.
        """
        self._state.events.emit(Event.MODEL_REQUESTED)
        self._load(Recipe(path.absolute(), self._settings.inputs_for(path)), 0, then)

    def reload(self) -> None:
        """Reads the file again, with the same inputs, and goes to the same step."""
        self._load(self._state.recipe.unpinned(), self._state.steps.number)

    def toggle_initializer_inputs(self) -> None:
        """Reloads the model with its weights that are listed as inputs as inputs, or again as constants."""
        recipe = self._state.recipe.unpinned()
        toggled = replace(recipe, keep_initializer_inputs=not recipe.keep_initializer_inputs)
        self.open_at_step(toggled, self._state.steps.number)

    def open_at_step(self, recipe: Recipe, number: int) -> None:
        """Opens a model and applies its passes up to this step, after asking about unsaved measurements."""
        self._unsaved.ask_before(partial(self._load, recipe, number), keeps_edits=True)

    def _load(self, recipe: Recipe, number: int, then: Callable[[], object] = lambda: None) -> None:
        def loaded(_: object) -> None:
            self._passes.apply_up_to(number)
            then()

        steps = self._state.steps
        nodes = sum(figure.topology.nodes for figure in {step.figure for step in steps})
        is_large = len(steps) > 1 and nodes > _MAX_NODES_FREED_BY_WORKER
        if (is_large or not self._engine.idle) and self._state.backends.available:
            self._engine.cancel()
        if is_capture(recipe.path):
            self._engine.call(window_jobs.open_capture, recipe.path)
        else:
            self._engine.call(window_jobs.open_model, recipe).then(loaded)

    def close(self) -> None:
        """Ends the worker too, which gives back its memory, its GPU objects and the model's files."""
        self._state.close_model()
        self.cancel_jobs()

    def cancel_jobs(self) -> None:
        """Cancels all of the engine's work, and requests again what the window cannot do without."""
        state = self._state
        self._engine.cancel()
        if not state.backends.available:
            self._request_catalogs()
        if state.steps.awaits_shapes:
            recipe = state.recipe
            self._engine.submit(lambda worker: worker.call(window_jobs.infer_shapes, recipe), in_background=True)

    def edit_inputs(self) -> None:
        state = self._state
        dialog = InputsDialog(state.declared_inputs, state.inputs, state.recipe.inputs, self._window)
        dialog.submitted.connect(lambda options: self._set_inputs(options, dialog))
        # Not when it is rejected, because a job may still report to it.
        dialog.accepted.connect(dialog.deleteLater)
        dialog.open()

    def move_in_history(self, *, back: bool) -> None:
        """Undoes or redoes the last change of the pipeline, of a pass's options or of the inputs."""
        state = self._state
        wanted = state.undo.nearest(back=back)

        def move(inputs: InputSet | None) -> None:
            state.move_in_history(inputs, back=back)
            self._passes.verify_remaining()
            self._passes.apply_up_to(wanted.step)

        if wanted.inputs == state.recipe.inputs:
            move(None)
        else:
            passes = tuple(entry.choice for entry in wanted.entries if entry.enabled)
            self._read_inputs(replace(state.recipe, inputs=wanted.inputs, passes=passes), move, state.activity.fail)

    def _set_inputs(self, options: InputOptions, dialog: InputsDialog) -> None:
        def done(inputs: InputSet) -> None:
            self._state.set_inputs(inputs)
            self._passes.verify_remaining()
            dialog.accept()

        self._read_inputs(replace(self._state.current_recipe, inputs=options), done, dialog.show_error)

    def _read_inputs(self, recipe: Recipe, use: Callable[[InputSet], None], failed: Callable[[str], None]) -> None:
        """The recipe's passes are applied only if its inputs need one of the edits among them."""

        def done(read: InputsRead) -> None:
            if not read.need_an_edit:
                self._settings.set_inputs_for(recipe.path, recipe.inputs)
            use(InputSet(recipe.inputs, read.infos, read.digest))

        self._engine.call(window_jobs.set_inputs, recipe).then(done, failed=failed)

    def _request_catalogs(self) -> None:
        state = self._state

        def do_without_adapters(problem: str) -> None:
            # A GPU driver that crashes leaves the other backends usable.
            self._engine.run_function(workflows.list_backends, with_adapters=False).then(state.backends.set_available)
            state.activity.fail(f"The GPU adapters could not be listed. {problem}")

        self._engine.run_function(workflows.list_passes).then(state.pipeline.set_catalog)
        self._engine.run_function(workflows.list_backends).then(
            state.backends.set_available, failed=do_without_adapters
        )
