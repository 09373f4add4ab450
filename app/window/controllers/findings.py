"""Does what a finding offers."""

from onnxscope.app.state.events import Event
from onnxscope.app.state.view import ColourMode
from onnxscope.app.state.window_state import WindowState
from onnxscope.app.window.controllers.generation import GenerationController
from onnxscope.app.window.controllers.passes import PassController
from onnxscope.app.window.controllers.running import RunController
from onnxscope.engine.records.generation import GenerationRequest
from onnxscope.engine.records.profile import Finding, FindingAction
from onnxscope.engine.records.steps import PassChoice
from onnxscope.engine.text.findings import available_action
from onnxscope.views.selection import Selection


class FindingController:
    def __init__(
        self, state: WindowState, passes: PassController, running: RunController, generation: GenerationController
    ) -> None:
        self._state = state
        self._passes = passes
        self._running = running
        self._generation = generation
        self._pass_to_measure: str | None = None
        self._request: GenerationRequest | None = None  # of the generation whose finding offered that pass
        state.events.subscribe(Event.BUSY, self._measure_when_applied)

    def act_on(self, finding: Finding) -> None:
        state = self._state
        match available_action(finding, can_run=state.can_run):
            case FindingAction.SELECT:
                state.select(Selection.of_nodes(finding.nodes))
            case FindingAction.TIMELINE:
                state.view.request_pane("timeline")
            case FindingAction.BUFFERS:
                state.view.request_pane("buffers")
            case FindingAction.SWEEP:
                state.view.request_pane("sweep")
            case FindingAction.TUNE | FindingAction.APPLY | FindingAction.REWRITE if state.activity.busy:
                state.activity.note("This can be done when the current work has ended.")
            case FindingAction.TUNE if request := state.results.shown_request:
                self._generation.tune(request)
            case FindingAction.TUNE:
                self._running.tune()
            case FindingAction.REWRITE:
                assert finding.remedy is not None
                self._apply_and_place(PassChoice(finding.remedy, finding.remedy_options))
            case FindingAction.APPLY:
                assert finding.remedy is not None
                self._apply_and_measure(finding.remedy)

    def _apply_and_place(self, choice: PassChoice) -> None:
        """Applies a pass next. The colour mode then asks for the new step's placement."""
        state = self._state
        number = state.steps.number
        state.view.set_colour_mode(ColourMode.PLACEMENT)
        self._passes.apply_pipeline(state.pipeline.with_inserted(choice, number), number + 1)

    def _apply_and_measure(self, name: str) -> None:
        self._request = self._state.results.shown_request
        self._passes.apply_next(name)
        self._pass_to_measure = name
        self._measure_when_applied()  # The step may have been made before, so that no job starts.

    def _measure_when_applied(self) -> None:
        """Measures the new step, unless applying it failed or was cancelled."""
        state = self._state
        name = self._pass_to_measure
        if name is None or state.activity.busy:
            return
        self._pass_to_measure = None
        if not state.can_run:
            return
        step = state.steps.current.info
        has_failed = step.verification is not None and step.verification.verdict == "failed"
        if step.name != name or has_failed:
            return
        if self._request:
            self._generation.generate(self._request)
        else:
            self._running.measure_current_gain()
            self._running.profile()
