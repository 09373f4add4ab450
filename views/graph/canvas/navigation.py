"""Moving through the graph: where the arrow keys lead, and the history behind Back and Forward."""

from dataclasses import dataclass

import numpy as np
from PySide6.QtCore import QPointF, QRectF

from onnxscope.views.graph.canvas.scene import Scene
from onnxscope.views.graph.layout.folding import Folding
from onnxscope.views.selection import Selection

_MAX_VISITS = 200


def box_towards(scene: Scene, box: int, dx: int, dy: int) -> int | None:
    """Returns the box that an arrow key leads to. Up and down follow the edges; left and right stay in the row."""
    layout = scene.layout
    rect = scene.rect(box)
    if layout.is_frame[box]:
        just_above = QRectF(rect.left(), rect.top() - 200, rect.width(), 190)
        nearby = scene.boxes_in(rect if dy > 0 else just_above)
        candidates = nearby[~layout.is_frame[nearby]]
    elif dy:
        candidates = scene.neighbours(box, below=dy > 0)
    else:
        row = scene.boxes_in(QRectF(0, rect.top(), scene.bounds.width(), rect.height()))
        is_ahead = dx * (scene.centres_x(row) - rect.center().x()) > 0
        candidates = row[is_ahead & ~layout.is_frame[row]]
    if not len(candidates):
        return None
    distances = np.hypot(scene.centres_x(candidates) - rect.center().x(), layout.rects[candidates, 1] - rect.top())
    return int(candidates[np.argmin(distances)])


@dataclass(frozen=True)
class Visit:
    """An entry in the history: what was selected and unfolded, and where the view was."""

    selection: Selection | None
    parent_node: str | None
    folding: Folding
    topology_id: int  # tells whether the place is one in the graph now shown
    place: tuple[QPointF, float]  # the view's anchor and zoom


class History:
    """The visits that Back and Forward return to."""

    def __init__(self) -> None:
        self.earlier: list[Visit] = []
        self.later: list[Visit] = []

    def leave(self, visit: Visit) -> None:
        """Records the visit that the user is leaving."""
        if not self.earlier or self.earlier[-1] != visit:
            self.earlier = [*self.earlier[-_MAX_VISITS:], visit]
        self.later = []

    def navigate(self, current: Visit, *, back: bool) -> Visit | None:
        """Steps back or forward from `current`, and returns the visit to restore, if there is one."""
        ahead = self.earlier if back else self.later
        behind = self.later if back else self.earlier
        if not ahead:
            return None
        behind.append(current)
        return ahead.pop()
