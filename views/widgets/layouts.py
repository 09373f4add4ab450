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
        factor = 1 if part is stretch else 0
        if isinstance(part, QWidget):
            layout.addWidget(part, factor)
        else:
            layout.addLayout(part, factor)
    return layout


def side_by_side(*shares: tuple[QWidget, int]) -> QSplitter:
    """Returns a splitter of these widgets, each with its share of the width."""
    splitter = QSplitter(childrenCollapsible=False)
    for widget, _ in shares:
        splitter.addWidget(widget)
    splitter.setSizes([100 * share for _, share in shares])
    return splitter
