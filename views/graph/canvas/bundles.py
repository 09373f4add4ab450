"""Thins out bundles of wires, such as those of a node with thousands of consumers, to what can be told apart."""

import numpy as np
from PySide6.QtCore import QRectF

from onnxscope.views.graph.layout.layered.wiring import Ints
from onnxscope.views.graph.layout.topology import Floats

_MIN_WIRES_TO_THIN = 100
_MARGIN = 10  # around the area, so that arrowheads at its rim are kept
_MAX_PIXELS = 2**14  # Four coordinates, each with its sign, then fit one integer.


def distinct_wires(wires: Ints, area: QRectF, scale: tuple[float, float], *, is_curved: bool) -> Ints:
    """Keeps one of each set of wires whose parts within `area` start and end in the same pixels.

    `scale` is the pixels for each unit of the scene, across and down.
    """
    if len(wires) < _MIN_WIRES_TO_THIN:
        return wires
    x1, y1, x2, y2 = wires.T[:4]
    x = np.clip([x1, x2], area.left() - _MARGIN, area.right() + _MARGIN)
    across = np.clip((x - x1) / np.where(x1 == x2, 1, x2 - x1), 0, 1)
    across[1, x1 == x2] = 1
    y = y1 + (y2 - y1) * (_descent_of_curve(across) if is_curved else across)
    pixels = np.concatenate([(x - area.left()) * scale[0], (y - area.top()) * scale[1]])
    keys = (2 * _MAX_PIXELS) ** np.arange(4) @ np.clip(pixels, 1 - _MAX_PIXELS, _MAX_PIXELS - 1).astype(np.int64)
    _, firsts = np.unique(keys, return_index=True)
    is_above = y[1, firsts] < area.top() - _MARGIN
    is_below = y[0, firsts] > area.bottom() + _MARGIN
    return np.asarray(wires[firsts[~is_above & ~is_below]])


def _descent_of_curve(across: Floats) -> Floats:
    """The share of its height that a wire's Bézier curve has fallen, at these shares of its width."""
    t = 0.5 - np.sin(np.arcsin(1 - 2 * across) / 3)  # solves 3t² − 2t³ = across
    return np.asarray(1.5 * t * (1 - t) + t**3)
