"""Gives any table or tree a selection of several rows, Ctrl+C, and a context menu."""

from collections.abc import Callable, Iterable, Sequence

from PySide6.QtCore import QEvent, QItemSelectionModel, QItemSelectionRange, QModelIndex, QObject, QPoint, Qt, Signal
from PySide6.QtGui import QKeyEvent, QKeySequence
from PySide6.QtWidgets import QApplication, QMenu, QTableView, QTreeView, QWidget

from onnxscope.engine.text.tables import as_markdown, as_tsv

# A model answers this role with a cell's whole text, where it displays a shortened one.
FULL_TEXT_ROLE = Qt.ItemDataRole.UserRole + 100
ONLY_THIS_ROW = QItemSelectionModel.SelectionFlag.ClearAndSelect | QItemSelectionModel.SelectionFlag.Rows

_Format = Callable[[Sequence[str], Iterable[Sequence[str]]], str]


def new_menu(parent: QWidget) -> QMenu:
    """Returns a context menu that frees itself once it closes."""
    menu = QMenu(parent)
    menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    return menu


class RowCopier(QObject):
    """Copies a view's selected rows under its header. The view owns it, so `RowCopier(view)` is all it takes.

    `stands_for_selection` says whether the selected row is the window's selection, whose commands then join the menu.
    """

    menu_opening = Signal(QMenu)  # for others to add to

    def __init__(self, view: QTableView | QTreeView, stands_for_selection: Callable[[], bool] = lambda: False) -> None:
        super().__init__(view)
        self._view = view
        self.stands_for_selection = stands_for_selection
        view.setSelectionMode(QTableView.SelectionMode.ExtendedSelection)
        view.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        view.customContextMenuRequested.connect(self.open_menu)
        view.installEventFilter(self)

    def copy(self, format_rows: _Format = as_tsv) -> None:
        """Copies the selected rows, in the order and with the columns on show."""
        model = self._view.model()
        rows: dict[tuple[int, ...], QModelIndex] = {}
        columns: set[int] = set()
        for block in self._blocks():
            columns.update(range(block.left(), block.right() + 1))
            for row in range(block.top(), block.bottom() + 1):
                index = model.index(row, 0, block.parent())
                rows[_path_to(index)] = index
        if not rows:
            return
        shown = [column for column in sorted(columns) if not self._view.isColumnHidden(column)]
        header = [str(model.headerData(column, Qt.Orientation.Horizontal) or "") for column in shown]
        cells = ([_text_of(rows[path].siblingAtColumn(column)) for column in shown] for path in sorted(rows))
        QApplication.clipboard().setText(format_rows(header, cells))

    def add_commands(self, menu: QMenu) -> None:
        has_rows = bool(self._blocks())
        menu.addAction("&Copy\tCtrl+C", lambda: self.copy(as_tsv)).setEnabled(has_rows)
        menu.addAction("Copy as &Markdown", lambda: self.copy(as_markdown)).setEnabled(has_rows)
        if self._view.selectionMode() == QTableView.SelectionMode.ExtendedSelection:
            menu.addAction("Select &All\tCtrl+A", self._view.selectAll)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if not isinstance(event, QKeyEvent) or event.type() != QEvent.Type.KeyPress:
            return False
        if event.matches(QKeySequence.StandardKey.Copy):
            self.copy()
            return True
        return False

    def open_menu(self, position: QPoint) -> None:
        menu = new_menu(self._view)
        self.add_commands(menu)
        self.menu_opening.emit(menu)
        menu.popup(self._view.viewport().mapToGlobal(position))

    def _blocks(self) -> list[QItemSelectionRange]:
        """Returns the selected cells, or all cells of a view in which the user cannot select."""
        if self._view.selectionMode() != QTableView.SelectionMode.NoSelection:
            return self._view.selectionModel().selection().toList()
        model = self._view.model()
        last = model.index(model.rowCount() - 1, model.columnCount() - 1)
        return [QItemSelectionRange(model.index(0, 0), last)] if last.isValid() else []


def _path_to(index: QModelIndex) -> tuple[int, ...]:
    """Returns the row numbers from the root down, which sort as a tree shows its rows."""
    return (*_path_to(index.parent()), index.row()) if index.isValid() else ()


def _text_of(index: QModelIndex) -> str:
    text = index.data(FULL_TEXT_ROLE)
    if text is None:
        text = index.data()
    return "" if text is None else str(text)
