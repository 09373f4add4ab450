"""Shorthands for box layouts and splitters."""

from PySide6.QtWidgets import (
    QBoxLayout,
    QLayout,
    QSplitter,
    QWidget,
)


def stacked(layout: QBoxLayout, *parts: QWidget | QLayout, stretch: object = None, spacing: int = 0) -> QBoxLayout:
    """Fills a layout that has no margins. The part named by `stretch` takes the room that is left."""
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(spacing)
    for part in parts:
        if isinstance(part, QWidget):
            layout.addWidget(part, part is stretch)
        else:
            layout.addLayout(part, part is stretch)
    return layout


def side_by_side(*shares: tuple[QWidget, int]) -> QSplitter:
    splitter = QSplitter(childrenCollapsible=False)
    for widget, _ in shares:
        splitter.addWidget(widget)
    splitter.setSizes([100 * share for _, share in shares])
    return splitter
