"""What samples showed of a model's tensors. The passes get it as data, and never run a model."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

import numpy as np

from onnxscope.engine.graph.values import Array

_Result = TypeVar("_Result")

# "minmax" covers every value that was seen. "mse" clips rare ones where that lowers the mean squared error.
RangeMethod = Literal["minmax", "mse"]

UINT8_STEPS = 255
_MIN_SCALE = 1e-12


@dataclass(frozen=True)
class Grid:
    """The 256 values that a uint8 tensor can stand for: (level − zero_point) × scale."""

    scale: float
    zero_point: int

    @staticmethod
    def covering(low: float, high: float) -> "Grid":
        """The grid for a range. It includes 0, which padding needs exactly."""
        low = min(low, 0.0)
        high = max(high, 0.0)
        scale = np.float32(max((high - low) / UINT8_STEPS, _MIN_SCALE))
        # ONNX Runtime drops a Clip before a QuantizeLinear only if the grid does not reach past its bounds.
        scale = np.nextafter(scale, np.float32(0))
        return Grid(float(scale), round(-low / float(scale)))

    @property
    def low(self) -> float:
        return -self.zero_point * self.scale

    @property
    def high(self) -> float:
        return (UINT8_STEPS - self.zero_point) * self.scale

    def rounded(self, values: Array) -> Array:
        """The values after quantizing and dequantizing."""
        levels = np.rint(values * np.float32(1 / self.scale))
        return np.asarray(np.clip(levels, -self.zero_point, UINT8_STEPS - self.zero_point) * np.float32(self.scale))


@dataclass(frozen=True)
class Distribution:
    """One tensor's values over all samples, as a histogram with bins that widen away from 0."""

    low: float
    high: float
    centers: Array
    counts: Array
    grids: Mapping[RangeMethod, Grid]
    dynamic_scale: float  # the root mean square of the scales that each sample's own range gives


@dataclass(frozen=True)
class Channels:
    """The input of a layer, for each channel that the layer sums over."""

    low: Array
    high: Array
    mean: Array
    mean_square: Array
    rounded_mean: Mapping[RangeMethod, Array]  # after quantizing to the tensor's grid


@dataclass(frozen=True, eq=False)
class Calibration:
    """The statistics of one float model on one set of samples."""

    tensors: Mapping[str, Distribution] = field(default_factory=dict)
    channels: Mapping[str, Channels] = field(default_factory=dict)  # by the name of the layer's node
    samples: int = 0
    generated: bool = False
    _remembered: dict[Hashable, Any] = field(default_factory=dict)

    def without_memory(self) -> "Calibration":
        return replace(self, _remembered={})

    def remember(self, key: Hashable, compute: Callable[[], _Result]) -> _Result:
        """Computes a rounded weight only once, since a search applies the same pass many times."""
        if key not in self._remembered:
            self._remembered[key] = compute()
        result: _Result = self._remembered[key]
        return result
