"""Requests the results that a colour mode or the Inspector needs: cost estimates, placement and each node's error."""

from collections.abc import Callable, Collection
from typing import TypeVar

from onnxscope.app.state.events import GRAPHS_SWITCHED, Event
from onnxscope.app.state.results import OnDemand, Status
from onnxscope.app.state.view import ColourMode
from onnxscope.app.state.window_state import WindowState
from onnxscope.app.window.colour_modes import needs_cost_estimate
from onnxscope.app.window.workers import Workers
from onnxscope.app.worker import workflows
from onnxscope.app.worker.process import Worker

_Value = TypeVar("_Value")

# In which states a result is requested. Only the user's own choice retries one that failed.
ONCE = (Status.UNREQUESTED,)
UNLESS_FAILED = (Status.UNREQUESTED, Status.CANCELLED)
EVEN_IF_FAILED = (Status.UNREQUESTED, Status.CANCELLED, Status.FAILED)


class EstimateController:
    def __init__(self, state: WindowState, workers: Workers) -> None:
        self._state = state
        self._engine = workers.engine
        state.events.subscribe(Event.COLOUR_MODE, lambda: self._request_for_colours(EVEN_IF_FAILED))
        state.events.subscribe(GRAPHS_SWITCHED | Event.BACKEND | Event.BUSY, self._request_when_free)

    def request_costs(self, number: int, when: Collection[Status], *, in_background: bool = False) -> None:
        recipe = self._state.recipe_of(number)
        options = self._state.backends.options
        self._request(
            self._state.results_of(number).cost_estimate,
            lambda worker: worker.run(recipe, workflows.estimate_cost, options.adapter, by_node=True),
            Event.COST_ESTIMATE,
            when,
            in_background=in_background,
        )

    def request_node_errors(self, number: int, when: Collection[Status]) -> None:
        recipe = self._state.recipe_of(number)
        options = self._state.backends.options
        self._request(
            self._state.results_of(number).node_errors,
            lambda worker: worker.run(recipe, workflows.node_errors, options),
            Event.NODE_ERRORS,
            when,
            in_background=False,
        )

    def find_placement(self) -> None:
        """Colours the graph by execution provider and shows the partitions, on the backend that has providers."""
        state = self._state
        with state.events.batch():
            if not state.backends.has_providers:
                state.backends.select(next(each.options for each in state.backends.available if each.has_providers))
            state.view.set_colour_mode(ColourMode.PLACEMENT)
            state.view.request_pane("placement")

    def _request_placement(self, number: int, when: Collection[Status]) -> None:
        recipe = self._state.recipe_of(number)
        options = self._state.backends.options
        self._request(
            self._state.results_of(number).placement,
            lambda worker: worker.run(recipe, workflows.place_step, options),
            Event.PLACEMENT,
            when,
            in_background=False,
        )

    def _request_when_free(self) -> None:
        if not self._state.activity.busy:
            self._request_for_colours(ONCE)

    def _request_for_colours(self, when: Collection[Status]) -> None:
        state = self._state
        if not state.is_open:
            return
        current = state.steps.number
        shown = [current]
        if state.earlier is not None and state.other_file is None:
            shown.append(current - 1)
        for number in shown:
            results = state.results_of(number)
            if state.view.colour_mode is ColourMode.ERROR:
                if number != current or results.diagnosis is None:
                    self.request_node_errors(number, when)
            elif state.view.colour_mode is ColourMode.PLACEMENT and state.backends.has_providers:
                if results.placement_report is None:
                    self._request_placement(number, when)
            elif needs_cost_estimate(state.view.colour_mode, results):
                self.request_costs(number, when)

    def _request(
        self,
        result: OnDemand[_Value],
        call: Callable[[Worker], _Value],
        event: Event,
        when: Collection[Status],
        *,
        in_background: bool,
    ) -> None:
        state = self._state
        if result.status not in when:
            return
        if not state.can_run:
            result.fail("A capture holds only what was measured.")
            return

        def done(value: _Value) -> None:
            result.finish(value)
            state.events.emit(event)

        def failed(problem: str) -> None:
            result.fail(problem)
            state.events.emit(event)
            if not in_background:
                state.activity.fail(problem)

        result.start()
        self._engine.submit(call, in_background=in_background).then(done, failed=failed, cancelled=result.cancel)
