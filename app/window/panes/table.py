"""Every pane of the window. The tabs, their refresh, the shared selection and the View menu follow from this table."""

from collections.abc import Callable
from itertools import groupby
from typing import Any, TypeVar

from PySide6.QtCore import Qt

from onnxscope.app.state.events import GRAPHS_SWITCHED, MODEL_LOADED, PROFILE_SWITCHED, RESULTS_SWITCHED, Event
from onnxscope.app.window.controllers import Controllers
from onnxscope.app.window.controllers.graph import GRAPH_REDRAWN
from onnxscope.app.window.panes import generate, inspector, outline, passes, quantize, tabs
from onnxscope.app.window.panes.spec import RESULTS_DOCK, Dock, PaneSpec
from onnxscope.views.graph.outline import Outline
from onnxscope.views.panes.accuracy import AccuracyPane
from onnxscope.views.panes.buffers import BuffersPane
from onnxscope.views.panes.compare import ComparePane
from onnxscope.views.panes.descriptors import DescriptorsPane
from onnxscope.views.panes.diff import DiffPane
from onnxscope.views.panes.findings import FindingsPane
from onnxscope.views.panes.generate import GeneratePane
from onnxscope.views.panes.inspector import Inspector
from onnxscope.views.panes.kernels import KernelsPane
from onnxscope.views.panes.modules import ModuleMemoryPane, ModulesPane
from onnxscope.views.panes.outputs import OutputsPane
from onnxscope.views.panes.passes import PassesPane
from onnxscope.views.panes.placement import PlacementPane
from onnxscope.views.panes.profile_pane import ProfilePane
from onnxscope.views.panes.quantize import QuantizePane
from onnxscope.views.panes.roofline import RooflinePane
from onnxscope.views.panes.summary import SummaryPane
from onnxscope.views.panes.sweep import SweepPane
from onnxscope.views.panes.tensor import TensorPane
from onnxscope.views.panes.timeline import TimelinePane
from onnxscope.views.panes.wrong_node import WrongNodePane

_ProfilePane = TypeVar("_ProfilePane", bound=ProfilePane)

_LEFT_DOCK = Dock("passes", "Passes", Qt.DockWidgetArea.LeftDockWidgetArea, "Ctrl+Shift+P", width=380)
_STEP_LIST = Event.PIPELINE | Event.STEPS_DISCARDED | Event.STEP_VERIFIED | Event.HIDE_UNCHANGED
_INSPECTED = GRAPHS_SWITCHED | Event.SELECTION | Event.BACKEND | Event.SHAPES | PROFILE_SWITCHED | Event.COST_ESTIMATE


def _profile_pane(
    pane_id: str,
    title: str,
    widget: Callable[[], _ProfilePane],
    tab: str,
    show: Callable[[_ProfilePane, Controllers], object] = tabs.show_profile,
    connect: Callable[[_ProfilePane, Controllers], object] | None = None,
) -> PaneSpec[_ProfilePane]:
    """A pane that draws the current step's profile."""
    refresh = {RESULTS_SWITCHED | PROFILE_SWITCHED: show}
    return PaneSpec(pane_id, title, widget, refresh, connect, raised_on=Event.PROFILE, tab=tab)


PANES: tuple[PaneSpec[Any], ...] = (
    PaneSpec(
        "passes",
        "Steps",
        PassesPane,
        refresh={
            _STEP_LIST | RESULTS_SWITCHED | Event.PROFILE | Event.GAIN | Event.TOTALS: passes.show_steps,
            MODEL_LOADED | Event.BUSY: passes.enable_menu,
        },
        connect=passes.connect,
        dock=_LEFT_DOCK,
    ),
    PaneSpec("outline", "Outline", Outline, refresh={GRAPH_REDRAWN: outline.show_graph}, dock=_LEFT_DOCK),
    PaneSpec(
        "inspector",
        "Inspector",
        Inspector,
        refresh={
            _INSPECTED | Event.INPUTS | Event.THEME | Event.STEPS_DISCARDED: inspector.show_all_pages,
            Event.DOCUMENTATION: inspector.show_open_page,
        },
        connect=inspector.connect,
        dock=Dock("inspector", "Inspector", Qt.DockWidgetArea.RightDockWidgetArea, "Ctrl+Shift+I", width=310),
    ),
    _profile_pane("summary", "Summary", SummaryPane, "Summary", tabs.show_summary, tabs.connect_summary),
    PaneSpec(
        "diff",
        "Changes",
        DiffPane,
        refresh={
            Event.CURRENT_STEP | Event.OTHER_FILE | Event.STEP_VERIFIED: tabs.show_diff,
            Event.SELECTION: tabs.mark_diff_lines,
        },
        connect=tabs.connect_diff,
        raised_on=Event.STEP_APPLIED | Event.OTHER_FILE_LOADED,
        tab="Changes",
    ),
    _profile_pane("modules", "Modules", ModulesPane, "Time", tabs.show_modules),
    _profile_pane("kernels", "Kernels", KernelsPane, "Time"),
    _profile_pane("timeline", "Timeline", TimelinePane, "Time", tabs.show_modules),
    _profile_pane("roofline", "Roofline", RooflinePane, "Time"),
    _profile_pane("findings", "Findings", FindingsPane, "Time", tabs.show_findings, tabs.connect_findings),
    PaneSpec(
        "sweep",
        "Sweep",
        SweepPane,
        refresh={RESULTS_SWITCHED | Event.SWEEP | Event.BUSY: tabs.show_sweep},
        connect=tabs.connect_sweep,
        tab="Time",
    ),
    _profile_pane("buffers", "Buffers", BuffersPane, "Memory", connect=tabs.connect_buffers),
    _profile_pane("module_memory", "Memory by Module", ModuleMemoryPane, "Memory", tabs.show_modules),
    _profile_pane("descriptors", "Descriptors", DescriptorsPane, "Memory"),
    PaneSpec(
        "accuracy",
        "Lost Accuracy",
        AccuracyPane,
        refresh={RESULTS_SWITCHED | Event.DIAGNOSIS | Event.BUSY: tabs.show_accuracy},
        connect=tabs.connect_accuracy,
        raised_on=Event.DIAGNOSIS,
        tab="Accuracy",
    ),
    PaneSpec(
        "wrong_node",
        "Wrong Node",
        WrongNodePane,
        refresh={RESULTS_SWITCHED | Event.BACKEND_VERDICT | Event.BUSY: tabs.show_wrong_node},
        connect=tabs.connect_wrong_node,
        raised_on=Event.BACKEND_VERDICT,
        tab="Accuracy",
    ),
    PaneSpec(
        "quantize",
        "Quantize",
        QuantizePane,
        refresh={
            MODEL_LOADED | Event.MODEL_CLOSED | Event.QUANTIZATION | Event.BUSY: quantize.show_search,
            MODEL_LOADED | Event.BACKEND_LIST: quantize.show_backends,
            Event.MODEL_OPENED: lambda pane, _: pane.clear_form(),
            Event.SELECTION: quantize.show_selected_tensor,
        },
        connect=quantize.connect,
        raised_on=Event.QUANTIZATION | Event.STEP_APPLIED,  # so that it stays in front while candidates are applied
        tab="Accuracy",
    ),
    PaneSpec(
        "compare",
        "Compare",
        ComparePane,
        refresh={
            MODEL_LOADED | Event.COMPARISON_PAIR: tabs.show_comparison_choices,
            Event.COMPARISON: tabs.show_comparison,
            MODEL_LOADED | Event.BUSY: tabs.enable_comparison_controls,
        },
        connect=tabs.connect_compare,
        raised_on=Event.PROFILE | Event.BASELINE_LOADED,
    ),
    PaneSpec(
        "outputs",
        "Outputs",
        OutputsPane,
        refresh={RESULTS_SWITCHED | Event.OUTPUTS: tabs.show_outputs},
        connect=tabs.connect_outputs,
        raised_on=Event.OUTPUTS,
        tab="Values",
    ),
    PaneSpec(
        "tensor",
        "Tensor",
        TensorPane,
        refresh={Event.TENSOR_LOADED | Event.TENSOR_CLEARED: tabs.show_tensor, Event.TENSOR_SLICE: tabs.show_slice},
        connect=tabs.connect_tensor,
        raised_on=Event.TENSOR_LOADED,
        tab="Values",
    ),
    PaneSpec(
        "placement",
        "Placement",
        PlacementPane,
        refresh={RESULTS_SWITCHED | Event.PROFILE | Event.PLACEMENT | Event.BUSY: tabs.show_placement},
        connect=tabs.connect_placement,
        raised_on=Event.PLACEMENT,
    ),
    PaneSpec(
        "generate",
        "Generate",
        GeneratePane,
        refresh={
            Event.MODEL_OPENED: generate.show_model,
            MODEL_LOADED | Event.BUSY: generate.enable_form,
            RESULTS_SWITCHED | Event.GENERATION | Event.TOKENS: generate.show_generation,
            Event.PROMPT_REQUESTED: generate.focus_form,
        },
        connect=generate.connect,
    ),
)

TABS = tuple(pane for pane in PANES if pane.dock is RESULTS_DOCK)
FIRST_IN_TABS = tuple(next(panes) for _, panes in groupby(TABS, lambda pane: pane.tab or pane.title))
DOCKS = tuple(dict.fromkeys(pane.dock for pane in PANES))
