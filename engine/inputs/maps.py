"""Values for an input that is a map, as a model that starts with DictVectorizer or CastMap takes."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.value_types import MapType, tensor_dtype
from onnxscope.engine.graph.values import Array, DType, attribute_values, name_of
from onnxscope.engine.inputs.array_files import read_text
from onnxscope.engine.inputs.json_files import without_repeated_keys
from onnxscope.engine.ops.maps import MapValue, sorted_map
from onnxscope.engine.records.errors import UsageError


def read_map(name: str, wanted: MapType, text: str) -> MapValue:
    """The map in a JSON object, which is written out or is in the file of this name."""
    content = text if text.lstrip().startswith("{") else read_text(Path(text).expanduser())
    try:
        items = json.loads(content, object_pairs_hook=without_repeated_keys)
        if isinstance(items, dict) and wanted.key != ir.DataType.STRING:
            items = {int(key): value for key, value in items.items()}
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The input '{name}' takes a {wanted} as a JSON object, but: {error}.") from error
    return conform_map(name, wanted, items)


def conform_map(name: str, wanted: MapType, given: object) -> MapValue:
    """A dict as a map of the input's type."""
    if isinstance(given, MapValue):
        given = dict(zip(given.keys.tolist(), given.values.tolist(), strict=True))
    if not isinstance(given, Mapping):
        raise UsageError(f"The input '{name}' takes a {wanted}. Give it as a JSON object, or from Python as a dict.")
    keys = _typed(list(given), wanted.key.numpy())
    values = _typed(list(given.values()), _value_dtype(name, wanted))
    if keys is None or values is None:
        raise UsageError(f"The input '{name}' takes a {wanted}, and these keys or values do not fit that.")
    return sorted_map(keys, values)


def _value_dtype(name: str, wanted: MapType) -> DType:
    dtype = tensor_dtype(wanted.item)
    if dtype is None:
        raise UsageError(f"The input '{name}' is a {wanted}, and only a map of numbers or strings can be fed.")
    return dtype


def _typed(items: list[object], dtype: DType) -> Array | None:
    """The items as a vector of this type, or None if they are of another kind."""
    integers = (int, np.integer)
    allowed = {"O": (str,), "f": (*integers, float, np.floating)}.get(dtype.kind, integers)
    if not all(isinstance(item, allowed) for item in items):
        return None
    try:
        return np.array(items, dtype)
    except OverflowError:
        return None


def generate_map(value: ir.Value, wanted: MapType, seed: int) -> tuple[MapValue, str]:
    """Makes up a map with the keys that its readers look for, and says in a few words what it is."""
    known: list[object] = []
    for node in value.consumers():
        given = attribute_values(node)
        known.extend(given.get("string_vocabulary") or given.get("int64_vocabulary") or range(given.get("max_map", 1)))
    keys = np.array(list(map(str, known)) if wanted.key == ir.DataType.STRING else known, wanted.key.numpy())
    dtype = _value_dtype(name_of(value), wanted)
    random = np.random.default_rng(seed)
    if dtype.kind == "f":
        return sorted_map(keys, random.standard_normal(len(keys)).astype(dtype)), "standard normal, for each known key"
    digits = random.integers(0, 10, len(keys))
    values = np.array(list(map(str, digits)), object) if dtype.kind == "O" else digits.astype(dtype)
    return sorted_map(keys, values), "a digit for each known key"
