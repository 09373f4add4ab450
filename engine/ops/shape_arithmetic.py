"""Tells shape arithmetic, which belongs on the host, from work on a model's data."""

import math

from onnxscope.engine.graph.shapes import Facts
from onnxscope.engine.ops.operators import Trait
from onnxscope.engine.ops.program import Call, Program
from onnxscope.engine.records.operators import Kind

_MAX_ELEMENTS = 1024
# Like those of the kind CREATION, these turn sizes into tensors that can be large.
_GROWING_OPS = ("Expand", "Tile", "OneHot", "Pad", "Resize")


def shape_arithmetic(program: Program, facts: Facts) -> set[str]:
    """The names of the calls that compute small values from shapes and small constants alone, whatever the inputs."""
    bodies = [body for call in program.all_calls() for body in call.bodies]
    small = {name for each in (program, *bodies) for name, x in each.constants.items() if x.size <= _MAX_ELEMENTS}
    found = set()
    for call in program.all_calls():
        if call.operator.kind is Kind.SHAPE or (small.issuperset(call.reads) and _stays_small(call, facts)):
            found.add(call.name)
            small.update(call.outputs)
    return found


def _stays_small(call: Call, facts: Facts) -> bool:
    if call.operator.has(Trait.RANDOM) or call.bodies:
        return False
    if call.operator.kind is not Kind.CREATION and call.op not in _GROWING_OPS:
        return True
    fact = facts.get(call.outputs[0])
    if fact is None or fact.likely_shape is None:
        return False
    sizes = [dim for dim in fact.likely_shape if isinstance(dim, int)]
    return len(sizes) == len(fact.likely_shape) and math.prod(sizes) <= _MAX_ELEMENTS
