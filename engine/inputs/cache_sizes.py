"""Finds the sizes of a KV cache that onnxruntime-genai's exports declare as dynamic, though they never change.

These are the head size, and the length of a cache that holds only a sliding window.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial

import onnx_ir as ir

from onnxscope.engine.graph.shapes import infer_shapes
from onnxscope.engine.graph.summary import declared
from onnxscope.engine.graph.value_types import DeclaredValue
from onnxscope.engine.graph.values import declared_shape, name_of
from onnxscope.engine.records.graph import Shape

_HEAD_SIZE = "onnxscope.head_size"
_HEAD_SIZE_NAMES = ("kv_cache_dim", "head_size", "head_dim")
# For each attention operator, the places of its past keys and values.
_PAST_INPUTS = {"GroupQueryAttention": (3, 4), "SparseAttention": (3, 4)}


def with_cache_sizes(value: ir.Value, chosen: Mapping[str, int] | None = None) -> DeclaredValue:
    """An input as it is declared, but with numbers for the symbols that stand for the head size and the window.

    A symbol stays if `chosen` gives it another size.
    """
    wanted = declared(value)
    if not wanted.shape or len(wanted.shape) < 2:
        return wanted
    shape = list(wanted.shape)
    head_size = value.meta.get(_HEAD_SIZE) or _from_attention(value, declared_shape)
    for axis, size in ((-1, head_size), (-2, window_of(value))):
        if size and isinstance(symbol := shape[axis], str) and (chosen or {}).get(symbol, size) == size:
            shape[axis] = size
    return replace(wanted, shape=tuple(shape))


def window_of(past: ir.Value) -> int | None:
    """The window of the attention that reads this cache, if the cache holds that window and does not grow."""
    for node, position in past.uses():
        if node.op_type == "Cast":
            return window_of(node.outputs[0])
        is_past = position in _PAST_INPUTS.get(node.op_type, ())
        if is_past and node.attributes.get_int("sliding_window_cache", 0) == 1:
            return max(node.attributes.get_int("local_window_size", 0), 0) or None
    return None


def note_head_sizes(model: ir.Model, configured: int | None) -> None:
    """Keeps each cache input's head size with it, also where that takes shape inference or the configured size."""
    facts = cache(partial(infer_shapes, model))

    def inferred_shape(value: ir.Value) -> Shape | None:
        fact = facts().get(name_of(value))
        return fact.shape if fact else None

    for value in model.graph.inputs:
        shape = declared_shape(value)
        if shape and isinstance(shape[-1], str):
            size = _from_attention(value, declared_shape) or _from_attention(value, inferred_shape)
            value.meta[_HEAD_SIZE] = size or (configured if shape[-1] in _HEAD_SIZE_NAMES else None)


def _from_attention(past: ir.Value, shape_of: Callable[[ir.Value], Shape | None]) -> int | None:
    """The width of the query that meets this cache, over its heads."""
    for node, position in past.uses():
        if position not in _PAST_INPUTS.get(node.op_type, ()):
            continue
        query, key = node.inputs[:2]
        heads = node.attributes.get_int("num_heads", 0)
        if key is None:  # The query then holds the keys and the values too.
            heads += 2 * node.attributes.get_int("kv_num_heads", 0)
        shape = None if query is None else shape_of(query)
        if shape and isinstance(shape[-1], int) and heads > 0:
            return shape[-1] // heads
    return None
