"""Applies passes, and holds the result to the original's outputs in every way that it can run."""

import onnx
import onnx_ir as ir

from onnxscope.engine.backends.wgpu.session import GpuSession
from onnxscope.engine.ops.expansion import with_definitions
from onnxscope.engine.ops.interpreter import Interpreter
from onnxscope.engine.passes.history import Step
from onnxscope.engine.records.steps import PassChoice
from support.models import assert_same, on_numpy, on_onnxruntime, to_ir


def apply(model, *names, **options):
    step = Step.original(to_ir(model))
    for name in names:
        step = step.then(PassChoice(name, options if name == names[-1] else {}))
    return step


def checked(model, inputs, *names, device=None, tolerance=None, bit_exact=False, **options):
    step, expected = apply(model, *names, **options), on_onnxruntime(model, inputs)
    exported = ir.to_proto(with_definitions(step.model))
    onnx.checker.check_model(exported)
    for side in ("input", "output"):
        before, after = (
            [(v.name, v.type.tensor_type.elem_type) for v in getattr(m.graph, side)] for m in (model, exported)
        )
        assert before == after
    assert_same(on_onnxruntime(exported, inputs), expected, tolerance)
    assert_same(Interpreter().run(step.program, list(inputs.values())), expected, tolerance)
    if bit_exact:
        after = (*on_onnxruntime(exported, inputs), *Interpreter().run(step.program, list(inputs.values())))
        assert [each.tobytes() for each in after] == [each.tobytes() for each in (*expected, *on_numpy(model, inputs))]
    if device is not None:
        assert_same(GpuSession(step.program, device, fallback=False).run(list(inputs.values())), expected, tolerance)
    return step


def ops_of(step):
    return [node.op_type for node in step.model.graph.all_nodes() if node.op_type != "Constant"]


def reasons_of(step):
    return " | ".join(each.reason for each in step.info.declined)
