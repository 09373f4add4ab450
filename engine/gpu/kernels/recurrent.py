"""RNN, GRU and LSTM: one GEMM for all inputs, then one dispatch per time step and direction."""

from functools import partial
from typing import Any

import numpy as np

from onnxscope.engine.gpu.builder import Builder, NotOnGpu, kernel
from onnxscope.engine.gpu.kernels.activations import activation_expression
from onnxscope.engine.gpu.kernels.casts import converted
from onnxscope.engine.gpu.kernels.epilogue import Epilogue
from onnxscope.engine.gpu.kernels.gemm import multiply
from onnxscope.engine.gpu.kernels.matmul import matmul_gemm
from onnxscope.engine.gpu.tensors import FLOAT32, INT32, Tensor
from onnxscope.engine.ops.composing import part, reshape
from onnxscope.engine.ops.recurrent import RECURRENT_ATTRIBUTES, directions_of
from onnxscope.engine.records.profile import FallbackCause

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


@kernel("RNN", "GRU", "LSTM", since=7, also=RECURRENT_ATTRIBUTES)
def recurrent(
    k: Builder,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    input_forget: int = 0,
    **options: Any,
) -> tuple[Tensor, ...]:
    k.require_float(x)
    kind = k.call.op
    batch_first = options.get("layout")

    def time_major(tensor: Tensor) -> Any:
        return k.apply("Transpose", tensor, perm=[1, 0, 2]) if batch_first else tensor

    def or_zeros(tensor: Tensor | None, *shape: int) -> Tensor:
        if tensor is None:
            return Tensor.of(np.zeros(shape, np.float32))
        return converted(k, tensor, FLOAT32).view(*shape)

    x = time_major(x)
    directions = directions_of(kind, options)
    steps, batch = x.shape[:2]
    count = len(directions)
    hidden = r.shape[2]
    gates = _GATES[kind] * hidden
    if not steps:
        raise NotOnGpu(FallbackCause.UNSUPPORTED_ARGUMENT, "its sequence is empty")
    biases = or_zeros(bias, count, 2 * gates)
    projection = matmul_gemm(x, w.view(count * gates, w.shape[2]), FLOAT32, b_transposed=True)
    input_bias = reshape(k, part(k, biases, 1, 0, gates), count * gates)
    projected = multiply(k, projection, Epilogue.fused(input_bias, None, None, "", ()))
    # The recurrent biases share one binding with the peepholes, and the hidden state one with the cell state.
    extras = k.apply("Concat", part(k, biases, 1, gates, 2 * gates), or_zeros(peepholes, count, 3 * hidden), axis=1)
    given = (initial_h, initial_c) if kind == "LSTM" else (initial_h,)
    first_states = [or_zeros(None if each is None else time_major(each), count, batch, hidden) for each in given]
    initial = k.apply("Concat", *first_states, axis=1)
    if lengths is None:
        lengths = Tensor.of(np.full(batch, steps))
    lengths = converted(k, lengths, INT32).view(batch)

    outputs = k.new((steps, count, batch, hidden), x.dtype)
    finals = []
    for direction in directions:
        at = direction.index
        chosen = list(enumerate(direction.activations))
        state = part(k, initial, 0, at, at + 1)
        own_extras = part(k, extras, 0, at, at + 1)
        run = partial(
            k.dispatch,
            "recurrent",
            threads=batch * hidden,
            workgroup=64,
            loop_iterations=gates + 8,
            activations=tuple(activation_expression(name, "x", f"a{index}_") for index, (name, _) in chosen),
        )
        fixed = {f"a{index}_{key}": float(value) for index, (_, values) in chosen for key, value in values.items()}
        fixed |= {"limit": float(options.get("clip", np.inf)), "hidden": hidden, "input_forget": input_forget}
        fixed |= {"sample_stride": count * gates, "first_r": at * gates * hidden}
        order = range(steps)[::-1] if direction.backward else range(steps)
        for step in order:
            inputs = {"projected": projected, "r": r.view(count, gates, hidden), "extras": own_extras, "state": state}
            parameters = fixed | {
                "step": step,
                "first_projected": (step * batch * count + at) * gates,
                "first_y": (step * count + at) * batch * hidden,
            }
            if kind == "GRU" and not linear_before_reset:
                reset = k.new((batch, hidden), FLOAT32)
                run(inputs, {"reset": reset}, parameters, kind="GRU reset")
                inputs["reset"] = reset
            state = k.new(state.shape, FLOAT32)
            flops = 2 * batch * gates * hidden
            run({**inputs, "lengths": lengths}, {"next": state, "y": outputs}, parameters, kind=kind, flops=flops)
        finals.append(state)

    last = converted(k, k.apply("Concat", *finals, axis=0), x.dtype)
    states = [time_major(part(k, last, 1, index * batch, (index + 1) * batch)) for index in range(len(given))]
    if batch_first:
        outputs = k.apply("Transpose", outputs, perm=[2, 0, 1, 3])
    return outputs, *states
