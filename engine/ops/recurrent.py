"""RNN, GRU and LSTM."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops import activations as functions
from onnxscope.engine.ops.common import InvalidNodeError
from onnxscope.engine.ops.operators import NodeShapes
from onnxscope.engine.ops.registry import op
from onnxscope.engine.records.operators import Kind

RECURRENT_ATTRIBUTES = frozenset(
    {"activation_alpha", "activation_beta", "activations", "clip", "direction", "hidden_size", "layout"}
)
DEFAULT_ACTIVATIONS = {"RNN": ("Tanh",), "GRU": ("Sigmoid", "Tanh"), "LSTM": ("Sigmoid", "Tanh", "Tanh")}

Activation = Callable[[Array], Array]
State = tuple[Array, ...]
# One time step. It gets the direction's index, x·Wᵀ + its bias, R and its bias, the state and the activations.
Cell = Callable[[int, Array, Array, Array, State, Sequence[Activation]], State]
_RUNS_BACKWARD = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}

# Each activation with the defaults of the parameters that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Any], dict[str, float]]] = {
    "relu": (functions.relu, {}),
    "tanh": (np.tanh, {}),
    "sigmoid": (functions.sigmoid, {}),
    "softsign": (functions.softsign, {}),
    "softplus": (functions.softplus, {}),
    "leakyrelu": (functions.leaky_relu, {"alpha": 0.01}),
    "thresholdedrelu": (functions.thresholded_relu, {"alpha": 1.0}),
    "elu": (functions.elu, {"alpha": 1.0}),
    "hardsigmoid": (functions.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "affine": (lambda x, alpha, beta: alpha * x + beta, {"alpha": 1.0, "beta": 0.0}),
    "scaledtanh": (lambda x, alpha, beta: alpha * np.tanh(beta * x), {"alpha": 1.0, "beta": 1.0}),
}


class Operands(NamedTuple):
    """The inputs that all three operators share."""

    x: Array
    w: Array
    r: Array
    bias: Array | None
    lengths: Array | None


@dataclass(frozen=True)
class Direction:
    """One pass of a layer over the sequence."""

    index: int
    backward: bool
    activations: tuple[tuple[str, dict[str, float]], ...]  # lower-case names, with their parameters


def recurrent_flops(node: NodeShapes) -> int:
    """One multiply-add for each weight of W and R, at each time step of each sequence."""
    x, w, r = node.inputs[:3]
    return 2 * math.prod(x[:2]) * (math.prod(w) + math.prod(r))


def directions_of(op_type: str, options: Mapping[str, Any]) -> list[Direction]:
    """The directions that a node's attributes ask for, each with its activations."""
    backward = _RUNS_BACKWARD[options.get("direction", "forward")]
    defaults = DEFAULT_ACTIVATIONS[op_type]
    names = options.get("activations") or defaults * len(backward)

    # The lists of parameters are used up, in order, by the activations that take one.
    given = {"alpha": iter(options.get("activation_alpha", ())), "beta": iter(options.get("activation_beta", ()))}
    activations = []
    for name in names:
        _, default_parameters = _ACTIVATIONS[name.lower()]
        parameters = {key: next(given[key], default) for key, default in default_parameters.items()}
        activations.append((name.lower(), parameters))

    directions = []
    for index, is_backward in enumerate(backward):
        first = index * len(defaults)
        directions.append(Direction(index, is_backward, tuple(activations[first : first + len(defaults)])))
    return directions


def _run_layer(
    op_type: str,
    cell: Cell,
    operands: Operands,
    initial: Sequence[Array | None],
    options: Mapping[str, Any],
) -> tuple[Array, ...]:
    """Runs the cell over the sequence in each direction, and returns all hidden states and then the final state."""
    x, w, r, bias, lengths = operands
    is_batch_first = options.get("layout")
    if is_batch_first:
        x = x.swapaxes(0, 1)
        initial = [None if each is None else each.swapaxes(0, 1) for each in initial]
    time_steps, batch = x.shape[:2]
    directions, gates, hidden = r.shape
    state_shape = (directions, batch, hidden)
    if lengths is None:
        lengths = np.full(batch, time_steps)
    if lengths.shape != (batch,) or any(each is not None and each.shape != state_shape for each in initial):
        raise InvalidNodeError(
            f"its lengths or initial states do not suit a batch of {batch} and {hidden} hidden units"
        )
    biases = np.zeros((directions, 2, gates), x.dtype) if bias is None else bias.reshape(directions, 2, gates)
    finals = [np.zeros(state_shape, x.dtype) if each is None else each.copy() for each in initial]
    outputs = np.zeros((time_steps, *state_shape), x.dtype)

    for direction in directions_of(op_type, options):
        index = direction.index
        activations = [partial(_ACTIVATIONS[name][0], **parameters) for name, parameters in direction.activations]
        w_bias, r_bias = biases[index]
        projected = x @ w[index].T + w_bias
        state = tuple(final[index] for final in finals)
        times = range(time_steps)[::-1] if direction.backward else range(time_steps)
        for time in times:
            # A sequence that has ended keeps its state, and outputs zeros.
            is_active = (time < lengths)[:, None]
            updated = cell(index, projected[time], r[index], r_bias, state, activations)
            state = tuple(np.where(is_active, new, old) for new, old in zip(updated, state, strict=True))
            outputs[time, index] = np.where(is_active, state[0], 0)
        for final, value in zip(finals, state, strict=True):
            final[index] = np.where(lengths[:, None] > 0, value, 0)
    if is_batch_first:
        return outputs.transpose(2, 0, 1, 3), *(final.swapaxes(0, 1) for final in finals)
    return outputs, *finals


def _clipped(x: Array, options: Mapping[str, Any]) -> Array:
    return x.clip(-options["clip"], options["clip"]) if "clip" in options else x


@op("RNN", kind=Kind.RECURRENT, cost=recurrent_flops, since=7, widen=True, also=RECURRENT_ATTRIBUTES)
def rnn(
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    initial_h: Array | None = None,
    **options: Any,
) -> tuple[Array, ...]:
    def cell(_: int, projected: Array, r: Array, r_bias: Array, state: State, act: Sequence[Activation]) -> State:
        return (act[0](_clipped(projected + state[0] @ r.T + r_bias, options)),)

    return _run_layer("RNN", cell, Operands(x, w, r, bias, lengths), [initial_h], options)


@op("GRU", kind=Kind.RECURRENT, cost=recurrent_flops, since=7, widen=True, also=RECURRENT_ATTRIBUTES)
def gru(
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    initial_h: Array | None = None,
    *,
    linear_before_reset: int = 0,
    **options: Any,
) -> tuple[Array, ...]:
    def cell(_: int, projected: Array, r: Array, r_bias: Array, state: State, act: Sequence[Activation]) -> State:
        (h,) = state
        cut = 2 * r.shape[1]  # The update and reset gates come before it, and the candidate after.
        gates = act[0](_clipped(projected[:, :cut] + h @ r[:cut].T + r_bias[:cut], options))
        update, reset = np.split(gates, 2, 1)
        if linear_before_reset:
            recalled = reset * (h @ r[cut:].T + r_bias[cut:])
        else:
            recalled = (reset * h) @ r[cut:].T + r_bias[cut:]
        candidate = act[1](_clipped(projected[:, cut:] + recalled, options))
        return ((1 - update) * candidate + update * h,)

    return _run_layer("GRU", cell, Operands(x, w, r, bias, lengths), [initial_h], options)


@op(
    "LSTM", kind=Kind.RECURRENT, cost=recurrent_flops, since=7, widen=True, also=RECURRENT_ATTRIBUTES | {"input_forget"}
)
def lstm(
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    initial_h: Array | None = None,
    initial_c: Array | None = None,
    peepholes: Array | None = None,
    **options: Any,
) -> tuple[Array, ...]:
    return run_lstm(Operands(x, w, r, bias, lengths), [initial_h, initial_c], peepholes, options, lambda h: h)


def run_lstm(
    operands: Operands,
    initial: Sequence[Array | None],
    peepholes: Array | None,
    options: Mapping[str, Any],
    recall: Activation,
) -> tuple[Array, ...]:
    """Runs an LSTM whose hidden state goes through `recall` on its way into the next time step."""
    directions, _, hidden_size = operands.r.shape
    if peepholes is not None and peepholes.shape != (directions, 3 * hidden_size):
        raise InvalidNodeError(f"its peepholes must have the shape {[directions, 3 * hidden_size]}")

    def cell(index: int, projected: Array, r: Array, r_bias: Array, state: State, act: Sequence[Activation]) -> State:
        h, c = state
        input_sum, output_sum, forget_sum, candidate_sum = np.split(projected + recall(h) @ r.T + r_bias, 4, 1)
        peep_input, peep_output, peep_forget = (0, 0, 0) if peepholes is None else np.split(peepholes[index], 3)
        input_gate = act[0](_clipped(input_sum + peep_input * c, options))
        if options.get("input_forget"):
            forget_gate = 1 - input_gate
        else:
            forget_gate = act[0](_clipped(forget_sum + peep_forget * c, options))
        c = forget_gate * c + input_gate * act[1](_clipped(candidate_sum, options))
        output_gate = act[0](_clipped(output_sum + peep_output * c, options))
        return output_gate * act[2](c), c

    return _run_layer("LSTM", cell, operands, initial, options)
