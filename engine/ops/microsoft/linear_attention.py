"""Linear attention, which keeps a state of a fixed size in place of a KV cache.

For each token and each head:  S ← exp(decay)·S;  S ← S + k ⊗ beta·(v − Sᵀk);  output = scale·Sᵀq.
The update rule says whether there is a decay ("gated"), and whether there is the term with beta ("delta").
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.common import InvalidNodeError, widened
from onnxscope.engine.ops.composing import as_type, as_wide, part, plus, reshape, scaled
from onnxscope.engine.ops.context import Composer, Operand
from onnxscope.engine.ops.operators import NodeShapes
from onnxscope.engine.ops.registry import MICROSOFT_DOMAIN, op
from onnxscope.engine.records.operators import Kind

LINEAR_ATTENTION_ATTRIBUTES = frozenset({"q_num_heads", "kv_num_heads", "update_rule", "scale", "chunk_size"})
GATED_DELTA_NET_ATTRIBUTES = frozenset(
    {"update_rule", "scale", "chunk_size", "gate_activation", "gate_lower_bound", "beta_activation", "qk_l2_norm"}
)
_UPDATE_RULES = ("linear", "gated", "delta", "gated_delta")
_L2_EPSILON = 1e-12


@dataclass(frozen=True)
class Recurrence:
    """The tokens of all sequences, one after the other. Neighbouring heads share a head of an operand with fewer."""

    q: Operand  # [tokens, heads, key size]
    k: Operand  # [tokens, heads, key size]
    v: Operand  # [tokens, heads of the state, value size]
    decay: Operand  # [tokens, heads of the state, 1 or key size], or None
    beta: Operand  # [tokens, 1 or heads of the state], or None
    state: Operand  # [sequences, heads, key size, value size], or None for zeros
    sequences: int
    scale: float
    offsets: Operand = None  # where each sequence starts and the last one ends, unless all have one length
    value_major: bool = False  # the state's last two axes are swapped

    def __post_init__(self) -> None:
        tokens, heads, _ = self.v.shape
        query_heads, key_size = self.q.shape[1:]
        if self.q.shape[0] != tokens or self.k.shape[0] != tokens or self.k.shape[2] != key_size:
            raise InvalidNodeError("its queries, keys and values do not match")
        if heads % self.k.shape[1] or self.output_heads % min(heads, query_heads):
            raise InvalidNodeError("its numbers of heads must divide each other")
        if self.decay is not None and self.decay.shape[2] not in (1, key_size):
            raise InvalidNodeError("its decay needs one value for each head, or for each element of its keys")
        if self.beta is not None and self.beta.shape[1] not in (1, heads):
            raise InvalidNodeError("its beta needs one value for each token, or for each head")
        if self.state is not None and self.state.shape != self.state_shape:
            raise InvalidNodeError(f"its state must have the shape {list(self.state_shape)}")
        if self.offsets is None and self.sequences * self.length != tokens:
            raise InvalidNodeError(f"{tokens} tokens do not make {self.sequences} sequences of one length")

    @property
    def length(self) -> int:
        """The length of each sequence, if there are no offsets."""
        return int(self.v.shape[0] // max(self.sequences, 1))

    @property
    def output_heads(self) -> int:
        return int(max(self.q.shape[1], self.v.shape[1]))

    @property
    def state_shape(self) -> tuple[int, ...]:
        sizes = (self.v.shape[2], self.q.shape[2]) if self.value_major else (self.q.shape[2], self.v.shape[2])
        return (self.sequences, self.v.shape[1], *sizes)

    @property
    def flops(self) -> int:
        sizes = self.q.shape[2] * self.v.shape[2]
        return _flops(self.v.shape[0], sizes, self.v.shape[1], self.output_heads, self.beta is not None)


# Gives the outputs as [tokens, heads, value size] in the values' type, and the last state in float32.
Scan = Callable[[Recurrence], tuple[Operand, Operand]]


def checked_offsets(offsets: Array, tokens: int) -> Array:
    if offsets[0] != 0 or offsets[-1] != tokens or (np.diff(offsets) < 0).any():
        raise InvalidNodeError(f"its sequences' offsets must rise from 0 to the number of tokens, {tokens}")
    return offsets.astype(np.int32)


def _scan(recurrence: Recurrence) -> tuple[Array, Array]:
    tokens, heads, value_size = recurrence.v.shape
    if recurrence.offsets is None:
        offsets = np.arange(recurrence.sequences + 1) * recurrence.length
    else:
        offsets = checked_offsets(recurrence.offsets, tokens)
    states = np.zeros(recurrence.state_shape, np.float32)
    if recurrence.state is not None:
        states[...] = recurrence.state
    q = np.repeat(widened(recurrence.q), recurrence.output_heads // recurrence.q.shape[1], axis=1)
    k = np.repeat(widened(recurrence.k), heads // recurrence.k.shape[1], axis=1)
    v = widened(recurrence.v)
    outputs = np.empty((tokens, heads, recurrence.output_heads // heads, value_size), np.float32)
    for stored, (start, end) in zip(states, pairwise(offsets), strict=True):
        state = stored.swapaxes(1, 2) if recurrence.value_major else stored
        for token in range(start, end):
            if recurrence.decay is not None:
                state *= np.exp(widened(recurrence.decay[token]))[:, :, None]
            update = v[token, :, None]
            if recurrence.beta is not None:
                update = (update - k[token, :, None] @ state) * widened(recurrence.beta[token])[:, None, None]
            state += k[token, :, :, None] * update
            outputs[token] = q[token].reshape(heads, -1, q.shape[2]) @ state
    outputs *= recurrence.scale
    return outputs.reshape(tokens, recurrence.output_heads, value_size).astype(recurrence.v.dtype), states


def _flops(tokens: int, state_size: int, heads: int, output_heads: int, has_delta: bool) -> int:
    """A multiply-add for each element of a state to update it, to read it, and for the delta rule to look k up."""
    return 2 * tokens * state_size * (output_heads + (2 * heads if has_delta else heads))


def _has_delta(node: NodeShapes) -> bool:
    return "delta" in node.attributes.get("update_rule", "gated_delta")


def _linear_attention_flops(node: NodeShapes) -> int:
    query_heads = node.attributes["q_num_heads"]
    heads = node.attributes["kv_num_heads"]
    state_size = node.inputs[0][-1] // query_heads * (node.inputs[2][-1] // heads)
    return _flops(math.prod(node.inputs[0][:-1]), state_size, heads, max(heads, query_heads), _has_delta(node))


def _gated_delta_net_flops(node: NodeShapes) -> int:
    *leading, heads, value_size = node.outputs[0]
    is_packed = len(node.inputs[0]) < len(node.outputs[0])
    key_size = node.inputs[6 if is_packed else 0][-1]
    return _flops(math.prod(leading), key_size * value_size, heads, heads, _has_delta(node))


def _gates(update_rule: str, decay: Operand, beta: Operand) -> tuple[Operand, Operand]:
    """The decay and beta, each only if the rule has it."""
    if update_rule not in _UPDATE_RULES:
        raise NotImplementedError(f"the update rule '{update_rule}' is not supported")
    has_decay = update_rule in ("gated", "gated_delta")
    has_beta = update_rule in ("delta", "gated_delta")
    if has_decay and decay is None:
        raise InvalidNodeError(f"the update rule '{update_rule}' needs a decay")
    if has_beta and beta is None:
        raise InvalidNodeError(f"the update rule '{update_rule}' needs beta")
    return decay if has_decay else None, beta if has_beta else None


def _by_head(g: Composer, x: Operand, leading: int, heads: int) -> Operand:
    """x as [tokens, heads, size], where its first `leading` axes count the tokens."""
    return reshape(g, x, math.prod(x.shape[:leading]), heads, math.prod(x.shape[leading:]) // heads)


def linear_attention(
    g: Composer,
    scan: Scan,
    q: Operand,
    k: Operand,
    v: Operand,
    state: Operand = None,
    decay: Operand = None,
    beta: Operand = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    chunk_size: int = 64,  # a hint for tuning, which changes no result
) -> tuple[Operand, Operand]:
    """LinearAttention, around a backend's own `scan`."""
    batch, length, width = q.shape
    key_size = width // q_num_heads
    decay, beta = _gates(update_rule, decay, beta)
    recurrence = Recurrence(
        q=_by_head(g, q, 2, q_num_heads),
        k=_by_head(g, k, 2, k.shape[2] // key_size),
        v=_by_head(g, v, 2, kv_num_heads),
        decay=None if decay is None else _by_head(g, decay, 2, kv_num_heads),
        beta=None if beta is None else reshape(g, beta, batch * length, beta.shape[2]),
        state=state,
        sequences=batch,
        scale=scale or key_size**-0.5,
    )
    outputs, last = scan(recurrence)
    joined = reshape(g, outputs, batch, length, math.prod(outputs.shape[1:]))
    return joined, as_type(g, last, q.dtype if state is None else state.dtype)


def gated_delta_net(
    g: Composer,
    scan: Scan,
    q: Operand,
    k: Operand = None,
    v: Operand = None,
    offsets: Operand = None,
    decay: Operand = None,
    beta: Operand = None,
    state: Operand = None,
    a_log: Operand = None,
    dt_bias: Operand = None,
    *state_updates: Operand,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    chunk_size: int = 64,  # a hint for tuning, which changes no result
    gate_activation: str = "none",
    gate_lower_bound: float = -5.0,
    beta_activation: str = "none",
    qk_l2_norm: int = 0,
) -> tuple[Operand, Operand]:
    """GatedDeltaNet, around a backend's own `scan`."""
    if any(each is not None for each in state_updates):
        raise NotImplementedError("compact state updates are not supported")
    if beta_activation not in ("none", "sigmoid"):
        raise NotImplementedError(f"the activation '{beta_activation}' of beta is not supported")
    if v is None:
        q, k, v = _unpacked(g, q, state)
    *leading, heads, value_size = v.shape
    rank = len(leading)
    q, k, v = (_by_head(g, x, rank, x.shape[-2]) for x in (q, k, v))
    if qk_l2_norm:
        q, k = (_l2_normalized(g, x) for x in (q, k))
    decay, beta = _gates(update_rule, decay, beta)
    if decay is not None:
        decay = _log_decay(g, _by_head(g, decay, rank, heads), a_log, dt_bias, gate_activation, gate_lower_bound)
    if beta is not None:
        beta = reshape(g, beta, v.shape[0], heads)
        if beta_activation == "sigmoid":
            beta = g.apply("Sigmoid", as_wide(g, beta))

    if offsets is not None:
        sequences = offsets.shape[0] - 1
    elif rank == 2:
        sequences = leading[0]
    elif state is not None:
        sequences = state.shape[0]
    else:
        raise InvalidNodeError("it needs cu_seqlens or an initial state to tell its sequences apart")
    scale = scale or q.shape[2] ** -0.5
    outputs, last = scan(Recurrence(q, k, v, decay, beta, state, sequences, scale, offsets, value_major=True))
    return reshape(g, outputs, *leading, outputs.shape[1], value_size), last


def _unpacked(g: Composer, packed: Operand, state: Operand) -> list[Operand]:
    """The queries, keys and values that lie side by side in one tensor, each split into heads."""
    if state is None:
        raise InvalidNodeError("it needs an initial state to tell the sizes of packed queries, keys and values")
    *leading, width = packed.shape
    _, heads, value_size, key_size = state.shape
    key_width = (width - heads * value_size) // 2
    bounds = pairwise((0, key_width, 2 * key_width, width))
    return [
        reshape(g, part(g, packed, -1, start, end), *leading, (end - start) // size, size)
        for (start, end), size in zip(bounds, (key_size, key_size, value_size), strict=True)
    ]


def _l2_normalized(g: Composer, x: Operand) -> Operand:
    """x / √(Σx² + ε), as one RMS norm."""
    size = x.shape[-1]
    return g.apply("RMSNormalization", as_wide(g, x), np.full(size, size**-0.5, np.float32), epsilon=_L2_EPSILON / size)


def _log_decay(g: Composer, decay: Operand, a_log: Operand, bias: Operand, activation: str, bound: float) -> Operand:
    if activation == "none":
        return decay
    if activation not in ("softplus", "qwen", "sigmoid", "kda"):
        raise NotImplementedError(f"the gate's activation '{activation}' is not supported")
    if a_log is None or bias is None:
        raise InvalidNodeError(f"the gate's activation '{activation}' needs a_log and dt_bias")
    heads = decay.shape[1]
    rate = g.apply("Exp", reshape(g, a_log, heads, 1))
    shifted = plus(g, as_wide(g, decay), reshape(g, bias, heads, math.prod(bias.shape) // heads))
    if activation in ("softplus", "qwen"):
        return g.apply("Mul", g.apply("Softplus", shifted), g.apply("Neg", rate))
    return scaled(g, g.apply("Sigmoid", g.apply("Mul", shifted, rate)), bound)


@op(
    "LinearAttention",
    kind=Kind.ATTENTION,
    cost=_linear_attention_flops,
    domain=MICROSOFT_DOMAIN,
    also=LINEAR_ATTENTION_ATTRIBUTES,
    only_default={"state_window": 0},
)
def linear_attention_on_numpy(*operands: Array | None, context: Composer, **attributes: Any) -> tuple[Array, Array]:
    return linear_attention(context, _scan, *operands, **attributes)


@op(
    "GatedDeltaNet",
    kind=Kind.ATTENTION,
    cost=_gated_delta_net_flops,
    domain=MICROSOFT_DOMAIN,
    also=GATED_DELTA_NET_ATTRIBUTES,
    only_default={"state_update_capacity": 0},
)
def gated_delta_net_on_numpy(*operands: Array | None, context: Composer, **attributes: Any) -> tuple[Array, Array]:
    return gated_delta_net(context, _scan, *operands, **attributes)
