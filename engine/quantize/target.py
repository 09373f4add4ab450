"""The backend that a model is quantized for, and what its integer kernels can take."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from onnxscope.engine.backends.base import Backend
from onnxscope.engine.backends.onnxruntime.isolated import is_installed
from onnxscope.engine.backends.selection import choose_backend, names_a_backend
from onnxscope.engine.graph.identity import assign_identities
from onnxscope.engine.graph.values import to_tensor
from onnxscope.engine.ops.flatten import flatten
from onnxscope.engine.ops.interpreter import unsupported_nodes
from onnxscope.engine.ops.program import Program
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.errors import suppress_expected_errors
from onnxscope.engine.verify.metrics import half_precision_uses

_PROBE_SIZE = 64


def target_options(options: RunOptions) -> RunOptions:
    """The options, with ONNX Runtime where they leave the backend open."""
    return options if names_a_backend(options) else replace(options, backend="onnxruntime")


def host_backend() -> Backend:
    """The quickest backend that needs no device, for runs whose time does not matter."""
    return choose_backend(RunOptions(backend="onnxruntime" if is_installed() else "numpy"), measuring=False)[0]


def backend_to_judge(options: RunOptions | None, reference: Program, program: Program) -> Backend:
    """The backend on which a lossy program is held to its requirements: that of the options, if there are any."""
    if options is not None:
        return choose_backend(options, measuring=False)[0]
    # ONNX Runtime's CPU provider computes most float16 operators in float32, which hides rounding and overflow.
    is_half = half_precision_uses(program) > half_precision_uses(reference)
    if is_half and not unsupported_nodes(reference) and not unsupported_nodes(program):
        return choose_backend(RunOptions(backend="numpy"), measuring=False)[0]
    return host_backend()


def may_saturate(backend: Backend) -> bool:
    """Whether sums of uint8 × int8 can come out wrong, as they do on x86 CPUs without VNNI. It tries the worst case."""
    x = ir.val("x", ir.DataType.UINT8, (_PROBE_SIZE, _PROBE_SIZE))
    weight = ir.val("w", const_value=to_tensor(np.full((_PROBE_SIZE, _PROBE_SIZE), 127, np.int8)))
    node = ir.node("MatMulInteger", [x, weight], outputs=[ir.val("y", ir.DataType.INT32, (_PROBE_SIZE, _PROBE_SIZE))])
    graph = ir.Graph([x], node.outputs, nodes=[node], initializers=[weight], opset_imports={"": 13}, name="probe")
    model = ir.Model(graph, ir_version=7)
    assign_identities(model)
    with suppress_expected_errors():
        (sums,) = backend.open(flatten(model)).run([np.full((_PROBE_SIZE, _PROBE_SIZE), 255, np.uint8)])
        return bool((sums != 255 * 127 * _PROBE_SIZE).any())
    # A provider that does not take the probe may leave such nodes to the CPU.
    return True
