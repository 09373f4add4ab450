"""A table model over a two-dimensional array."""

from typing import Any

import numpy as np
from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, Qt
from PySide6.QtWidgets import QWidget

from onnxscope.views.widgets.copying import FULL_TEXT_ROLE
from onnxscope.views.widgets.names import one_line

_Index = QModelIndex | QPersistentModelIndex
_ROOT = QModelIndex()


class ArrayModel(QAbstractTableModel):
    """Shows a window into a larger tensor. Its headers give the indices in that tensor."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self._values: Any = np.empty((0, 0))
        self._first_row = 0
        self._first_column = 0

    def show_array(self, values: Any, first_row: int, first_column: int) -> None:
        self.beginResetModel()
        self._values = values
        self._first_row = first_row
        self._first_column = first_column
        self.endResetModel()

    def rowCount(self, parent: _Index = _ROOT) -> int:
        return 0 if parent.isValid() else len(self._values)

    def columnCount(self, parent: _Index = _ROOT) -> int:
        return int(self._values.shape[1])

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if role != Qt.ItemDataRole.DisplayRole:
            return None
        first = self._first_column if orientation == Qt.Orientation.Horizontal else self._first_row
        return str(first + section)

    def data(self, index: _Index, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        value = self._values[index.row(), index.column()]
        is_inexact = self._values.dtype.kind in "fc"
        if role == Qt.ItemDataRole.DisplayRole:
            return f"{value:.4g}" if is_inexact else one_line(str(value))
        if role == FULL_TEXT_ROLE or (role == Qt.ItemDataRole.ToolTipRole and is_inexact):
            return str(value)
        if role == Qt.ItemDataRole.TextAlignmentRole:
            return Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
        return None
