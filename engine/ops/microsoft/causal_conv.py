"""Causal depthwise convolutions that carry their last inputs from one run to the next."""

import math

import numpy as np

from onnxscope.engine.ops.common import InvalidNodeError
from onnxscope.engine.ops.composing import as_type, as_wide, part, plus, reshape
from onnxscope.engine.ops.context import Composer, Operand
from onnxscope.engine.ops.operators import NodeShapes
from onnxscope.engine.ops.registry import microsoft_composite
from onnxscope.engine.records.operators import Kind

_DEFAULTS = {
    "ndim": 1,
    "state_window": 0,
    "state_update_capacity": 0,
    "state_channels_last": -1,
    "state_length": 0,
    "input_channel_offset": 0,
    "input_channels": 0,
}
_VARLEN_DEFAULTS = {"state_update_capacity": 0, "delta_offset": 0, "group_size": 1}


def _causal_conv_flops(node: NodeShapes) -> int:
    return 2 * node.output_size * node.inputs[1][-1]


def _activated(g: Composer, x: Operand, activation: str) -> Operand:
    if activation not in ("none", "silu", "swish"):
        raise NotImplementedError(f"the activation '{activation}' is not supported")
    return x if activation == "none" else g.apply("Swish", x)


def _state_length(weights: Operand, channels: int, dilation: int) -> int:
    if len(weights.shape) != 3 or weights.shape[:2] != (channels, 1) or dilation < 1:
        raise InvalidNodeError("it needs weights of [channels, 1, taps] and a positive dilation")
    return int(weights.shape[2] - 1) * dilation


def _check_state(state: Operand, *shape: int) -> None:
    if state.shape != shape:
        raise InvalidNodeError(f"its state must have the shape {list(shape)}")


@microsoft_composite("CausalConvWithState", kind=Kind.CONVOLUTION, cost=_causal_conv_flops, only_default=_DEFAULTS)
def causal_conv_with_state(
    x: Operand,
    weights: Operand,
    bias: Operand = None,
    state: Operand = None,
    *,
    activation: str = "none",
    dilation: int = 1,
    channels_last: int = 0,
    context: Composer,
) -> tuple[Operand, Operand]:
    g = context
    if channels_last:
        axis = 1
        batch, length, *channel_axes = x.shape
    else:
        axis = 2
        batch, *channel_axes, length = x.shape
    channels = math.prod(channel_axes)
    kept = _state_length(weights, channels, dilation)
    state_shape = (*x.shape[:axis], kept, *x.shape[axis + 1 :])
    if state is None:
        state = np.zeros(state_shape, x.dtype)
    _check_state(state, *state_shape)
    joined = g.apply("Concat", state, x, axis=axis)
    present = part(g, joined, axis, length, length + kept)
    if channels_last:
        joined = g.apply("Transpose", reshape(g, joined, batch, kept + length, channels), perm=[0, 2, 1])
    result = _activated(g, g.apply("Conv", joined, weights, bias, group=channels, dilations=[dilation]), activation)
    if channels_last:
        result = reshape(g, g.apply("Transpose", result, perm=[0, 2, 1]), *x.shape)
    return result, present


@microsoft_composite(
    "VarlenCausalConvWithState", kind=Kind.CONVOLUTION, cost=_causal_conv_flops, only_default=_VARLEN_DEFAULTS
)
def varlen_causal_conv_with_state(
    x: Operand,
    weights: Operand,
    offsets: Operand,
    bias: Operand,
    state: Operand,
    *others: Operand,
    activation: str = "none",
    dilation: int = 1,
    context: Composer,
) -> tuple[Operand, Operand]:
    """The rows of x are the tokens of several sequences, which start at the `offsets`."""
    if any(each is not None for each in others):
        raise NotImplementedError("compact state updates and weights that vary by token are not supported")
    g = context
    tokens, channels = x.shape
    sequences = offsets.shape[0] - 1
    kept = _state_length(weights, channels, dilation)
    _check_state(state, sequences, channels, kept)
    state_rows = reshape(g, g.apply("Transpose", state, perm=[0, 2, 1]), sequences * kept, channels)
    rows = g.apply("Concat", x, state_rows, axis=0)
    starts = part(g, offsets, 0, 0, sequences)
    ends = part(g, offsets, 0, 1, sequences + 1)

    def rows_at(positions: Operand, sequence: Operand) -> Operand:
        """A position before its sequence's start lies in that sequence's state."""
        start = g.apply("Gather", starts, sequence)
        state_end = g.apply("Gather", np.arange(1, sequences + 1, dtype=np.int32) * kept + tokens, sequence)
        in_state = g.apply("Add", positions, g.apply("Sub", state_end, start))
        return g.apply("Gather", rows, g.apply("Where", g.apply("Less", positions, start), in_state, positions))

    positions = np.arange(tokens, dtype=np.int32)[:, None]
    ended = as_type(g, g.apply("LessOrEqual", ends, positions), positions.dtype)
    sequence = g.apply("ReduceSum", ended, np.array([1]))
    taps = rows_at(positions + np.arange(-kept, 1, dilation, dtype=np.int32), sequence)
    by_tap = g.apply("Transpose", as_wide(g, weights), perm=[1, 2, 0])
    sums = g.apply("ReduceSum", g.apply("Mul", as_wide(g, taps), by_tap), np.array([1]), keepdims=0)
    result = as_type(g, _activated(g, plus(g, sums, bias), activation), x.dtype)

    last_positions = g.apply("Add", reshape(g, ends, sequences, 1), np.arange(-kept, 0, dtype=np.int32))
    last_rows = rows_at(last_positions, np.arange(sequences, dtype=np.int32)[:, None])
    return result, g.apply("Transpose", last_rows, perm=[0, 2, 1])
