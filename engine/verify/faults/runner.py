"""Runs whole models and their parts on one backend."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxscope.engine.backends.base import Backend, Session
from onnxscope.engine.ops.flatten import flatten
from onnxscope.engine.ops.program import Program, Value
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.errors import DeviceError, InternalError, ModelError, UnsupportedError
from onnxscope.engine.records.faults import Cause
from onnxscope.engine.verify.faults.isolation import IsolatedRuntime, RuntimeCrashed

_PRECISION_PROBE = """
<ir_version: 8, opset_import: ["" : 17]>
probe (float[16, 16] a, float[16, 16] b) => (float[16, 16] product) { product = MatMul(a, b) }
"""


@dataclass(frozen=True)
class Breakdown:
    """A run that gave no results."""

    cause: Cause  # ERROR or CRASH
    message: str


class Runner:
    """Runs programs, and keeps the latest one's session for the next set of inputs."""

    def __init__(self, open_session: Callable[[Program], Session]) -> None:
        self._open_session = open_session
        self._latest: tuple[Program, Session] | None = None

    def run(self, program: Program, arguments: Sequence[Value], seed: int) -> list[Value]:
        if self._latest is None or self._latest[0] is not program:
            self._latest = None  # Each session may hold a copy of the weights.
            self._latest = program, self._open_session(program)
        try:
            return self._latest[1].run(arguments, seed)
        except (DeviceError, InternalError):
            self._latest = None
            raise

    def attempt(self, program: Program, arguments: Sequence[Value], seed: int) -> list[Value] | Breakdown:
        """The outputs, or how the runtime failed. Errors that are not about the model are raised."""
        try:
            return self.run(program, arguments, seed)
        except RuntimeCrashed as error:
            return Breakdown(Cause.CRASH, str(error))
        except InternalError:
            raise
        except (ModelError, UnsupportedError) as error:
            return Breakdown(Cause.ERROR, str(error))

    def computes_in_float16(self) -> bool:
        """Whether it runs float32 models in float16, as NPUs do. Its results then fit that type."""
        operands = np.random.default_rng(0).standard_normal((2, 16, 16), np.float32)
        outputs = self.attempt(flatten(ir.from_onnx_text(_PRECISION_PROBE)), list(operands), seed=0)
        if isinstance(outputs, Breakdown):
            return False
        (product,) = outputs
        is_right = np.allclose(product, operands[0] @ operands[1], atol=0.1)
        rounded = product.astype(np.float16).astype(np.float32)
        # QNN sets the last bit when it widens a result.
        return bool(is_right and np.allclose(product, rounded, rtol=1e-6))


@contextmanager
def runner_under_test(backend: Backend, options: RunOptions) -> Iterator[Runner]:
    """A runner that survives the backend's crashes. `options` are those that the backend was made from."""
    if backend.can_crash:
        with closing(IsolatedRuntime(type(backend), options)) as runtime:
            yield Runner(runtime.open)
    else:
        yield Runner(backend.open)
