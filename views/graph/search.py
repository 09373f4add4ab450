"""Finds nodes by name, operator or tensor, in every subgraph and function."""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from PySide6.QtCore import QEvent, QObject, QRegularExpression, Qt, QTimer, Signal
from PySide6.QtGui import QAction, QKeyEvent
from PySide6.QtWidgets import QFrame, QLineEdit, QVBoxLayout, QWidget

from onnxscope.engine.records.graph import GraphSnapshot, NodeInfo
from onnxscope.engine.text.wording import counted
from onnxscope.views.widgets.labels import plain_label
from onnxscope.views.widgets.tables import Column, RecordTable

_FIELDS: dict[str, Callable[[NodeInfo], tuple[str, ...]]] = {
    "name": lambda node: (node.name, *node.origins),
    "op": lambda node: (node.op,),
    "tensor": lambda node: node.outputs + node.inputs,
}
_SLICE_SECONDS = 0.015
_ROWS_SHOWN = 8


class Match(NamedTuple):
    """A node that a query found, with its number in the snapshot and the text that matched."""

    number: int
    node: NodeInfo
    text: str


def matches(graph: GraphSnapshot, query: str, *, regex: bool) -> Iterator[Match | None]:
    """Yields a match or None for each node, so that the caller can pause between any two.

    A query may start with name:, op: or tensor:. Raises ValueError for an invalid regular expression.
    """
    prefix, colon, rest = query.partition(":")
    if colon and prefix in _FIELDS:
        fields = [prefix]
        pattern = rest.strip()
    else:
        fields = list(_FIELDS)
        pattern = query
    if not pattern:
        return
    # Unlike Python's engine, Qt's gives up on a pattern that would take for ever.
    expression = QRegularExpression(
        f"(*LIMIT_MATCH=200000){pattern}", QRegularExpression.PatternOption.CaseInsensitiveOption
    )
    if regex and not expression.isValid():
        raise ValueError(expression.errorString())
    casefolded = pattern.casefold()
    tensors = graph.tensors

    def fits(text: str) -> bool:
        return expression.match(text).hasMatch() if regex else casefolded in text.casefold()

    for number, node in enumerate(graph.nodes):
        texts = (text for field in fields for text in _FIELDS[field](node) if text)
        if len(fields) > 1:
            # An activation is found at the node that makes it, and a weight or an input at those that read it.
            activations = {
                name for name in node.inputs if name and not tensors[name].constant and name not in graph.inputs
            }
            texts = (text for text in texts if text not in activations)
        found = next(filter(fits, texts), None)
        yield None if found is None else Match(number, node, found)


class SearchField(QLineEdit):
    """The search box. It searches in slices between events, and lists the matches in `results`, over `host`."""

    found = Signal(object)  # a list of node numbers, or None without a query
    chosen = Signal(str)
    left = Signal()

    def __init__(self, host: QWidget) -> None:
        super().__init__(placeholderText="Search (Ctrl+F)", clearButtonEnabled=True)
        self.setAccessibleName("Search")
        self.setToolTip("A node's name, an operator or a tensor. Narrow it with name:, op: or tensor:")
        self.regex = QAction("Search by Regular E&xpression", self, checkable=True)
        self.addAction(self.regex, QLineEdit.ActionPosition.TrailingPosition)
        self.results = QFrame(host, frameShape=QFrame.Shape.StyledPanel)
        self.results.setAutoFillBackground(True)
        self.results.hide()
        self.count = plain_label(muted=True)
        columns = (Column("Operator", lambda match: match.node.op, width=11), Column("Match", _describe))
        self.table = RecordTable("Search results", columns)
        self.table.horizontalHeader().hide()
        self.table.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        column = QVBoxLayout(self.results)
        column.setContentsMargins(6, 4, 6, 6)
        column.addWidget(self.count)
        column.addWidget(self.table)
        self._graph: GraphSnapshot | None = None
        self._pending: Iterator[Match | None] = iter(())
        self._matches: list[Match] = []
        self._timer = QTimer(self, interval=0)
        self._timer.timeout.connect(self._search_a_slice)
        self._pending_step = 0  # a step that was asked for before the search had finished
        self._has_summary = False
        self.textChanged.connect(self._restart)
        self.regex.toggled.connect(self._restart)
        self.table.chosen.connect(self._choose)
        host.installEventFilter(self)

    @property
    def busy(self) -> bool:
        return self._timer.isActive()

    def search_in(self, graph: GraphSnapshot) -> None:
        if graph is not self._graph:
            self._graph = graph
            self._restart()

    def step(self, direction: int) -> None:
        """Chooses the next match (1) or the previous one (-1), and wraps around at the ends."""
        if self.busy:
            self._pending_step = direction
            return
        count = len(self.table.records)
        if not count:
            return
        row = self.table.currentIndex().row()
        if row >= 0:
            row = (row + direction) % count
        elif direction > 0:
            row = 0
        else:
            row = count - 1
        self.table.selectRow(row)
        self._choose(self.table.records[row])

    def _restart(self) -> None:
        self._matches = []
        self._pending_step = 0
        if self._graph is not None and self.text().strip():
            self._pending = matches(self._graph, self.text().strip(), regex=self.regex.isChecked())
            self._timer.start()
        else:
            self._finish("", None)

    def _search_a_slice(self) -> None:
        deadline = time.perf_counter() + _SLICE_SECONDS
        try:
            for match in self._pending:
                if match is not None:
                    self._matches.append(match)
                if time.perf_counter() > deadline:
                    return
        except ValueError as error:
            self._finish(f"Not a regular expression: {error}", None)
        else:
            numbers = [match.number for match in self._matches]
            self._finish(counted(len(numbers), "match", "matches"), numbers or None)

    def _finish(self, summary: str, numbers: list[int] | None) -> None:
        self._timer.stop()
        self.count.setText(summary)
        self._has_summary = bool(summary)
        self.table.show_records(self._matches)
        self._show_results()
        self.found.emit(numbers)
        if self._pending_step:
            self.step(self._pending_step)

    def _choose(self, match: Match) -> None:
        position = self.table.currentIndex().row() + 1
        total = counted(len(self._matches), "match", "matches")
        self.count.setText(f"{position:,} of {total}")
        self.chosen.emit(match.node.name)

    def _show_results(self) -> None:
        host = self.results.parentWidget()
        rows = min(len(self._matches), _ROWS_SHOWN)
        assert host is not None
        self.table.setVisible(rows > 0)
        self.table.setFixedHeight(rows * self.table.verticalHeader().defaultSectionSize() + 2 * self.table.frameWidth())
        self.results.setFixedWidth(min(host.width() - 16, 60 * self.fontMetrics().averageCharWidth()))
        self.results.adjustSize()
        self.results.move(host.width() - self.results.width() - 4, 0)
        self.results.setVisible(self.hasFocus() and self._has_summary)
        self.results.raise_()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        key = Qt.Key(event.key())
        backwards = event.modifiers() & Qt.KeyboardModifier.ShiftModifier
        if key in (Qt.Key.Key_Return, Qt.Key.Key_Enter, Qt.Key.Key_Down, Qt.Key.Key_Up):
            self.step(-1 if backwards or key == Qt.Key.Key_Up else 1)
        elif key == Qt.Key.Key_Escape:
            self.clear()
            self.left.emit()
        else:
            super().keyPressEvent(event)

    def event(self, event: QEvent) -> bool:
        if event.type() in (QEvent.Type.FocusIn, QEvent.Type.FocusOut):
            self._show_results()
        return super().event(event)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize:
            self._show_results()
        return False


def _describe(match: Match) -> str:
    # The operator has a column of its own.
    text = match.node.name if match.text == match.node.op else match.text
    return f"{text} in {match.node.parent} › {match.node.body}" if match.node.parent else text
