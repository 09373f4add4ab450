"""Random graphs with shared weights, several consumers and intermediate outputs, through passes in random order."""

import re

import numpy as np
import onnx
import onnx_ir as ir
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxscope.engine.graph.snapshot import snapshot
from onnxscope.engine.ops.fused.export import with_definitions
from onnxscope.engine.ops.interpreter import Interpreter
from onnxscope.engine.ops.operators import kind_of
from onnxscope.engine.passes.catalog import PASSES
from onnxscope.engine.passes.history import Step
from onnxscope.engine.records.steps import PassChoice
from onnxscope.engine.verify.metrics import compare
from support.models import floats, ints, make_model, noise, on_onnxruntime, to_ir

WEIGHTS = {
    "w": noise(4, 4, 3, 3) / 6, "copy": noise(4, 4, 3, 3) / 6, "point": noise(4, 2, 1, 1), "matrix": noise(4, 4) / 2,
    "s": noise(4), "t": noise(4, seed=1), "v": noise(4, seed=2) ** 2 + 1, "channel": noise(4, 1, 1), "one": floats(1),
    "half": floats(0.5), "root": floats(2**0.5), "pads": ints(0, 0, 1, 1, 0, 0, 1, 1), "rows": ints(-1, 4),
    "rest": ints(4, 4, 4), "zero": ints(0), "first": ints(1), "index": np.array(1), "yes": np.array(True),
}  # fmt: skip
# Each makes R, of shape batch×4×4×4, from A and B. Other capitals are its own values.
FORMS = [
    "R = Conv<pads=[1,1,1,1]>(A, w, t)",
    "P = Pad(A, pads) R = Conv(P, copy)",
    "R = Conv<group=2>(A, point)",
    "R = ConvTranspose<pads=[1,1,1,1]>(A, w)",
    "R = BatchNormalization(A, s, t, t, v)",
    "R = MatMul(A, matrix)",
    "P = Reshape(A, rows) Q = Gemm<transB=1, alpha=0.5>(P, matrix, t) U = Shape(B) R = Reshape(Q, U)",
    "P = Shape(A) Q = Slice(P, zero, first) U = Concat<axis=0>(Q, rest) R = Reshape(B, U)",
    "R = Add(A, B)",
    "R = Add(A, s)",
    "R = Mul(channel, A)",
    "R = Sub(A, channel)",
    "R = Mul(A, one)",
    "R = Relu(A)",
    "R = PRelu(A, s)",
    "P = Sigmoid(A) R = Mul(B, P)",
    "P = Div(A, root) Q = Erf(P) U = Add(Q, one) V = Mul(A, U) R = Mul(V, half)",
    "P = Mul(A, A) Q = ReduceMean<axes=[-1]>(P) U = Add(Q, half) V = Sqrt(U) R = Div(B, V)",
    "P = MatMul(A, B) Q = Softmax(P) R = MatMul(Q, A)",
    "R = Identity(A)",
    "R = Transpose<perm=[0,2,3,1]>(A)",
    "R = Transpose<perm=[0,3,1,2]>(A)",
    "R = Transpose<perm=[0,1,3,2]>(A)",
    "P = Neg(channel) R = Add(A, P)",
    "P = SequenceConstruct(A, B) R = SequenceAt(P, index)",
    "R = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(A)",
    "R = If<then_branch = a () => (float[] P) { P = Conv<group=2>(A, point) }, "
    "else_branch = b () => (float[] Q) { Q = Identity(B) }>(yes)",
]
LOSSLESS = [name for name, each in PASSES.items() if each.default or each.kind == "engine"]


@st.composite
def models(draw):
    values = ["x"]
    lines = []
    for at in range(draw(st.integers(2, 12))):
        recent = st.sampled_from([values[-1], values[-1], *values])
        names = {"A": draw(recent), "B": draw(recent)} | {own: f"{own.lower()}_{at}" for own in "PQUVR"}
        lines.append(re.sub(r"\b[ABPQUVR]\b", lambda match, names=names: names[match[0]], draw(st.sampled_from(FORMS))))
        values.append(names["R"])
    outputs = dict.fromkeys([values[-1], *draw(st.lists(st.sampled_from(values[1:]), max_size=2))])
    declared = ", ".join(f"float[batch,4,4,4] {name}" for name in outputs)
    return make_model(" ".join(lines), {"x": noise(2, 4, 4, 4)}, WEIGHTS, declared, shapes={"x": ["batch", 4, 4, 4]})


def assert_close(actual, expected):
    assert max(compare("", got, want, 0).error for got, want in zip(actual, expected, strict=True)) < 1e-3


@settings(max_examples=4 * settings().max_examples)
@given(models(), st.permutations(LOSSLESS), st.sampled_from([1, 3]))
def test_outputs_stay_equal_and_earlier_steps_untouched(model, order, batch):
    inputs = {"x": noise(batch, 4, 4, 4)}
    expected = on_onnxruntime(model, inputs)
    steps = [Step.original(to_ir(model))]
    frozen = []
    for name in order:
        frozen.append((snapshot(steps[-1].model, {}, {}, kind_of), ir.to_proto(steps[-1].model)))
        step = steps[-1].then(PassChoice(name))
        steps.append(step)
        assert step.program.outputs == steps[0].program.outputs
        assert {name for each in step.info.rewrites for name in each.removed} >= set(step.info.diff.removed)
        assert_close(Interpreter().run(step.program, [inputs["x"]]), expected)
    assert [(snapshot(step.model, {}, {}, kind_of), ir.to_proto(step.model)) for step in steps[:-1]] == frozen
    exported = ir.to_proto(with_definitions(steps[-1].model))
    onnx.checker.check_model(exported)
    assert_close(on_onnxruntime(exported, inputs), expected)
