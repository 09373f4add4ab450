"""A tree whose cells wrap, so that no name is ever cut."""

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QPointF, QSignalBlocker, QSize, Qt
from PySide6.QtGui import QFont, QPainter, QResizeEvent, QTextLayout, QTextOption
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
        self._wrapped = lru_cache(_MAX_CACHED_LAYOUTS)(partial(_wrapped, self.font()))

    def show_sections(self, headings: Sequence[QTreeWidgetItem], *, keep: int = 0) -> None:
        """Replaces all sections but the first `keep`. They come ready made, since Qt lays out again at each change."""
        if keep == 0:
            self.clear()
        while self.topLevelItemCount() > keep:
            self.takeTopLevelItem(keep)
        self._fit_rows(headings)
        self.addTopLevelItems(headings)
        for item in _with_children(headings):
            if not item.text(1):
                item.setFirstColumnSpanned(True)
        self.expandAll()

    def laid_out(self, text: str, width: int, *, is_heading: bool) -> QTextLayout:
        """Returns the text as it wraps in a cell of this width."""
        return self._wrapped(text, width - 2 * _PADDING, is_heading)

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        if event.size().width() != event.oldSize().width():
            widest = self.fontMetrics().horizontalAdvance("0" * _MAX_FIRST_COLUMN_DIGITS)
            self.setColumnWidth(0, min(round(event.size().width() * _FIRST_COLUMN_SHARE), widest))
            with QSignalBlocker(self.model()):
                self._fit_rows(_children(self.invisibleRootItem()))
            self.scheduleDelayedItemsLayout()

    def _fit_rows(self, headings: Sequence[QTreeWidgetItem]) -> None:
        """Stores each row's height in it. Qt asks for that many times over, and then needs no call into Python."""
        width = self.viewport().width()
        first_width = self.columnWidth(0)
        indent = self.indentation()
        for heading in headings:
            _set_height(heading, self.laid_out(heading.text(0), width, is_heading=True))
            for item in _children(heading):
                if value := item.text(1):
                    name_cell = self.laid_out(item.text(0), first_width - indent, is_heading=False)
                    _set_height(item, name_cell, self.laid_out(value, width - first_width, is_heading=False))
                else:
                    _set_height(item, self.laid_out(item.text(0), width - indent, is_heading=False))


class _WrappingDelegate(QStyledItemDelegate):
    def __init__(self, tree: WrappingTree) -> None:
        super().__init__(tree)
        self._tree = tree

    def paint(self, painter: QPainter, option: Any, index: _Index) -> None:
        rect = option.rect
        brush = index.data(Qt.ItemDataRole.ForegroundRole)
        if option.state & QStyle.StateFlag.State_Selected:
            painter.fillRect(rect, option.palette.highlight())
            brush = option.palette.highlightedText()
        elif brush is None:
            brush = option.palette.text()
        painter.setPen(brush.color())
        layout = self._tree.laid_out(index.data() or "", rect.width(), is_heading=not index.parent().isValid())
        layout.draw(painter, QPointF(rect.left() + _PADDING, rect.top() + 1))


def _children(item: QTreeWidgetItem) -> list[QTreeWidgetItem]:
    return [child for child in map(item.child, range(item.childCount())) if child is not None]


def _with_children(headings: Sequence[QTreeWidgetItem]) -> list[QTreeWidgetItem]:
    return [item for heading in headings for item in (heading, *_children(heading))]


def _set_height(item: QTreeWidgetItem, *cells: QTextLayout) -> None:
    size = QSize(0, math.ceil(max(cell.boundingRect().height() for cell in cells)) + 2)
    item.setSizeHint(0, size)
    item.setSizeHint(1, size)


def _wrapped(plain_font: QFont, text: str, width: int, is_bold: bool) -> QTextLayout:
    font = QFont(plain_font)
    font.setBold(is_bold)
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
