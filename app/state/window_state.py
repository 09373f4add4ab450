"""The root of the window's state, with the changes that touch several of its parts."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from onnxscope.app.state.activity import Activity
from onnxscope.app.state.archive import Archive, InputSet
from onnxscope.app.state.backends import Backends, CapturedDevice
from onnxscope.app.state.captured import restore_results
from onnxscope.app.state.comparison import Comparisons
from onnxscope.app.state.events import GRAPHS_SWITCHED, Event, EventBus
from onnxscope.app.state.graphs import ShownGraph
from onnxscope.app.state.inspection import Inspection
from onnxscope.app.state.pipeline import Entries, Pipeline
from onnxscope.app.state.presentation import Presentation
from onnxscope.app.state.profile_titles import profile_titles
from onnxscope.app.state.quantization import QuantizationSearch
from onnxscope.app.state.results import OnDemand, Results
from onnxscope.app.state.saved import SavedMeasurements
from onnxscope.app.state.selection import SharedSelection
from onnxscope.app.state.steps import Steps, StepState
from onnxscope.app.state.token_stream import TokenStream
from onnxscope.app.state.totals import Totals
from onnxscope.app.state.undo import Setup, UndoStack
from onnxscope.app.state.view import ColourMode, ViewSettings
from onnxscope.app.worker.window_jobs import CaptureOpened, Opened, OtherFile
from onnxscope.engine.records.accuracy import Diagnosis
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.generation import Generation, GenerationPhase, GenerationRequest
from onnxscope.engine.records.graph import ModelInfo, OutputSummary, TensorInfo
from onnxscope.engine.records.inputs import InputInfo
from onnxscope.engine.records.measuring import MeasuringSettings
from onnxscope.engine.records.profile import Profile, Sweep, has_kernel_times
from onnxscope.engine.records.recipe import Recipe
from onnxscope.engine.records.steps import Declined, Gain, PassChoice, Rewrite, StepInfo, Verification
from onnxscope.engine.text.edits import with_metadata_edits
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
        self.archive = Archive()
        self.undo = UndoStack()
        self.totals = Totals(self.events, self.steps, self.pipeline, self.archive)
        self.saved = SavedMeasurements(self.steps, self.archive)
        self.measuring = MeasuringSettings()
        self.selection = SharedSelection(self.events)
        self.view = ViewSettings(self.events)
        self.presentation = Presentation(self.events)
        self.comparisons = Comparisons(self.events)
        self.inspection = Inspection(self.events)
        self.stream = TokenStream(self.events)
        self.recipe = Recipe(Path())  # of the original: it has no passes
        self.model: ModelInfo | None = None
        self.is_capture = False
        self.quantization: QuantizationSearch | None = None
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
    def inputs(self) -> tuple[InputInfo, ...]:
        """Those of the current step, which an edit may have renamed, converted or replaced."""
        edits = self.steps.current.edit_numbers if self.steps else ()
        return self.archive.edited_inputs(self.steps[edits[-1]]) if edits else self.archive.inputs.infos

    @property
    def declared_inputs(self) -> tuple[TensorInfo, ...]:
        """The inputs as the file declares them, or as the edits up to the current step have left them."""
        assert self.model is not None
        if not self.steps.current.edit_numbers:
            return self.model.inputs
        graph = self.steps.current.figure.index.graph
        return tuple(graph.tensors[name] for name in graph.inputs)

    @property
    def metadata(self) -> Mapping[str, str]:
        """The model's metadata, with what the edits up to the current step have set."""
        assert self.model is not None
        return with_metadata_edits(self.model.metadata, self.pipeline.passes[: self.steps.number])

    @property
    def setup(self) -> Setup:
        return Setup(self.pipeline.entries, self.recipe.inputs, self.steps.number)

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

    def would_lose_search(self, *, keeps_steps: bool = False) -> bool:
        """Whether no recipe or export holds a candidate of the quantization search, nor any steps that are kept."""
        held = (*self.pipeline.saved, *self.pipeline.passes) if keeps_steps else self.pipeline.saved
        return self.quantization is not None and not self.quantization.has_candidate_among(held)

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
        was_open = self.is_open
        is_reload = was_open and opened.recipe.path == self.recipe.path
        with self.events.batch():
            self._reset(
                opened.recipe, opened.model, InputSet(opened.recipe.inputs, opened.inputs, opened.inputs_digest)
            )
            self._append_step(opened.original.info, opened.original.figure)
            self.steps.awaits_shapes = True
            if is_reload:
                self.events.emit(Event.MODEL_RELOADED)
            else:
                if was_open and opened.recipe.path != self.pipeline.keep_lists_are_for:
                    self.pipeline.start_over()
                self.selection.clear()
                self.view.set_colour_mode(ColourMode.KIND)
                self.events.emit(Event.MODEL_OPENED)
            self.pipeline.keep_lists_are_for = None

    def open_capture(self, opened: CaptureOpened) -> None:
        """Shows a capture's last step with a profile, on a device that it was profiled on."""
        capture = opened.capture
        with self.events.batch():
            self._reset(Recipe(opened.path), capture.model, InputSet(infos=capture.inputs))
            self.is_capture = True
            self.pipeline.show_captured(PassChoice(step.info.name, step.options) for step in capture.steps[1:])
            devices: list[CapturedDevice] = []
            for captured, figure in zip(capture.steps, opened.figures, strict=True):
                self._append_step(captured.info, figure)
                devices += restore_results(captured, self.steps.current, self.comparisons, capture.model.size_bytes)
            self.saved.add(self.saved.all_measurements())
            self._name_profiles()
            if profiled := [number for number, step in enumerate(capture.steps) if step.profiles or step.generations]:
                self.steps.go_to(profiled[-1])
            results = self.steps.current.results
            preferred = next((device for device in devices if results[device].shown_profile), None)
            self.backends.show_captured(devices, preferred)
            self.selection.clear()
            self.view.set_colour_mode(ColourMode.TIME if devices else ColourMode.KIND)
            self.events.emit(Event.MODEL_OPENED)

    def close_model(self) -> None:
        with self.events.batch():
            self._reset(self.recipe, None, InputSet())
            self.pipeline.start_over()
            self.selection.clear()
            self.events.emit(Event.MODEL_CLOSED)

    # The inputs, the pipeline and their steps

    def set_inputs(self, inputs: InputSet) -> None:
        """Shows the verdicts and results of these inputs, and sets the others aside."""
        if inputs.options != self.recipe.inputs:
            self.undo.record(self.setup)
        with self.events.batch():
            self._use_inputs(inputs)
            self._recall_steps(self.steps.number)

    def set_pipeline(self, entries: Entries) -> None:
        """Shows as many of this pipeline's steps as are known, and sets the others aside."""
        if entries == self.pipeline.entries:
            return
        self.undo.record(self.setup)
        with self.events.batch():
            self.pipeline.set_entries(entries)
            self._recall_steps(None)

    def move_in_history(self, inputs: InputSet | None, *, back: bool) -> None:
        """Undoes or redoes a change. If it was one of the inputs, `inputs` are the other ones, read again."""
        setup = self.undo.move(self.setup, back=back)
        with self.events.batch():
            if inputs is not None:
                self._use_inputs(inputs)
            self.pipeline.set_entries(setup.entries)
            self._recall_steps(setup.step)

    def set_verification(self, number: int, verification: Verification) -> None:
        self.archive.add_verdict(self.steps[number], verification)
        self.steps.set_verification(number, verification)

    def set_edited_inputs(self, number: int, infos: tuple[InputInfo, ...]) -> None:
        self.archive.add_edited_inputs(self.steps[number], infos)
        self.events.emit(Event.INPUTS)

    def add_step(self, info: StepInfo, figure: Figure | None) -> None:
        with self.events.batch():
            self._append_step(info, figure)
            self._name_profiles()
            if self.view.colour_mode in (ColourMode.KIND, ColourMode.CHANGES, ColourMode.TIME):
                self.view.set_colour_mode(ColourMode.CHANGES if info.rewrites else ColourMode.KIND)
            self.events.emit(Event.STEP_APPLIED)

    # Results. Each goes to the `Results` that were current when it was asked for, wherever the user is by now.

    def set_profile(self, results: Results, profile: Profile) -> None:
        assert self.model is not None
        with self.events.batch():
            results.profile = profile
            results.phase = None
            self.comparisons.add_profile(results, self.model.size_bytes)
            self._name_profiles()
            self._colour_by(profile)
            self.events.emit(Event.PROFILE)

    def set_generation(self, results: Results, generation: Generation, request: GenerationRequest) -> None:
        assert self.model is not None
        with self.events.batch():
            results.set_generation(generation)
            self.comparisons.add_generation(results, self.model.size_bytes)
            results.request = request
            self.stream.clear()
            self._name_profiles()
            self._colour_by(generation.main_profile)
            self.events.emit(Event.GENERATION)

    def show_phase(self, phase: GenerationPhase | None) -> None:
        """Shows this phase of a generation, or for None a single run, in every step that has it."""
        for step in self.steps:
            for results in step.results.values():
                if phase in results.phases:
                    results.phase = phase
        self.events.emit(Event.GENERATION)

    def set_measuring(self, measuring: MeasuringSettings) -> None:
        self.measuring = measuring
        self.backends.set_strategy(measuring.memory, measuring.fallback, measuring.kernels)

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

    def set_backend_verdict(self, results: Results, verification: Verification) -> None:
        results.backend_verdict = verification
        self.events.emit(Event.BACKEND_VERDICT)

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

    def _reset(self, recipe: Recipe, model: ModelInfo | None, inputs: InputSet) -> None:
        self.recipe = recipe
        self.model = model
        self.archive.inputs = inputs
        self.is_capture = False
        self._set_other_file(None, None)
        self.steps.discard([step.figure for step in self.steps if step.choice is None])
        self.steps.discard(self.archive.clear())
        self.steps.replace_all([], 0)
        self.totals.clear()
        self.undo = UndoStack()
        self.quantization = None
        self.saved.clear()
        self.steps.awaits_shapes = False
        self.pipeline.leave_capture()
        self.backends.leave_capture()
        self.view.set_side_by_side(False)
        self.comparisons.drop_own()
        self.stream.clear()
        self._name_profiles()
        self.inspection.clear_tensor()

    def _set_other_file(self, step: StepState | None, other: OtherFile | None) -> None:
        self._step_of_other_file = step
        self._other_file = other
        self.events.emit(Event.OTHER_FILE)

    def _use_inputs(self, inputs: InputSet) -> None:
        self.recipe = replace(self.recipe, inputs=inputs.options)
        self.archive.inputs = inputs
        self.inspection.clear_tensor()
        self.events.emit(Event.INPUTS)

    def _recall_steps(self, wanted: int | None) -> None:
        """Lists the known steps, and goes to the wanted one. Without one, it stays as near as it can."""
        old = list(self.steps)
        steps = [self.archive.original(old[0].info, old[0].figure)]
        for choice in self.pipeline.passes:
            step = self.archive.recall(steps, choice, self.pipeline.info_of(choice))
            if step is None:
                break
            steps.append(step)
        for number, (before, after) in enumerate(zip(old, steps, strict=False)):
            if before.key == after.key and before.results is after.results and before.info == after.info:
                steps[number] = before
        if wanted is None:
            wanted = self.steps.counterpart_in(steps)
        self.steps.discard(self.archive.trim(steps))
        self.steps.replace_all(steps, min(wanted, len(steps) - 1))
        self._name_profiles()

    def _append_step(self, info: StepInfo, figure: Figure | None) -> None:
        if len(self.steps) == 0:
            assert figure is not None
            self.steps.append(self.archive.original(info, figure))
            return
        choice = self.pipeline.passes[len(self.steps) - 1]
        self.steps.append(self.archive.add(list(self.steps), choice, self.pipeline.info_of(choice), info, figure))

    def _colour_by(self, profile: Profile) -> None:
        """Turns to a colour mode that shows a new profile, unless the user has chosen another."""
        mode = self.view.colour_mode
        if mode in (ColourMode.KIND, ColourMode.CHANGES):
            # Launch times would draw the eye to the wrong nodes.
            shows_placement = profile.placement and not has_kernel_times(profile.kernels)
            mode = ColourMode.PLACEMENT if shows_placement else ColourMode.TIME
        self.view.set_colour_mode(mode)

    def _name_profiles(self) -> None:
        titles = profile_titles(self.archive, self.steps, self.pipeline.passes)
        self.comparisons.set_titles(titles, self.archive.inputs.digest)
