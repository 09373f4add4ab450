"""Tells from a tensor's shape whether it holds images, and in which layout."""

from collections.abc import Sequence
from dataclasses import dataclass

from onnxscope.engine.records.graph import Dim

_CHANNEL_COUNTS = (1, 3, 4)


@dataclass(frozen=True)
class ImageAxes:
    """Where an input has its channels and sides, counted from the end. Any axes before these are batches."""

    channels: int
    height: int
    width: int


def image_axes(shape: Sequence[Dim] | None) -> ImageAxes | None:
    """The image axes of a shape with its channels first or last. None if it has no such axes."""
    if shape is None or len(shape) < 3:
        return None
    first, _, last = shape[-3:]
    # In 1×H×3 the 1 is a batch or a side sooner than the 3 is a width.
    if last in _CHANNEL_COUNTS and (first not in _CHANNEL_COUNTS or (first == 1 and last != 1)):
        return ImageAxes(channels=-1, height=-3, width=-2)
    if first in _CHANNEL_COUNTS or (len(shape) > 3 and not isinstance(first, int)):
        return ImageAxes(channels=-3, height=-2, width=-1)
    return None
