"""The nodes through which a decoder keeps its state on the device. No model holds them, and they have no CPU form."""

import math

from onnxscope.engine.gpu.builder import Builder, NotOnGpu, kernel
from onnxscope.engine.gpu.kernels.copy import copy_box
from onnxscope.engine.gpu.kernels.decode_attention import CacheView, decode_scores, decode_values
from onnxscope.engine.gpu.tensors import Tensor, strides_of
from onnxscope.engine.ops.operators import Trait, declare, no_flops
from onnxscope.engine.records.operators import Kind
from onnxscope.engine.records.profile import FallbackCause

DECODER_DOMAIN = "onnxscope.decoder"

declare(
    "StoreState", "AppendToCache", kind=Kind.LAYOUT, cost=no_flops, traits=Trait.DATA_MOVEMENT, domain=DECODER_DOMAIN
)
# Their dispatches count their own FLOPs, which only a run knows.
declare("CacheScores", "CacheValues", kind=Kind.ATTENTION, cost=no_flops, domain=DECODER_DOMAIN)


@kernel("StoreState", domain=DECODER_DOMAIN)
def store_state(k: Builder, x: Tensor, state: Tensor) -> Tensor:
    """Copies x into the start of a state, which may be longer along any axis."""
    copy_box(k, x.shape, x, 0, strides_of(x.shape), state, 0, strides_of(state.shape))
    return state


@kernel("AppendToCache", domain=DECODER_DOMAIN)
def append_to_cache(k: Builder, x: Tensor, cache: Tensor, last: Tensor) -> Tensor:
    """Writes x into the position `last` of a cache of [..., capacity, size]."""
    capacity, size = cache.shape[-2:]
    k.dispatch(
        "kv_cache",
        {"x": x, "last": last},
        {"cache": cache},
        {"capacity": capacity, "size": size},
        threads=x.size,
        workgroup=64,
        touches_all=False,
        variant="append to KV cache",
    )
    return cache


@kernel("CacheScores", domain=DECODER_DOMAIN)
def cache_scores(k: Builder, q: Tensor, cache: Tensor, last: Tensor, *, scale: float, softcap: float = 0.0) -> Tensor:
    """scale · Q·Kᵀ for q of [..., size], as [..., capacity]. The columns after `last` are left as they are."""
    k.require_float(q, cache)
    keys = _view(cache, last, math.prod(q.shape[:-1]))
    return decode_scores(k, q, keys, scale, q.dtype, softcap).view(*q.shape[:-1], keys.capacity)


@kernel("CacheValues", domain=DECODER_DOMAIN)
def cache_values(k: Builder, scores: Tensor, cache: Tensor, last: Tensor, *, zeroed_rows: str) -> Tensor:
    """softmax(scores)·V over the columns up to `last`, as [..., size]."""
    k.require_float(scores, cache)
    values = _view(cache, last, math.prod(scores.shape[:-1]))
    return decode_values(k, scores, values, zeroed_rows).view(*scores.shape[:-1], values.size)


def _view(cache: Tensor, last: Tensor, heads: int) -> CacheView:
    *leading, capacity, size = cache.shape
    if size % 4 or capacity % 4:
        raise NotOnGpu(FallbackCause.UNSUPPORTED_ARGUMENT, "the size of its heads is no multiple of 4")
    return CacheView(cache.view(1, math.prod(leading), capacity, size), last, heads)
