"""Values that follow from random numbers, which another runtime draws differently than we do."""

import numpy as np

from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.ops.interpreter import is_random
from onnxscope.engine.ops.program import Call, Program, Value, tensors_in
from onnxscope.engine.text.wording import listed
from onnxscope.engine.verify.streaming import RunProgram, run_reference


def random_outputs(program: Program) -> set[str]:
    """The outputs that follow from random numbers."""
    random: set[str] = set()
    for call in program.calls:
        if _draws(call, program) or not random.isdisjoint(call.reads):
            random.update(call.outputs)
    return random & set(program.outputs)


def random_outputs_note(names: set[str]) -> str:
    """What a verdict says of the outputs whose values ONNX Runtime could not check. Empty if there are none."""
    return f"ONNX Runtime checked only the type and rank of the random {listed(sorted(names), 3)}" if names else ""


def with_reference_draws(run: RunProgram) -> RunProgram:
    """`run`, with the reference's value in the place of each random output that has the right type and rank."""

    def run_with_our_draws(program: Program, feeds: Feeds) -> list[Value]:
        values = run(program, feeds)
        names = sorted(random_outputs(program))
        if not names:
            return values
        ours = dict(zip(names, run_reference(program.computing(names), feeds), strict=True))
        return [
            ours[name] if name in ours and _types_and_ranks(value) == _types_and_ranks(ours[name]) else value
            for name, value in zip(program.outputs, values, strict=True)
        ]

    return run_with_our_draws


def _draws(call: Call, program: Program) -> bool:
    """Whether the call draws random numbers. A Dropout whose training flag is a constant false does not."""
    if call.bodies:
        return any(_draws(inner, body) for body in call.bodies for inner in body.calls)
    if call.op == "Dropout" and call.inputs[2:] and call.inputs[2] in program.constants:
        return bool(program.constants[call.inputs[2]].any())
    return is_random(call)


def _types_and_ranks(value: Value) -> set[tuple[np.dtype[np.generic], int]]:
    return {(array.dtype, array.ndim) for array in tensors_in(value)}
