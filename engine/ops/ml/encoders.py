"""Turns categories into numbers and back, and maps into tensors and back."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.common import InvalidNodeError
from onnxscope.engine.ops.context import Context
from onnxscope.engine.ops.maps import MapValue, sorted_map
from onnxscope.engine.ops.ml.common import as_rows, labels_of, ml_op, prepared
from onnxscope.engine.ops.operators import Trait, no_flops
from onnxscope.engine.ops.program import Value
from onnxscope.engine.records.operators import Kind

_LIST_TYPES = {"strings": object, "int64s": np.int64, "floats": np.float32}
_TABLE_ATTRIBUTES = frozenset(f"{side}_{form}" for side in ("keys", "values") for form in (*_LIST_TYPES, "tensor"))
_ABSENT = -1
_FIRST_OPSET_WITH_NAN_KEYS = 4
# No NaN equals another, so this key stands for them all.
_NAN = object()


def _key(item: Hashable) -> Hashable:
    return item if item == item else _NAN


def _places_by_key(keys: Array) -> dict[Hashable, int]:
    """Each key's place. Of two equal keys, the later counts."""
    return {_key(key): place for place, key in enumerate(keys.tolist())}


def _look_up(x: Array, places: Mapping[Hashable, int]) -> Array:
    """The place of each element among the keys, or _ABSENT."""
    found = [places.get(_key(item), _ABSENT) for item in x.ravel().tolist()]
    return np.array(found, np.intp).reshape(x.shape)


def _translated(x: Array, context: Context, keys: Array, values: Array, default: object) -> Array:
    """The value of each element's key, or the default."""
    if len(keys) != len(values):
        raise InvalidNodeError("it must have as many values as keys")
    if (x.dtype == object) != (keys.dtype == object):
        raise InvalidNodeError("its keys are of another type")
    places = prepared(context, lambda: _places_by_key(keys))
    with_default = np.concatenate([values, np.array([default], values.dtype)])
    return np.asarray(with_default[_look_up(x, places)], values.dtype)


@ml_op("CategoryMapper", kind=Kind.INDEXING, cost=no_flops, traits=Trait.DATA_MOVEMENT)
def category_mapper(
    x: Array,
    *,
    context: Context,
    cats_strings: Sequence[str] = (),
    cats_int64s: Sequence[int] = (),
    default_string: str = "_Unused",
    default_int64: int = -1,
) -> Array:
    strings = np.array(cats_strings, object)
    integers = np.array(cats_int64s, np.int64)
    if x.dtype == object:
        return _translated(x, context, strings, integers, default_int64)
    return _translated(x, context, integers, strings, default_string)


@ml_op("LabelEncoder", kind=Kind.INDEXING, cost=no_flops, traits=Trait.DATA_MOVEMENT)
def label_encoder_1(
    x: Array,
    *,
    context: Context,
    classes_strings: Sequence[str] = (),
    default_string: str = "_Unused",
    default_int64: int = -1,
) -> Array:
    return category_mapper(
        x,
        context=context,
        cats_strings=classes_strings,
        cats_int64s=range(len(classes_strings)),
        default_string=default_string,
        default_int64=default_int64,
    )


@ml_op("LabelEncoder", kind=Kind.INDEXING, cost=no_flops, traits=Trait.DATA_MOVEMENT, since=2, also=_TABLE_ATTRIBUTES)
def label_encoder(
    x: Array,
    *,
    context: Context,
    default_string: str = "_Unused",
    default_int64: int = -1,
    default_float: float = -0.0,
    default_tensor: Array | None = None,
    **table: Any,
) -> Array:
    keys = encoder_column(table, "keys")
    values = encoder_column(table, "values")
    if keys is None or values is None:
        raise InvalidNodeError("it must list keys and values")
    defaults = {"O": default_string, "i": default_int64}
    default = defaults.get(values.dtype.kind, default_float) if default_tensor is None else default_tensor.item()
    if context.call.version < _FIRST_OPSET_WITH_NAN_KEYS and keys.dtype.kind == "f" and len(keys) == len(values):
        values = values[~np.isnan(keys)]
        keys = keys[~np.isnan(keys)]
    # Reversed, since of two equal keys ONNX Runtime takes the first here.
    return _translated(x, context, keys[::-1], values[::-1], default)


def encoder_column(attributes: Mapping[str, Any], prefix: str) -> Array | None:
    """An encoder's keys, values or categories, from whichever attribute with this prefix holds them."""
    for suffix, dtype in _LIST_TYPES.items():
        if items := attributes.get(f"{prefix}_{suffix}"):
            return np.array(items, dtype)
    tensor = attributes.get(f"{prefix}_tensor")
    return None if tensor is None else np.ravel(tensor)


@ml_op("OneHotEncoder", kind=Kind.INDEXING, cost=no_flops, traits=Trait.DATA_MOVEMENT)
def one_hot_encoder(
    x: Array, *, context: Context, cats_strings: Sequence[str] = (), cats_int64s: Sequence[int] = (), zeros: int = 1
) -> Array:
    categories = labels_of(cats_strings, cats_int64s)
    items = x if x.dtype == object else x.astype(np.int64)
    places = _look_up(items, prepared(context, lambda: _places_by_key(categories)))
    unknown = items[places == _ABSENT].tolist()
    if unknown and not zeros:
        raise InvalidNodeError(f"{unknown[0]!r} is not one of its categories")
    return np.asarray(places[..., None] == np.arange(len(categories)), np.float32)


@ml_op("ZipMap", kind=Kind.OTHER, cost=no_flops, traits=Trait.DATA_MOVEMENT)
def zip_map(x: Array, *, classlabels_strings: Sequence[str] = (), classlabels_int64s: Sequence[int] = ()) -> Value:
    labels = labels_of(classlabels_strings, classlabels_int64s)
    rows = as_rows(x)
    if rows.shape[1] != len(labels):
        raise InvalidNodeError(f"it has {len(labels)} labels")
    return sorted_map(labels, rows) if len(rows) else []


def _require_map(x: Value) -> None:
    if not isinstance(x, MapValue) or x.is_sequence:
        raise InvalidNodeError("it takes one map")


@ml_op("DictVectorizer", kind=Kind.OTHER, cost=no_flops, traits=Trait.DATA_MOVEMENT)
def dict_vectorizer(
    x: MapValue, *, string_vocabulary: Sequence[str] = (), int64_vocabulary: Sequence[int] = ()
) -> Array:
    _require_map(x)
    places = _look_up(labels_of(string_vocabulary, int64_vocabulary), _places_by_key(x.keys))
    default = np.array(["" if x.values.dtype == object else 0], x.values.dtype)
    return np.concatenate([x.values, default])[places][None]


@ml_op("CastMap", kind=Kind.OTHER, cost=no_flops, traits=Trait.DATA_MOVEMENT)
def cast_map(x: MapValue, *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1) -> Array:
    _require_map(x)
    is_text = x.values.dtype == object
    match cast_to:
        case "TO_FLOAT":
            values = x.values.astype(np.float32)
        case "TO_INT64":
            # A text such as "2.5" gives 2.
            values = np.array(
                [int(float(item)) if is_text and "." in item else int(item) for item in x.values], np.int64
            )
        case "TO_STRING":
            values = x.values if is_text else np.array([f"{item:f}" for item in x.values.tolist()], object)
        case _:
            raise InvalidNodeError(f"it cannot cast '{cast_to}'")
    if map_form == "DENSE":
        return np.asarray(values[None])
    if (x.keys < 0).any():
        raise InvalidNodeError("the keys of a sparse map cannot be negative")
    row = np.full((1, max_map), "0.f" if cast_to == "TO_STRING" else 0, values.dtype)
    fits = x.keys < max_map
    row[0, x.keys[fits]] = values[fits]
    return row
