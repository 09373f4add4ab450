"""Where the arrow keys lead, and the way back."""

from dataclasses import dataclass

import numpy as np
from PySide6.QtCore import QPointF, QRectF

from onnxscope.views.graph.canvas.scene import Scene
from onnxscope.views.graph.layout.folding import Folding
from onnxscope.views.selection import Selection

_MAX_VISITS = 200


def box_towards(scene: Scene, box: int, across: int, down: int) -> int | None:
    """Up and down follow the edges to the nearest box. Left and right stay at the same height."""
    layout, rect = scene.layout, scene.rect(box)
    if layout.is_frame[box]:
        inside = scene.boxes_in(rect if down > 0 else QRectF(rect.left(), rect.top() - 200, rect.width(), 190))
        candidates = inside[~layout.is_frame[inside]]
    elif down:
        candidates = scene.neighbours(box, below=down > 0)
    else:
        row = scene.boxes_in(QRectF(0, rect.top(), scene.bounds.width(), rect.height()))
        beyond = across * (layout.rects[row, ::2].mean(axis=1) - rect.center().x()) > 0
        candidates = row[beyond & ~layout.is_frame[row]]
    if not len(candidates):
        return None
    rects = layout.rects[candidates]
    return int(
        candidates[np.argmin(np.hypot(rects[:, ::2].mean(axis=1) - rect.center().x(), rects[:, 1] - rect.top()))]
    )


@dataclass(frozen=True)
class Visit:
    selection: Selection | None
    parent_node: str | None
    folding: Folding
    graph: int  # tells whether the place still means anything
    place: tuple[QPointF, float]


class History:
    def __init__(self) -> None:
        self.earlier: list[Visit] = []
        self.later: list[Visit] = []

    def leave(self, visit: Visit) -> None:
        if not self.earlier or self.earlier[-1] != visit:
            self.earlier = [*self.earlier[-_MAX_VISITS:], visit]
        self.later = []

    def navigate(self, current: Visit, *, back: bool) -> Visit | None:
        source, other = (self.earlier, self.later) if back else (self.later, self.earlier)
        if not source:
            return None
        other.append(current)
        return source.pop()
