"""Block-sparse attention. It is computed densely, with the hidden blocks masked."""

import numpy as np

from onnxscope.engine.ops.common import InvalidNodeError, ceil_div
from onnxscope.engine.ops.composing import as_type, part, plus, reshape, value_of
from onnxscope.engine.ops.context import Composer, Operand
from onnxscope.engine.ops.microsoft.attention import group_query_attention
from onnxscope.engine.ops.operators import NodeShapes
from onnxscope.engine.ops.registry import microsoft_composite
from onnxscope.engine.records.operators import Kind

_FLOAT32 = np.dtype(np.float32)


def _sparse_attention_flops(node: NodeShapes) -> int:
    """Those of dense attention, since the engine skips no block."""
    keys = node.integer_input(7) or max(node.inputs[3][2], node.outputs[0][1])
    return 4 * node.output_size * keys


@microsoft_composite("SparseAttention", kind=Kind.ATTENTION, cost=_sparse_attention_flops)
def sparse_attention(
    q: Operand,
    k: Operand,
    v: Operand,
    past_key: Operand,
    past_value: Operand,
    row_starts: Operand,
    block_columns: Operand,
    total_length: Operand,
    key_lengths: Operand,
    cos: Operand = None,
    sin: Operand = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    sparse_block_size: int,
    scale: float | None = None,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    context: Composer,
) -> tuple[Operand, ...]:
    g = context
    batch, length, _ = q.shape
    layouts = row_starts.shape[0]
    total = value_of(g, total_length)
    blocks = ceil_div(total, sparse_block_size)
    if num_heads % layouts or blocks >= row_starts.shape[1]:
        raise InvalidNodeError(f"its layouts must divide its heads and cover {total} tokens")

    starts = np.zeros(batch, np.int32) if total == length else plus(g, key_lengths, np.array(-length))
    positions = g.apply("Add", reshape(g, starts, batch, 1), np.arange(length, dtype=np.int32))
    block_of = np.arange(total, dtype=np.int32) // np.int32(sparse_block_size)
    by_head = g.apply("Gather", _block_masks(g, row_starts, block_columns, blocks), np.arange(num_heads) % layouts)
    by_query = g.apply("Gather", by_head, g.apply("Gather", block_of, positions), axis=1)
    visible = g.apply("Gather", g.apply("Transpose", by_query, perm=[1, 0, 2, 3]), block_of, axis=3)
    bias = g.apply("Where", visible, np.zeros((), q.dtype), np.array(-np.inf, q.dtype))

    last_positions = plus(g, key_lengths, np.array(-1))
    operands = (q, k, v, past_key, past_value, last_positions, total_length, cos, sin, None, bias)
    return group_query_attention(
        *operands,
        num_heads=num_heads,
        kv_num_heads=kv_num_heads,
        scale=scale,
        do_rotary=do_rotary,
        rotary_interleaved=rotary_interleaved,
        context=g,
    )


def _block_masks(g: Composer, row_starts: Operand, block_columns: Operand, blocks: int) -> Operand:
    """The first `blocks` rows and columns of each layout, as booleans, from their compressed sparse rows."""
    layouts, entries = block_columns.shape
    bounds = reshape(g, part(g, row_starts, 1, 0, blocks + 1), layouts, blocks + 1, 1)
    is_before = as_type(g, g.apply("Less", np.arange(entries, dtype=np.int32), bounds), _FLOAT32)
    in_row = g.apply("Sub", part(g, is_before, 1, 1, blocks + 1), part(g, is_before, 1, 0, blocks))
    in_column = g.apply("Equal", reshape(g, block_columns, layouts, entries, 1), np.arange(blocks, dtype=np.int32))
    return g.apply("Greater", g.apply("MatMul", in_row, as_type(g, in_column, _FLOAT32)), np.zeros((), _FLOAT32))
