"""Folds, once, the nodes that depend on no input. Neither backend counts them as part of a run."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.interpreter import Interpreter, implementation_of, is_random
from onnxscope.engine.ops.program import Call, Program

StandIns = Callable[[Call], list[Array] | None]


def precompute(
    program: Program,
    stand_ins: StandIns = lambda _: None,
    keeps: Callable[[Call, Sequence[Array]], bool] = lambda _call, _operands: False,
) -> Program:
    """The program with its constant calls folded. A call for which there are `stand_ins` is not computed.

    A constant call that `keeps` accepts, given the values that it reads, stays a call.
    """
    interpreter = Interpreter()
    known = dict(program.constants)
    remaining = []
    needed = set(program.outputs)
    for call, expiring in zip(program.calls, program.expiring, strict=True):
        results = None
        is_constant = all(name in known for name in call.reads) and _can_fold(call)
        if is_constant and not keeps(call, [known[name] for name in call.reads]):
            results = stand_ins(call) or interpreter.evaluate(call, known)
        if results is not None and all(isinstance(result, np.ndarray) for result in results):
            known.update(zip(call.outputs, results, strict=True))
        else:
            remaining.append(call)
            needed.update(call.reads)
        for name in set(expiring) - needed:
            known.pop(name, None)
    constants = {name: array for name, array in known.items() if name in needed}
    return replace(program, calls=tuple(remaining), constants=constants)


def _can_fold(call: Call) -> bool:
    return not call.bodies and not is_random(call) and implementation_of(call) is not None
