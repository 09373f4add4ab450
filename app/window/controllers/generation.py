"""Generates text with the current step on the selected backend."""

from onnxscope.app.state.activity import Severity
from onnxscope.app.state.events import Event
from onnxscope.app.state.window_state import WindowState
from onnxscope.app.window.workers import Workers
from onnxscope.app.worker import generation_jobs, workflows
from onnxscope.engine.records.backends import Tuned
from onnxscope.engine.records.generation import Generation, GenerationRequest
from onnxscope.engine.text.backends import describe_tuning


class GenerationController:
    def __init__(self, state: WindowState, workers: Workers) -> None:
        self._state = state
        self._engine = workers.engine
        state.events.subscribe(Event.MODEL_OPENED, self._offer_the_pane)

    def ask_for_prompt(self) -> None:
        self._state.view.request_pane("generate")
        self._state.events.emit(Event.PROMPT_REQUESTED)

    def generate(self, request: GenerationRequest) -> None:
        state = self._state
        results = state.results

        def done(generation: Generation) -> None:
            state.set_generation(results, generation, request)

        def failed(problem: str) -> None:
            state.stream.stop()
            state.activity.fail(problem)

        job = self._engine.call(
            generation_jobs.generate, state.current_recipe, request, state.backends.options, state.measuring
        )
        job.then(done, failed=failed, cancelled=state.stream.stop)
        state.stream.start(results)

    def tune(self, request: GenerationRequest) -> None:
        """Autotunes the kernels of each phase, and then generates again with the new variants."""
        state = self._state

        def done(tuned: tuple[Tuned, ...]) -> None:
            self.generate(request)
            state.activity.report(describe_tuning(tuned), Severity.SUCCESS)

        self._engine.run(state.current_recipe, workflows.tune_generation, request, state.backends.options).then(done)
        state.drop_cost_estimates(state.backends.options)

    def _offer_the_pane(self) -> None:
        """Shows a capture's generation, or the prompt box of a model that can read text."""
        state = self._state
        assert state.model is not None
        folder = state.model.folder
        if state.results.phase is not None or (state.can_run and folder is not None and folder.has_tokenizer):
            state.view.request_pane("generate")
