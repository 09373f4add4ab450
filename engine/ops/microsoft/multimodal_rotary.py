"""The rotary embedding of vision-language models, where a token has a position in time, in height and in width."""

from collections.abc import Sequence

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.common import InvalidNodeError
from onnxscope.engine.ops.composing import reshape, scaled
from onnxscope.engine.ops.context import Composer, Operand
from onnxscope.engine.ops.operators import per_element
from onnxscope.engine.ops.registry import microsoft_composite
from onnxscope.engine.records.operators import Kind


@microsoft_composite(
    "MRotaryEmbedding", kind=Kind.ELEMENTWISE, cost=per_element(3), only_default={"is_packed_batching": 0}
)
def multimodal_rotary_embedding(
    x: Operand,
    positions: Operand,
    cos: Operand,
    sin: Operand,
    *,
    mrope_section: Sequence[int],
    mrope_layout: int = 0,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    context: Composer,
) -> Operand:
    g = context
    is_packed = len(x.shape) == 3
    if is_packed and num_heads <= 0:
        raise InvalidNodeError("an input of rank 3 needs num_heads")
    batch = x.shape[0]
    length = x.shape[-2]
    if positions.shape != (3, batch, length):
        raise InvalidNodeError(f"its positions must have the shape {[3, batch, length]}")
    head_size = x.shape[-1] // num_heads if is_packed else x.shape[-1]
    pairs = (rotary_embedding_dim or head_size) // 2
    by_token = g.apply("Transpose", reshape(g, positions, 3, batch * length), perm=[1, 0])
    rows = g.apply("Gather", by_token, _position_of_each_pair(mrope_section, mrope_layout, pairs), axis=1)

    def per_token(cache: Operand) -> Operand:
        return reshape(g, scaled(g, g.apply("GatherElements", cache, rows), scale), batch, length, pairs)

    options = {"interleaved": interleaved, "num_heads": num_heads, "rotary_embedding_dim": rotary_embedding_dim}
    return g.apply("RotaryEmbedding", x, per_token(cos), per_token(sin), **options)


def _position_of_each_pair(sections: Sequence[int], layout: int, pairs: int) -> Array:
    """Which of the three positions rotates each pair of elements. They come in sections (0) or interleaved (1)."""
    if len(sections) != 3 or min(sections) < 0 or sum(sections) != pairs:
        raise InvalidNodeError(f"mrope_section must be three numbers that add up to {pairs}")
    if layout not in (0, 1):
        raise NotImplementedError(f"mrope_layout {layout} is not supported")
    if layout == 0:
        return np.repeat(np.arange(3, dtype=np.int32), sections)
    chosen = np.zeros(pairs, np.int32)
    for axis in (1, 2):
        chosen[axis : 3 * sections[axis] : 3] = axis
    return chosen
