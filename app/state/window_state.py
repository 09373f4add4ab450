"""The root of the window's state, with the changes that touch several of its parts."""

from dataclasses import replace
from pathlib import Path

from onnxscope.app.state.activity import Activity
from onnxscope.app.state.backends import Backends, CapturedDevice
from onnxscope.app.state.comparison import Comparisons, ProfileChoice
from onnxscope.app.state.events import GRAPHS_SWITCHED, Event, EventBus
from onnxscope.app.state.graphs import ShownGraph
from onnxscope.app.state.inspection import Inspection
from onnxscope.app.state.pipeline import Entries, Pipeline
from onnxscope.app.state.presentation import Presentation
from onnxscope.app.state.results import OnDemand, Results
from onnxscope.app.state.selection import SharedSelection
from onnxscope.app.state.steps import Steps, StepState
from onnxscope.app.state.view import ColourMode, ViewSettings
from onnxscope.app.worker.window_jobs import CaptureOpened, Opened, OtherFile
from onnxscope.engine.records.accuracy import Diagnosis
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.captures import CapturedStep
from onnxscope.engine.records.graph import ModelInfo, OutputSummary
from onnxscope.engine.records.inputs import InputInfo, InputOptions
from onnxscope.engine.records.profile import Profile, Sweep
from onnxscope.engine.records.recipe import Recipe
from onnxscope.engine.records.steps import Declined, Gain, PassChoice, Rewrite, StepInfo
from onnxscope.engine.text.profile import describe_profile_device
from onnxscope.views.graph.layout.topology import Figure
from onnxscope.views.selection import Selection


class WindowState:
    """The records that the worker has sent, the recipe from which it can make them again, and the user's choices."""

    def __init__(self) -> None:
        self.events = EventBus()
        self.activity = Activity(self.events)
        self.backends = Backends(self.events)
        self.pipeline = Pipeline(self.events)
        self.steps = Steps(self.events)
        self.selection = SharedSelection(self.events)
        self.view = ViewSettings(self.events)
        self.presentation = Presentation(self.events)
        self.comparisons = Comparisons(self.events)
        self.inspection = Inspection(self.events)
        self.recipe = Recipe(Path())  # of the original: it has no passes
        self.model: ModelInfo | None = None
        self.inputs: tuple[InputInfo, ...] = ()
        self.is_capture = False
        self._other_file: OtherFile | None = None
        self._step_of_other_file: StepState | None = None
        # As the first listener, it runs before any pane can see a selection that belongs to the graph before.
        self.events.subscribe(GRAPHS_SWITCHED, lambda: self.select(self.selection.current, reveal=False))

    @property
    def is_open(self) -> bool:
        return self.model is not None

    @property
    def can_run(self) -> bool:
        return self.is_open and not self.is_capture

    @property
    def can_start_job(self) -> bool:
        return self.can_run and not self.activity.busy

    @property
    def results(self) -> Results:
        """Those of the current step on the selected backend."""
        return self.results_of(self.steps.number)

    def results_of(self, number: int) -> Results:
        return self.steps[number].results[self.backends.selected]

    @property
    def current_recipe(self) -> Recipe:
        return self.recipe_of(self.steps.number)

    def recipe_of(self, number: int) -> Recipe:
        return replace(self.recipe, passes=self.pipeline.passes[:number])

    @property
    def other_file(self) -> OtherFile | None:
        """The file that the current step is being compared with."""
        if self.is_open and self._step_of_other_file is self.steps.current:
            return self._other_file
        return None

    @property
    def shown(self) -> ShownGraph:
        """The current step's graph."""
        step = self.steps.current
        figure = self.presentation.figure_of(step.figure)
        if other := self.other_file:
            return ShownGraph(figure, self.results, other.changes.diff, other.own_names)
        return ShownGraph(figure, self.results, step.info.diff if self.steps.number > 0 else None)

    @property
    def earlier(self) -> ShownGraph | None:
        """The graph on the left: that of the other file, or of the step before."""
        if other := self.other_file:
            return ShownGraph(other.figure, Results(), other.own_diff, other.names_in_step)
        if self.view.side_by_side and self.steps.number > 0:
            previous = self.steps.number - 1
            figure = self.presentation.figure_of(self.steps[previous].figure)
            return ShownGraph(figure, self.results_of(previous), self.steps.current.info.diff)
        return None

    # The model

    def open_model(self, opened: Opened) -> None:
        """Shows a model's original step. A reloaded file keeps the selection and the colour mode."""
        is_reload = self.is_open and opened.recipe.path == self.recipe.path
        with self.events.batch():
            self._reset(opened.recipe, opened.model, opened.inputs)
            self.steps.append(opened.original.info, opened.original.figure)
            self.steps.awaits_shapes = True
            if is_reload:
                self.events.emit(Event.MODEL_RELOADED)
            else:
                self.pipeline.drop_keep_lists(opened.recipe.path)
                self.selection.clear()
                self.view.set_colour_mode(ColourMode.KIND)
                self.events.emit(Event.MODEL_OPENED)
            self.pipeline.keep_lists_are_for = None

    def open_capture(self, opened: CaptureOpened) -> None:
        """Shows a capture's last step with a profile, on a device that it was profiled on."""
        capture = opened.capture
        with self.events.batch():
            self._reset(Recipe(opened.path), capture.model, capture.inputs)
            self.is_capture = True
            self.pipeline.show_captured(PassChoice(step.info.name, step.options) for step in capture.steps[1:])
            devices: list[CapturedDevice] = []
            for captured, figure in zip(capture.steps, opened.figures, strict=True):
                devices += self._add_captured_step(captured, figure)
            if profiled := [number for number, step in enumerate(capture.steps) if step.profiles]:
                self.steps.go_to(profiled[-1])
            results = self.steps.current.results
            preferred = next((device for device in devices if results[device].profile), None)
            self.backends.show_captured(devices, preferred)
            self.selection.clear()
            self.view.set_colour_mode(ColourMode.TIME if devices else ColourMode.KIND)
            self.events.emit(Event.MODEL_OPENED)

    def close_model(self) -> None:
        with self.events.batch():
            self._reset(self.recipe, None, ())
            self.selection.clear()
            self.events.emit(Event.MODEL_CLOSED)

    def set_inputs(self, options: InputOptions, inputs: tuple[InputInfo, ...]) -> None:
        """Drops every verdict and result, which would mislead beside new ones, and the steps that froze the inputs."""
        with self.events.batch():
            self.recipe = replace(self.recipe, inputs=options)
            self.inputs = inputs
            frozen = (number for number in range(len(self.steps)) if self.pipeline.freezes_shapes(number))
            self.steps.keep_first(next(frozen, len(self.steps)))
            self.steps.clear_results()
            self.comparisons.drop_steps_from(0)
            self.inspection.clear_tensor()
            self.events.emit(Event.INPUTS)

    # Steps

    def set_pipeline(self, entries: Entries) -> None:
        """Discards the steps from the first change on."""
        old_passes = self.pipeline.passes
        with self.events.batch():
            self.pipeline.set_entries(entries)
            passes = self.pipeline.passes
            changed = (number for number in range(len(self.steps)) if old_passes[:number] != passes[:number])
            count = next(changed, len(self.steps))
            self.steps.keep_first(count)
            self.comparisons.drop_steps_from(count)

    def add_step(self, info: StepInfo, figure: Figure | None) -> None:
        with self.events.batch():
            self.steps.append(info, figure)
            if self.view.colour_mode in (ColourMode.KIND, ColourMode.CHANGES, ColourMode.TIME):
                self.view.set_colour_mode(ColourMode.CHANGES if info.rewrites else ColourMode.KIND)
            self.events.emit(Event.STEP_APPLIED)

    # Results. Each goes to the `Results` that were current when it was asked for, wherever the user is by now.

    def set_profile(self, results: Results, profile: Profile) -> None:
        with self.events.batch():
            results.profile = profile
            self._offer_for_comparison(results, profile)
            mode = self.view.colour_mode
            self.view.set_colour_mode(ColourMode.TIME if mode in (ColourMode.KIND, ColourMode.CHANGES) else mode)
            self.events.emit(Event.PROFILE)

    def set_outputs(self, results: Results, outputs: tuple[OutputSummary, ...]) -> None:
        results.outputs = outputs
        self.events.emit(Event.OUTPUTS)

    def set_sweep(self, results: Results, sweep: Sweep) -> None:
        results.sweep = sweep
        self.events.emit(Event.SWEEP)

    def set_gain(self, results: Results, gain: Gain) -> None:
        results.gain = gain
        self.events.emit(Event.GAIN)

    def set_diagnosis(self, results: Results, diagnosis: Diagnosis, reference: Path | None) -> None:
        with self.events.batch():
            results.diagnosis = diagnosis
            results.reference = reference
            if results is self.results and diagnosis.drift:
                self.view.set_colour_mode(ColourMode.ERROR)
            self.events.emit(Event.DIAGNOSIS)

    def drop_cost_estimates(self, options: RunOptions) -> None:
        for step in self.steps:
            step.results[options].cost_estimate = OnDemand()
        self.events.emit(Event.COST_ESTIMATE)

    # The two graphs and the selection

    def set_side_by_side(self, wanted: bool) -> None:
        """Splits the view, and colours it by changes. Joining it again ends a comparison with another file."""
        with self.events.batch():
            self.view.set_side_by_side(wanted)
            if wanted:
                self.view.set_colour_mode(ColourMode.CHANGES)
            elif self.other_file:
                self._set_other_file(None, None)
                self.view.set_colour_mode(ColourMode.KIND)

    def show_other_file(self, step: StepState, other: OtherFile) -> None:
        """Puts another file beside a step, and selects their first difference."""
        with self.events.batch():
            self._set_other_file(step, other)
            self.set_side_by_side(True)
            self.events.emit(Event.OTHER_FILE_LOADED)
        differences = [line for line in other.changes.rewrites if line.removed or line.added or line.changed]
        if differences and self.other_file:
            self.select_log_line(differences[0])

    def select(self, selection: Selection | None, *, reveal: bool = True) -> None:
        if self.is_open:
            self.selection.select(selection, self.shown, self.earlier, reveal=reveal)

    def select_earlier(self, selection: Selection | None) -> None:
        """Selects in the graph on the left."""
        if earlier := self.earlier:
            self.selection.select_earlier(selection, self.shown, earlier)

    def select_log_line(self, line: Rewrite | Declined) -> None:
        """Selects a line's nodes. Nodes that it removed can only be seen side by side."""
        if isinstance(line, Declined):
            self.select(Selection(line.node))
            return
        self.set_side_by_side(self.view.side_by_side or bool(line.removed))
        self.selection.select_rewrite(line, self.shown, self.earlier)

    def _reset(self, recipe: Recipe, model: ModelInfo | None, inputs: tuple[InputInfo, ...]) -> None:
        self.recipe = recipe
        self.model = model
        self.inputs = inputs
        self.is_capture = False
        self._set_other_file(None, None)
        self.steps.keep_first(0)
        self.steps.awaits_shapes = False
        self.pipeline.leave_capture()
        self.backends.leave_capture()
        self.view.set_side_by_side(False)
        self.comparisons.drop_steps_from(0)
        self.comparisons.set_result(None)
        self.inspection.clear_tensor()

    def _set_other_file(self, step: StepState | None, other: OtherFile | None) -> None:
        self._step_of_other_file = step
        self._other_file = other
        self.events.emit(Event.OTHER_FILE)

    def _add_captured_step(self, captured: CapturedStep, figure: Figure | None) -> list[CapturedDevice]:
        """Returns the devices on which the step has results."""
        step = self.steps.append(captured.info, figure)
        for profile in captured.profiles:
            results = step.results[CapturedDevice(describe_profile_device(profile))]
            results.profile = profile
            self._offer_for_comparison(results, profile)
        for sweep in captured.sweeps:
            step.results[CapturedDevice(sweep.device)].sweep = sweep
        for gain in captured.gains:
            step.results[CapturedDevice(gain.device)].gain = gain
        return [key for key in step.results if isinstance(key, CapturedDevice)]

    def _offer_for_comparison(self, results: Results, profile: Profile) -> None:
        """Names the profile after the first step that has these results."""
        assert self.model is not None
        for number, step in enumerate(self.steps):
            for backend, candidate in step.results.items():
                if candidate is results:
                    title = f"Step {number}, {step.info.name}: {describe_profile_device(profile)}"
                    self.comparisons.add_profile(number, backend, ProfileChoice(title, profile, self.model.size_bytes))
                    return
