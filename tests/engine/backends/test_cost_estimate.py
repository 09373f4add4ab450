"""FLOPs and parameters, against counts made by hand and against what a run on NumPy counts."""

import numpy as np
import onnx
import pytest

from onnxscope.engine import Document, RunOptions
from onnxscope.engine.backends.wgpu.known_values import KnownValues
from onnxscope.engine.gpu.tensors import Tensor
from onnxscope.engine.ops.interpreter import Interpreter
from onnxscope.engine.profile.reports.schema import info_fields
from onnxscope.engine.records.summaries import ModelSummary
from onnxscope.engine.text.costs import describe_estimated_flops
from onnxscope.engine.verify.metrics import QUANTIZED_TOLERANCE, default_tolerance
from support.models import floats, ints, make_model, noise, save_model, to_program
from support.nodes import packed

NUMPY = RunOptions(backend="numpy")
X = noise(4, 8)
WEIGHTS = {"w": noise(8, 8), "yes": np.array(True), "three": np.array(3), "zero": np.array(0, np.float32)}
MATMUL = 2 * 4 * 8 * 8
BRANCHES = (
    "If<then_branch = t () => (float[4,8] a) { a = MatMul(x, w) },"
    " else_branch = e () => (float[4,8] c) { b = MatMul(x, w) c = MatMul(b, w) }>"
)
REPEAT = "Loop<body = g (int64 i, bool c, float[4,8] p) => (bool d, float[4,8] q) { d = Identity(c) q = MatMul(p, w) }>"
# A condition and a count that only a run can tell.
DRAWN = "u = RandomUniform<shape=[1]>() unknown = Greater(u, zero) count = Cast<to=7>(unknown) "


@pytest.fixture
def opened(tmp_path):
    def open_document(body, inputs=None, weights=WEIGHTS, **options):
        inputs = inputs or {"x": X}
        document = Document(save_model(tmp_path, make_model(body, inputs, weights, **options)))
        document.set_inputs(arrays=inputs)
        return document

    return open_document


def flops_of_a_run(document):
    return sum(kernel.flops for kernel in document.profile(NUMPY, runs=1).kernels)


@pytest.mark.parametrize(("flag", "matmuls"), [(False, 2), (True, 3)])
def test_an_if_counts_the_branch_that_the_inputs_take_and_what_follows_it(opened, flag, matmuls):
    document = opened(f"n = Not(flag) r = {BRANCHES}(n) y = MatMul(r, w)", {"x": X, "flag": np.array(flag)})
    estimate = document.forecast()
    assert estimate.flops == matmuls * MATMUL + 1 == flops_of_a_run(document)
    assert describe_estimated_flops(estimate).endswith("FLOP")


def test_an_if_on_an_unknown_condition_counts_its_larger_branch_and_says_so(opened):
    estimate = opened(f"{DRAWN} y = {BRANCHES}(unknown)").forecast()
    assert estimate.flops == 2 * MATMUL + 2
    assert "the larger branch of 1 If node" in describe_estimated_flops(estimate)


def test_a_branch_that_is_not_taken_need_not_fit_the_inputs(opened):
    body = """y = If<then_branch = t () => (float[4,8] a) { a = MatMul(x, w) },
                     else_branch = e () => (b) { b = MatMul(x, x) }>(yes)"""
    estimate = opened(body).forecast()
    assert estimate.flops == MATMUL
    assert not estimate.flops_partial


@pytest.mark.parametrize(
    "body",
    [
        f"r = {REPEAT}(three, yes, x) y = MatMul(r, w)",
        f"none = Sub(three, three) r = {REPEAT}(none, yes, x) y = MatMul(r, w)",
        # Its state grows, and its own condition ends it.
        "r = Loop<body = g (int64 i, bool c, float[?,8] p) => (bool d, float[?,8] q)"
        ' { d = Less(i, three) m = MatMul(p, w) q = Concat<axis=0>(p, m) }>("", yes, x) y = MatMul(r, w)',
        "r = Loop<body = g (int64 i, bool c) => (bool d, float[4,8] q)"
        f" {{ d = Identity(c) q = {REPEAT}(i, yes, x) }}>(three, yes) y = MatMul(r, w)",
        "r = Scan<num_scan_inputs=1, body = g (float[8] p) => (float[8] q) { q = MatMul(p, w) }>(x) y = MatMul(r, w)",
        "s = SplitToSequence(x) t = SequenceMap<body = g (float[1,8] p) => (float[1,8] q) { q = MatMul(p, w) }>(s)"
        " r = ConcatFromSequence<axis=0>(t) y = MatMul(r, w)",
    ],
    ids=["steady", "no iterations", "growing", "nested", "scan", "sequence map"],
)
def test_loops_count_their_iterations(opened, body):
    document = opened(body)
    estimate = document.forecast()
    assert estimate.flops == flops_of_a_run(document) >= MATMUL
    assert not estimate.flops_partial


def test_a_million_equal_iterations_are_multiplied(opened):
    document = opened(f"y = {REPEAT}(n, yes, x)", weights=WEIGHTS | {"n": np.array(10**6)})
    assert document.forecast().flops == 10**6 * MATMUL


@pytest.mark.parametrize(
    ("body", "counted"),
    [
        (f"{DRAWN} r = {REPEAT}(count, yes, x) y = MatMul(r, w)", 2 * MATMUL + 2),
        ("m = MatMul(x, w) y = custom.Mystery(m)", MATMUL),
        ("m = MatMul(x, w) n = NonZero(m) y = Neg(n)", MATMUL),
    ],
)
def test_a_partial_total_says_so(opened, body, counted):
    document = opened(body)
    estimate = document.forecast()
    assert estimate.flops == counted
    assert describe_estimated_flops(estimate).startswith("at least")
    assert info_fields(ModelSummary(document.info, (), estimate))["flops_partial"] is True


FOUR_BIT_BODY = """
    e = com.microsoft.GatherBlockQuantized<block_size=16>(table, ids, table_scales)
    n = SimplifiedLayerNormalization(e, gain) h = Hardmax(n)
    y = com.microsoft.MatMulNBits<K=32, N=8, block_size=64, bits=4>(h, levels, scales)
"""
FOUR_BIT_WEIGHTS = {
    "table": packed(100, 16),
    "table_scales": noise(100, 2),
    "gain": noise(32),
    "levels": packed(8, 1, 32),
    "scales": noise(8),
}


def test_work_behind_microsofts_operators_and_their_packed_weights_are_counted(opened):
    document = opened(FOUR_BIT_BODY, {"ids": ints(1, 2, 3)[None]}, FOUR_BIT_WEIGHTS)
    estimate = document.forecast()
    assert estimate.flops == 3 * 32 * (2 + 4 + 1 + 2 * 8) == flops_of_a_run(document)
    assert not estimate.flops_partial
    assert document.info.parameters == 100 * 32 + 32 + 32 * 8


def test_matmul_n_bits_gets_the_tolerance_of_quantized_models():
    program = to_program(make_model(FOUR_BIT_BODY, {"ids": ints(1)[None]}, FOUR_BIT_WEIGHTS))
    assert default_tolerance(program, ()) == QUANTIZED_TOLERANCE


def test_weights_of_4_bit_types_in_subgraphs_and_in_functions_are_parameters(tmp_path):
    function = """<domain: "custom", opset_import: ["" : 21]>
        F (p) => (q) { k = Constant<value=float[3]{1,2,3}>() q = Mul(p, k) }"""
    body = """y = If<then_branch = t () => (a) <float[3] v = {1,2,3}> { a = Add(x, v) },
                     else_branch = e () => (b) { b = custom.F(x) }>(c)"""
    model = make_model(body, {"x": noise(3), "c": np.array(True)}, opset=21, functions=function)
    model.graph.initializer.append(onnx.helper.make_tensor("narrow", onnx.TensorProto.INT4, [10], [1] * 10))
    assert Document(save_model(tmp_path, model)).info.parameters == 3 + 3 + 10


@pytest.mark.parametrize(
    ("node", "inputs"),
    [
        ("y = com.microsoft.DynamicQuantizeMatMul(a, b, s)", {"a": noise(2, 3, 4), "b": packed(4, 5), "s": floats(1)}),
        (
            "y = com.microsoft.MatMulNBits<K=16, N=2, block_size=16>(a, b, s)",
            {"a": noise(3, 16), "b": packed(2, 1, 8), "s": noise(2)},
        ),
        ("y = com.microsoft.SkipLayerNormalization(a, a, g)", {"a": noise(1, 3, 4), "g": noise(4)}),
        (
            "y, k, v = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>(q, n, n, p, p, last, total)",
            {
                "q": noise(1, 1, 64), "n": noise(1, 1, 32), "p": noise(1, 2, 5, 16),
                "last": np.array([5], np.int32), "total": np.array(6, np.int32),
            },
        ),
    ],
)  # fmt: skip
def test_shapes_without_a_gpu_kernel_are_those_of_a_run(node, inputs):
    (call,) = to_program(make_model(node, inputs)).calls
    values = KnownValues()
    # Only the integers' values are known, so that nothing else is computed.
    symbols = {
        name: values.variable(x) if x.dtype == np.int32 else Tensor.new(x.shape, x.dtype) for name, x in inputs.items()
    }
    results = values.results_of(call, [symbols[name] for name in call.inputs])
    expected = Interpreter().evaluate(call, inputs)
    assert [(each.shape, each.dtype) for each in results] == [(each.shape, each.dtype) for each in expected]


@pytest.mark.parametrize(
    ("node", "shape", "opset", "flops"),
    [
        ("y = DFT(x)", (3, 1024, 2), 17, 3 * 5 * 1024 * 10),
        ("y = DFT<onesided=1>(x)", (3, 1024, 1), 20, 3 * 2.5 * 1024 * 10),
        ("y = DFT(x)", (1, 256, 4, 2), 17, 4 * 5 * 256 * 8),
        ('y = DFT(x, "", one)', (1, 256, 4, 2), 20, 4 * 5 * 256 * 8),
        ("y = DFT<onesided=1>(x, length)", (1, 10, 1), 20, 2.5 * 64 * 6),
        ("y = STFT(x, length, window)", (2, 640, 1), 17, 2 * 10 * (2.5 * 64 * 6 + 64)),
        ('y = Resize(x, "", "", sizes)', (1, 1, 256, 256), 18, 16),
        ('y = Resize<mode="linear">(x, "", "", sizes)', (1, 1, 256, 256), 18, 16 * 2 * 4),
        ('y = Resize<mode="linear", antialias=1>(x, "", "", sizes)', (1, 1, 64, 64), 18, 64 * 64 * 2 * 4),
        ("y = GridSample(x, grid)", (1, 3, 64, 64), 20, 3 * 4 * 2 * 4),
        ("y = Det(x)", (2, 30, 30), 17, 2 * 18_000),
    ],
)
def test_operators_whose_work_is_not_their_inputs_size(opened, node, shape, opset, flops):
    weights = {
        "one": np.array(1),
        "length": np.array(64),
        "window": noise(64),
        "sizes": ints(1, 1, 4, 4),
        "grid": noise(1, 2, 2, 2),
    }
    document = opened(node, {"x": noise(*shape)}, weights, opset=opset)
    assert document.forecast().flops == flops == flops_of_a_run(document)


def test_a_shrinking_resize_reads_only_what_it_samples(opened):
    document = opened('y = Resize(x, "", "", sizes)', {"x": noise(1, 1, 256, 256)}, {"sizes": ints(1, 1, 4, 4)})
    (kernel,) = document.profile(NUMPY, runs=1).kernels
    assert kernel.bytes == 2 * 16 * 4 + 4 * 8


def test_a_partial_total_of_next_to_nothing_is_unknown(opened):
    assert describe_estimated_flops(opened("y = custom.Mystery(x)").forecast()).startswith("unknown")
