"""Every command of the window, by menu."""

from functools import partial
from typing import Any

from onnxscope.app.state.events import Event
from onnxscope.app.state.view import ColourMode, ThemeChoice
from onnxscope.app.window.actions import rules
from onnxscope.app.window.actions.edits import EDIT_ITEMS
from onnxscope.app.window.actions.spec import SEPARATOR, Action, Listing, Menu, MenuItem, WidgetAction, list_keys
from onnxscope.app.window.panes.spec import Dock, PaneSpec
from onnxscope.app.window.panes.table import DOCKS, FIRST_IN_TABS, TABS
from onnxscope.resources import ALL_SAMPLES
from onnxscope.views.widgets.names import button_text

COLOUR_MODE_LABELS = {
    ColourMode.KIND: "Kind",
    ColourMode.CHANGES: "Changes",
    ColourMode.TIME: "Time",
    ColourMode.FLOPS: "FLOPs",
    ColourMode.MEMORY: "Memory",
    ColourMode.ERROR: "Error",
    ColourMode.PLACEMENT: "Placement",
    ColourMode.PRECISION: "Precision",
}
_THEME_LABELS = {ThemeChoice.SYSTEM: "System", ThemeChoice.LIGHT: "Light", ThemeChoice.DARK: "Dark"}
_ZOOM_STEP = 1.25

_FILE: list[MenuItem] = [
    Action("new_window", "&New Window", "Ctrl+N", lambda app: app.help.open_new_window()),
    Action("open", "&Open…", "Ctrl+O", lambda app: app.model.ask_to_open(), icon="open"),
    Action("open_folder", "Open a &Folder…", "Ctrl+Shift+O", lambda app: app.model.ask_to_open_folder()),
    Listing(
        "Open &Recent",
        lambda app: [(button_text(str(path)), partial(app.model.request_open, path)) for path in app.settings.recent],
        refresh_on=Event.RECENT_FILES,
    ),
    Listing(
        "Open &Sample", lambda app: [(each.title, partial(app.model.request_open, each.path)) for each in ALL_SAMPLES]
    ),
    Action("reload", "Re&load", "Ctrl+L", lambda app: app.model.request_reload(), rules.is_open),
    Action("close", "Clo&se", "Ctrl+W", lambda app: app.model.request_close(), rules.is_open),
    Action(
        "auto_reload",
        "Reload &When the File Changes",
        "Ctrl+Alt+L",
        lambda app: app.settings.set_auto_reload(not app.settings.auto_reload),
        checked=lambda app: app.settings.auto_reload,
    ),
    Action(
        "keep_initializer_inputs",
        "&Keep Initializer Inputs",
        "Ctrl+Alt+K",
        lambda app: app.model.toggle_initializer_inputs(),
        rules.can_start_job,
        checked=lambda app: app.state.recipe.keep_initializer_inputs,
    ),
    Action(
        "show_differences",
        "&Diff the Graph with Another File…",
        "Ctrl+D",
        lambda app: app.comparison.show_differences(),
        rules.can_start_job,
    ),
    SEPARATOR,
    Action("save_capture", "Save a C&apture…", "Ctrl+S", lambda app: app.exports.save_capture(), rules.is_open),
    Action(
        "export_profile",
        "Export the &Profile…",
        "Ctrl+Alt+E",
        lambda app: app.exports.export_profile(),
        rules.has_profile,
    ),
    Action("export_step", "&Export This Step…", "Ctrl+E", lambda app: app.exports.export_step(), rules.can_start_job),
    Action(
        "export_image", "Export the &Graph as an Image…", "Ctrl+Shift+E", lambda app: app.graph.export(), rules.is_open
    ),
    Action("cut", "&Cut the Selection Out…", "Ctrl+Shift+X", lambda app: app.exports.cut_selection(), rules.can_cut),
    Action(
        "save_outputs",
        "Run and Save O&utputs…",
        "Ctrl+Shift+S",
        lambda app: app.running.run_and_save(),
        rules.can_start_job,
    ),
    Action(
        "save_tensor", "Save the &Tensor…", "Ctrl+Shift+T", lambda app: app.inspection.save_tensor(), rules.has_tensor
    ),
    SEPARATOR,
    Action("quit", "&Quit", "Ctrl+Q", lambda app: app.unsaved.ask_before(app.window.close)),
]

_EDIT: list[MenuItem] = [
    Action("undo", "&Undo", "Ctrl+Z", lambda app: app.model.move_in_history(back=True), rules.can_undo, icon="undo"),
    Action(
        "redo", "&Redo", "Ctrl+Shift+Z", lambda app: app.model.move_in_history(back=False), rules.can_redo, icon="redo"
    ),
    SEPARATOR,
    *EDIT_ITEMS,
]

_PASSES: list[MenuItem] = [
    Action("step_back", "&Previous Step", "F7", lambda app: app.passes.step_back(), rules.can_step_back, icon="back"),
    Action("step", "Apply &Next", "F8", lambda app: app.passes.step_forward(), rules.can_step_forward, icon="step"),
    Action("run_all", "Apply &All", "F9", lambda app: app.passes.apply_all(), rules.can_apply_passes, icon="all"),
    SEPARATOR,
    Action("pass_options", "&Options…", "Ctrl+P", lambda app: app.passes.edit_options(), rules.can_start_job),
    Action(
        "measure_gains", "&Measure Gains", "Ctrl+M", lambda app: app.running.measure_gains(), rules.can_measure_gains
    ),
    Action(
        "hide_unchanged",
        "&Hide Unchanged",
        "Ctrl+U",
        lambda app: app.state.view.toggle_hide_unchanged(),
        checked=lambda app: app.state.view.hide_unchanged,
    ),
]

_RUN: list[MenuItem] = [
    Action("inputs", "&Inputs…", "Ctrl+I", lambda app: app.model.edit_inputs(), rules.can_start_job, icon="inputs"),
    Action(
        "next_backend", "Next B&ackend", "Ctrl+Shift+A", lambda app: app.state.backends.select_next(), rules.is_not_busy
    ),
    Action("run", "&Run Once", "Ctrl+R", lambda app: app.running.run(), rules.can_start_job, icon="run"),
    Action("profile", "&Profile", "F5", lambda app: app.running.profile(), rules.can_start_job, icon="profile"),
    Action("generate", "&Generate Text…", "F6", lambda app: app.generation.ask_for_prompt(), rules.can_start_job),
    Action(
        "measuring_options",
        "Measuring Option&s…",
        "Ctrl+Alt+M",
        lambda app: app.running.edit_measuring_options(),
        rules.is_not_busy,
    ),
    Action("tune", "A&utotune the Kernels", "Shift+F5", lambda app: app.running.tune(), rules.can_tune),
    Action(
        "ort_options",
        "ONNX Runtime &Options…",
        "Ctrl+Alt+O",
        lambda app: app.running.edit_runtime_options(),
        rules.can_start_job,
    ),
    Action(
        "browser_options",
        "Brows&er Options…",
        "Ctrl+Alt+B",
        lambda app: app.browser.edit_options(),
        rules.can_start_job,
    ),
    Action(
        "find_placement",
        "Find Place&ment",
        "Ctrl+Alt+P",
        lambda app: app.estimates.find_placement(),
        rules.can_start_job,
    ),
    Action(
        "import_ort_profile",
        "Import an ONNX Runtime Pro&file…",
        "Ctrl+Alt+I",
        lambda app: app.running.import_ort_profile(),
        rules.can_start_job,
    ),
    Action(
        "diagnose",
        "Find &Lost Accuracy…",
        "Ctrl+Shift+F",
        lambda app: app.accuracy.ask_for_reference(),
        rules.can_start_job,
    ),
    Action(
        "quantize", "&Quantize…", "Ctrl+Alt+Q", lambda app: app.state.view.request_pane("quantize"), rules.can_start_job
    ),
    Action(
        "wrong_node", "Find the &Wrong Node", "Ctrl+Shift+W", lambda app: app.wrong_node.check(), rules.can_start_job
    ),
    Action(
        "reduce", "Re&duce to the Wrong Nodes…", "Ctrl+Alt+W", lambda app: app.wrong_node.reduce(), rules.can_start_job
    ),
    Action(
        "run_against",
        "Time a &Baseline Model, Interleaved…",
        "Ctrl+Shift+D",
        lambda app: app.comparison.run_against_model(),
        rules.can_start_job,
    ),
    Action(
        "add_capture",
        "Load a Baseline Cap&ture…",
        "Ctrl+Alt+D",
        lambda app: app.comparison.add_capture(),
        rules.is_open,
    ),
    Action("cancel", "&Cancel", "Esc", lambda app: app.model.cancel_jobs(), rules.is_busy),
]

_GRAPH: list[MenuItem] = [
    Action("search", "&Search", "Ctrl+F", lambda app: app.graph.start_search(), rules.is_open),
    Action("next_match", "&Next Match", "F3", lambda app: app.graph.panel.search.step(1), rules.is_open),
    Action("previous_match", "&Previous Match", "Shift+F3", lambda app: app.graph.panel.search.step(-1), rules.is_open),
    WidgetAction("regex", "Alt+X", lambda app: app.graph.panel.search.regex, icon="regex"),
    SEPARATOR,
    Action(
        "go_back",
        "Go &Back in the Graph",
        "Alt+Left",
        lambda app: app.graph.panel.navigate(back=True),
        rules.can_go_back,
        icon="earlier",
    ),
    Action(
        "go_forward",
        "Go For&ward in the Graph",
        "Alt+Right",
        lambda app: app.graph.panel.navigate(back=False),
        rules.can_go_forward,
        icon="later",
    ),
    Action(
        "enter",
        "Fold, Unfold or &Enter",
        "Alt+Down",
        lambda app: app.graph.panel.toggle_selected(),
        rules.has_selection,
    ),
    Action("go_out", "Go &Out", "Alt+Up", lambda app: app.graph.panel.go_out(), rules.can_go_out, icon="out"),
    SEPARATOR,
    Action(
        "trace_producers",
        "Trace P&roducers",
        "Ctrl+Up",
        lambda app: app.graph.panel.trace(downstream=False),
        rules.has_selection,
        icon="producers",
    ),
    Action(
        "trace_consumers",
        "Trace &Consumers",
        "Ctrl+Down",
        lambda app: app.graph.panel.trace(downstream=True),
        rules.has_selection,
        icon="consumers",
    ),
    Action(
        "select_traced",
        "Select What Is Traced or Foun&d",
        "Ctrl+Shift+L",
        lambda app: app.graph.panel.select_emphasized(),
        rules.has_emphasis,
    ),
    Action(
        "show_values",
        "Show the Result's &Values",
        "Ctrl+T",
        lambda app: app.inspection.show_selected_result(),
        rules.has_selected_result,
    ),
    Action(
        "save_result",
        "Save the Result…",
        "Ctrl+Alt+T",
        lambda app: app.inspection.save_selected_result(),
        lambda app: app.state.can_run and rules.has_selected_result(app),
    ),
    Action("copy_names", "Cop&y the Name", "Ctrl+C", lambda app: app.clipboard.copy_names(), rules.can_copy),
    Action("copy_details", "Copy the Details", "Ctrl+Shift+C", lambda app: app.clipboard.copy_details(), rules.is_open),
    SEPARATOR,
    Action("fold_all", "&Fold All", "Ctrl+[", lambda app: app.graph.fold_all(), rules.has_groups, icon="fold"),
    Action("unfold_all", "&Unfold All", "Ctrl+]", lambda app: app.graph.unfold_all(), rules.has_groups, icon="unfold"),
    Action(
        "show_groups",
        "Show &Groups",
        "Ctrl+G",
        lambda app: app.graph.toggle_groups(),
        rules.has_groups,
        checked=lambda app: app.graph.panel.folding.frames,
        icon="groups",
    ),
    Action(
        "group",
        "Group the Se&lection…",
        "Ctrl+Shift+G",
        lambda app: app.presentation.ask_to_group(),
        lambda app: app.presentation.can_group(),
    ),
    Action(
        "ungroup",
        "Ungroup",
        "Ctrl+Shift+U",
        lambda app: app.presentation.ungroup(),
        lambda app: app.presentation.selected_group() is not None,
    ),
    Action(
        "actual_shapes",
        "Shapes at the Current Inputs",
        "Ctrl+Alt+S",
        lambda app: app.presentation.toggle_actual_shapes(),
        lambda app: app.state.can_run,
        checked=lambda app: app.state.presentation.shows_actual_shapes and not app.state.is_capture,
        icon="sizes",
    ),
    Action(
        "hide_shapes",
        "&Hide Shape Arithmetic",
        "Ctrl+Shift+H",
        lambda app: app.graph.toggle_shape_arithmetic(),
        rules.is_open,
        checked=lambda app: app.graph.panel.folding.hide_shapes,
        icon="shapes",
    ),
    Action(
        "side_by_side",
        "Before and &After",
        "Ctrl+B",
        lambda app: app.graph.toggle_side_by_side(),
        rules.can_split_view,
        checked=lambda app: app.state.earlier is not None,
        icon="sides",
    ),
    SEPARATOR,
    Action("zoom_in", "Zoom &In", "Ctrl+=", lambda app: app.graph.panel.view.zoom_by(_ZOOM_STEP), rules.is_open),
    Action("zoom_out", "&Zoom Out", "Ctrl+-", lambda app: app.graph.panel.view.zoom_by(1 / _ZOOM_STEP), rules.is_open),
    Action("fit", "Fi&t the Graph", "Ctrl+0", lambda app: app.graph.panel.view.fit(), rules.is_open, icon="fit"),
]


def _colour_action(number: int, mode: ColourMode) -> Action:
    return Action(
        f"colour_by_{mode.name.lower()}",
        COLOUR_MODE_LABELS[mode],
        f"Alt+{number}",
        lambda app: app.state.view.set_colour_mode(mode),
        checked=lambda app: app.state.view.colour_mode is mode,
    )


def _theme_action(number: int, theme: ThemeChoice) -> Action:
    return Action(
        f"{theme.name.lower()}_theme",
        _THEME_LABELS[theme],
        f"Ctrl+Alt+{number}",
        lambda app: app.theme.choose(theme),
        checked=lambda app: app.settings.theme is theme,
    )


def _tab_action(pane: PaneSpec[Any]) -> Action:
    """Ctrl and a tab's number shows its first pane. The other panes take the function keys."""
    others = [each for each in TABS if each not in FIRST_IN_TABS]
    keys = f"Ctrl+F{others.index(pane) + 1}" if pane in others else f"Ctrl+{FIRST_IN_TABS.index(pane) + 1}"
    return Action(f"show_{pane.id}", pane.title, keys, lambda app: app.state.view.request_pane(pane.id), rules.is_open)


def _dock_action(dock: Dock) -> WidgetAction:
    return WidgetAction(f"{dock.id}_dock", dock.keys, lambda app: dock.find_in(app.window).toggleViewAction())


_VIEW: list[MenuItem] = [
    Menu("&Colour By", [_colour_action(*each) for each in enumerate(ColourMode, 1)], is_exclusive=True),
    Menu("&Theme", [_theme_action(*each) for each in enumerate(ThemeChoice, 1)], is_exclusive=True),
    SEPARATOR,
    *(_tab_action(pane) for pane in TABS),
    SEPARATOR,
    *(_dock_action(dock) for dock in DOCKS),
]

_HELP: list[MenuItem] = [
    Action("manual", "&Manual", "F1", lambda app: app.help.show_manual()),
    Action("keys", "&Keyboard Shortcuts", "Ctrl+/", lambda app: app.help.show_keys(list_keys(MENUS, app))),
    Action(
        "doctor",
        "&Check This Machine",
        "Ctrl+Alt+H",
        lambda app: app.help.check_machine(app.state.measuring.kernels),
        rules.is_not_busy,
    ),
    Action("desktop", "Add to the &Desktop", "Ctrl+Alt+Y", lambda app: app.help.add_to_desktop(), rules.is_on_linux),
    Action("about", "&About onnxscope", "Ctrl+Alt+A", lambda app: app.help.show_about()),
]

MENUS: tuple[Menu, ...] = (
    Menu("&File", _FILE),
    Menu("&Edit", _EDIT),
    Menu("&Passes", _PASSES),
    Menu("&Run", _RUN),
    Menu("&Graph", _GRAPH),
    Menu("&View", _VIEW),
    Menu("&Help", _HELP),
)
