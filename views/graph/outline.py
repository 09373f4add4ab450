"""The graph as a tree of its groups and nodes, with the figures that it is coloured by."""

import numpy as np
from PySide6.QtCore import QAbstractItemModel, QItemSelection, QModelIndex, QObject, QPersistentModelIndex, Qt, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QHeaderView, QTreeView

from onnxscope.engine.text.wording import counted
from onnxscope.views.graph.colouring import Colouring
from onnxscope.views.graph.layout.boxes import name_within
from onnxscope.views.graph.layout.topology import Figure
from onnxscope.views.selection import Selection
from onnxscope.views.style.theme import plain_tooltip
from onnxscope.views.widgets.copying import ONLY_THIS_ROW, RowCopier
from onnxscope.views.widgets.names import one_line

_Index = QModelIndex | QPersistentModelIndex

_ROOT = -1
_NO_PARENT = QModelIndex()
_ROWS_PER_FETCH = 500
# Qt asks Python about every row that is listed, so a selection further down a flat list is shown by its group.
_MAX_ROW_REVEALED = 3000


class _OutlineModel(QAbstractItemModel):
    """A topology's nodes and groups, in running order. An index's id is its item."""

    def __init__(self, figure: Figure, colouring: Colouring, parent: QObject) -> None:
        super().__init__(parent)
        self.figure = figure
        self.colouring = colouring
        topology = figure.topology
        number_sums = np.zeros(len(topology.outer))
        items = np.arange(topology.nodes)
        nodes = items
        while items.size:
            number_sums += np.bincount(items, nodes, len(number_sums))
            outer = topology.outer[items]
            items = outer[outer >= 0]
            nodes = nodes[outer >= 0]
        # A group stands where its nodes do on average, since one of them may run far ahead of the rest.
        mean_node = number_sums / np.maximum(topology.node_counts, 1)
        listed = np.r_[: topology.nodes, topology.vertices : len(topology.outer)]
        # Sorted by parent, so that an item's children lie together.
        self._items = listed[np.lexsort((mean_node[listed], topology.outer[listed]))]
        self._starts = np.searchsorted(topology.outer[self._items], np.arange(_ROOT, len(topology.outer) + 1))
        self._places = np.zeros(len(topology.outer), np.int64)
        self._places[self._items] = np.arange(len(self._items))
        self._fetched: dict[int, int] = {}

    def index_of(self, item: int) -> QModelIndex:
        return QModelIndex() if item == _ROOT else self.createIndex(self._row_of(item), 0, item)

    def reachable(self, item: int) -> QModelIndex:
        """Lists the rows down to an item, and returns its index, or that of the nearest group that can be listed."""
        path = []
        while item != _ROOT:
            path.append(item)
            item = int(self.figure.topology.outer[item])
        found = QModelIndex()
        for each in reversed(path):
            if self._row_of(each) > _MAX_ROW_REVEALED:
                break
            while self.rowCount(found) <= self._row_of(each):
                self.fetchMore(found)
            found = self.index_of(each)
        return found

    def _row_of(self, item: int) -> int:
        return int(self._places[item] - self._starts[self.figure.topology.outer[item] + 1])

    def _child_count(self, item: int) -> int:
        return int(self._starts[item + 2] - self._starts[item + 1])

    def index(self, row: int, column: int, parent: _Index = _NO_PARENT) -> QModelIndex:
        if not 0 <= row < self.rowCount(parent):
            return QModelIndex()
        return self.createIndex(row, column, int(self._items[self._starts[_item(parent) + 1] + row]))

    def parent(self, child: _Index) -> QModelIndex:  # type: ignore[override]
        return self.index_of(int(self.figure.topology.outer[_item(child)])) if child.isValid() else QModelIndex()

    def rowCount(self, parent: _Index = _NO_PARENT) -> int:
        if parent.column() > 0:
            return 0
        item = _item(parent)
        return min(self._child_count(item), self._fetched.get(item, _ROWS_PER_FETCH))

    def columnCount(self, parent: _Index = _NO_PARENT) -> int:
        return 2

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Qt.ItemDataRole.DisplayRole) -> object:
        return ("Name", "Amount")[section] if role == Qt.ItemDataRole.DisplayRole else None

    def canFetchMore(self, parent: _Index) -> bool:
        return parent.column() <= 0 and self.rowCount(parent) < self._child_count(_item(parent))

    def fetchMore(self, parent: _Index) -> None:
        if not self.canFetchMore(parent):
            return
        listed = self.rowCount(parent)
        wanted = min(listed + _ROWS_PER_FETCH, self._child_count(_item(parent)))
        self.beginInsertRows(parent, listed, wanted - 1)
        self._fetched[_item(parent)] = wanted
        self.endInsertRows()

    def data(self, index: _Index, role: int = Qt.ItemDataRole.DisplayRole) -> object:
        if role == Qt.ItemDataRole.DisplayRole:
            return one_line(self._amount(_item(index)) if index.column() else self._label(_item(index)))
        if role == Qt.ItemDataRole.ToolTipRole:
            return plain_tooltip(self._label(_item(index)))
        if role == Qt.ItemDataRole.TextAlignmentRole and index.column():
            return Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
        return None

    def _label(self, item: int) -> str:
        topology = self.figure.topology
        if item >= topology.vertices:
            return topology.groups[item - topology.vertices].label
        node = self.figure.index.graph.nodes[item]
        group = topology.group_of[item]
        name = name_within(node, topology.groups[group].scope if group >= 0 else ())
        return name if node.op in name else f"{node.op}  {name}"

    def _amount(self, item: int) -> str:
        """The colouring's figure for an item, or else a group's size."""
        topology = self.figure.topology
        if item - topology.vertices in self.colouring.untaken:
            return "not taken"
        badge = self.colouring.badge(item) if self.colouring.badge else ""
        if badge or item < topology.vertices:
            return badge
        return counted(int(topology.node_counts[item]), "node")


def _item(index: _Index) -> int:
    return index.internalId() if index.isValid() else _ROOT


class Outline(QTreeView):
    """A tree that shares the selection. It is filled only while it is visible, and only as far as it is open."""

    picked = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Outline")
        self.setHeaderHidden(True)
        self.setUniformRowHeights(True)
        self.setIndentation(14)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self._graph: tuple[Figure, Colouring] | None = None
        self._model: _OutlineModel | None = None
        self._selection: Selection | None = None
        self._is_following = False
        self._is_picking = False
        RowCopier(self, self._has_one_row)

    def show_graph(self, figure: Figure, colouring: Colouring) -> None:
        self._graph = figure, colouring
        self._fill()

    def select(self, selection: Selection | None) -> None:
        self._selection = selection
        self._follow_selection()

    def showEvent(self, event: QShowEvent) -> None:
        self._fill()

    def selectionChanged(self, selected: QItemSelection, deselected: QItemSelection) -> None:
        super().selectionChanged(selected, deselected)
        if self._model is not None and self._has_one_row() and not self._is_following:
            self._is_picking = True
            self.picked.emit(Selection.of_item(self._model.figure, _item(self.selectedIndexes()[0])))
            self._is_picking = False

    def _has_one_row(self) -> bool:
        return self._model is not None and len(self.selectionModel().selectedRows()) == 1

    def _fill(self) -> None:
        if self._graph is None:
            return
        figure, colouring = self._graph
        # Even while hidden, so that it keeps no discarded graph alive.
        if self._model is not None and self._model.figure.topology is not figure.topology:
            self.setModel(None)
            self._model.deleteLater()
            self._model = None
        if self._model is not None:
            self._model.figure = figure
            self._model.colouring = colouring
            self.viewport().update()
        elif self.isVisible():
            self._model = _OutlineModel(figure, colouring, self)
            self.setModel(self._model)
            self.header().setStretchLastSection(False)
            self.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
            self.setColumnWidth(1, self.fontMetrics().horizontalAdvance("0" * 12))
        self._follow_selection()

    def _follow_selection(self) -> None:
        model = self._model
        if model is None or not self.isVisible() or self._is_picking:
            return
        item = self._selection.item_in(model.figure) if self._selection else None
        topology = model.figure.topology
        self._is_following = True
        if item is None or topology.nodes <= item < topology.vertices:
            self.clearSelection()
        else:
            index = model.reachable(item)
            self.selectionModel().setCurrentIndex(index, ONLY_THIS_ROW)
            self.scrollTo(index)
        self._is_following = False
