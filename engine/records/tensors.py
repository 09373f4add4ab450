"""Summaries and slices of one tensor, which are small whatever the tensor's size."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt


@dataclass(frozen=True)
class TensorStatistics:
    """A tensor's counts, range and histogram.

    The figures from `minimum` on are of the finite values, and None if there are none.
    """

    dtype: str
    shape: tuple[int, ...]
    nan: int = 0
    infinite: int = 0
    zeros: int = 0
    minimum: float | None = None
    maximum: float | None = None
    mean: float | None = None
    deviation: float | None = None
    edges: tuple[float, ...] = ()
    counts: tuple[int, ...] = ()


@dataclass(frozen=True)
class SliceChoice:
    """Which two-dimensional slice of a tensor to show."""

    rows: int | None  # the axes that are shown; a tensor of too low a rank has None
    columns: int | None
    place: tuple[int, ...]  # for those two, where the exact values start; for every other axis, its index


@dataclass(frozen=True, eq=False)
class TensorSlice:
    """A slice of a tensor, as a heat map and a window of exact values."""

    choice: SliceChoice
    heat: npt.NDArray[np.float64] | None  # each cell holds the largest in magnitude of those that it covers
    cell: tuple[int, int]  # how many rows and columns that is
    values: npt.NDArray[Any]
    keeps_largest: bool = False  # whether the cells hold the largest by sign instead, as for logits
