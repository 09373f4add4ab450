"""The three passes, held against ONNX Runtime: what they compute, and what it fuses."""

import numpy as np
import onnx
import pytest

from onnxscope.engine import Document, RunOptions, UsageError
from onnxscope.engine.passes.quantize.rounding import round_blocks
from onnxscope.engine.records.quantization import Precision
from onnxscope.views.graph.precision import node_precisions
from support.models import make_model, noise, save_model
from support.quantizing import cnn, mlp, relative_error, run_file, tied, with_samples


def quantized(path, name, *settings, samples=None):
    """The document after the pass, and its file."""
    document = Document(path)
    document.optimize(name, [f"{name}.{each}" for each in settings], verify=False, samples=samples)
    output = path.with_name("quantized.onnx")
    document.export(output, verify=False)
    onnx.checker.check_model(output)
    return document, output


def reasons(document):
    return {each.node: each.reason for each in document.steps[-1].declined}


def test_a_static_cnn_stays_in_8_bits_from_its_input_to_its_classifier(tmp_path):
    model, inputs = cnn()
    path, samples = with_samples(tmp_path, (model, inputs))
    document, output = quantized(path, "quantize-static", samples=samples)
    got, ops = run_file(output, inputs)
    assert ops["QLinearConv"] == 4
    assert ops["QLinearAdd"] == ops["QGemm"] == ops["QuantizeLinear"] == 1
    assert not {"DequantizeLinear", "Conv", "Relu"} & set(ops)
    assert 0 < relative_error(got, run_file(path, inputs)[0]) < 0.02
    assert "The ranges come from 24 samples." in document.steps[-1].notes
    document.set_inputs(arrays=inputs)
    assert relative_error(document.run(RunOptions(backend="numpy"))["y"], got) < 0.01
    assert set(node_precisions(document.graph()).values()) == {Precision.STATIC_INT8}


def test_a_kept_layer_stays_float_between_quantized_ones(tmp_path):
    model, inputs = cnn()
    path, samples = with_samples(tmp_path, (model, inputs))
    document, output = quantized(path, "quantize-static", "keep=middle", samples=samples)
    _, ops = run_file(output, inputs)
    assert ops["QLinearConv"] == 3
    assert ops["FusedConv"] + ops["Conv"] == 1
    assert "list to keep" in reasons(document)["middle"]
    precisions = node_precisions(document.graph())
    assert precisions["middle"] is Precision.FLOAT32
    assert precisions["last"] is Precision.STATIC_INT8
    with pytest.raises(UsageError, match=r"quantize-static\.keep names 'nothing'"):
        quantized(path, "quantize-static", "keep=nothing", samples=samples)


def test_an_old_opset_is_raised_and_the_step_says_so(tmp_path):
    model, inputs = cnn(opset=11)
    path, samples = with_samples(tmp_path, (model, inputs))
    document, output = quantized(path, "quantize-static", samples=samples)
    assert "raised from 11 to 13" in document.steps[-1].notes[0]
    assert run_file(output, inputs)[1]["QLinearConv"] == 4


def test_a_clip_is_left_to_the_range_and_a_dead_channel_keeps_its_bias(tmp_path):
    weight = noise(8, 3, 1, 1) * 4
    weight[0] = 1e-12
    weights = {"w": weight, "b": np.full(8, 3, np.float32), "low": np.float32(0), "high": np.float32(6)}
    inputs = {"x": noise(1, 3, 6, 6)}
    path, samples = with_samples(
        tmp_path, (make_model("c = Conv(x, w, b)  y = Clip(c, low, high)", inputs, weights), inputs)
    )
    got, ops = run_file(quantized(path, "quantize-static", samples=samples)[1], inputs)
    assert set(ops) == {"QuantizeLinear", "QLinearConv", "DequantizeLinear"}
    np.testing.assert_allclose(got[0, 0], 3, atol=0.02)


@pytest.mark.parametrize("name", ["quantize-static", "quantize-dynamic"])
def test_bias_correction_removes_the_shift_of_each_channel(tmp_path, name):
    inputs = {"x": noise(1, 256, 64, seed=7) + np.float32(30)}
    weights = {"w": noise(64, 32), "b": noise(32)}
    model = make_model("product = MatMul(x, w)  y = Add(product, b)", inputs, weights)
    path, samples = with_samples(tmp_path, (model, inputs), count=8, offset=30)
    got, ops = run_file(quantized(path, name, samples=samples)[1], inputs)
    assert "MatMul" not in ops
    shift = (got - (inputs["x"] @ weights["w"] + weights["b"])).mean(axis=(0, 1))
    steps = np.abs(weights["w"]).max(axis=0) / 64
    uncorrected = 30 * (np.rint(weights["w"] / steps) * steps - weights["w"]).sum(axis=0)
    assert np.abs(shift).mean() < np.abs(uncorrected).mean() / 20


def test_an_outlier_channel_does_not_take_the_levels_of_the_others(tmp_path):
    offset = np.float32([200, *[0] * 63])
    inputs = {"x": noise(1, 32, 64, seed=7) + offset}
    weights = {"w": noise(64, 32), "v": noise(64, 32, seed=1)}
    for weight in weights.values():
        weight[0] /= 200
    model = make_model("query = MatMul(x, w)  key = MatMul(x, v)  y = Add(query, key)", inputs, weights)
    path, samples = with_samples(tmp_path, (model, inputs), count=8, offset=offset)
    want = run_file(path, inputs)[0]
    plain = relative_error(run_file(quantized(path, "quantize-dynamic")[1], inputs)[0], want)
    document, output = quantized(path, "quantize-dynamic", samples=samples)
    got, ops = run_file(output, inputs)
    assert relative_error(got, want) < plain / 5
    assert ops["Mul"] == 1
    assert "outliers" in document.steps[-1].rewrites[0].reason


def test_the_default_weights_cannot_saturate(tmp_path):
    inputs = {"x": np.ones((16, 64), np.float32)}
    path = save_model(tmp_path, make_model("y = MatMul(x, w)", inputs, {"w": np.ones((64, 32), np.float32)}))
    samples = tmp_path / "ones.npz"
    np.savez(samples, **inputs)
    for name in ("quantize-static", "quantize-dynamic"):
        document, output = quantized(path, name, samples=samples)
        np.testing.assert_allclose(run_file(output, inputs)[0], 64, rtol=1e-2)
        # A CPU with VNNI would not show it: without, two products are added in an int16.
        assert 2 * 255 * int(document.tensor("w.int8").max()) <= np.iinfo(np.int16).max
    document, _ = quantized(path, "quantize-dynamic", "reduce_range=false")
    assert document.tensor("w.int8").max() == 127
    assert "can saturate" in document.steps[-1].notes[0]


@pytest.mark.parametrize(
    ("name", "settings", "op", "precision", "limit"),
    [
        ("quantize-dynamic", [], "DynamicQuantizeMatMul", Precision.DYNAMIC_INT8, 0.04),
        ("quantize-weights", ["bits=8"], "MatMulNBits", Precision.WEIGHTS_8, 0.02),
        ("quantize-weights", ["bits=4"], "MatMulNBits", Precision.WEIGHTS_4, 0.16),
    ],
)
@pytest.mark.parametrize("width", [64, 72])
def test_matmuls_become_one_kernel_each(tmp_path, name, settings, op, precision, limit, width):
    model, inputs = mlp(width)
    path = save_model(tmp_path, model)
    document, output = quantized(path, name, "keep=layer1", *settings)
    got, ops = run_file(output, inputs)
    assert ops[op] == 3
    assert ops["MatMul"] + ops["Gemm"] == 1
    assert "Cast" not in ops
    assert relative_error(run_file(output, inputs, optimized=False)[0], got) < 0.02
    assert 0 < relative_error(got, run_file(path, inputs)[0]) < limit
    document.set_inputs(arrays=inputs)
    assert relative_error(document.run(RunOptions(backend="numpy"))["y"], got) < 0.02
    assert set(node_precisions(document.graph()).values()) == {precision, Precision.FLOAT32}


@pytest.mark.parametrize("name", ["quantize-dynamic", "quantize-weights"])
def test_gemms_and_the_matmuls_of_subgraphs_are_quantized(tmp_path, name):
    body = """
        plain = Gemm<transB=1>(x, w, b)  scaled = Gemm<alpha=2.0>(plain, v)  broken = MatMul(x, nan)
        y = If<then_branch = t () => (float[4,32] a) { a = MatMul(scaled, v) },
               else_branch = e () => (float[4,32] c) { c = MatMul(broken, v) }>(flag)
    """
    inputs = {"x": noise(4, 64), "flag": np.array(True)}
    weights = {"w": noise(32, 64), "b": noise(32), "v": noise(32, 32), "nan": np.full((64, 32), np.nan, np.float32)}
    path = save_model(tmp_path, make_model(body, inputs, weights))
    document, output = quantized(path, name)
    assert len(document.steps[-1].rewrites) == 3
    assert reasons(document) == {
        "scaled": "its alpha or beta is not 1",
        "broken": "its weight has values that are not finite",
    }
    assert 0 < relative_error(run_file(output, inputs)[0], run_file(path, inputs)[0]) < 0.04


@pytest.mark.parametrize(("bits", "limit"), [(4, 0.12), (8, 0.01)])
def test_a_tied_embedding_is_stored_once(tmp_path, bits, limit):
    model, inputs = tied()
    path = save_model(tmp_path, model)
    document, output = quantized(path, "quantize-weights", f"bits={bits}")
    got, ops = run_file(output, inputs)
    assert ops["GatherBlockQuantized"] == ops["MatMulNBits"] == 1
    stored = sum(len(each.raw_data) for each in onnx.load(output).graph.initializer)
    assert stored <= 4800 * (bits / 8 + 4 / 16) + 16
    assert 0 < relative_error(got, run_file(path, inputs)[0]) < limit
    assert "com.microsoft" in document.steps[-1].notes[0]


def test_convolutions_get_8_bit_weights_that_the_runtime_unpacks_once(tmp_path):
    model, inputs = cnn()
    path = save_model(tmp_path, model)
    document, output = quantized(path, "quantize-weights", "bits=4", "keep_8_bit=Gemm")
    got, ops = run_file(output, inputs)
    assert not {"Cast", "Mul"} & set(ops)
    assert 0 < relative_error(got, run_file(path, inputs)[0]) < 0.01
    assert node_precisions(document.graph())["stem"] is Precision.WEIGHTS_8


def test_4_bit_scales_favour_the_channels_that_carry_the_signal():
    rows = noise(64, 32)
    importance = np.float32([100, 100, *[1] * 30])

    def error(given):
        rounded = round_blocks(rows, 4, 32, given, symmetric=False)
        levels = np.stack([rounded.packed & 15, rounded.packed >> 4], axis=-1).reshape(rows.shape)
        values = (levels - rounded.zero_points.astype(np.float32)) * rounded.scales
        return ((values - rows) ** 2 * importance).sum()

    assert error(importance) < 0.7 * error(None)
