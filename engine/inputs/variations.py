"""Other inputs for verification: realistic extremes, and guesses at what makes a model take another branch."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.summary import declared
from onnxscope.engine.graph.values import Array, is_op
from onnxscope.engine.inputs.feeds import Feeds, at_size, make_feeds
from onnxscope.engine.inputs.generated import readers, rows_picked, spans_the_past, total_length
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.inputs import InputInfo, InputOptions, dynamic_axes

# Language models reach such positions, and float16 cannot count that far.
_LATE_POSITIONS = (4095, 1023, 255)
_LAST_TIMESTEP = 999.0
_CACHED_TOKENS = 8
# An input of so few elements is a flag, a count or a choice.
_MAX_CONTROL_ELEMENTS = 4


@dataclass(frozen=True)
class Variation:
    description: str
    feeds: Feeds


def extreme_inputs(model: ir.Model, feeds: Feeds) -> Iterator[Variation]:
    """Inputs at the far end of what such models really get. Each is milder than the last, for a model that refuses."""
    cached = _with_filled_cache(model, feeds)
    starts = [(["a filled KV cache"], cached)] if cached else []
    starts.append(([], feeds))
    tried = []
    for words, start in starts:
        for position in (*_LATE_POSITIONS, None):
            changes = dict(_extreme_values(model, start, position))
            described = [*words, *dict.fromkeys(text for _, text in changes.values())]
            if described and described not in tried:
                tried.append(described)
                arrays = {name: array for name, (array, _) in changes.items()}
                yield Variation(" and ".join(described), _with_values(start, arrays))


def _with_filled_cache(model: ir.Model, feeds: Feeds) -> Feeds | None:
    """The inputs of a later step of decoding, where these are of the first. None for any other model."""
    dynamic = dynamic_axes(feeds.infos)
    shapes = {
        info.name: tuple(
            _CACHED_TOKENS if size == 0 and (info.name, axis) in dynamic else size
            for axis, size in enumerate(info.shape)
        )
        for info in feeds.infos
    }
    if all(shapes[info.name] == info.shape for info in feeds.infos):
        return None
    # The mask must cover the cache too, and a flag may say whether there is one.
    masks = {each.name for each in map(declared, model.graph.inputs) if spans_the_past(each)}
    for name in masks:
        shapes[name] = (shapes[name][0], total_length(model, shapes) or shapes[name][1])
    kept = {
        info.name: value
        for info, value in zip(feeds.infos, feeds.values, strict=True)
        if shapes[info.name] == info.shape and "use_cache" not in info.name.lower()
    }
    wanted = {name: shape for name, shape in shapes.items() if name not in kept}
    try:
        return make_feeds(model, InputOptions(shapes=wanted, seed=feeds.seed), kept)
    except UsageError:
        return None


def _extreme_values(model: ir.Model, feeds: Feeds, position: int | None) -> Iterator[tuple[str, tuple[Array, str]]]:
    """For each input that has a known extreme: its name, that value, and a few words on it."""
    shapes = {info.name: info.shape for info in feeds.infos}
    for value, info, array in zip(model.graph.inputs, feeds.infos, feeds.values, strict=True):
        if not isinstance(array, np.ndarray) or not array.size:
            continue
        name = info.name.lower()
        is_wide_integer = array.dtype.kind in "iu" and array.itemsize >= 2
        if "mask" in name:
            if info.generated and array.ndim == 2 and array.shape[1] >= 4 and array.all():
                yield info.name, (_padded(array), "a padded mask")
        elif is_wide_integer and position and _counts_positions(value, info):
            last = min((position, *(rows - 1 for rows in rows_picked(value, shapes))))
            if last > array.max():
                yield info.name, (np.asarray(array + (last - array.max())), f"positions up to {last:,}")
        elif info.generated and array.dtype == np.uint8 and array.max() < 128 and not any(rows_picked(value, shapes)):
            yield info.name, (np.asarray(array * 2 + 1), "bytes up to 255")
        elif info.generated and array.dtype.kind == "f" and re.fullmatch(r"time_?steps?", name) and position:
            yield info.name, (np.full_like(array, _LAST_TIMESTEP), "a late timestep")


def _counts_positions(value: ir.Value, info: InputInfo) -> bool:
    """Whether an integer input may be large: by its name, or because its numbers become floats."""
    name = info.name.lower()
    if re.search(r"position|(^|_)pos(_|$)|time_?step|offset", name):
        return True
    if not info.generated or re.search(r"type_id|segment|len|size|shape|rate|^sr$", name):
        return False
    casts = (node for node, _ in readers(value) if is_op(node, "Cast"))
    return any(ir.DataType(node.attributes.get_int("to", 0)).is_floating_point() for node in casts)


def _padded(mask: Array) -> Array:
    """The mask of a batch whose last sample is a quarter shorter."""
    padded = mask.copy()
    padded[-1, -(mask.shape[1] // 4) :] = 0
    return padded


def negated_flags(feeds: Feeds, names: Collection[str]) -> Iterator[Variation]:
    """The feeds with each of the named boolean inputs negated, one at a time."""
    for info, array in zip(feeds.infos, feeds.values, strict=True):
        if info.name in names and isinstance(array, np.ndarray) and array.size and array.dtype.kind == "b":
            yield Variation(f"{info.name} negated", _with_values(feeds, {info.name: np.asarray(~array)}))


def branch_seeking_inputs(model: ir.Model, feeds: Feeds, names: Collection[str]) -> Iterator[Variation]:
    """Changes of the named inputs, one at a time, of the kinds that conditions test: flags, counts, sizes and signs."""
    inputs = [
        (info, array)
        for info, array in zip(feeds.infos, feeds.values, strict=True)
        if info.name in names and isinstance(array, np.ndarray) and array.size
    ]
    yield from negated_flags(feeds, names)
    for info, array in inputs:
        if array.dtype.kind in "iu" and array.size <= _MAX_CONTROL_ELEMENTS:
            for number in (number for number in (0, 1, 2) if (array != number).any()):
                yield Variation(f"{info.name}={number}", _with_values(feeds, {info.name: np.full_like(array, number)}))
    sizes = {info.name: info.shape for info in feeds.infos}
    dimensions = {
        dimension: None
        for (name, axis), dimension in dynamic_axes(feeds.infos).items()
        if name in names and sizes[name][axis : axis + 1] not in ((), (1,))
    }
    for dimension in dimensions:
        with suppress(UsageError):
            yield Variation(f"{dimension}=1", at_size(model, feeds, dimension, 1))
    for info, array in inputs:
        if array.dtype.kind == "f":
            signs = {"positive": np.abs(array), "negative": -np.abs(array), "zero": np.zeros_like(array)}
            for word, changed in signs.items():
                yield Variation(f"{info.name} all {word}", _with_values(feeds, {info.name: np.asarray(changed)}))


def _with_values(feeds: Feeds, arrays: Mapping[str, Array]) -> Feeds:
    """The feeds with some values replaced by others of the same type and shape."""
    values = tuple(arrays.get(info.name, value) for info, value in zip(feeds.infos, feeds.values, strict=True))
    infos = tuple(replace(info, generated=True) if info.name in arrays else info for info in feeds.infos)
    return Feeds(values, infos, feeds.seed)
