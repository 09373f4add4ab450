"""Attention of one query for each head over a KV cache, as in decoding.

The shaders read from a tensor how much of the cache is in use, so one plan serves every length, and the time follows
the length and not the capacity. The keys are cut into chunks that are summed side by side (flash decoding).
"""

from dataclasses import dataclass, replace

from onnxscope.engine.gpu.builder import Builder, CostPerKey, Parameter
from onnxscope.engine.gpu.tensors import FLOAT32, Tensor, broadcast_strides, ceil_div, round_up
from onnxscope.engine.graph.values import DType

# A thread serves up to this many query heads with each load of a key or a value.
_MAX_MEMBERS = 4
_KEYS_PER_WORKGROUP = 64
_MIN_CHUNK = 16
# A card needs many chunks to be busy. A CPU has few cores, and pays for each chunk's result.
_MAX_HARDWARE_CHUNKS = 32
_MAX_SOFTWARE_CHUNKS = 8


@dataclass(frozen=True)
class CacheView:
    """Keys or values as the query heads see them."""

    cache: Tensor  # [batch, key heads, capacity, size], where the size is a multiple of four
    last: Tensor  # the position of each sequence's last key, as int32
    heads: int  # of the queries
    window: int = -1  # how many keys a query sees, its own included; negative is all
    length: int | None = None  # the keys of the longest sequence, if the plan is for one length only

    @property
    def rows(self) -> int:
        """The queries of all sequences and heads."""
        return self.cache.shape[0] * self.heads

    @property
    def capacity(self) -> int:
        return self.cache.shape[2]

    @property
    def size(self) -> int:
        return self.cache.shape[3]

    @property
    def members(self) -> int:
        """The query heads that one thread serves."""
        group_size = self.heads // self.cache.shape[1]
        return max(count for count in range(1, _MAX_MEMBERS + 1) if group_size % count == 0)

    @property
    def max_keys(self) -> int:
        """The most keys that a query can see."""
        stored = self.capacity if self.length is None else self.length
        return stored if self.window < 0 else min(stored, self.window)


def decode_scores(
    k: Builder,
    q: Tensor,
    keys: CacheView,
    scale: float,
    dtype: DType = FLOAT32,
    softcap: float = 0.0,
    bias: Tensor | None = None,
) -> Tensor:
    """The scores, with a row of whole vectors for each query. Those of keys that it does not see are not written."""
    scores = k.new((keys.rows, round_up(keys.capacity, 4)), dtype)
    key_blocks = ceil_div(keys.capacity, _KEYS_PER_WORKGROUP)
    bias_strides = []
    if bias is not None:
        bias_strides = broadcast_strides(bias.shape, (keys.cache.shape[0], keys.heads, 1, bias.shape[-1]))[:2]
    quads = keys.size // 4
    own = {"key_blocks": key_blocks, "scale": float(scale), "softcap": float(softcap), "bias_stride": bias_strides}
    k.dispatch(
        "decode_scores",
        {"q": q, "keys": keys.cache, "last": keys.last, "bias": bias},
        {"scores": scores},
        {**_parameters(k, keys), **own},  # type: ignore[dict-item]
        threads=keys.rows // keys.members * key_blocks * _KEYS_PER_WORKGROUP,
        workgroup=_KEYS_PER_WORKGROUP,
        vectors=("q", "keys"),
        variant="decoding, scores",
        by_group=True,
        members=keys.members,
        unrolled=max(count for count in (1, 2, 4, 8) if quads % count == 0),
        capped=bool(softcap),
        min_chunk=_MIN_CHUNK,
        zeroed_rows="none",
    )
    _count_by_key(k, keys, scores, q)
    return scores


def decode_values(
    k: Builder, scores: Tensor, values: CacheView, zeroed_rows: str, sinks: Tensor | None = None
) -> Tensor:
    """softmax(scores)·V, as [queries, size]. It reads the scores and the values only of the keys that a query sees."""
    parameters = _parameters(k, values)
    chunks = _chunks(k, values)
    quads = values.size // 4
    lanes = min(1 << (quads - 1).bit_length(), 64)
    quad_blocks = ceil_div(quads, lanes)
    parts = k.new((values.rows, chunks, values.size + 4), FLOAT32)
    result = k.new((values.rows, values.size), values.cache.dtype)
    k.dispatch(
        "decode_chunks",
        {"scores": scores, "values": values.cache, "last": values.last},
        {"parts": parts},
        {**parameters, "quad_blocks": quad_blocks},
        threads=values.rows // values.members * chunks * quad_blocks * lanes,
        workgroup=lanes,
        loop_iterations=values.capacity // chunks,
        vectors=("scores", "values", "parts"),
        variant="decoding, values",
        by_group=True,
        members=values.members,
        min_chunk=_MIN_CHUNK,
        zeroed_rows="none",
    )
    _count_by_key(k, values, scores, parts)
    k.dispatch(
        "decode_merge",
        {"parts": parts, "last": values.last, "sinks": sinks},
        {"y": result},
        parameters,
        threads=values.rows * quads,
        workgroup=64,
        vectors=("parts", "y"),
        variant="decoding, merge",
        min_chunk=_MIN_CHUNK,
        zeroed_rows=zeroed_rows,
    )
    return result


def _chunks(k: Builder, view: CacheView) -> int:
    most = _MAX_SOFTWARE_CHUNKS if k.capabilities.software else _MAX_HARDWARE_CHUNKS
    return min(max(ceil_div(view.max_keys, _MIN_CHUNK), 1), most)


def _parameters(k: Builder, view: CacheView) -> dict[str, Parameter]:
    """What `decode_keys.wgsl` and all three shaders read."""
    return {
        "heads": view.heads,
        "group_size": view.heads // view.cache.shape[1],
        "capacity": view.capacity,
        "row_length": round_up(view.capacity, 4),
        "quads": view.size // 4,
        "window": view.capacity if view.window < 0 else min(view.window, view.capacity),
        "chunks": _chunks(k, view),
    }


def _count_by_key(k: Builder, view: CacheView, scores: Tensor, other: Tensor) -> None:
    """Gives the latest dispatch the cost of the keys that it reads, and of one `other` tensor."""
    batch, key_heads, _, size = view.cache.shape
    flops = 2 * view.rows * size
    moved = batch * key_heads * size * view.cache.dtype.itemsize + view.rows * scores.dtype.itemsize
    k.dispatches[-1] = replace(
        k.dispatches[-1],
        flops=flops * view.max_keys,
        bytes=moved * view.max_keys + other.size * other.dtype.itemsize,
        per_key=CostPerKey(flops, moved, view.max_keys) if view.length is None else None,
    )
