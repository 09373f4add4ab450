"""A tree whose cells wrap, so that no name is ever cut."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QPointF, QSize, Qt
from PySide6.QtGui import QFont, QPainter, QPalette, QResizeEvent, QTextLayout, QTextOption
from PySide6.QtWidgets import QHeaderView, QStyle, QStyledItemDelegate, QTreeWidget, QTreeWidgetItem

_Index = QModelIndex | QPersistentModelIndex
_PADDING = 3
_FIRST_COLUMN_SHARE = 0.47
_MAX_FIRST_COLUMN_DIGITS = 24
_MAX_CACHED_LAYOUTS = 1024


class WrappingTree(QTreeWidget):
    """Two columns under headings. Text breaks between words where it can, and else anywhere."""

    def __init__(self) -> None:
        super().__init__(columnCount=2)
        self.setHeaderHidden(True)
        self.setRootIsDecorated(False)
        self.setItemsExpandable(False)
        self.setIndentation(8)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setVerticalScrollMode(QTreeWidget.ScrollMode.ScrollPerPixel)
        self.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Fixed)
        self.header().setDefaultSectionSize(self.header().minimumSectionSize())
        self.setItemDelegate(_WrappingDelegate(self))

    def show_sections(self, headings: Sequence[QTreeWidgetItem]) -> None:
        """Replaces all rows. They come ready made, since Qt measures a row again at each change to it."""
        self.clear()
        self.addTopLevelItems(headings)
        for heading in headings:
            for item in (heading, *map(heading.child, range(heading.childCount()))):
                if item is not None and not item.text(1):
                    item.setFirstColumnSpanned(True)
        self.expandAll()

    def text_width(self, index: _Index) -> int:
        """Returns the width that a cell has for its text."""
        indent = self.indentation() if index.parent().isValid() else 0
        width = self.viewport().width()
        if index.column() == 1:
            width -= self.columnWidth(0)
        elif index.sibling(index.row(), 1).data():
            width = self.columnWidth(0) - indent
        else:
            width -= indent
        return width - 2 * _PADDING

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        if event.size().width() != event.oldSize().width():
            widest = self.fontMetrics().horizontalAdvance("0" * _MAX_FIRST_COLUMN_DIGITS)
            self.setColumnWidth(0, min(round(event.size().width() * _FIRST_COLUMN_SHARE), widest))
            self.scheduleDelayedItemsLayout()


class _WrappingDelegate(QStyledItemDelegate):
    def __init__(self, tree: WrappingTree) -> None:
        super().__init__(tree)
        self._tree = tree
        self._wrapped = lru_cache(_MAX_CACHED_LAYOUTS)(_wrapped)

    def sizeHint(self, option: Any, index: _Index) -> QSize:
        if not index.data():
            return QSize(0, 0)
        return QSize(0, math.ceil(self._laid_out(index).boundingRect().height()) + 2)

    def paint(self, painter: QPainter, option: Any, index: _Index) -> None:
        palette = self._tree.palette()
        brush = index.data(Qt.ItemDataRole.ForegroundRole)
        colour = palette.color(QPalette.ColorRole.Text) if brush is None else brush.color()
        painter.save()
        if option.state & QStyle.StateFlag.State_Selected:
            painter.fillRect(option.rect, palette.highlight())
            colour = palette.color(QPalette.ColorRole.HighlightedText)
        painter.setPen(colour)
        self._laid_out(index).draw(painter, QPointF(option.rect.left() + _PADDING, option.rect.top() + 1))
        painter.restore()

    def _laid_out(self, index: _Index) -> QTextLayout:
        font: QFont = index.data(Qt.ItemDataRole.FontRole) or self._tree.font()
        return self._wrapped(index.data() or "", font, self._tree.text_width(index))


def _wrapped(text: str, font: QFont, width: int) -> QTextLayout:
    layout = QTextLayout(text, font)
    layout.setCacheEnabled(True)
    wrapping = QTextOption()
    wrapping.setWrapMode(QTextOption.WrapMode.WrapAtWordBoundaryOrAnywhere)
    layout.setTextOption(wrapping)
    top = 0.0
    layout.beginLayout()
    while (line := layout.createLine()).isValid():
        line.setLineWidth(width)
        line.setPosition(QPointF(0, top))
        top += line.height()
    layout.endLayout()
    return layout
