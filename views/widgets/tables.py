"""Tables that show one record in each row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, Qt, Signal
from PySide6.QtGui import QColor, QKeyEvent
from PySide6.QtWidgets import (
    QHeaderView,
    QStyledItemDelegate,
    QTableView,
    QWidget,
)

from onnxscope.views.style.theme import plain_tooltip
from onnxscope.views.widgets.names import one_line

_Index = QModelIndex | QPersistentModelIndex
_ROOT = QModelIndex()


@dataclass(frozen=True)
class Column:
    title: str
    text: Callable[[Any], str]
    width: int | None = None  # in digits; None shares out what is left
    number: Callable[[Any], float] | None = None  # sorts by this, and is set flush right
    colour: Callable[[Any], str | None] = lambda _: None
    tip: Callable[[Any], str] | None = None
    keeps_end: bool = False  # for paths, whose ends tell them apart
    ticked: Callable[[Any], bool | None] = lambda _: None


def _alignment(column: Column, _: object) -> int:
    return _FLUSH_RIGHT if column.number else _FLUSH_LEFT


_FLUSH_LEFT = (Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter).value
_FLUSH_RIGHT = (Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter).value
_TICKS = {None: None, True: Qt.CheckState.Checked, False: Qt.CheckState.Unchecked}
_ANSWERS: dict[int, Callable[[Column, Any], Any]] = {
    Qt.ItemDataRole.DisplayRole: lambda column, record: one_line(column.text(record)),
    Qt.ItemDataRole.ToolTipRole: lambda column, record: plain_tooltip((column.tip or column.text)(record)),
    Qt.ItemDataRole.TextAlignmentRole: _alignment,
    Qt.ItemDataRole.CheckStateRole: lambda column, record: _TICKS[column.ticked(record)],
    Qt.ItemDataRole.ForegroundRole: lambda column, record: QColor(c) if (c := column.colour(record)) else None,
}


class _Rows(QAbstractTableModel):
    def __init__(self, columns: Sequence[Column], parent: QWidget) -> None:
        super().__init__(parent)
        self.columns = columns
        self.records: list[Any] = []

    def rowCount(self, parent: _Index = _ROOT) -> int:
        return 0 if parent.isValid() else len(self.records)

    def columnCount(self, parent: _Index = _ROOT) -> int:
        return len(self.columns)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if orientation != Qt.Orientation.Horizontal:
            return None
        if role == Qt.ItemDataRole.TextAlignmentRole:
            return _alignment(self.columns[section], None)
        return self.columns[section].title if role == Qt.ItemDataRole.DisplayRole else None

    def data(self, index: _Index, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        # Qt asks for each role of each cell at each paint, so this avoids the slow look-up of enum members.
        answer = _ANSWERS.get(role)
        return answer and answer(self.columns[index.column()], self.records[index.row()])

    def sort(self, column: int, order: Qt.SortOrder = Qt.SortOrder.AscendingOrder) -> None:
        self.beginResetModel()
        key = self.columns[column].number or self.columns[column].text
        self.records.sort(key=key, reverse=order == Qt.SortOrder.DescendingOrder)
        self.endResetModel()


class _KeepingTheEnd(QStyledItemDelegate):
    def initStyleOption(self, option: Any, index: _Index) -> None:
        super().initStyleOption(option, index)
        option.textElideMode = Qt.TextElideMode.ElideLeft


class RecordTable(QTableView):
    chosen = Signal(object)  # the record that the user moved to
    entered_by_key = Signal(QModelIndex)

    def __init__(self, name: str, columns: Sequence[Column]) -> None:
        super().__init__(showGrid=False, wordWrap=False)
        self.setAlternatingRowColors(True)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.setAccessibleName(name)
        self._rows = _Rows(columns, self)
        self._marking = False
        self.setModel(self._rows)
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QTableView.SelectionMode.SingleSelection)
        self.setTabKeyNavigation(False)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 7)
        self.horizontalHeader().setHighlightSections(False)
        for number, column in enumerate(columns):
            if column.keeps_end:
                self.setItemDelegateForColumn(number, _KeepingTheEnd(self))
            if column.width is None:
                self.horizontalHeader().setSectionResizeMode(number, QHeaderView.ResizeMode.Stretch)
            else:
                self.setColumnWidth(number, self.fontMetrics().horizontalAdvance("0" * column.width) + 10)
        self.horizontalHeader().setMinimumSectionSize(12)
        self.selectionModel().selectionChanged.connect(self._announce)

    @property
    def records(self) -> list[Any]:
        return self._rows.records

    def show_records(self, records: Sequence[Any]) -> None:
        self._rows.beginResetModel()
        self._rows.records = list(records)
        self._rows.endResetModel()
        if self.isSortingEnabled():
            header = self.horizontalHeader()
            self._rows.sort(header.sortIndicatorSection(), header.sortIndicatorOrder())

    def update_records(self, records: Sequence[Any], same: Callable[[Any, Any], bool]) -> None:
        """Repaints only the rows that differ."""
        if len(records) != len(self.records):
            self.show_records(records)
        old, self._rows.records = self.records, list(records)
        for row in (row for row, pair in enumerate(zip(old, records, strict=True)) if not same(*pair)):
            for column in range(self._rows.columnCount()):
                self.update(self._rows.index(row, column))

    def mark(self, wanted: Callable[[Any], bool] | None) -> None:
        """Selects the first such record, unless one is selected already, and does not announce it."""
        if wanted and any(wanted(self.records[index.row()]) for index in self.selectionModel().selectedRows()):
            return
        row = next((row for row, record in enumerate(self.records) if wanted(record)), None) if wanted else None
        self._marking = True
        if row is None:
            self.clearSelection()
        else:
            self.setCurrentIndex(self._rows.index(row, 0))
        self._marking = False

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter) and self.currentIndex().isValid():
            self.entered_by_key.emit(self.currentIndex())
        super().keyPressEvent(event)

    def _announce(self) -> None:
        if not self._marking and (rows := self.selectionModel().selectedRows()):
            self.chosen.emit(self.records[rows[0].row()])
