"""Searches for a quantized model, and makes steps of a candidate."""

import os
from functools import partial

from onnxscope.app.state.events import Event
from onnxscope.app.state.quantization import QuantizationSearch
from onnxscope.app.state.view import ColourMode
from onnxscope.app.state.window_state import WindowState
from onnxscope.app.window.controllers.passes import PassController
from onnxscope.app.window.file_dialogs import FileDialogs
from onnxscope.app.window.workers import Workers
from onnxscope.app.worker import workflows
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.quantization import Candidate, Quantization, QuantizeRequest
from onnxscope.engine.records.steps import PassChoice
from onnxscope.engine.text.requirements import parse_requirements
from onnxscope.views.panes.quantize import QuantizeForm

_TRY_OUT_SECONDS = 5


class QuantizationController:
    def __init__(self, state: WindowState, workers: Workers, files: FileDialogs, passes: PassController) -> None:
        self._state = state
        self._engine = workers.engine
        self._files = files
        self._passes = passes

    def ask_for_samples(self) -> str | None:
        folder = self._files.ask_for_folder("Choose a folder of samples")
        return None if folder is None else str(folder)

    def try_out(self) -> None:
        """Opens the pane with a short search on the current inputs."""
        self._state.view.request_pane("quantize")
        self.search(QuantizeForm("", "", "latency", _TRY_OUT_SECONDS, RunOptions()))

    def search(self, form: QuantizeForm) -> None:
        state = self._state
        samples = os.path.expanduser(form.samples)
        if samples and not os.path.exists(samples):
            state.activity.fail(f"There is no folder or file {samples}.")
            return
        try:
            requirements = parse_requirements(form.requirements.strip() or None)
        except UsageError as error:
            state.activity.fail(str(error))
            return
        request = QuantizeRequest(
            inputs=state.recipe.inputs.with_samples(samples) if samples else state.recipe.inputs,
            requirements=requirements,
            goal=form.goal,
            seconds=form.seconds,
            running=form.running,
            reduce_range=form.reduce_range,
        )
        recipe = state.recipe_of(self._last_float_step())
        job = self._engine.run(recipe, workflows.search_quantization, request)
        job.then(partial(self._show, recipe.passes))

    def apply(self, candidate: Candidate) -> None:
        """Puts the candidate's passes after the step where the search began, in the place of another candidate's."""
        state = self._state
        assert state.quantization is not None
        after = state.quantization.after
        if state.pipeline.passes[: len(after)] != after:
            state.activity.fail("The steps that the search began with have changed. Undo that, or search again.")
            return
        with state.events.batch():
            entries = state.pipeline.with_candidate(candidate.steps, len(after))
            self._passes.apply_pipeline(entries, len(after) + len(candidate.steps))
            state.view.set_colour_mode(ColourMode.PRECISION)

    def _show(self, after: tuple[PassChoice, ...], result: Quantization) -> None:
        self._state.quantization = QuantizationSearch(result, after)
        self._state.events.emit(Event.QUANTIZATION)

    def _last_float_step(self) -> int:
        """The latest step up to the current one that has neither lost precision nor got the engine's fused nodes.

        It is never an engine pass, not even one that changed nothing, so that a candidate is listed among what exports.
        """
        state = self._state
        last = 0
        for number in range(1, state.steps.number + 1):
            step = state.steps[number]
            info = state.pipeline.info_of(step.choice) if step.choice else None
            if info is not None and step.info.rewrites and (info.lossy or info.kind == "engine"):
                break
            if info is None or info.kind != "engine":
                last = number
        return last
