"""How the engine holds a map, or the sequence of maps that a classifier's ZipMap makes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxscope.engine.graph.values import Array


@dataclass(frozen=True)
class MapValue:
    """A map as two tensors, with its keys in ascending order, as ONNX Runtime has them.

    A sequence of maps has the same keys in each, and a row of `values` for each.
    """

    keys: Any
    values: Any

    @property
    def is_sequence(self) -> bool:
        return len(self.values.shape) > 1


def sorted_map(keys: Array, values: Array) -> MapValue:
    """The map from the keys to the last axis of the values. Of two equal keys, the later counts."""
    last_places = {key: place for place, key in enumerate(keys.tolist())}
    order = [last_places[key] for key in sorted(last_places)]
    return MapValue(keys[order], values[..., order])


def as_dicts(value: Any) -> Any:
    """A map as a dict and a sequence of maps as a list of them, as ONNX Runtime has them. Other values stay."""
    if not isinstance(value, MapValue):
        return value
    keys = value.keys.tolist()
    if value.is_sequence:
        return [dict(zip(keys, row, strict=True)) for row in value.values.tolist()]
    return dict(zip(keys, value.values.tolist(), strict=True))


def from_dicts(value: Any) -> Any:
    """Undoes `as_dicts`. Floats become float32, the only kind that an operator puts into a map."""
    if isinstance(value, Mapping):
        return sorted_map(_as_array(list(value)), _as_array(list(value.values())))
    if not isinstance(value, list) or not value or not all(isinstance(item, Mapping) for item in value):
        return value
    keys = list(value[0])
    if any(item.keys() != value[0].keys() for item in value):
        return [from_dicts(item) for item in value]
    return sorted_map(_as_array(keys), _as_array([[item[key] for key in keys] for item in value]))


def _as_array(items: Sequence[Any]) -> Array:
    array = np.array(items)
    if array.dtype.kind == "U":
        return np.array(items, object)
    return array.astype(np.float32) if array.dtype.kind == "f" else array
