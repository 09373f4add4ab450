"""What the Generate pane and the choice of a phase read from the state, and where their signals go."""

from dataclasses import replace

from PySide6.QtWidgets import QWidget

from onnxscope.app.state.events import RESULTS_SWITCHED, Event
from onnxscope.app.state.window_state import WindowState
from onnxscope.app.window.controllers import Controllers
from onnxscope.engine.records.generation import GenerationRequest
from onnxscope.views.panes.generate import GeneratePane
from onnxscope.views.widgets.phase_choice import PhaseChoice


def show_model(pane: GeneratePane, app: Controllers) -> None:
    assert app.state.model is not None
    pane.form.show_folder(app.state.model.folder, can_run=app.state.can_run)


def enable_form(pane: GeneratePane, app: Controllers) -> None:
    pane.form.start.setEnabled(app.state.can_start_job)


def focus_form(pane: GeneratePane, _: Controllers) -> None:
    pane.form.focus_prompt()


def show_generation(pane: GeneratePane, app: Controllers) -> None:
    state = app.state
    if state.stream.target is state.results:
        pane.show_stream(state.stream.tokens, is_running=state.stream.is_running)
        return
    generation = state.results.generation
    pane.show_generation(generation)
    if generation and state.is_capture:
        pane.form.show_captured(generation)


def connect(pane: GeneratePane, app: Controllers) -> None:
    def generate(request: GenerationRequest) -> None:
        # The Inputs dialog's values and shapes are those of one run. Its named sizes may be needed for the cache.
        chosen = app.state.recipe.inputs
        inputs = replace(request.inputs, dims=chosen.dims, seed=chosen.seed)
        app.generation.generate(replace(request, inputs=inputs))

    pane.form.submitted.connect(generate)


def new_phase_choice(state: WindowState, parent: QWidget) -> PhaseChoice:
    """The control that says which profile all panes show, where a step has a generation."""
    choice = PhaseChoice(parent)

    def show() -> None:
        if state.is_open:
            results = state.results
            choice.show_phases(results.phases, results.phase)

    choice.chosen.connect(state.show_phase)
    state.events.subscribe(RESULTS_SWITCHED | Event.PROFILE | Event.GENERATION, show)
    return choice
