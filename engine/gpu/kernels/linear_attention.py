"""LinearAttention and GatedDeltaNet: a thread takes one column of one head's state through the tokens in order."""

from functools import partial
from typing import Any

import numpy as np

from onnxscope.engine.gpu.builder import MAX_LOOP_ITERATIONS, Builder, kernel
from onnxscope.engine.gpu.kernels.casts import converted
from onnxscope.engine.gpu.kernels.copy import copy_box
from onnxscope.engine.gpu.tensors import FLOAT32, Tensor
from onnxscope.engine.ops.microsoft.linear_attention import (
    GATED_DELTA_NET_ATTRIBUTES,
    LINEAR_ATTENTION_ATTRIBUTES,
    Recurrence,
    checked_offsets,
    gated_delta_net,
    linear_attention,
)
from onnxscope.engine.ops.registry import MICROSOFT_DOMAIN


@kernel("LinearAttention", domain=MICROSOFT_DOMAIN, also=LINEAR_ATTENTION_ATTRIBUTES)
def linear_attention_on_gpu(k: Builder, *operands: Tensor | None, **attributes: Any) -> tuple[Tensor, Tensor]:
    return linear_attention(k, partial(_scan, k), *operands, **attributes)


@kernel("GatedDeltaNet", domain=MICROSOFT_DOMAIN, also=GATED_DELTA_NET_ATTRIBUTES)
def gated_delta_net_on_gpu(k: Builder, *operands: Tensor | None, **attributes: Any) -> tuple[Tensor, Tensor]:
    return gated_delta_net(k, partial(_scan, k), *operands, **attributes)


def _scan(k: Builder, recurrence: Recurrence) -> tuple[Tensor, Tensor]:
    inputs = {name: getattr(recurrence, name) for name in ("q", "k", "v", "decay", "beta")}
    k.require_float(*inputs.values(), recurrence.state)
    tokens, heads, value_size = recurrence.v.shape
    key_size = recurrence.q.shape[2]
    outputs = k.new((tokens, recurrence.output_heads, value_size), recurrence.v.dtype)
    state = k.new(recurrence.state_shape, FLOAT32)
    if recurrence.state is None:
        copy_box(k, (state.size,), Tensor.of(np.zeros(1, np.float32)), 0, [0], state, 0, [1])
    else:
        copy_box(k, (state.size,), converted(k, recurrence.state, FLOAT32), 0, [1], state, 0, [1])
    longest = recurrence.length
    if recurrence.offsets is not None:
        inputs["offsets"] = k.on_host(partial(checked_offsets, tokens=tokens), recurrence.offsets)
        longest = tokens

    readers = recurrence.output_heads // heads
    parameters = {
        "heads": heads,
        "query_heads": recurrence.q.shape[1],
        "key_heads": recurrence.k.shape[1],
        "readers": readers,
        "key_size": key_size,
        "value_size": value_size,
        "key_stride": 1 if recurrence.value_major else value_size,
        "value_stride": key_size if recurrence.value_major else 1,
        "beta_heads": 1 if recurrence.beta is None else recurrence.beta.shape[1],
        "length": longest,
        "scale": float(recurrence.scale),
    }
    # A long prompt takes several dispatches, so that no thread loops for longer than drivers allow.
    per_token = (key_size + 2) * (readers + 1) + 2
    chunk = max(MAX_LOOP_ITERATIONS // per_token, 1)
    token_bytes = sum(x.size * x.dtype.itemsize for x in (*inputs.values(), outputs) if x is not None)
    for first in range(0, longest, chunk):
        stop = min(first + chunk, longest)
        k.dispatch(
            "linear_attention",
            inputs,
            {"state": state, "y": outputs},
            parameters | {"first": first, "stop": stop},
            threads=recurrence.sequences * heads * value_size,
            workgroup=64,
            loop_iterations=(stop - first) * per_token,
            variant="linear attention",
            flops=recurrence.flops * stop // longest - recurrence.flops * first // longest,
            moved_bytes=2 * state.size * FLOAT32.itemsize + token_bytes * (stop - first) // longest,
            decays_by_key=recurrence.decay is not None and recurrence.decay.shape[2] > 1,
        )
    return outputs, state
