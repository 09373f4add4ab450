"""Refuses a run that the shapes alone show to need more memory than the limit, before any of it is allocated."""

import math

from onnxscope.engine.graph.shapes import Fact, Facts
from onnxscope.engine.graph.value_types import type_text
from onnxscope.engine.limits import MEMORY
from onnxscope.engine.ops.operators import Trait
from onnxscope.engine.ops.program import Call, Program
from onnxscope.engine.text.wording import format_tensor


def require_memory(program: Program, tensors: Facts, *, constants_only: bool = False) -> None:
    """Raises if the tensors that are alive at one time would pass the memory limit.

    It counts too little sooner than too much: views, subgraphs and tensors of unknown size count for nothing.
    """
    alive: dict[str, tuple[int, Call]] = {}
    fixed = set(program.constants)  # the values that depend on no input
    total = 0
    limit = MEMORY.value
    for call, expiring in zip(program.calls, program.expiring, strict=True):
        if fixed.issuperset(call.reads):
            fixed.update(call.outputs)
        if not call.operator.has(Trait.MAY_ALIAS) and (fixed.issuperset(call.outputs) or not constants_only):
            for name in filter(None, call.outputs):
                alive[name] = _bytes_of(tensors.get(name)), call
                total += alive[name][0]
        if total > limit:
            largest = max(alive, key=lambda name: alive[name][0])
            made = format_tensor(type_text(tensors[largest].type), tensors[largest].shape)
            MEMORY.check(total, f"With the {made} that {alive[largest][1].describe()} makes, the run needs at least")
        total -= sum(alive.pop(name)[0] for name in expiring if name in alive)


def _bytes_of(tensor: Fact | None) -> int:
    if tensor is None or tensor.shape is None or tensor.dtype is None or tensor.dtype.kind == "O":
        return 0
    return math.prod(dim if isinstance(dim, int) else 0 for dim in tensor.shape) * tensor.dtype.itemsize
