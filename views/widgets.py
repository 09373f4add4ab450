"""Small parts that several panes use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, Qt, Signal
from PySide6.QtGui import QColor, QPalette
from PySide6.QtWidgets import QHeaderView, QLabel, QStackedWidget, QTableView, QVBoxLayout, QWidget

from onnxscope.views.theme import plain_tooltip

_Index = QModelIndex | QPersistentModelIndex
_ROOT = QModelIndex()


def plain_label(text: str = "", *, muted: bool = False, wrap: bool = True) -> QLabel:
    label = QLabel(text, wordWrap=wrap, textFormat=Qt.TextFormat.PlainText)
    if muted:
        label.setForegroundRole(QPalette.ColorRole.PlaceholderText)
    return label


class Pane(QStackedWidget):
    """Content under a line of summary, or advice on what to do while there is none."""

    def __init__(self, title: str, advice: str) -> None:
        super().__init__()
        self.title = title
        self.setAccessibleName(title)
        self.advice = plain_label(advice, muted=True)
        self.advice.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.summary = plain_label()
        self.summary.setContentsMargins(4, 2, 4, 2)
        content = QWidget()
        self.column = QVBoxLayout(content)
        self.column.setContentsMargins(4, 2, 4, 2)
        self.column.setSpacing(2)
        self.column.addWidget(self.summary)
        self.addWidget(self.advice)
        self.addWidget(content)

    @property
    def is_empty(self) -> bool:
        return self.currentWidget() is self.advice

    def show_summary(self, text: str | None) -> None:
        """None shows the advice instead of the content."""
        self.summary.setText(text or "")
        self.setCurrentIndex(text is not None)


@dataclass(frozen=True)
class Column:
    title: str
    text: Callable[[Any], str]
    width: int | None = None  # in digits; None shares out what is left
    number: Callable[[Any], float] | None = None  # sorts by this, and is set flush right
    colour: Callable[[Any], str | None] = lambda _: None
    tip: Callable[[Any], str] | None = None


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
            return self._alignment(section)
        return self.columns[section].title if role == Qt.ItemDataRole.DisplayRole else None

    def data(self, index: _Index, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        column, record = self.columns[index.column()], self.records[index.row()]
        match role:
            case Qt.ItemDataRole.DisplayRole:
                return column.text(record)
            case Qt.ItemDataRole.ToolTipRole:
                return plain_tooltip((column.tip or column.text)(record))
            case Qt.ItemDataRole.TextAlignmentRole:
                return self._alignment(index.column())
            case Qt.ItemDataRole.ForegroundRole if colour := column.colour(record):
                return QColor(colour)
        return None

    def sort(self, column: int, order: Qt.SortOrder = Qt.SortOrder.AscendingOrder) -> None:
        self.beginResetModel()
        key = self.columns[column].number or self.columns[column].text
        self.records.sort(key=key, reverse=order == Qt.SortOrder.DescendingOrder)
        self.endResetModel()

    def _alignment(self, column: int) -> Qt.AlignmentFlag:
        side = Qt.AlignmentFlag.AlignRight if self.columns[column].number else Qt.AlignmentFlag.AlignLeft
        return side | Qt.AlignmentFlag.AlignVCenter


class RecordTable(QTableView):
    chosen = Signal(object)  # the record that the user moved to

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
            if column.width is None:
                self.horizontalHeader().setSectionResizeMode(number, QHeaderView.ResizeMode.Stretch)
            else:
                self.setColumnWidth(number, self.fontMetrics().horizontalAdvance("0" * column.width) + 10)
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

    def mark(self, wanted: Callable[[Any], bool]) -> None:
        """Selects the first such record, unless one is selected already, and does not announce it."""
        if any(wanted(self.records[index.row()]) for index in self.selectionModel().selectedRows()):
            return
        row = next((row for row, record in enumerate(self.records) if wanted(record)), None)
        self._marking = True
        if row is None:
            self.clearSelection()
        else:
            self.setCurrentIndex(self._rows.index(row, 0))
        self._marking = False

    def _announce(self) -> None:
        if not self._marking and (rows := self.selectionModel().selectedRows()):
            self.chosen.emit(self.records[rows[0].row()])
