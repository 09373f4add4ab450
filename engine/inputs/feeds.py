"""Settles each input's shape and value from the user's options, and checks them against the model."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.summary import declared
from onnxscope.engine.graph.value_types import DeclaredValue, MapType, SequenceType, TensorType, is_container, type_text
from onnxscope.engine.graph.values import Array, DType, default_of, name_of, to_array
from onnxscope.engine.inputs.cache_sizes import with_cache_sizes
from onnxscope.engine.inputs.categories import with_known_categories
from onnxscope.engine.inputs.generated import default_size, generate, spans_the_past, total_length
from onnxscope.engine.inputs.language.spectrogram import feature_sizes
from onnxscope.engine.inputs.maps import conform_map, generate_map
from onnxscope.engine.inputs.sources import is_array_file, read_sources, unknown_input
from onnxscope.engine.limits import MEMORY
from onnxscope.engine.ops.common import Sizes, is_float
from onnxscope.engine.ops.program import Value
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.inputs import ChannelOrder, InputInfo, InputOptions, dynamic_axes, find_dimension
from onnxscope.engine.text.wording import format_shape

_log = logging.getLogger("onnxscope")


@dataclass(frozen=True)
class Feeds:
    """The values of a model's inputs for one run, with where each came from."""

    values: tuple[Value, ...]  # in the graph's order
    infos: tuple[InputInfo, ...]
    seed: int

    @property
    def generated(self) -> bool:
        return any(info.generated for info in self.infos)


def make_feeds(model: ir.Model, options: InputOptions, arrays: Mapping[str, Value] | None = None) -> Feeds:
    """Reads the inputs that are given, and generates the others.

    `arrays` are values in memory, which go before the options' sources.
    """
    inputs = {each.name: each for each in map(declared, model.graph.inputs)}
    given: dict[str, tuple[Value, str]] = read_sources(options, model)
    given |= {name: (array, "given") for name, array in (arrays or {}).items()}
    _check_names(inputs, options, given)
    given = {name: _fitted(inputs[name], *found) for name, found in given.items()}
    given = _defaults(model, options) | given

    shapes = _given_shapes(inputs, given, options)
    dims = _named_sizes(inputs, shapes, options.dims)
    # A cache's fixed sizes are as good as declared, so that nothing varies them. Only the user may say otherwise.
    inputs = {name_of(value): with_cache_sizes(value, dims) for value in model.graph.inputs}
    missing = [each for each in inputs.values() if each.name not in given and not isinstance(each.type, MapType)]
    assumed = _complete_shapes(model, missing, shapes, dims)

    values = []
    infos = []
    for value, (name, each) in zip(model.graph.inputs, inputs.items(), strict=True):
        array, origin = given[name] if name in given else _generate(value, shapes, options.seed)
        values.append(array)
        dtype = type_text(each.type) or ""
        generated = name not in given
        infos.append(InputInfo(name, dtype, shapes.get(name, ()), each.shape, generated, origin, assumed.get(name, ())))
    return Feeds(tuple(values), tuple(infos), options.seed)


def _defaults(model: ir.Model, options: InputOptions) -> dict[str, tuple[Value, str]]:
    """The inputs' default values, except where the options ask for another shape."""
    defaults: dict[str, tuple[Value, str]] = {}
    for value in model.graph.inputs:
        if (default := default_of(value)) is not None:
            array = to_array(default)
            if options.shapes.get(name_of(value), array.shape) == array.shape:
                defaults[name_of(value)] = array, "its default value"
    return defaults


def _generate(value: ir.Value, shapes: Mapping[str, Sizes], seed: int) -> tuple[Value, str]:
    wanted = declared(value)
    if isinstance(wanted.type, MapType):
        return generate_map(value, wanted.type, seed)
    array, origin = generate(value, _dtype(wanted), shapes, seed)
    return with_known_categories(value, array, shapes, seed) or (array, origin)


def _given_shapes(
    inputs: Mapping[str, DeclaredValue], given: Mapping[str, tuple[Value, str]], options: InputOptions
) -> dict[str, Sizes]:
    """The shapes that the user fixed, by a value or by an option."""
    shapes = {name: x.shape for name, (x, _) in given.items() if isinstance(x, np.ndarray)}
    for name, shape in options.shapes.items():
        _check_shape(inputs[name], shape)
        if shapes.setdefault(name, shape) != shape:
            raise UsageError(
                f"The value for '{name}' has the shape {format_shape(shapes[name])}, not {format_shape(shape)}."
            )
    for name, shape in shapes.items():
        if any(dim == 0 and size for dim, size in zip(inputs[name].shape or (), shape, strict=False)):
            _log.warning(
                "The input '%s' is declared %s and given %s, so 0 is taken as dynamic.",
                name,
                format_shape(inputs[name].shape),
                format_shape(shape),
            )
    return shapes


def _complete_shapes(
    model: ir.Model, missing: Sequence[DeclaredValue], shapes: dict[str, Sizes], dims: Mapping[str, int]
) -> dict[str, tuple[str, ...]]:
    """Enters the shapes of the inputs to generate into `shapes`, and returns the defaults that each took."""
    assumed: dict[str, tuple[str, ...]] = {}
    defaults = {dim: size for value in model.graph.inputs for dim, size in feature_sizes(value).items()}
    input_names = list(map(name_of, model.graph.inputs))
    size = 0
    # A decoder's mask comes last, because its length follows from the other inputs'.
    for each in sorted(missing, key=spans_the_past):
        name = each.name
        if name not in shapes:
            total = total_length(model, shapes) if spans_the_past(each) else None
            shapes[name], assumed[name] = _complete(each, dims, defaults, total, input_names)
        size += math.prod(max(dim, 1) for dim in shapes[name]) * _dtype(each).itemsize
        MEMORY.check(size, f"With '{name}' at {format_shape(shapes[name])}, the inputs would take", UsageError)
    return assumed


def check_feeds(model: ir.Model, feeds: Feeds) -> None:
    """Checks the feeds' shapes. A step may take fewer shapes than the original, for which they were made."""
    for value, given in zip(model.graph.inputs, feeds.values, strict=True):
        if isinstance(given, np.ndarray):
            _check_shape(declared(value), given.shape)


def shared_feeds(model: ir.Model, feeds: Feeds) -> Feeds | None:
    """Another model's feeds, paired by name or else in order. None if this model cannot take them."""
    names = [declared(value).name for value in model.graph.inputs]
    theirs = [info.name for info in feeds.infos]
    if len(names) != len(theirs) and not set(names) < set(theirs):
        return None
    places = [theirs.index(name) for name in names] if set(names) <= set(theirs) else range(len(names))
    arrays = {name: feeds.values[at] for name, at in zip(names, places, strict=True)}
    try:
        made = make_feeds(model, InputOptions(seed=feeds.seed), arrays)
    except UsageError:
        return None
    sources = (feeds.infos[at] for at in places)
    infos = (
        replace(own, generated=each.generated, source=each.source)
        for own, each in zip(made.infos, sources, strict=True)
    )
    return replace(made, infos=tuple(infos))


def at_other_shapes(model: ir.Model, feeds: Feeds) -> Feeds | None:
    """Generated inputs in which every dynamic dimension has another size. None if the model has none."""

    def other(size: int) -> int:
        # Sizes that are multiples of 32 stay so, as models with strides need.
        if size >= 96:
            return size - 32
        if size >= 32:
            return size + 32
        # An empty cache stays empty, and three channels stay three.
        return size if size in (0, 3) else size + 1

    shapes = {
        info.name: tuple(
            size if isinstance(dim, int) else other(size)
            for size, dim in zip(info.shape, info.declared_shape, strict=True)
        )
        for info in feeds.infos
        if info.declared_shape is not None and len(info.declared_shape) == len(info.shape)
    }
    return _at_shapes(model, feeds, shapes)


def at_size(model: ir.Model, feeds: Feeds, dimension: str, size: int) -> Feeds:
    """The feeds with one dimension, given by its name or as INPUT:AXIS, at another size."""
    names = dynamic_axes(feeds.infos)
    wanted = find_dimension(feeds.infos, dimension)
    shapes = {
        info.name: tuple(size if names.get((info.name, axis)) == wanted else old for axis, old in enumerate(info.shape))
        for info in feeds.infos
        if info.declared_shape is not None
    }
    # A decoder's mask goes on covering its past and its new tokens.
    before = total_length(model, {info.name: info.shape for info in feeds.infos})
    after = total_length(model, shapes)
    for mask in filter(spans_the_past, map(declared, model.graph.inputs)):
        length_name = names.get((mask.name, 1))
        if after and length_name not in (None, wanted) and shapes[mask.name][1] == before:
            shapes[mask.name] = shapes[mask.name][0], after
    return _at_shapes(model, feeds, shapes) or feeds


def _at_shapes(model: ir.Model, feeds: Feeds, shapes: Mapping[str, tuple[int, ...]]) -> Feeds | None:
    """The feeds, with those whose shape changes generated anew. None if no shape changes."""
    changed = {info.name for info in feeds.infos if shapes.get(info.name, info.shape) != info.shape}
    kept = {info.name: value for info, value in zip(feeds.infos, feeds.values, strict=True) if info.name not in changed}
    return make_feeds(model, InputOptions(shapes=shapes, seed=feeds.seed), kept) if changed else None


def conform(wanted: DeclaredValue, value: Value) -> Value:
    """The value in the input's type, where that loses nothing that matters."""
    if isinstance(wanted.type, MapType):
        return conform_map(wanted.name, wanted.type, value)
    if isinstance(wanted.type, SequenceType) and not is_container(wanted.type.item):
        if not isinstance(value, list | tuple):
            raise UsageError(f"The input '{wanted.name}' takes a sequence of tensors, not one.")
        return [conform(DeclaredValue(wanted.name, wanted.type.item), item) for item in value]
    if not isinstance(wanted.type, TensorType):
        return value
    array = np.asarray(value)
    dtype = _dtype(wanted)
    _check_shape(wanted, array.shape)
    if array.dtype == dtype:
        return array
    if dtype.kind == "O" and array.dtype.kind in "SUT":
        return np.asarray(np.strings.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else array, object)
    if (array.dtype.kind in "biuf" or is_float(array.dtype)) and dtype.kind != "O":
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
            if _is_faithful(converted, array):
                return converted
    raise UsageError(f"The input '{wanted.name}' takes {wanted.type}, and these {array.dtype} values do not fit that.")


def _is_faithful(converted: Array, array: Array) -> bool:
    """Whether a conversion kept the values. Floats may be rounded, but integers must come back as they were."""
    if is_float(converted.dtype) and is_float(array.dtype):
        return bool(np.all(np.isfinite(converted) == np.isfinite(array)))
    comes_back = np.all(converted.astype(array.dtype) == array)
    keeps_signs = np.all((converted < 0) == (array < 0))
    return bool(comes_back and keeps_signs)


def given_value(wanted: DeclaredValue, value: Value) -> Value:
    """A value from the user in its input's type and shape."""
    return conform(wanted, _shaped(wanted, value))


def _fitted(wanted: DeclaredValue, value: Value, origin: str) -> tuple[Value, str]:
    """A given value in its input's type and shape, and its origin with any conversion noted."""
    fitted = given_value(wanted, value)
    converted = is_array_file(origin) and isinstance(value, np.ndarray) and value.dtype != fitted.dtype
    return fitted, f"{origin}, converted from {value.dtype}" if converted else origin


def _dtype(wanted: DeclaredValue) -> DType:
    if wanted.dtype is None:
        raise UsageError(
            f"The input '{wanted.name}' is not a tensor, so it cannot be generated. "
            "Give a sequence as a .pb file, and anything else from Python."
        )
    return wanted.dtype


def _shaped(wanted: DeclaredValue, value: Value) -> Value:
    """Gives a lone number the rank of any input that can have just one element."""
    lone = isinstance(value, np.ndarray) and value.ndim == 0
    if lone and wanted.shape and all(dim == 1 or not isinstance(dim, int) for dim in wanted.shape):
        return value.reshape([1] * len(wanted.shape))
    return value


def _check_names(inputs: Mapping[str, DeclaredValue], options: InputOptions, given: Mapping[str, object]) -> None:
    """Checks that the options name real inputs and dimensions, and that their numbers make sense."""
    for name in (*given, *options.shapes):
        if name not in inputs:
            raise unknown_input(name, list(inputs))
    known = list(dict.fromkeys(dim for each in inputs.values() for dim in each.shape or () if isinstance(dim, str)))
    for name, size in options.dims.items():
        if name not in known:
            raise UsageError(
                f"No input has a dimension named '{name}'. The named ones are: {', '.join(known) or 'none'}. "
                "Set others with --shape."
            )
        if size < 0:
            raise UsageError(f"The dimension '{name}' cannot be {size}.")
    if any(size < 0 for shape in options.shapes.values() for size in shape):
        raise UsageError("A shape cannot have a size below 0.")
    if options.channel_order not in get_args(ChannelOrder):
        raise UsageError(f"The channel order is rgb or bgr, not '{options.channel_order}'.")
    if options.seed < 0:
        raise UsageError("The seed cannot be negative.")


def _check_shape(wanted: DeclaredValue, shape: Sizes) -> None:
    if wanted.shape is None:
        return
    pairs = zip(wanted.shape, shape, strict=False)
    # Some exporters write 0 for a dynamic size.
    if len(wanted.shape) != len(shape) or any(isinstance(dim, int) and dim not in (0, size) for dim, size in pairs):
        raise UsageError(f"The input '{wanted.name}' takes {format_shape(wanted.shape)}, not {format_shape(shape)}.")


def _named_sizes(
    inputs: Mapping[str, DeclaredValue], shapes: Mapping[str, Sizes], dims: Mapping[str, int]
) -> dict[str, int]:
    """The sizes of named dimensions: those in `dims`, and those that the known shapes imply."""
    sizes = dict(dims)
    for name, shape in shapes.items():
        for dim, size in zip(inputs[name].shape or (), shape, strict=False):
            if isinstance(dim, str) and sizes.setdefault(dim, size) != size and dim in dims:
                raise UsageError(f"The dimension '{dim}' is set to {dims[dim]}, but is {size} in the input '{name}'.")
    return sizes


def _complete(
    wanted: DeclaredValue,
    dims: Mapping[str, int],
    defaults: dict[str, int],
    total: int | None,
    input_names: Sequence[str],
) -> tuple[Sizes, tuple[str, ...]]:
    """The input's shape, and the defaults that it took. A named dimension gets one default for all inputs."""
    if wanted.shape is None:
        raise UsageError(
            f"The input '{wanted.name}' has no declared shape. Give one with --shape {wanted.name}=1x3x224x224."
        )
    sizes = []
    assumed = []
    for axis, dim in enumerate(wanted.shape):
        size = dim if isinstance(dim, int) else dims.get(dim or "")
        if size is None:
            size = total if total and axis else default_size(wanted, axis, input_names)
            if isinstance(dim, str):
                size = defaults.setdefault(dim, size)
            label = dim or f"axis {axis}"
            assumed.append(f"{label}={size}")
        sizes.append(size)
    return tuple(sizes), tuple(assumed)
