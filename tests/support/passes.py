"""Applies passes, and holds the result to the original's outputs in every way that it can run."""

import onnx
import onnx_ir as ir

from onnxscope.engine.backends.wgpu.session import WgpuSession
from onnxscope.engine.ops.fused.export import with_definitions
from onnxscope.engine.ops.interpreter import Interpreter
from onnxscope.engine.passes.history import Step
from onnxscope.engine.records.steps import PassChoice
from support.models import assert_same, on_numpy, on_onnxruntime, to_ir


def apply(model, *names, **options):
    """Applies the passes in order. The options are for the last one."""
    step = Step.original(to_ir(model))
    for name in names:
        step = step.then(PassChoice(name, options if name == names[-1] else {}))
    return step


def checked(model, inputs, *names, device=None, tolerance=None, bit_exact=False, **options):
    """Applies the passes, and holds the result to ONNX Runtime's outputs for the original. Returns the step."""
    step = apply(model, *names, **options)
    expected = on_onnxruntime(model, inputs)
    exported = ir.to_proto(with_definitions(step.model))
    onnx.checker.check_model(exported)
    assert _names_and_types(exported.graph.input) == _names_and_types(model.graph.input)
    assert _names_and_types(exported.graph.output) == _names_and_types(model.graph.output)
    from_onnxruntime = on_onnxruntime(exported, inputs)
    from_numpy = Interpreter().run(step.program, list(inputs.values()))
    assert_same(from_onnxruntime, expected, tolerance)
    assert_same(from_numpy, expected, tolerance)
    if bit_exact:
        assert _bytes_of(from_onnxruntime) == _bytes_of(expected)
        assert _bytes_of(from_numpy) == _bytes_of(on_numpy(model, inputs))
    if device is not None:
        assert_same(WgpuSession(step.program, device, fallback=False).run(list(inputs.values())), expected, tolerance)
    return step


def ops_of(step):
    return [node.op_type for node in step.model.graph.all_nodes() if node.op_type != "Constant"]


def reasons_of(step):
    return " | ".join(each.reason for each in step.info.declined)


def _names_and_types(values):
    return [(value.name, value.type.tensor_type.elem_type) for value in values]


def _bytes_of(arrays):
    return [array.tobytes() for array in arrays]
