"""Values that follow from random numbers, which another runtime draws differently than we do."""

from onnxscope.engine.ops.interpreter import is_random
from onnxscope.engine.ops.program import Call, Program
from onnxscope.engine.text.wording import listed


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


def random_nodes(program: Program) -> set[str]:
    """The names of the nodes that draw random numbers themselves, in any subgraph."""
    bodies = (body for call in program.all_calls() for body in call.bodies)
    drawing = (call for each in (program, *bodies) for call in each.calls if _draws(call, each))
    return {name for call in drawing for name in (call.name, *call.origins)}


def _draws(call: Call, program: Program) -> bool:
    """Whether the call draws random numbers. A Dropout whose training flag is a constant false does not."""
    if call.bodies:
        return any(_draws(inner, body) for body in call.bodies for inner in body.calls)
    if call.op == "Dropout" and call.inputs[2:] and call.inputs[2] in program.constants:
        return bool(program.constants[call.inputs[2]].any())
    return is_random(call)
