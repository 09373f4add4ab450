"""Finds the head size of a KV cache whose model declares it as dynamic, as onnxruntime-genai's exports do."""

import onnx_ir as ir

from onnxscope.engine.graph.values import declared_shape

_PAST_KEY = 3  # its place among GroupQueryAttention's inputs


def head_sizes(model: ir.Model) -> dict[str, int]:
    """The size of each named dimension that is the last of a cache input, where its attention node tells it."""
    sizes = {}
    for value in model.graph.inputs:
        shape = declared_shape(value)
        if not shape or not isinstance(name := shape[-1], str):
            continue
        for node, position in value.uses():
            if node.op_type == "GroupQueryAttention" and position == _PAST_KEY and (size := _head_size(node)):
                sizes[name] = size
    return sizes


def _head_size(node: ir.Node) -> int | None:
    """The query's width over its heads. Without a key of its own, the query also holds the keys and the values."""
    query, key = node.inputs[:2]
    shape = None if query is None else declared_shape(query)
    heads = node.attributes.get_int("num_heads", 0)
    if key is None:
        heads += 2 * node.attributes.get_int("kv_num_heads", 0)
    if not shape or not isinstance(shape[-1], int) or heads <= 0:
        return None
    return shape[-1] // heads
