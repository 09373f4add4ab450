"""Reduces a tensor to an image, an overlay on the input, a grid of channels, or its top scores."""

import math
from dataclasses import dataclass, replace

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.visualizations import TopScore, Visualization, VisualizationChoice, VisualizationKind

_COLOUR_CHANNELS = (1, 3, 4)
_MIN_INPUT_SIDE = 8
_MAX_SIDE = 1024
_MAX_TILE_SIDE = 128
_TILES = 64
_TOP = 20
_MAX_CLASSES = 256  # of a map that is shown as one without being asked


@dataclass(frozen=True, eq=False)
class InputImage:
    """An input that holds images."""

    name: str
    values: Array
    is_bgr: bool = False

    @property
    def channels_last(self) -> bool:
        return _has_channels_last(self.values.shape)

    @property
    def size(self) -> tuple[int, int]:
        return _split(self.values.shape, self.channels_last)[2]


def looks_like_images(array: Array) -> bool:
    """Whether an input's type and shape are those of grey or colour images."""
    if array.ndim < 3 or not array.size or not (array.dtype.kind in "fV" or array.dtype in (np.uint8, np.uint16)):
        return False
    _, channels, size = _split(array.shape, _has_channels_last(array.shape))
    is_sequence = array.ndim == 3 and array.shape[0] == 1 and array.shape[2] not in _COLOUR_CHANNELS
    return channels in _COLOUR_CHANNELS and min(size) >= _MIN_INPUT_SIDE and not is_sequence


def visualization_choices(array: Array, image: InputImage | None) -> tuple[VisualizationChoice, ...]:
    """One choice of each kind that the tensor's shape allows."""
    if not array.size or array.dtype.kind in "OUSc":
        return ()
    kinds: list[VisualizationKind] = []
    channels_last = _guess_channels_last(array.shape, image)
    if array.ndim >= 2:
        _, channels, size = _split(array.shape, channels_last)
        if min(size) > 1:
            kinds += ["image", "overlay"] if image else ["image"]
            if channels > 1:
                kinds.append("channels")
    if _scores_shape(array.shape):
        kinds.append("top")
    return tuple(VisualizationChoice(kind, channels_last=channels_last) for kind in kinds)


def fitting_choice(array: Array, image: InputImage | None, *, is_output: bool) -> VisualizationChoice | None:
    """The visualization that suits a computed tensor's shape. None if its plain values say more."""
    by_kind = {choice.kind: choice for choice in visualization_choices(array, image)}
    holds_scores = array.dtype.kind in "fV" and is_output
    if "image" not in by_kind:
        return by_kind.get("top") if holds_scores else None
    _, channels, size = _split(array.shape, by_kind["image"].channels_last)
    is_input = image is not None and array is image.values
    covers_input = image is not None and _has_same_aspect(size, image.size)
    if array.ndim < 4 and not covers_input:
        return by_kind.get("top") if holds_scores and array.ndim == 2 else None
    if is_input or channels == 3:
        return by_kind["image"]
    if covers_input and (channels == 1 or (is_output and channels <= _MAX_CLASSES)):
        return by_kind["overlay"]
    return by_kind.get("channels", by_kind["image"])


def visualization_of(array: Array, choice: VisualizationChoice, image: InputImage | None) -> Visualization:
    """Makes a visualization. A sample or a channel past the last one gives the last."""
    if all(offered.kind != choice.kind for offered in visualization_choices(array, image)):
        raise UsageError(f"A tensor of shape {array.shape} has no visualization of the kind '{choice.kind}'.")
    if choice.kind == "top":
        return _top_scores(array, choice)
    samples, channels, size = _split(array.shape, choice.channels_last)
    choice = replace(choice, sample=_within(choice.sample, samples))
    if choice.channel is not None:
        choice = replace(choice, channel=_within(choice.channel, channels))
    planes = _planes_of(array, choice.sample, choice.channels_last)
    visualization = Visualization(choice, samples, channels, size)
    first = choice.channel or 0
    if choice.kind == "channels":
        return replace(visualization, planes=_sampled(planes[first : first + _TILES], _MAX_TILE_SIDE))
    if choice.kind == "image":
        is_colour = channels in _COLOUR_CHANNELS and choice.channel is None
        is_bgr = image is not None and array is image.values and image.is_bgr
        return _with_pixels(visualization, planes[:3] if is_colour else planes[first : first + 1], is_bgr)
    assert image is not None
    if choice.channel is None and channels > 1:
        visualization = replace(visualization, planes=_largest_channels(planes), is_class_map=True)
    else:
        visualization = replace(visualization, planes=_sampled(planes[first : first + 1], _MAX_SIDE))
    input_samples = _split(image.values.shape, image.channels_last)[0]
    # Several maps in a row can belong to one input, as a batch's attention heads do.
    under = _planes_of(image.values, choice.sample * input_samples // samples, image.channels_last)
    return _with_pixels(replace(visualization, input_name=image.name), under[:3], image.is_bgr)


def _split(shape: tuple[int, ...], channels_last: bool) -> tuple[int, int, tuple[int, int]]:
    """A shape's number of samples, its number of channels, and its height and width."""
    if len(shape) == 2:
        return 1, 1, (shape[0], shape[1])
    first, second, third = shape[-3:]
    samples = math.prod(shape[:-3])
    if channels_last:
        return samples, third, (first, second)
    return samples, first, (second, third)


def _has_channels_last(shape: tuple[int, ...]) -> bool:
    if len(shape) < 3:
        return False
    first, second, third = shape[-3:]
    if first in _COLOUR_CHANNELS or second == third:
        return False
    return third in _COLOUR_CHANNELS or first == second


def _guess_channels_last(shape: tuple[int, ...], image: InputImage | None) -> bool:
    """Prefers the layout that gives the tensor the input's aspect ratio, and among two such the input's own."""
    if image is not None and len(shape) >= 3:
        for channels_last in (image.channels_last, not image.channels_last):
            if _has_same_aspect(_split(shape, channels_last)[2], image.size):
                return channels_last
    return _has_channels_last(shape)


def _has_same_aspect(size: tuple[int, int], other: tuple[int, int]) -> bool:
    """Whether one size is the other scaled, apart from the rounding of both sides."""
    height, width = size
    other_height, other_width = other
    return abs(height * other_width - width * other_height) < max(other) and min(size) > 1


def _within(index: int, count: int) -> int:
    return min(max(index, 0), count - 1)


def _planes_of(array: Array, sample: int, channels_last: bool) -> Array:
    """A view of one sample as channels, height and width."""
    if array.ndim == 2:
        return array[np.newaxis]
    one: Array = array[np.unravel_index(sample, array.shape[:-3])] if array.ndim > 3 else array
    return np.moveaxis(one, -1, 0) if channels_last else one


def _sampled(planes: Array, max_side: int) -> Array:
    """The planes in float32, at the middles of a regular grid if they are larger than `max_side`."""
    _, height, width = planes.shape
    scale = min(max_side / max(height, width), 1)
    picks = []
    for side in (height, width):
        count = max(round(side * scale), 1)
        picks.append(((np.arange(count) + 0.5) * side / count).astype(np.intp))
    rows, columns = picks
    with np.errstate(over="ignore"):
        return np.asarray(planes[:, rows[:, np.newaxis], columns].astype(np.float32))


def _largest_channels(planes: Array) -> Array:
    """One plane, with the number of each pixel's largest channel. It is NaN where any channel is."""
    best = _sampled(planes[:1], _MAX_SIDE)
    numbers = np.zeros_like(best)
    for number in range(1, len(planes)):
        plane = _sampled(planes[number : number + 1], _MAX_SIDE)
        numbers[plane > best] = number
        best = np.maximum(best, plane)
    numbers[np.isnan(best)] = np.nan
    return numbers


def _with_pixels(visualization: Visualization, planes: Array, is_bgr: bool) -> Visualization:
    """Adds one or three planes as RGB pixels. NaN and infinity are magenta."""
    values = np.moveaxis(_sampled(planes[::-1] if is_bgr else planes, _MAX_SIDE), 0, -1).astype(np.float64)
    is_finite = np.isfinite(values)
    low, high = _black_and_white(values[is_finite], planes.dtype == np.uint8)
    shares = (np.where(is_finite, values, low) - low) / (high - low)
    pixels = np.broadcast_to(np.rint(shares * 255), (*values.shape[:2], 3)).astype(np.uint8)
    pixels[~is_finite.all(axis=-1)] = (255, 0, 255)
    return replace(visualization, pixels=pixels, levels=(low, high))


def _black_and_white(finite: Array, is_bytes: bool) -> tuple[float, float]:
    """0 and 1, or 0 and 255, for values that look like pixels already. Others are stretched over their own range."""
    if not finite.size:
        return 0.0, 1.0
    low = float(finite.min())
    high = float(finite.max())
    if low >= 0 and 0.25 < high <= 1:
        return 0.0, 1.0
    if low >= 0 and high <= 255 and (is_bytes or high > 64):
        return 0.0, 255.0
    if low == high:
        return low, low + max(abs(low), 1)
    return low, high


def _scores_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape without its last axes of size 1, as a classifier that ends in a pool has."""
    while shape and shape[-1] == 1:
        shape = shape[:-1]
    return shape


def _top_scores(array: Array, choice: VisualizationChoice) -> Visualization:
    shape = _scores_shape(array.shape)
    rows = array.reshape(-1, shape[-1])
    choice = replace(choice, sample=_within(choice.sample, len(rows)))
    scores = rows[choice.sample].astype(np.float64)
    probabilities = None
    used_softmax = False
    if np.isfinite(scores.max()):
        used_softmax = not (scores.min() >= 0 and math.isclose(scores.sum(), 1, abs_tol=1e-2))
        probabilities = scores
        if used_softmax:
            weights = np.exp(scores - scores.max())
            probabilities = weights / weights.sum()
    top = tuple(
        TopScore(index, float(scores[index]), None if probabilities is None else float(probabilities[index]))
        for index in np.argsort(-scores, kind="stable")[:_TOP].tolist()
    )
    return Visualization(choice, len(rows), shape[-1], top=top, used_softmax=used_softmax)
