"""Seeded random graphs with shared weights, several consumers, intermediate outputs, control flow and sequences."""

import itertools
import re

import numpy as np

from support.models import floats, ints, make_model, noise

WEIGHTS = {
    "w": noise(4, 4, 3, 3) / 6, "copy": noise(4, 4, 3, 3) / 6, "point": noise(4, 2, 1, 1), "matrix": noise(4, 4) / 2,
    "s": noise(4), "t": noise(4, seed=1), "v": noise(4, seed=2) ** 2 + 1, "channel": noise(4, 1, 1), "one": floats(1),
    "half": floats(0.5), "root": floats(2**0.5), "pads": ints(0, 0, 1, 1, 0, 0, 1, 1), "rows": ints(-1, 4),
    "rest": ints(4, 4, 4), "zero": ints(0), "first": ints(1), "last": ints(-1), "end": ints(9), "index": np.array(1),
    "twice": np.array(2), "yes": np.array(True), "three": floats(3), "floor": np.float32(0), "six": np.float32(6),
    "levels": (20 * noise(4, 4)).astype(np.int8), "step": np.float32(0.02), "narrow": noise(4, 4, dtype=np.float16) / 2,
}  # fmt: skip
FUNCTION = '<domain: "custom", opset_import: ["" : {}]> Mix (p, q) => (r) {{ h = Tanh(p) r = Add(h, q) }}'

# Each makes R, of shape batch×4×4×4, from A and B. Other capitals are its own values. Steps such as rounding read the
# input x, where no earlier rounding error can tip them.
FORMS = [
    "R = Conv<pads=[1,1,1,1]>(A, w, t)",
    "P = Pad(A, pads) R = Conv(P, copy)",
    "R = Conv<group=2>(A, point)",
    "R = ConvTranspose<pads=[1,1,1,1]>(A, w)",
    "R = BatchNormalization(A, s, t, t, v)",
    "P = Conv<group=2>(A, point) Q = BatchNormalization(P, s, t, t, v) R = Relu(Q)",
    "P = Mul(A, half) Q = Conv<pads=[1,1,1,1]>(P, w) U = Mul(Q, channel) R = Add(U, B)",
    "R = MatMul(A, matrix)",
    "P = Reshape(A, rows) Q = Gemm<transB=1, alpha=0.5>(P, matrix, t) U = Shape(B) R = Reshape(Q, U)",
    "P = Reshape(A, rows) Q = MatMul(P, matrix) V = Add(Q, t) U = Shape(B) R = Reshape(V, U)",
    "P = Shape(A) Q = Slice(P, zero, first) U = Concat<axis=0>(Q, rest) R = Reshape(B, U)",
    "P = Slice(A, first, end, last) Q = Slice(P, first, end, last) R = Concat<axis=3>(Q, Q)",
    "R = Add(A, B)",
    "R = Add(A, s)",
    "R = Mul(channel, A)",
    "R = Sub(A, channel)",
    "R = Mul(A, one)",
    "R = Relu(A)",
    "R = PRelu(A, s)",
    "P = Sigmoid(A) R = Mul(B, P)",
    "P = Div(A, root) Q = Erf(P) U = Add(Q, one) V = Mul(A, U) R = Mul(V, half)",
    "P = Add(A, three) Q = Clip(P, floor, six) U = Mul(A, Q) R = Div(U, six)",
    "P = Mul(A, A) Q = ReduceMean(P, last) U = Add(Q, half) V = Sqrt(U) R = Div(B, V)",
    "M = ReduceMean(A, last) N = Sub(A, M) P = Mul(N, N) Q = ReduceMean(P, last) U = Add(Q, half) V = Sqrt(U) "
    "W = Div(N, V) R = Mul(W, s)",
    "U = Tanh(A) V = Tanh(B) P = MatMul(U, V) Q = Softmax(P) R = MatMul(Q, A)",
    "R = Identity(A)",
    "R = Transpose<perm=[0,2,3,1]>(A)",
    "R = Transpose<perm=[0,3,1,2]>(A)",
    "R = Transpose<perm=[0,1,3,2]>(A)",
    "P = Neg(channel) R = Add(A, P)",
    "R = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(A)",
    "R = custom.Mix(A, B)",
    "R = com.microsoft.QuickGelu(A)",
    # Narrow types.
    "P = Cast<to=1>(narrow) R = MatMul(A, P)",
    "P = DequantizeLinear(levels, step) Q = Transpose(P) R = MatMul(A, Q)",
    "P = Cast<to=10>(x) Q = Cast<to=1>(P) U = Transpose<perm=[0,1,3,2]>(Q) V = Cast<to=10>(U) W = Cast<to=1>(V) "
    "R = Add(A, W)",
    "P, Q, U = DynamicQuantizeLinear(x) V = MatMulInteger(P, levels, U) W = Cast<to=1>(V) M = Mul(Q, step) "
    "N = Mul(W, M) R = Add(A, N)",
    "P = Cast<to=7>(x) Q = Mul(P, twice) U = Max(Q, P) V = Cast<to=1>(U) R = Add(A, V)",
    # Sequences.
    "P = SequenceConstruct(A, B) R = SequenceAt(P, index)",
    "P = SplitToSequence<axis=1, keepdims=0>(A) R = ConcatFromSequence<axis=2, new_axis=1>(P)",
    "P = SplitToSequence<axis=3>(A, twice) Q = SequenceAt(P, index) U = SequenceErase(P) V = SequenceInsert(U, Q) "
    "R = ConcatFromSequence<axis=-1>(V)",
    "P = SequenceEmpty() Q = Loop<body = g (int64 K, bool C, seq(float[]) M) => (bool D, seq(float[]) N) { "
    "D = Identity(C) W = Gather<axis=1>(A, K) N = SequenceInsert(M, W) }>(twice, yes, P) "
    "U = ConcatFromSequence<axis=1, new_axis=1>(Q) R = Concat<axis=1>(U, U)",
    # Ranks that depend on the run.
    "P = If<then_branch = a () => (float[] M) { M = Reshape(A, rows) }, else_branch = b () => (float[] N) { "
    "N = Squeeze(A) }>(flag) Q = MatMul(P, matrix) V = Add(Q, t) U = Shape(B) R = Reshape(V, U)",
    "P = Reshape(A, rows) Q = Loop<body = g (int64 K, bool C, float[] M) => (bool D, float[] N) { D = Identity(C) "
    "W = MatMul(M, matrix) V = Add(W, t) N = Unsqueeze(V, zero) }>(twice, yes, P) U = Shape(B) R = Reshape(Q, U)",
]
# FIRST and SECOND stand for random nodes, which make P and Q from A, or from M where there is one.
CONTROL_FLOW = [
    "R = If<then_branch = a () => (float[] P) { FIRST }, else_branch = b () => (float[] Q) { SECOND }>(flag)",
    "R = If<then_branch = a () => (float[] P) { FIRST }, else_branch = b () => (float[] Q) { SECOND }>(yes)",
    "R = Loop<body = g (int64 K, bool C, float[] M) => (bool D, float[] P) { D = Identity(C) FIRST }>(twice, yes, A)",
    "U = Loop<body = g (int64 K, bool C) => (bool D, float[] P) { D = Identity(C) FIRST }>(twice, yes) "
    "R = ReduceMean<keepdims=0>(U, zero)",
    "R = Scan<num_scan_inputs=1, body = g (float[] M, float[] K) => (float[?,4,4,4] N) { FIRST "
    "W = Tanh(P) N = Add(W, K) }>(A, matrix)",
]
ALL_FORMS = FORMS + CONTROL_FLOW


def inputs_for(batch, flag):
    return {"x": noise(batch, 4, 4, 4), "flag": np.array(flag)}


def random_model(random, including):
    """A model of some random forms, of which `including` is one."""
    writer = _Writer(random)
    forms = [including, *writer.some_forms(7, depth=0)]
    random.shuffle(forms)
    values = ["x"]
    body = writer.write(forms, values, depth=0)
    outputs = dict.fromkeys([values[-1], *random.choices(values[1:], k=random.randint(0, 2))])
    declared = ", ".join(f"float[batch,4,4,4] {name}" for name in outputs)
    opset = random.choice([18, 20, 23])
    shapes = {"x": ["batch", 4, 4, 4]}
    return make_model(body, inputs_for(2, True), WEIGHTS, declared, opset, shapes, FUNCTION.format(opset))


class _Writer:
    """Writes forms in ONNX's text format, each with names of its own."""

    def __init__(self, random):
        self._random = random
        self._numbers = itertools.count()

    def some_forms(self, max_count, depth):
        choices = FORMS + CONTROL_FLOW * 2 if depth < 2 else FORMS
        return self._random.choices(choices, k=self._random.randint(1, max_count))

    def write(self, forms, values, depth, result=None):
        """Appends each form's result to `values`, from which the later ones read. The last is called `result`."""
        lines = []
        for at, form in enumerate(forms, start=1):
            number = next(self._numbers)
            names = {own: f"{own.lower()}_{number}" for own in "CDKMNPQRUVW"}
            names |= {operand: self._random.choice([values[-1]] * len(values) + values) for operand in "AB"}
            if result and at == len(forms):
                names["R"] = result
            lines.append(self._filled_in(form, names, values, depth))
            values.append(names["R"])
        return " ".join(lines)

    def _filled_in(self, form, names, values, depth):
        text = re.sub(r"\b[A-Z]\b", lambda match: names[match[0]], form)
        start = names["M" if "float[] M" in form else "A"]
        for gap, result in (("FIRST", names["P"]), ("SECOND", names["Q"])):
            if gap in text:
                forms = self.some_forms(3, depth + 1)
                text = text.replace(gap, self.write(forms, [*values, start], depth + 1, result))
        return text
