"""Sizes and values for inputs that the user did not give, chosen to suit how the model uses them."""

import re
import zlib
from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import Array, DType, constant_of, is_op, name_of
from onnxscope.engine.ops.common import Sizes, is_float
from onnxscope.engine.records.graph import TensorInfo

_KEEPS_VALUES = (
    "Cast",
    "Concat",
    "Expand",
    "Flatten",
    "Identity",
    "Reshape",
    "Slice",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
)
_IMAGE_SIDE, _VOLUME_SIDE, _SEQUENCE_LENGTH = 224, 32, 128


def default_size(wanted: TensorInfo, axis: int) -> int:
    """For a dynamic dimension, from its name or else from its place."""
    shape = wanted.shape or ()
    label = str(shape[axis] or "").lower()
    if "batch" in label:
        return 1
    if "past" in label and "+" not in label:
        return 0
    if re.search(r"seq|len|token|time|frame", label):
        return _SEQUENCE_LENGTH
    if "channel" in label:
        return 3
    if axis == 0:
        return 1
    if len(shape) < 4:
        return _SEQUENCE_LENGTH
    channels_last = isinstance(shape[-1], int) and shape[-1] <= 4
    return 3 if axis == 1 and not channels_last else _IMAGE_SIDE if len(shape) == 4 else _VOLUME_SIDE


def generate(value: ir.Value, dtype: DType, shapes: Mapping[str, Sizes], seed: int) -> tuple[Array, str]:
    """The values, and a few words on them."""
    name, shape = name_of(value).lower(), shapes[name_of(value)]
    random = np.random.default_rng([seed, zlib.crc32(name.encode())])
    if dtype.kind == "O":
        return np.full(shape, "text", object), "the word 'text'"
    if "mask" in name or dtype.kind == "b":
        return np.ones(shape, dtype), "ones"
    if is_float(dtype):
        if len(shape) <= 1 and np.prod(shape) <= 4:
            # Short vectors are mostly scales and temperatures, which must be positive.
            return np.asarray(random.uniform(0.5, 1, shape)).astype(dtype), "uniform from 0.5 to 1"
        return random.standard_normal(shape, np.float32).astype(dtype), "standard normal"
    if re.search(r"type_id|segment", name):
        return np.zeros(shape, dtype), "zeros"
    if "position" in name and shape:
        return np.broadcast_to(np.arange(shape[-1]), shape).astype(dtype), "counting up"
    lengths = [other[1] for other in shapes.values() if len(other) > 1]
    if re.search(r"length|(^|_)lens?$", name) and len(shape) <= 1 and lengths:
        return np.full(shape, lengths[0], dtype), f"the length {lengths[0]}"
    limit = _table_size(value) or (128 if dtype.itemsize == 1 else 2)
    return np.asarray(random.integers(0, limit, shape)).astype(dtype), f"integers below {limit}"


def _table_size(indices: ir.Value) -> int | None:
    """The rows of the smallest weight that these values pick from."""
    sizes, pending, seen = [], [indices], set()
    while pending:
        for node, position in pending.pop().uses():
            if is_op(node, "Gather") and position == 1 and (table := constant_of(node.inputs[0])) is not None:
                sizes.append(table.shape[node.attributes.get_int("axis", 0)])
            elif is_op(node, *_KEEPS_VALUES) and position == 0 and node not in seen:
                seen.add(node)
                pending.append(node.outputs[0])
    return min(sizes, default=None)
