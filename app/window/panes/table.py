"""Every pane of the window. The tabs, their refresh, the shared selection and the View menu follow from this table."""

from collections.abc import Callable
from typing import Any, TypeVar

from PySide6.QtCore import Qt

from onnxscope.app.state.events import GRAPHS_SWITCHED, MODEL_LOADED, RESULTS_SWITCHED, Event
from onnxscope.app.window.controllers import Controllers
from onnxscope.app.window.controllers.graph import GRAPH_REDRAWN
from onnxscope.app.window.panes import inspector, outline, passes, tabs
from onnxscope.app.window.panes.spec import RESULTS_DOCK, Dock, PaneSpec
from onnxscope.views.graph.outline import Outline
from onnxscope.views.panes.accuracy import AccuracyPane
from onnxscope.views.panes.buffers import BuffersPane
from onnxscope.views.panes.compare import ComparePane
from onnxscope.views.panes.descriptors import DescriptorsPane
from onnxscope.views.panes.diff import DiffPane
from onnxscope.views.panes.findings import FindingsPane
from onnxscope.views.panes.inspector import Inspector
from onnxscope.views.panes.kernels import KernelsPane
from onnxscope.views.panes.outputs import OutputsPane
from onnxscope.views.panes.passes import PassesPane
from onnxscope.views.panes.profile_pane import ProfilePane
from onnxscope.views.panes.roofline import RooflinePane
from onnxscope.views.panes.sweep import SweepPane
from onnxscope.views.panes.tensor import TensorPane
from onnxscope.views.panes.timeline import TimelinePane

_ProfilePane = TypeVar("_ProfilePane", bound=ProfilePane)

_LEFT_DOCK = Dock("passes", "Passes", Qt.DockWidgetArea.LeftDockWidgetArea, "Ctrl+Shift+P", width=360)
_STEP_LIST = Event.PIPELINE | Event.STEPS_DISCARDED | Event.STEP_VERIFIED | Event.HIDE_UNCHANGED
_INSPECTED = GRAPHS_SWITCHED | Event.SELECTION | Event.BACKEND | Event.SHAPES | Event.PROFILE | Event.COST_ESTIMATE


def _profile_tab(
    pane_id: str,
    title: str,
    widget: Callable[[], _ProfilePane],
    connect: Callable[[_ProfilePane, Controllers], object] | None = None,
) -> PaneSpec[_ProfilePane]:
    """A tab that draws the current step's profile."""
    refresh = {RESULTS_SWITCHED | Event.PROFILE: tabs.show_profile}
    return PaneSpec(pane_id, title, widget, refresh, connect, raised_on=Event.PROFILE)


PANES: tuple[PaneSpec[Any], ...] = (
    PaneSpec(
        "passes",
        "Passes",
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
            _INSPECTED | Event.THEME | Event.STEPS_DISCARDED: inspector.show_all_pages,
            Event.DOCUMENTATION: inspector.show_open_page,
        },
        connect=inspector.connect,
        dock=Dock("inspector", "Inspector", Qt.DockWidgetArea.RightDockWidgetArea, "Ctrl+Shift+I", width=310),
    ),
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
    ),
    _profile_tab("kernels", "Kernels", KernelsPane),
    _profile_tab("timeline", "Timeline", TimelinePane),
    _profile_tab("roofline", "Roofline", RooflinePane),
    _profile_tab("buffers", "Buffers", BuffersPane, tabs.connect_buffers),
    _profile_tab("descriptors", "Descriptors", DescriptorsPane),
    PaneSpec(
        "findings",
        "Findings",
        FindingsPane,
        refresh={RESULTS_SWITCHED | Event.PROFILE: tabs.show_findings},
        connect=tabs.connect_findings,
        raised_on=Event.PROFILE,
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
        "sweep",
        "Sweep",
        SweepPane,
        refresh={RESULTS_SWITCHED | Event.SWEEP | Event.BUSY: tabs.show_sweep},
        connect=tabs.connect_sweep,
    ),
    PaneSpec(
        "accuracy",
        "Accuracy",
        AccuracyPane,
        refresh={RESULTS_SWITCHED | Event.DIAGNOSIS | Event.BUSY: tabs.show_accuracy},
        connect=tabs.connect_accuracy,
        raised_on=Event.DIAGNOSIS,
    ),
    PaneSpec(
        "outputs",
        "Outputs",
        OutputsPane,
        refresh={RESULTS_SWITCHED | Event.OUTPUTS: tabs.show_outputs},
        raised_on=Event.OUTPUTS,
    ),
    PaneSpec(
        "tensor",
        "Tensor",
        TensorPane,
        refresh={Event.TENSOR_LOADED | Event.TENSOR_CLEARED: tabs.show_tensor, Event.TENSOR_SLICE: tabs.show_slice},
        connect=tabs.connect_tensor,
        raised_on=Event.TENSOR_LOADED,
    ),
)

TABS = tuple(pane for pane in PANES if pane.dock is RESULTS_DOCK)
DOCKS = tuple(dict.fromkeys(pane.dock for pane in PANES))
