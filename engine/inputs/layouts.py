"""Fits values to an input's shape, for the files that do not state a shape of their own."""

import math
from collections.abc import Sequence

from onnxscope.engine.graph.value_types import DeclaredValue
from onnxscope.engine.graph.values import Array
from onnxscope.engine.records.graph import Dim, Shape
from onnxscope.engine.records.inputs import InputOptions


def wanted_shape(wanted: DeclaredValue, options: InputOptions) -> Shape | None:
    """The input's shape, with the sizes that the options set. None if not even its rank is known."""
    if wanted.name in options.shapes:
        return options.shapes[wanted.name]
    if wanted.shape is None:
        return None
    # Some exporters write 0 for a dynamic size.
    return tuple(options.dims.get(dim, dim) if isinstance(dim, str) else dim or None for dim in wanted.shape)


def dynamic_count(shape: Sequence[Dim]) -> int:
    return sum(not isinstance(dim, int) for dim in shape)


def shape_for_count(shape: Sequence[Dim], count: int) -> tuple[int, ...] | None:
    """The one way in which `count` values fill a shape with at most one dynamic size. None if there is no such way."""
    fixed = math.prod(dim for dim in shape if isinstance(dim, int))
    sizes = tuple(dim if isinstance(dim, int) else count // max(fixed, 1) for dim in shape)
    return sizes if dynamic_count(shape) <= 1 and math.prod(sizes) == count else None


def arranged(array: Array, shape: Shape | None) -> Array:
    """Values from text in the input's rank. Those that fit in no way stay as they are, for the shape check to report.

    A flat list fills the shape in row-major order, leading axes of size 1 may be left out, and each row of a table may
    hold one flattened sample.
    """
    if shape is None or array.ndim >= len(shape):
        return array
    if array.ndim == 1 and (filled := shape_for_count(shape, array.size)):
        return array.reshape(filled)
    padded = (1,) * (len(shape) - array.ndim) + array.shape
    if fits(padded, shape):
        return array.reshape(padded)
    if array.ndim == 2 and (sample := shape_for_count(shape[1:], array.shape[1])):
        return array.reshape(len(array), *sample)
    return array


def fits(sizes: Sequence[int], shape: Shape) -> bool:
    """Whether the sizes have the shape's rank and its fixed sizes."""
    pairs = zip(sizes, shape, strict=False)
    return len(sizes) == len(shape) and all(size == dim for size, dim in pairs if isinstance(dim, int))
