"""Statistics and slices of a tensor, taken piece by piece so that a large weight is never copied whole."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.tensors import SliceChoice, TensorSlice, TensorStatistics

_PIECE = 2**21  # elements that are converted at a time
_BINS = 64
_MOSTLY = 0.75
_HEAT_CELLS = 512  # along each side of the heat map
_EXACT_VALUES = 128  # along each side of the table


def statistics_of(array: Array) -> TensorStatistics:
    """A tensor's counts, moments and histogram. Those of complex numbers are of their magnitudes."""
    if array.dtype.kind in "OU":
        return TensorStatistics("string", array.shape)
    nan = zeros = count = 0
    low = math.inf
    high = -math.inf
    for piece in _pieces(array):
        finite = piece[np.isfinite(piece)]
        nan += int(np.count_nonzero(np.isnan(piece)))
        zeros += int(np.count_nonzero(piece == 0))
        count += finite.size
        low = float(finite.min(initial=low))
        high = float(finite.max(initial=high))
    counted = TensorStatistics(array.dtype.name, array.shape, nan=nan, infinite=array.size - count - nan, zeros=zeros)
    if not count:
        return counted

    # In units of the largest magnitude, so that no sum overflows.
    unit = max(-low, high) or 1.0
    mean = sum(float((piece / unit).sum()) for piece in _finite_pieces(array)) / count
    edges = _edges(low, high, whole=array.dtype.kind in "iub")
    counts = np.zeros(len(edges) - 1, np.int64)
    squares = 0.0
    for piece in _finite_pieces(array):
        squares += float(np.square(piece / unit - mean).sum())
        counts += np.bincount(np.searchsorted(edges[1:-1], piece, "right"), minlength=len(counts))
    return replace(
        counted,
        minimum=low,
        maximum=high,
        mean=mean * unit,
        deviation=math.sqrt(squares / count) * unit,
        edges=tuple(edges.tolist()),
        counts=tuple(counts.tolist()),
    )


def _edges(low: float, high: float, whole: bool) -> Array:
    """The edges of a histogram's bins. `whole` says that the values are integers."""
    if whole and max(-low, high) < 2**50:
        # Bins of unequal numbers of integers would show a comb that is not in the data.
        width = math.ceil((high - low + 1) / (4 * _BINS))
        return np.asarray(low - 0.5 + width * np.arange(math.ceil((high - low + 1) / width) + 1))
    if low == high:
        margin = abs(low) / 200 or 0.5
        return np.array([low - margin, low + margin])
    # Halved, so that the range cannot overflow.
    return np.asarray(np.linspace(low / 2, high / 2, _BINS + 1) * 2)


def _real(array: Array) -> Array:
    return np.asarray(np.abs(array) if array.dtype.kind == "c" else array).astype(np.float64)


def _pieces(array: Array) -> Iterator[Array]:
    flat = array.reshape(-1)
    return (_real(flat[start : start + _PIECE]) for start in range(0, flat.size, _PIECE))


def _finite_pieces(array: Array) -> Iterator[Array]:
    return (piece[np.isfinite(piece)] for piece in _pieces(array))


def first_slice(shape: tuple[int, ...]) -> SliceChoice:
    """The slice to show first: the last two axes, unless they are tiny beside others, as a Conv's kernel is."""
    axes = list(range(len(shape)))
    if math.prod(shape[-2:]) < 16 or 1 in shape[-2:]:
        axes.sort(key=lambda axis: shape[axis])
    rows, columns = [None, None, *sorted(axes[-2:])][-2:]
    return SliceChoice(rows, columns, (0,) * len(shape))


def slice_of(array: Array, choice: SliceChoice) -> TensorSlice:
    """One plane of a tensor: a heat map of all of it, and the exact values of a part."""
    shown = [axis for axis in (choice.rows, choice.columns) if axis is not None]
    if not array.size:
        return TensorSlice(choice, None, (1, 1), np.empty((0, 0)))
    places = zip(choice.place, array.shape, strict=False)
    inside = len(choice.place) == array.ndim and all(0 <= at < size for at, size in places)
    if not inside or len(set(shown)) != min(array.ndim, 2):
        raise UsageError(f"A tensor of shape {array.shape} has no such slice.")
    plane = np.asarray(array[tuple(slice(None) if axis in shown else at for axis, at in enumerate(choice.place))])
    plane = np.atleast_2d(plane.T if shown != sorted(shown) else plane)
    top = 0 if choice.rows is None else choice.place[choice.rows]
    left = 0 if choice.columns is None else choice.place[choice.columns]
    values = plane[top : top + _EXACT_VALUES, left : left + _EXACT_VALUES]
    if plane.dtype.kind in "OU":
        return TensorSlice(choice, None, (1, 1), values.astype(object))
    height = math.ceil(plane.shape[0] / _HEAT_CELLS)
    width = math.ceil(plane.shape[1] / _HEAT_CELLS)
    keeps_largest = _is_mostly_negative(plane)
    shrink = _largest if keeps_largest else _strongest
    heat = np.array([shrink(_real(plane[at : at + height]), width) for at in range(0, len(plane), height)])
    # The types that NumPy itself lacks, such as bfloat16, are widened.
    dtype = values.dtype if values.dtype.kind in "biufc" else np.float32
    return TensorSlice(choice, heat, (height, width), values.astype(dtype), keeps_largest)


def _is_mostly_negative(plane: Array) -> bool:
    """Whether the plane is like logits or log-probabilities, whose largest values are the nearest to zero."""
    negative = sum(int(np.count_nonzero(piece < 0)) for piece in _pieces(plane))
    return negative > _MOSTLY * plane.size


def _largest(band: Array, width: int) -> Array:
    """The largest value in each cell of `width` columns. A NaN wins over all."""
    return np.asarray(np.maximum.reduceat(band.max(axis=0), np.arange(0, band.shape[1], width)))


def _strongest(band: Array, width: int) -> Array:
    """The value of the largest magnitude in each cell of `width` columns.

    Averaging would hide the outliers that people look for. A NaN wins over all.
    """
    starts = np.arange(0, band.shape[1], width)
    low = np.minimum.reduceat(band.min(axis=0), starts)
    high = np.maximum.reduceat(band.max(axis=0), starts)
    return np.where(-low > high, low, high)
