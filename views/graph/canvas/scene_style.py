"""A scene together with its colours and emphasis."""

from dataclasses import dataclass
from functools import cached_property
from typing import final

import numpy as np

from onnxscope.views.graph.canvas.scene import Scene
from onnxscope.views.graph.colouring import UNCOLOURED, Colouring, Tint
from onnxscope.views.graph.layout.topology import Flags


@final
@dataclass(frozen=True, eq=False)
class SceneStyle:
    """All that painting a scene needs, apart from the theme and the selection."""

    scene: Scene
    colouring: Colouring
    emphasized: Flags | None = None  # by vertex; the rest are dimmed
    largest_beside: float = 0.0  # the largest value in a graph that shares this one's colour scale

    @cached_property
    def largest(self) -> float:
        """The largest value among the boxes, which tops the colour scale."""
        return self.colouring.largest(self.scene.layout.items, self.scene.layout.is_frame)

    @cached_property
    def tint(self) -> Tint:
        return self.colouring.tint(self.scene.layout.items, self.scene.layout.is_frame, self.largest_beside)

    @cached_property
    def dimmed(self) -> Flags:
        """By box, whether it holds no emphasized vertex."""
        layout = self.scene.layout
        if self.emphasized is None:
            return np.zeros(len(layout.items), np.bool_)
        dimmed = ~layout.is_frame
        boxes = layout.box_of[np.flatnonzero(self.emphasized)]
        dimmed[boxes[boxes >= 0]] = False
        return dimmed

    def badge(self, box: int) -> str:
        return self.colouring.badge(int(self.scene.layout.items[box])) if self.colouring.badge else ""

    def colour(self, box: int) -> str | None:
        colour_class = int(self.tint.classes[box])
        return None if colour_class == UNCOLOURED else self.tint.palette[colour_class]
