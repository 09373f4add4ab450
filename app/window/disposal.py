"""Frees the graphs of discarded steps in pieces, because freeing a large one at once would hold the window."""

import gc

from PySide6.QtCore import QObject, QTimer

from onnxscope.app.state.events import Event
from onnxscope.app.state.window_state import WindowState
from onnxscope.engine.records.graph import GraphIndex
from onnxscope.views.graph.layout.topology import Figure

_RECORDS_FREED_AT_ONCE = 10_000
_MAX_NODES_UNFROZEN = 1000
_PAUSE_MS = 10


class StepDisposer(QObject):
    def __init__(self, parent: QObject, state: WindowState) -> None:
        super().__init__(parent)
        self._state = state
        self._pieces: list[Figure | GraphIndex | list[object]] = []
        state.events.subscribe(Event.STEPS_DISCARDED | Event.MODEL_OPENED | Event.SHAPES, self._start)

    def _start(self) -> None:
        self._pieces += self._state.steps.take_discarded()
        QTimer.singleShot(0, self, self._free_a_piece)

    def _free_a_piece(self) -> None:
        if not self._pieces:
            # The job queue freezes the collector during a large message.
            if all(step.figure.topology.nodes < _MAX_NODES_UNFROZEN for step in self._state.steps):
                gc.unfreeze()
            return
        piece = self._pieces.pop()
        if isinstance(piece, Figure):
            self._pieces.append(piece.index)
            if actual := self._state.presentation.variants_of(piece).actual.value:
                self._pieces.append(actual)
        elif isinstance(piece, GraphIndex):
            # Its records outlive it in these lists, which go one at a time.
            records: list[object] = [*piece.graph.nodes, *piece.graph.tensors.values()]
            for start in range(0, len(records), _RECORDS_FREED_AT_ONCE):
                self._pieces.append(records[start : start + _RECORDS_FREED_AT_ONCE])
        QTimer.singleShot(_PAUSE_MS, self, self._free_a_piece)
