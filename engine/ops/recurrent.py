"""RNN, GRU and LSTM."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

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
Operands = tuple[Array, Array, Array, Array | None, Array | None]  # x, w, r, the bias and the lengths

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


@dataclass(frozen=True)
class Direction:
    index: int
    backward: bool
    activations: tuple[tuple[str, dict[str, float]], ...]  # lower-case names, with their parameters


def recurrent_flops(node: NodeShapes) -> int:
    """One multiply-add for each weight of W and R, at each time step of each sequence."""
    x, w, r = node.inputs[:3]
    return 2 * math.prod(x[:2]) * (math.prod(w) + math.prod(r))


def directions_of(kind: str, options: Mapping[str, Any]) -> list[Direction]:
    backward = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[
        options.get("direction", "forward")
    ]
    each = len(DEFAULT_ACTIVATIONS[kind])
    names = [name.lower() for name in options.get("activations") or DEFAULT_ACTIVATIONS[kind] * len(backward)]
    # The lists of parameters are used up, in order, by the activations that take one.
    given = {key: iter(options.get(f"activation_{key}", ())) for key in ("alpha", "beta")}
    chosen = [(name, {key: next(given[key], value) for key, value in _ACTIVATIONS[name][1].items()}) for name in names]
    return [Direction(at, back, tuple(chosen[at * each : (at + 1) * each])) for at, back in enumerate(backward)]


def _recur(
    kind: str,
    cell: Callable[[int, Array, Array, Array, State, Sequence[Activation]], State],
    operands: Operands,
    initial: Sequence[Array | None],
    options: Mapping[str, Any],
) -> tuple[Array, ...]:
    x, w, r, bias, lengths = operands
    if options.get("layout"):
        x, initial = x.swapaxes(0, 1), [None if each is None else each.swapaxes(0, 1) for each in initial]
    (steps, batch), (count, gates, hidden) = x.shape[:2], r.shape
    biases = np.zeros((count, 2, gates), x.dtype) if bias is None else bias.reshape(count, 2, gates)
    lengths = np.full(batch, steps) if lengths is None else lengths
    if lengths.shape != (batch,) or any(each is not None and each.shape != (count, batch, hidden) for each in initial):
        raise InvalidNodeError(
            f"its lengths or initial states do not suit a batch of {batch} and {hidden} hidden units"
        )
    finals = [np.zeros((count, batch, hidden), x.dtype) if each is None else each.copy() for each in initial]
    outputs = np.zeros((steps, count, batch, hidden), x.dtype)
    for direction in directions_of(kind, options):
        at = direction.index
        activations = [partial(_ACTIVATIONS[name][0], **parameters) for name, parameters in direction.activations]
        projected, state = x @ w[at].T + biases[at, 0], tuple(each[at] for each in finals)
        for step in range(steps)[:: -1 if direction.backward else 1]:
            active = (step < lengths)[:, None]
            updated = cell(at, projected[step], r[at], biases[at, 1], state, activations)
            state = tuple(np.where(active, new, old) for new, old in zip(updated, state, strict=True))
            outputs[step, at] = np.where(active, state[0], 0)
        for final, value in zip(finals, state, strict=True):
            final[at] = np.where(lengths[:, None] > 0, value, 0)
    if options.get("layout"):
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

    return _recur("RNN", cell, (x, w, r, bias, lengths), [initial_h], options)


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
        (h,), cut = state, 2 * r.shape[1]
        gates = act[0](_clipped(projected[:, :cut] + h @ r[:cut].T + r_bias[:cut], options))
        update, reset = np.split(gates, 2, 1)
        if linear_before_reset:
            recalled = reset * (h @ r[cut:].T + r_bias[cut:])
        else:
            recalled = (reset * h) @ r[cut:].T + r_bias[cut:]
        return ((1 - update) * act[1](_clipped(projected[:, cut:] + recalled, options)) + update * h,)

    return _recur("GRU", cell, (x, w, r, bias, lengths), [initial_h], options)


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
    return run_lstm((x, w, r, bias, lengths), [initial_h, initial_c], peepholes, options, lambda h: h)


def run_lstm(
    operands: Operands,
    initial: Sequence[Array | None],
    peepholes: Array | None,
    options: Mapping[str, Any],
    recall: Activation,
) -> tuple[Array, ...]:
    """The hidden state goes through `recall` on its way into the next step."""
    directions, _, hidden_size = operands[2].shape
    if peepholes is not None and peepholes.shape != (directions, 3 * hidden_size):
        raise InvalidNodeError(f"its peepholes must have the shape {[directions, 3 * hidden_size]}")

    def cell(at: int, projected: Array, r: Array, r_bias: Array, state: State, act: Sequence[Activation]) -> State:
        h, c = state
        into, out, forget, candidate = np.split(projected + recall(h) @ r.T + r_bias, 4, 1)
        peep_in, peep_out, peep_forget = (0, 0, 0) if peepholes is None else np.split(peepholes[at], 3)
        into = act[0](_clipped(into + peep_in * c, options))
        forget = 1 - into if options.get("input_forget") else act[0](_clipped(forget + peep_forget * c, options))
        c = forget * c + into * act[1](_clipped(candidate, options))
        return act[0](_clipped(out + peep_out * c, options)) * act[2](c), c

    return _recur("LSTM", cell, operands, initial, options)
