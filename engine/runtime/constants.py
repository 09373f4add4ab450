"""Works out, once, the nodes that depend on no input. Neither backend counts them as part of a run."""

from dataclasses import replace

import numpy as np

from onnxscope.engine.ops.interpreter import Interpreter, implementation_of, is_random
from onnxscope.engine.ops.program import Program


def precompute(program: Program) -> Program:
    interpreter, known, remaining = Interpreter(), dict(program.constants), []
    needed = set(program.outputs)
    for call, expiring in zip(program.calls, program.expiring, strict=True):
        fixed = all(name in known for name in call.reads) and not call.bodies and not is_random(call)
        results = interpreter.evaluate(call, known) if fixed and implementation_of(call) else None
        if results is not None and all(isinstance(result, np.ndarray) for result in results):
            known.update(zip(call.outputs, results, strict=True))
        else:
            remaining.append(call)
            needed.update(call.reads)
        for name in set(expiring) - needed:
            known.pop(name, None)
    return replace(program, calls=tuple(remaining), constants={n: array for n, array in known.items() if n in needed})
