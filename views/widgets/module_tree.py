"""A tree table of modules with their time, FLOPs and memory."""

from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtWidgets import QHeaderView, QTreeWidget, QTreeWidgetItem

from onnxscope.engine.text.modules import (
    Measure,
    Module,
    describe_contents,
    describe_module,
    format_amount,
    format_share,
)
from onnxscope.engine.text.wording import format_bytes
from onnxscope.views.style.theme import plain_tooltip
from onnxscope.views.widgets.copying import ONLY_THIS_ROW, RowCopier
from onnxscope.views.widgets.names import one_line

# After the name and its contents: each column's title, and its width in digits.
_FIGURES = (("Time", 9), ("Share", 6), ("FLOPs", 14), ("Weights", 9), ("Activations", 10))
_FIRST_FIGURE = 2
_MAX_CHILDREN = 200
_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter


class ModuleItem(QTreeWidgetItem):
    """The row of a module or a node."""

    def __init__(self, module: Module, root: Module, measure: Measure) -> None:
        cells = [
            one_line(module.label),
            one_line(describe_contents(module)),
            format_amount(module, Measure.TIME),
            format_share(module, root, measure),
            format_amount(module, Measure.FLOPS) if module.flops else "",
            format_bytes(module.weight_bytes) if module.weight_bytes else "",
            format_bytes(module.activation_bytes) if module.activation_bytes else "",
        ]
        super().__init__(cells)
        self.module = module
        self.setToolTip(0, plain_tooltip(describe_module(module, root)))
        for column in range(_FIRST_FIGURE, len(cells)):
            self.setTextAlignment(column, _RIGHT)
        if not module.is_node:
            self.setChildIndicatorPolicy(QTreeWidgetItem.ChildIndicatorPolicy.ShowIndicator)


class ModuleTree(QTreeWidget):
    """Lists each module's children, costliest first. A row's children are made when it is first expanded."""

    chosen = Signal(object)  # the Module that the user moved to

    def __init__(self, name: str) -> None:
        super().__init__()
        self.setUniformRowHeights(True)
        self.setAlternatingRowColors(True)
        self.setIndentation(14)
        self.setAccessibleName(name)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.setHeaderLabels(["Module", "Holds", *(title for title, _ in _FIGURES)])
        self.header().setStretchLastSection(False)
        self.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self._set_width(1, 12)
        for column, (_, digits) in enumerate(_FIGURES, _FIRST_FIGURE):
            self._set_width(column, digits)
            self.headerItem().setTextAlignment(column, _RIGHT)
        self._root = Module("", "", (), ())
        self._measure = Measure.TIME
        self.copier = RowCopier(self, lambda: len(self.selectedItems()) == 1)
        self.itemExpanded.connect(self._fill)
        self.currentItemChanged.connect(self._emit_chosen)

    def show_modules(self, root: Module, measure: Measure) -> None:
        """Shows the outermost modules, and opens those that hold most of the cost."""
        self._root = root
        self._measure = measure
        with QSignalBlocker(self):
            self.clear()
        self._add_children(self.invisibleRootItem(), root)
        item = self.topLevelItem(0)
        while isinstance(item, ModuleItem) and item.module.amount(measure) > root.amount(measure) / 2:
            self._open(item)
            item = item.child(0)

    def mark(self, members: frozenset[str]) -> None:
        """Moves to the innermost row that holds all of these nodes' kernels, without emitting `chosen`."""
        kernels = [kernel for kernel in self._root.kernels if kernel.name in members]
        # A group in the graph adopts nodes that name no module, and which are not in its row here.
        selected = {kernel.name for kernel in kernels if kernel.scope} or {kernel.name for kernel in kernels}
        current = self.currentItem()
        if isinstance(current, ModuleItem) and selected == set(current.module.members):
            return
        found = None
        parent = self.invisibleRootItem()
        while selected and (child := _child_that_holds(parent, selected)):
            found = child
            if len(child.module.members) == len(selected) and (len(selected) > 1 or child.module.is_node):
                break
            self._open(child)
            parent = child
        with QSignalBlocker(self):
            index = self.indexFromItem(found) if found else self.rootIndex()
            self.selectionModel().setCurrentIndex(index, ONLY_THIS_ROW)

    def _set_width(self, column: int, digits: int) -> None:
        self.setColumnWidth(column, self.fontMetrics().horizontalAdvance("0" * digits) + 10)

    def _open(self, item: ModuleItem) -> None:
        self._fill(item)
        item.setExpanded(True)

    def _fill(self, item: QTreeWidgetItem) -> None:
        if isinstance(item, ModuleItem) and not item.childCount():
            self._add_children(item, item.module)

    def _add_children(self, parent: QTreeWidgetItem, module: Module) -> None:
        children = sorted(module.children, key=lambda child: -child.amount(self._measure))
        parent.addChildren([ModuleItem(child, self._root, self._measure) for child in children[:_MAX_CHILDREN]])
        if cheaper := children[_MAX_CHILDREN:]:
            kernels = [kernel for child in cheaper for kernel in child.kernels]
            rest = module.part(f"{len(cheaper):,} more", sorted(kernels, key=lambda kernel: kernel.number))
            parent.addChild(ModuleItem(rest, self._root, self._measure))

    def _emit_chosen(self, item: QTreeWidgetItem | None) -> None:
        if isinstance(item, ModuleItem):
            self.chosen.emit(item.module)


def _child_that_holds(parent: QTreeWidgetItem, nodes: set[str]) -> ModuleItem | None:
    # The row of the cheaper children is left out: opening it, and the next, could take thousands of rows.
    for row in range(min(parent.childCount(), _MAX_CHILDREN)):
        child = parent.child(row)
        if isinstance(child, ModuleItem) and nodes.issubset(child.module.members):
            return child
    return None
