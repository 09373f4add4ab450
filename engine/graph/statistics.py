"""Statistics and slices of a tensor, taken piece by piece so that a large weight is never copied whole."""

import math
from collections.abc import Iterator

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.tensors import SliceChoice, TensorSlice, TensorStatistics

_PIECE, _BINS, _HEAT_CELLS, _EXACT_VALUES = 2**21, 64, 512, 128


def statistics_of(array: Array) -> TensorStatistics:
    """Those of complex numbers are of their magnitudes."""
    if array.dtype.kind in "OU":
        return TensorStatistics("string", array.shape)
    nan = zeros = count = 0
    low, high = math.inf, -math.inf
    for piece in _pieces(array):
        finite = piece[np.isfinite(piece)]
        nan, zeros, count = nan + int(np.isnan(piece).sum()), zeros + int((piece == 0).sum()), count + finite.size
        low, high = float(finite.min(initial=low)), float(finite.max(initial=high))
    counted = (array.dtype.name, array.shape, nan, array.size - count - nan, zeros)
    if not count:
        return TensorStatistics(*counted)
    # In units of the largest magnitude, so that no sum overflows.
    unit, edges = max(-low, high) or 1.0, _edges(low, high, array.dtype.kind in "iub")
    mean = sum(float((piece / unit).sum()) for piece in _finite_pieces(array)) / count
    squares, counts = 0.0, np.zeros(len(edges) - 1, np.int64)
    for piece in _finite_pieces(array):
        squares += float(np.square(piece / unit - mean).sum())
        counts += np.bincount(np.searchsorted(edges[1:-1], piece, "right"), minlength=len(counts))
    figures = low, high, mean * unit, math.sqrt(squares / count) * unit
    return TensorStatistics(*counted, *figures, tuple(edges.tolist()), tuple(counts.tolist()))


def _edges(low: float, high: float, whole: bool) -> Array:
    if whole and max(-low, high) < 2**50:
        # Bins of unequal numbers of integers would show a comb that is not in the data.
        width = math.ceil((high - low + 1) / (4 * _BINS))
        return np.asarray(low - 0.5 + width * np.arange(math.ceil((high - low + 1) / width) + 1))
    if low == high:
        return np.array([low + side * (abs(low) / 200 or 0.5) for side in (-1, 1)])
    return np.asarray(np.linspace(low / 2, high / 2, _BINS + 1) * 2)


def _real(array: Array) -> Array:
    return np.asarray(np.abs(array) if array.dtype.kind == "c" else array).astype(np.float64)


def _pieces(array: Array) -> Iterator[Array]:
    flat = array.reshape(-1)
    return (_real(flat[start : start + _PIECE]) for start in range(0, flat.size, _PIECE))


def _finite_pieces(array: Array) -> Iterator[Array]:
    return (piece[np.isfinite(piece)] for piece in _pieces(array))


def first_slice(shape: tuple[int, ...]) -> SliceChoice:
    """The last two axes, unless they are tiny beside others, as a convolution's kernel is."""
    axes = list(range(len(shape)))
    if math.prod(shape[-2:]) < 16 or 1 in shape[-2:]:
        axes.sort(key=lambda axis: shape[axis])
    rows, columns = [None, None, *sorted(axes[-2:])][-2:]
    return SliceChoice(rows, columns, (0,) * len(shape))


def slice_of(array: Array, choice: SliceChoice) -> TensorSlice:
    shown = [axis for axis in (choice.rows, choice.columns) if axis is not None]
    if not array.size:
        return TensorSlice(choice, None, (1, 1), np.empty((0, 0)))
    inside = len(choice.place) == array.ndim and all(0 <= i < n for i, n in zip(choice.place, array.shape, strict=True))
    if not inside or len(set(shown)) != min(array.ndim, 2):
        raise UsageError(f"A tensor of shape {array.shape} has no such slice.")
    plane = np.asarray(array[tuple(slice(None) if axis in shown else at for axis, at in enumerate(choice.place))])
    plane = np.atleast_2d(plane.T if shown != sorted(shown) else plane)
    top, left = (0 if axis is None else choice.place[axis] for axis in (choice.rows, choice.columns))
    values = plane[top : top + _EXACT_VALUES, left : left + _EXACT_VALUES]
    if plane.dtype.kind in "OU":
        return TensorSlice(choice, None, (1, 1), values.astype(object))
    cell = -(-plane.shape[0] // _HEAT_CELLS), -(-plane.shape[1] // _HEAT_CELLS)
    heat = np.array([_strongest(_real(plane[at : at + cell[0]]), cell[1]) for at in range(0, len(plane), cell[0])])
    return TensorSlice(choice, heat, cell, values.astype(values.dtype if values.dtype.kind in "biufc" else np.float32))


def _strongest(band: Array, width: int) -> Array:
    """Averaging would hide the outliers that people look for. A NaN wins over all."""
    starts = np.arange(0, band.shape[1], width)
    low, high = np.minimum.reduceat(band.min(axis=0), starts), np.maximum.reduceat(band.max(axis=0), starts)
    return np.where(-low > high, low, high)
