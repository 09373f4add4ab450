"""Sizes and values for inputs that the user did not give, chosen to suit how the model uses them."""

import re
import zlib
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.value_types import DeclaredValue
from onnxscope.engine.graph.values import Array, DType, declared_shape, is_op, name_of, stored_tensor
from onnxscope.engine.inputs.cache_sizes import window_of
from onnxscope.engine.ops.common import Sizes, is_float
from onnxscope.engine.ops.operators import Trait, operator_of

_IMAGE_SIDE = 224
_VOLUME_SIDE = 32
_SEQUENCE_LENGTH = 128
_SAMPLE_RATE = 16_000


def default_size(wanted: DeclaredValue, axis: int, input_names: Iterable[str]) -> int:
    """The default for a dynamic dimension, from its name, or else from its place and the model's other inputs."""
    shape = wanted.shape or ()
    label = str(shape[axis] or "").lower()
    if "batch" in label:
        return 1
    if "past" in label and "+" not in label:
        return 0
    if axis and axis == len(shape) - 1 and _is_raw_audio(wanted, input_names):
        return _SAMPLE_RATE
    if re.search(r"seq|len|token|time|frame", label):
        return _SEQUENCE_LENGTH
    if "channel" in label:
        return 3
    if axis == 0 or (axis == 1 and _is_recurrent_state(wanted)):
        return 1
    if _is_past(wanted.name) and axis == len(shape) - 2:
        return 0
    if len(shape) < 4:
        return _SEQUENCE_LENGTH
    channels_last = isinstance(shape[-1], int) and shape[-1] <= 4
    if axis == 1 and not channels_last:
        return 3
    return _IMAGE_SIDE if len(shape) == 4 else _VOLUME_SIDE


def _is_raw_audio(wanted: DeclaredValue, input_names: Iterable[str]) -> bool:
    """Whether the input is named like a waveform, or is a batch of rows beside a sample rate."""
    if re.fullmatch(r"input_values|audio|wav(eform)?", wanted.name.lower()):
        return True
    return len(wanted.shape or ()) == 2 and any(map(_is_sample_rate, input_names))


def _is_sample_rate(name: str) -> bool:
    return bool(re.fullmatch(r"sr|sampl(e|ing)_?rate", name.lower()))


def _is_recurrent_state(wanted: DeclaredValue) -> bool:
    """Whether the input is an RNN's state, which is laid out as layers × batch × features."""
    shape = wanted.shape or ()
    has_layout = len(shape) == 3 and isinstance(shape[0], int) and isinstance(shape[2], int)
    return has_layout and bool(re.fullmatch(r"(initial_)?(state|[hc])_?(\d*|in)", wanted.name.lower()))


def _is_past(name: str) -> bool:
    """Whether the input is part of a decoder's KV cache: its own earlier keys or values."""
    return bool(re.match(r"past(?!.*(encoder|cross)).*(key|val)", name.lower()))


def spans_the_past(wanted: DeclaredValue) -> bool:
    """Whether the input is an attention mask, which in a decoder covers the KV cache and the new tokens."""
    return wanted.name.lower() in ("attention_mask", "decoder_attention_mask") and len(wanted.shape or ()) == 2


def total_length(model: ir.Model, shapes: Mapping[str, Sizes]) -> int | None:
    """The length of a decoder's past and its new tokens together. None for a model that takes no past."""
    pasts = [name for name, shape in shapes.items() if _is_past(name) and len(shape) > 2]
    # The length of a cache that holds only a window says nothing about the text's.
    windowed = {name_of(value) for value in model.graph.inputs if window_of(value)}
    past = next((shapes[name][-2] for name in pasts if name not in windowed), 0)
    tokens = [shape[1] for name, shape in shapes.items() if re.search("input_ids|embeds", name) and len(shape) > 1]
    return past + tokens[-1] if pasts and tokens else None


def generate(value: ir.Value, dtype: DType, shapes: Mapping[str, Sizes], seed: int) -> tuple[Array, str]:
    """Makes up an input's values, and says in a few words what they are."""
    name = name_of(value).lower()
    shape = shapes[name_of(value)]
    random = np.random.default_rng([seed, zlib.crc32(name.encode())])
    if dtype.kind == "O":
        return np.full(shape, "text", object), "the word 'text'"
    if "use_cache" in name and any(0 in other for other in shapes.values()):
        return np.zeros(shape, dtype), "false, as the cache is empty"
    if "mask" in name or dtype.kind == "b":
        return np.ones(shape, dtype), "ones"
    if is_float(dtype):
        if len(shape) <= 1 and np.prod(shape) <= 4:
            # Short vectors are mostly scales and temperatures, which must be positive.
            return np.asarray(random.uniform(0.5, 1, shape)).astype(dtype), "uniform from 0.5 to 1"
        return random.standard_normal(shape, np.float32).astype(dtype), "standard normal"
    if re.search(r"type_id|segment", name):
        return np.zeros(shape, dtype), "zeros"
    rows = min(rows_picked(value, shapes), default=0)
    if "position" in name and shape:
        period = rows or shape[-1] or 1
        return np.broadcast_to(np.arange(shape[-1]) % period, shape).astype(dtype), "counting up"
    if len(shape) <= 1 and not rows and (length := _length_for(value, shapes)) is not None:
        return np.full(shape, length, dtype), f"the length {length}"
    if _is_sample_rate(name):
        return np.full(shape, _SAMPLE_RATE, dtype), f"{_SAMPLE_RATE:,} Hz"
    default_limit = 128 if dtype.itemsize == 1 else 2
    limit = min(rows, 2 ** (8 * dtype.itemsize - 1)) or default_limit
    return np.asarray(random.integers(0, limit, shape)).astype(dtype), f"integers below {limit}"


def readers(value: ir.Value) -> Iterator[tuple[ir.Node, int]]:
    """The nodes that get these very values, each with the place of that input."""
    pending = [value]
    seen = set()
    while pending:
        for node, position in pending.pop().uses():
            yield node, position
            keeps_values = operator_of(node).has(Trait.COPIES_VALUES) or is_op(node, "Cast")
            if keeps_values and _is_data_input(node, position) and node not in seen:
                seen.add(node)
                pending.extend(node.outputs)


def _is_data_input(node: ir.Node, position: int) -> bool:
    """Whether a node that copies values takes them from this input."""
    if is_op(node, "Where"):
        return position > 0
    return position == 0 or is_op(node, "Concat")


def _known_shape(value: ir.Value | None, shapes: Mapping[str, Sizes]) -> Sizes:
    """The shape of an input or a weight, also a quantized one. Empty for any other value."""
    while value is not None and (node := value.producer()) and is_op(node, "Cast", "DequantizeLinear", "Identity"):
        value = node.inputs[0]
    tensor = None if value is None else stored_tensor(value)
    return shapes.get(name_of(value), ()) if tensor is None else tuple(tensor.shape.numpy())


def rows_picked(indices: ir.Value, shapes: Mapping[str, Sizes]) -> Iterator[int]:
    """The size of each axis that these values pick from, where it is known."""
    for node, position in readers(indices):
        if position == 1 and is_op(node, "Gather", "GatherElements", "ScatterElements"):
            table = _known_shape(node.inputs[0], shapes)
            axis = node.attributes.get_int("axis", 0)
            yield from table[axis:][:1]
        elif position == 1 and is_op(node, "GatherND", "ScatterND"):
            yield from _known_shape(node.inputs[0], shapes)


def _length_for(value: ir.Value, shapes: Mapping[str, Sizes]) -> int | None:
    """The length of the sequence that these values describe, if their use or their name says they are lengths."""
    is_length = bool(re.search(r"length|(^|_)lens?$", name_of(value).lower()))
    for node, position in readers(value):
        if (position, node.op_type) in ((4, "LSTM"), (4, "GRU"), (4, "RNN"), (1, "ReverseSequence")):
            is_length = True
            axis = node.attributes.get_int("time_axis", node.attributes.get_int("layout", 0))
            if steps := _known_shape(node.inputs[0], shapes)[axis:]:
                return steps[0]
    if not is_length or value.graph is None:
        return None
    for other in value.graph.inputs:
        sizes = shapes.get(name_of(other), ())
        if len(sizes) > 1:
            dynamic = [at for at, dim in enumerate(declared_shape(other) or ()) if at and not isinstance(dim, int)]
            return min(sizes[at] for at in dynamic or [1])
    return None
