"""Reads values from JSON: an array, an object by input name, or a list of such objects with one for each row."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from onnxscope.engine.graph.value_types import DeclaredValue, SequenceType
from onnxscope.engine.graph.values import Array
from onnxscope.engine.inputs.array_files import read_text
from onnxscope.engine.inputs.layouts import arranged, wanted_shape
from onnxscope.engine.ops.program import Value
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.inputs import InputOptions


def read_json(path: Path) -> dict[str, Any]:
    """The file's values by name, as JSON has them. A lone array is listed under ""."""
    try:
        content = json.loads(read_text(path), object_pairs_hook=without_repeated_keys)
    except json.JSONDecodeError as error:
        raise UsageError(f"{path}, line {error.lineno}, column {error.colno}, is not JSON: {error.msg}.") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} cannot be read as JSON: {str(error)[:200]}.") from error
    if content == {}:
        raise UsageError(f"{path} holds no values.")
    if isinstance(content, dict):
        return content
    if isinstance(content, list) and content and all(isinstance(row, dict) and row for row in content):
        if any(row.keys() != content[0].keys() for row in content):
            raise UsageError(f"{path} is a list of objects that do not all have the same keys.")
        return {name: [row[name] for row in content] for name in content[0]}
    return {"": content}


def json_value(path: Path, content: Any, wanted: DeclaredValue, options: InputOptions) -> Value:
    """One of the file's values, as the tensor or the sequence of tensors that the input takes."""
    if isinstance(wanted.type, SequenceType) and isinstance(content, list):
        item = DeclaredValue(wanted.name, wanted.type.item)
        return [_tensor(path, each, item) for each in content]
    return arranged(_tensor(path, content, wanted), wanted_shape(wanted, options))


def _tensor(path: Path, content: Any, wanted: DeclaredValue) -> Array:
    problem = f"{path}: the value for '{wanted.name}'"
    try:
        items = np.array(content, object)
    except ValueError as error:
        raise UsageError(f"{problem} has lists of different lengths.") from error
    for item in items.reshape(-1):
        if isinstance(item, list):
            raise UsageError(f"{problem} has lists of different lengths.")
        if not isinstance(item, str if wanted.is_string else int | float):
            kind = "a string" if wanted.is_string else "a number"
            raise UsageError(f"{problem} holds {json.dumps(item)[:60]}, which is not {kind}.")
    if wanted.is_string:
        return items
    try:
        numbers = np.array(content, np.float64 if wanted.holds_floats else None)
    except OverflowError as error:
        raise UsageError(f"{problem} holds a number that is too large.") from error
    return numbers


def without_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON object's pairs as a dict. It refuses a repeated key, of which `json` would silently keep the last."""
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"the key '{key}' is given {count} times")
    return dict(pairs)
