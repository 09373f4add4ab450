"""A scene together with its colours and emphasis."""

from dataclasses import dataclass
from functools import cached_property
from typing import final

import numpy as np
import numpy.typing as npt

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
        """By box, whether it lies in a branch that was not taken, or holds no emphasized vertex."""
        layout = self.scene.layout
        emphasized = self.emphasized
        if emphasized is None and not self.colouring.untaken:
            return np.zeros(len(layout.items), np.bool_)
        if emphasized is None:
            emphasized = ~self._untaken_vertices()
        dimmed = ~layout.is_frame
        boxes = layout.box_of[np.flatnonzero(emphasized)]
        dimmed[boxes[boxes >= 0]] = False
        return dimmed

    @cached_property
    def layers(self) -> npt.NDArray[np.uint8]:
        """By box, its turn in an overview: 0 if dimmed, 1 if uncoloured, and then one for each colour.

        Where boxes share a pixel, the one that matters most is drawn last: the hottest, or the first category.
        """
        classes = self.tint.classes
        layers = 2 + (classes if self.tint.graded else len(self.tint.palette) - 1 - classes)
        layers[classes == UNCOLOURED] = 1
        layers[self.dimmed] = 0
        return layers.astype(np.uint8)

    def _untaken_vertices(self) -> Flags:
        topology = self.scene.figure.topology
        is_untaken = np.zeros(len(topology.groups) + 1, np.bool_)  # The last entry answers for -1.
        for group in self.colouring.untaken:
            is_untaken[group : topology.groups[group].end] = True
        return is_untaken[topology.group_of]

    def badge(self, box: int) -> str:
        item = int(self.scene.layout.items[box])
        if item - self.scene.figure.topology.vertices in self.colouring.untaken:
            return "not taken"
        return self.colouring.badge(item) if self.colouring.badge else ""

    def colour(self, box: int) -> str | None:
        colour_class = int(self.tint.classes[box])
        return None if colour_class == UNCOLOURED else self.tint.palette[colour_class]
