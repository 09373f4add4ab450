"""Tables that show one record in each row."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from PySide6.QtCore import (
    QAbstractTableModel,
    QMetaMethod,
    QModelIndex,
    QPersistentModelIndex,
    Qt,
    Signal,
)
from PySide6.QtGui import QColor, QContextMenuEvent, QKeyEvent
from PySide6.QtWidgets import (
    QHeaderView,
    QStyledItemDelegate,
    QTableView,
    QWidget,
)

from onnxscope.views.style.theme import plain_tooltip
from onnxscope.views.widgets.copying import FULL_TEXT_ROLE, ONLY_THIS_ROW, RowCopier
from onnxscope.views.widgets.names import one_line

_Index = QModelIndex | QPersistentModelIndex
_ROOT = QModelIndex()


@dataclass(frozen=True)
class Column:
    """One column of a `RecordTable`. Each of its functions takes a row's record."""

    title: str
    text: Callable[[Any], str]
    _: KW_ONLY
    width: int | None = None  # in digits; None shares out what is left
    align_right: bool = False
    sort_key: Callable[[Any], float] | None = None  # by default, the text
    colour: Callable[[Any], str | None] = lambda record: None
    tooltip: Callable[[Any], str] | None = None  # by default, the text
    elide_left: bool = False  # for paths, whose ends tell them apart
    checked: Callable[[Any], bool | None] = lambda record: None  # None for no check box


def number_column(
    title: str, value: Callable[[Any], float], format_value: Callable[[float], str], *, width: int, **options: Any
) -> Column:
    """Returns a right-aligned column that shows a number and sorts by it."""
    return Column(
        title, lambda record: format_value(value(record)), width=width, align_right=True, sort_key=value, **options
    )


def _alignment(column: Column) -> int:
    return _FLUSH_RIGHT if column.align_right else _FLUSH_LEFT


def _foreground(column: Column, record: object) -> QColor | None:
    colour = column.colour(record)
    return QColor(colour) if colour else None


_FLUSH_LEFT = (Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter).value
_FLUSH_RIGHT = (Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter).value
_CHECK_STATES = {None: None, True: Qt.CheckState.Checked, False: Qt.CheckState.Unchecked}
_DATA_BY_ROLE: dict[int, Callable[[Column, Any], Any]] = {
    Qt.ItemDataRole.DisplayRole: lambda column, record: one_line(column.text(record)),
    Qt.ItemDataRole.ToolTipRole: lambda column, record: plain_tooltip((column.tooltip or column.text)(record)),
    Qt.ItemDataRole.TextAlignmentRole: lambda column, record: _alignment(column),
    Qt.ItemDataRole.CheckStateRole: lambda column, record: _CHECK_STATES[column.checked(record)],
    Qt.ItemDataRole.ForegroundRole: _foreground,
    FULL_TEXT_ROLE: lambda column, record: column.text(record),
}


class _RecordModel(QAbstractTableModel):
    """The Qt model over a list of records."""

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
            return _alignment(self.columns[section])
        return self.columns[section].title if role == Qt.ItemDataRole.DisplayRole else None

    def data(self, index: _Index, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        # Qt asks for each role of each cell at each paint, so this avoids the slow look-up of enum members.
        data_of = _DATA_BY_ROLE.get(role)
        if data_of is None:
            return None
        return data_of(self.columns[index.column()], self.records[index.row()])

    def sort(self, column: int, order: Qt.SortOrder = Qt.SortOrder.AscendingOrder) -> None:
        self.beginResetModel()
        key = self.columns[column].sort_key or self.columns[column].text
        self.records.sort(key=key, reverse=order == Qt.SortOrder.DescendingOrder)
        self.endResetModel()


class _ElideLeftDelegate(QStyledItemDelegate):
    """Elides one column's text at its start, whatever the table's mode."""

    def initStyleOption(self, option: Any, index: _Index) -> None:
        super().initStyleOption(option, index)
        option.textElideMode = Qt.TextElideMode.ElideLeft


class RecordTable(QTableView):
    """A read-only table with one record in each row. Several rows can be selected, to copy them."""

    chosen = Signal(object)  # the record that the user moved to, if it is the only one selected
    entered_by_key = Signal(QModelIndex)

    def __init__(self, name: str, columns: Sequence[Column]) -> None:
        super().__init__(showGrid=False, wordWrap=False)
        self.setAlternatingRowColors(True)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.setAccessibleName(name)
        self._rows = _RecordModel(columns, self)
        self._marking = False  # while the program, and not the user, changes the selection
        self._choosing = False  # while the choice of a row echoes through the window
        self.setModel(self._rows)
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.copier = RowCopier(self, self._stands_for_selection)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.DefaultContextMenu)  # so that a subclass can have its own
        self.setTabKeyNavigation(False)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 7)
        self.horizontalHeader().setHighlightSections(False)
        for number, column in enumerate(columns):
            if column.elide_left:
                self.setItemDelegateForColumn(number, _ElideLeftDelegate(self))
            if column.width is None:
                self.horizontalHeader().setSectionResizeMode(number, QHeaderView.ResizeMode.Stretch)
            else:
                self.setColumnWidth(number, self.fontMetrics().horizontalAdvance("0" * column.width) + 10)
        self.horizontalHeader().setMinimumSectionSize(12)
        self.selectionModel().selectionChanged.connect(self._emit_chosen)

    @property
    def records(self) -> list[Any]:
        return self._rows.records

    @property
    def selected_records(self) -> list[Any]:
        blocks = self.selectionModel().selection().toList()
        rows = {row for block in blocks for row in range(block.top(), block.bottom() + 1)}
        return [self.records[row] for row in sorted(rows)]

    def show_records(self, records: Sequence[Any]) -> None:
        self._rows.beginResetModel()
        self._rows.records = list(records)
        self._rows.endResetModel()
        if self.isSortingEnabled():
            header = self.horizontalHeader()
            self._rows.sort(header.sortIndicatorSection(), header.sortIndicatorOrder())

    def update_records(self, records: Sequence[Any], same: Callable[[Any, Any], bool]) -> None:
        """Replaces the records, and repaints only the rows that are not the `same` as before."""
        if len(records) != len(self.records):
            self.show_records(records)
        old = self.records
        self._rows.records = list(records)
        for row, (before, after) in enumerate(zip(old, records, strict=True)):
            if not same(before, after):
                for column in range(self._rows.columnCount()):
                    self.update(self._rows.index(row, column))

    def mark(self, wanted: Callable[[Any], bool] | None) -> None:
        """Selects the first wanted record, unless one is selected already, without emitting `chosen`."""
        if self._choosing:
            return
        row = None
        if wanted is not None:
            if any(map(wanted, self.selected_records)):
                return
            row = next((row for row, record in enumerate(self.records) if wanted(record)), None)
        self._marking = True
        if row is None:
            self.clearSelection()
        else:
            self.setCurrentIndex(self._rows.index(row, 0))
        self._marking = False

    def setCurrentIndex(self, index: _Index, /) -> None:
        """Selects this row alone. Qt's own would extend the selection while a shortcut's Shift or Ctrl is down."""
        self.selectionModel().setCurrentIndex(index, ONLY_THIS_ROW)

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        self._emit_chosen()  # The row may have been selected already, with the window's selection elsewhere by now.
        self.copier.open_menu(self.viewport().mapFromGlobal(event.globalPos()))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter) and self.currentIndex().isValid():
            self.entered_by_key.emit(self.currentIndex())
        super().keyPressEvent(event)

    def _emit_chosen(self) -> None:
        selected = self.selected_records
        if len(selected) == 1 and not self._marking:
            self._choosing = True
            self.chosen.emit(selected[0])
            self._choosing = False

    def _stands_for_selection(self) -> bool:
        """Whether one row is selected, and choosing a row selects something in the window."""
        return len(self.selected_records) == 1 and self.isSignalConnected(QMetaMethod.fromSignal(self.chosen))
