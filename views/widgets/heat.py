"""The colours of values in heat maps."""

from typing import Any

import numpy as np
import pyqtgraph as pg

_NAN_COLOUR = (0, 0, 0, 255)
_INFINITY_COLOUR = (255, 0, 255, 255)
NON_FINITE_LEGEND = "NaN is black, infinity magenta"


def colour_range(finite: np.ndarray) -> tuple[float, float]:
    """Returns the ends of the heat map's scale, which is centred on zero for values of both signs, and never empty."""
    if not finite.size:
        return 0.0, 1.0
    low, high = float(finite.min()), float(finite.max())
    if low < 0 < high:
        limit = max(-low, high)
        return -limit, limit
    if low == high:
        return low, low + max(abs(low), 1)
    return low, high


def colour_map(finite: np.ndarray) -> Any:
    """Returns a diverging map for values of both signs, and else a sequential one."""
    return pg.colormap.get("CET-D1" if _is_signed(finite) else "viridis")


def fading_colour_map(finite: np.ndarray) -> Any:
    """Returns a map that is transparent at the weakest values, so that an image under it shows there."""
    places = np.linspace(0, 1, 65)
    colours = colour_map(finite).map(places)
    strength = np.abs(2 * places - 1) if _is_signed(finite) else places
    colours[:, 3] = np.rint(255 * strength)
    return pg.ColorMap(places, colours)


def _is_signed(finite: np.ndarray) -> bool:
    return bool(finite.size > 0 and finite.min() < 0 < finite.max())


def non_finite_marks(values: np.ndarray) -> np.ndarray:
    """Returns an RGBA image that is transparent wherever the values are finite."""
    marks = np.zeros((*values.shape, 4), np.uint8)
    marks[np.isnan(values)] = _NAN_COLOUR
    marks[np.isinf(values)] = _INFINITY_COLOUR
    return marks
