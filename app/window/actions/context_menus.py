"""The context menus of the graph and of the rows that stand for its parts, as ids from the table of actions."""

from collections.abc import Mapping, Sequence
from functools import partial

from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QMenu, QWidget

from onnxscope.app.window.controllers import Controllers
from onnxscope.views.panes.details import Details
from onnxscope.views.selection import Selection
from onnxscope.views.widgets.copying import RowCopier, new_menu

_Groups = Sequence[Sequence[str]]

_COPY = ["copy_names", "copy_details"]
_VALUES = ["show_values", "save_result"]
_TRACE = ["trace_producers", "trace_consumers", "select_traced"]
_NODE_EDITS = ["rename", "remove", "set_attribute", "set_weight", "rewire", "insert", "add_output", "end_here"]
_INPUT_EDITS = ["rename", "set_shape", "set_type", "dynamic_batch", "fold_preprocessing", "insert"]
_OUTPUT_EDITS = ["rename", "remove", "set_type", "insert", "cut_model"]
_BY_ROLE: dict[str, _Groups] = {
    "node": [_COPY, _VALUES, _TRACE, ["go_out", "cut"], _NODE_EDITS],
    "nodes": [_COPY, _TRACE, ["group", "cut"], ["remove"]],
    "group": [_COPY, _TRACE, ["enter", "go_out", "ungroup", "cut"], ["remove"]],
    "input": [_COPY, _VALUES, ["trace_consumers", "select_traced"], _INPUT_EDITS],
    "output": [_COPY, _VALUES, ["trace_producers", "select_traced"], _OUTPUT_EDITS],
}
_BACKGROUND: _Groups = [["fit", "go_back", "go_out"], ["fold_all", "unfold_all"], ["select_traced", "export_image"]]


class ContextMenus:
    """Opens the graph's menus, and adds to those of the window's tables."""

    def __init__(self, app: Controllers, actions: Mapping[str, QAction]) -> None:
        self._app = app
        self._actions = actions
        panel = app.graph.panel
        panel.menu_requested.connect(self._open_on_graph)
        # Anywhere else, Ctrl+C and Delete belong to the table or the text that has the focus.
        for action in (actions["copy_names"], actions["remove"]):
            action.setShortcutContext(Qt.ShortcutContext.WidgetWithChildrenShortcut)
            for viewport in (panel.before, panel.after):
                viewport.view.addAction(action)
        self.extend_menus_in(app.window)

    def extend_menus_in(self, widget: QWidget) -> None:
        """Adds the window's commands to the menus of the tables within a widget."""
        for copier in widget.findChildren(RowCopier):
            copier.menu_opening.connect(partial(self._extend_row_menu, copier))
        for details in widget.findChildren(Details):
            details.tensor_menu_opening.connect(self._extend_details_menu)
            details.attribute_chosen.connect(self._app.editing.set_attribute)

    def _open_on_graph(self, selection: Selection | None, tensor: str | None, position: QPoint) -> None:
        menu = new_menu(self._app.window)
        if tensor is not None:
            menu.addAction("Copy the Tensor's &Name", partial(self._app.clipboard.copy_text, tensor))
            self._add_tensor_commands(menu, tensor)
            self._add_groups(menu, [_TRACE])
            self._add_tensor_edits(menu, tensor)
        elif selection is not None:
            self._add_selection_commands(menu, selection)
        else:
            self._add_groups(menu, _BACKGROUND)
        menu.popup(position)

    def _extend_row_menu(self, copier: RowCopier, menu: QMenu) -> None:
        selection = self._app.state.selection.current or self._app.state.selection.earlier
        if selection is not None and copier.stands_for_selection():
            self._add_selection_commands(menu, selection)

    def _extend_details_menu(self, menu: QMenu, tensor: str) -> None:
        selection = self._app.state.selection
        if selection.earlier is None or (selection.current is not None and not selection.was_picked_earlier):
            menu.addSeparator()
            self._add_tensor_commands(menu, tensor)
            self._add_tensor_edits(menu, tensor)
            node = self._app.editing.node
            if node is not None and tensor in node.inputs:
                menu.addAction("Re&wire This Input…", partial(self._app.editing.rewire, tensor))

    def _add_selection_commands(self, menu: QMenu, selection: Selection) -> None:
        self._add_groups(menu, _BY_ROLE[selection.role])
        has_bodies = selection.role == "node" and len(selection.members) > 1
        if has_bodies:
            menu.addAction(self._actions["enter"])

    def _add_tensor_commands(self, menu: QMenu, tensor: str) -> None:
        inspection = self._app.inspection
        can_run = self._app.state.can_run
        menu.addAction("Show Its &Values", partial(inspection.show_tensor, tensor)).setEnabled(can_run)
        menu.addAction("&Save It…", partial(inspection.save_named_tensor, tensor)).setEnabled(can_run)

    def _add_tensor_edits(self, menu: QMenu, tensor: str) -> None:
        editing = self._app.editing
        graph = editing.graph
        if tensor not in graph.tensors or not self._app.state.can_start_job:
            return
        menu.addSeparator()
        menu.addAction("&Rename the Tensor…", partial(editing.rename_tensor, tensor))
        if graph.tensors[tensor].constant:
            menu.addAction("Re&place the Weight…", partial(editing.replace_weight, [tensor]))
        menu.addAction("&Insert a Node After It…", partial(editing.insert_after, tensor))
        if tensor not in graph.outputs:
            menu.addAction("Make It an &Output", partial(editing.add_output, tensor))
        menu.addAction("S&tart the Model Here…", partial(editing.cut, tensor))
        menu.addAction("&End the Model Here", partial(editing.end_at, tensor))

    def _add_groups(self, menu: QMenu, groups: _Groups) -> None:
        for group in groups:
            menu.addSeparator()
            menu.addActions([self._actions[action_id] for action_id in group])
