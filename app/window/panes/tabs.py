"""What each tab of results reads from the state, and where its signals go."""

from onnxscope.app.state.comparison import ProfileChoice
from onnxscope.app.window.controllers import Controllers
from onnxscope.engine.records.inputs import dynamic_axes
from onnxscope.views.panes.accuracy import AccuracyPane
from onnxscope.views.panes.buffers import BuffersPane
from onnxscope.views.panes.compare import ComparePane
from onnxscope.views.panes.diff import DiffPane
from onnxscope.views.panes.findings import FindingsPane
from onnxscope.views.panes.module_pane import ModulePane
from onnxscope.views.panes.outputs import OutputsPane
from onnxscope.views.panes.placement import PlacementPane
from onnxscope.views.panes.profile_pane import ProfilePane
from onnxscope.views.panes.summary import SummaryPane
from onnxscope.views.panes.sweep import SweepPane
from onnxscope.views.panes.tensor import TensorPane
from onnxscope.views.panes.wrong_node import WrongNodePane

_NO_CHOICE = -1  # as a drop-down's index


def show_diff(pane: DiffPane, app: Controllers) -> None:
    steps = app.state.steps
    if other := app.state.other_file:
        pane.show_step(other.changes, of_files=True)
    else:
        pane.show_step(steps.current.info if steps.number > 0 else None)


def mark_diff_lines(pane: DiffPane, app: Controllers) -> None:
    pane.select(app.state.selection.current or app.state.selection.earlier)


def connect_diff(pane: DiffPane, app: Controllers) -> None:
    pane.line_chosen.connect(app.state.select_log_line)
    pane.nodes_chosen.connect(lambda selection: app.state.select(selection))
    pane.remedy_chosen.connect(app.passes.apply_remedy)


def show_profile(pane: ProfilePane, app: Controllers) -> None:
    pane.show_profile(app.state.results.shown_profile)


def connect_buffers(pane: BuffersPane, app: Controllers) -> None:
    pane.tensor_picked.connect(app.inspection.show_tensor)


def show_modules(pane: ModulePane, app: Controllers) -> None:
    pane.figure = app.state.steps.current.figure
    show_profile(pane, app)


def show_summary(pane: SummaryPane, app: Controllers) -> None:
    pane.can_run = app.state.can_run
    show_modules(pane, app)


def connect_summary(pane: SummaryPane, app: Controllers) -> None:
    pane.acted_on.connect(app.findings.act_on)
    pane.pane_requested.connect(app.state.view.request_pane)


def show_findings(pane: FindingsPane, app: Controllers) -> None:
    pane.can_run = app.state.can_run
    show_profile(pane, app)


def connect_findings(pane: FindingsPane, app: Controllers) -> None:
    pane.acted_on.connect(app.findings.act_on)


def show_comparison_choices(pane: ComparePane, app: Controllers) -> None:
    comparisons = app.state.comparisons
    choices = comparisons.choices

    def position(choice: ProfileChoice | None) -> int:
        return _NO_CHOICE if choice is None else choices.index(choice)

    titles = [choice.title for choice in choices]
    pane.show_choices(titles, position(comparisons.baseline), position(comparisons.candidate))


def show_comparison(pane: ComparePane, app: Controllers) -> None:
    comparisons = app.state.comparisons
    pane.show_comparison(comparisons.result)
    if comparisons.interleaved_models is not None:
        pane.show_pair(*comparisons.interleaved_models)


def enable_comparison_controls(pane: ComparePane, app: Controllers) -> None:
    pane.run_model.setEnabled(app.state.can_start_job)


def connect_compare(pane: ComparePane, app: Controllers) -> None:
    comparisons = app.state.comparisons

    def choice_at(position: int) -> ProfileChoice | None:
        return None if position == _NO_CHOICE else comparisons.choices[position]

    def choose() -> None:
        comparisons.choose(choice_at(pane.baseline.currentIndex()), choice_at(pane.candidate.currentIndex()))

    pane.chosen.connect(choose)
    pane.add_capture.clicked.connect(app.comparison.add_capture)
    pane.require.textChanged.connect(app.comparison.set_requirements)
    pane.samples.textChanged.connect(app.comparison.set_samples)
    pane.run_model.clicked.connect(app.comparison.run_against_model)


def show_placement(pane: PlacementPane, app: Controllers) -> None:
    state = app.state
    pane.show_state(state.results.placement_report, can_run=state.can_run, idle=state.can_start_job)


def connect_placement(pane: PlacementPane, app: Controllers) -> None:
    pane.choose_provider.clicked.connect(app.running.edit_runtime_options)
    pane.find_placement.clicked.connect(app.estimates.find_placement)
    pane.acted_on.connect(app.findings.act_on)


def show_sweep(pane: SweepPane, app: Controllers) -> None:
    dimensions = list(dict.fromkeys(dynamic_axes(app.state.inputs).values()))
    pane.show_state(dimensions, app.state.can_start_job, app.state.results.sweep)


def connect_sweep(pane: SweepPane, app: Controllers) -> None:
    pane.requested.connect(app.running.sweep)


def show_accuracy(pane: AccuracyPane, app: Controllers) -> None:
    state = app.state
    results = state.results
    pane.show_state(results.diagnosis, results.reference, idle=state.can_start_job, has_passes=state.steps.number > 0)


def connect_accuracy(pane: AccuracyPane, app: Controllers) -> None:
    pane.tolerance.textChanged.connect(app.accuracy.set_tolerance)
    pane.require.textChanged.connect(app.accuracy.set_requirements)
    pane.samples.textChanged.connect(app.accuracy.set_samples)
    pane.against_original.clicked.connect(lambda: app.accuracy.diagnose(None))
    pane.against_model.clicked.connect(app.accuracy.ask_for_reference)
    pane.resume.clicked.connect(app.accuracy.resume)
    pane.apply.clicked.connect(app.accuracy.convert_with_keep_list)


def show_wrong_node(pane: WrongNodePane, app: Controllers) -> None:
    pane.show_state(app.state.results.backend_verdict, idle=app.state.can_start_job)


def connect_wrong_node(pane: WrongNodePane, app: Controllers) -> None:
    pane.references.currentIndexChanged.connect(lambda: app.wrong_node.set_reference(pane.reference))
    pane.tolerance.textChanged.connect(app.wrong_node.set_tolerance)
    pane.check.clicked.connect(app.wrong_node.check)
    pane.reduce.clicked.connect(app.wrong_node.reduce)


def show_outputs(pane: OutputsPane, app: Controllers) -> None:
    pane.show_outputs(app.state.inputs, app.state.results.outputs)


def connect_outputs(pane: OutputsPane, app: Controllers) -> None:
    pane.tensor_picked.connect(app.inspection.show_tensor)


def show_tensor(pane: TensorPane, app: Controllers) -> None:
    if tensor := app.state.inspection.tensor:
        pane.show_tensor(tensor.name, tensor.origin, tensor.statistics, tensor.slice, tensor.visualizations)
    else:
        pane.show_summary(None)


def show_slice(pane: TensorPane, app: Controllers) -> None:
    if tensor := app.state.inspection.tensor:
        pane.show_slice(tensor.slice)
        pane.show_visualization(tensor.visualization)


def connect_tensor(pane: TensorPane, app: Controllers) -> None:
    pane.slice_requested.connect(app.inspection.load_slice)
    pane.visualizations.requested.connect(app.inspection.load_visualization)
    pane.save.clicked.connect(app.inspection.save_tensor)
