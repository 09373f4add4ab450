"""Why a quantized model is slow, on models that ONNX Runtime's quantizers made."""

import platform
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from onnxscope.engine import Document, RunOptions
from onnxscope.engine.profile.comparison import compare_profiles
from onnxscope.engine.profile.layer_pairs import pair_layers
from support.models import make_model, noise, save_model, to_ir
from support.quantizing import cnn

ORT = RunOptions(backend="onnxruntime", threads=1)
BRIEFLY = {"warmup": 0, "runs": 3}
PAIR = "q = QuantizeLinear({0}, s, z) {1} = DequantizeLinear(q, s, z)"


class Reader(quantization.CalibrationDataReader):
    def __init__(self, inputs):
        self._left = [inputs]

    def get_next(self):
        return self._left.pop() if self._left else None


def quantized(folder, made, form, activations=QuantType.QUInt8):
    model, inputs = made
    model = onnx.ModelProto.FromString(model.SerializeToString())
    del model.opset_import[1:]
    source = save_model(folder, model, "float.onnx")
    target = folder / "quantized.onnx"
    if form == "dynamic":
        quantization.quantize_dynamic(source, target, weight_type=QuantType.QUInt8)
    elif form == "weights":
        document = Document(source)
        document.apply("quantize-weights", bits="4")
        document.export(target, verify=False)
    else:
        quantization.quantize_static(source, target, Reader(inputs), QuantFormat[form], activation_type=activations)
    return source, target


def siblings():
    """Three matmuls that only their weights tell apart."""
    body = "first = MatMul(x, u) second = MatMul(x, v) third = MatMul(x, w) all = Sum(first, second, third)"
    inputs = {"x": noise(4, 64)}
    weights = {name: noise(64, 32, seed=seed) for seed, name in enumerate("uvw")}
    return make_model(f"{body} y = Tanh(all)", inputs, weights), inputs


def disguise(model):
    """Numbers the nodes backwards, and turns round the first matmuls' order. Returns the former names."""
    nodes = list(model.graph.node)
    places = [at for at, node in enumerate(nodes) if "MatMul" in node.op_type]
    if places and places[-1] - places[0] == len(places) - 1:
        nodes[places[0] : places[-1] + 1] = reversed(nodes[places[0] : places[-1] + 1])
    former = {}
    for number, node in enumerate(reversed(nodes)):
        former[f"n{number}"] = node.name
        node.name = f"n{number}"
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return former


@pytest.mark.parametrize(
    ("make", "form", "nodes"),
    [
        *((cnn, form, "stem pool first middle last sum mean") for form in ("QDQ", "QOperator")),
        (cnn, "dynamic", "stem pool first middle last mean"),
        *((siblings, form, "first second third all") for form in ("QDQ", "QOperator", "dynamic", "weights")),
    ],
)
def test_layers_are_paired_whatever_their_names(tmp_path, make, form, nodes):
    source, target = quantized(tmp_path, make(), form)
    model = onnx.load(target)
    former = disguise(model)
    pairs = pair_layers(to_ir(onnx.load(source)), to_ir(model))
    for name in nodes.split():
        assert former[pairs.renamed[name]].startswith(name)
    conversions = {node.name for node in model.graph.node if "uantizeLinear" in node.op_type}
    assert conversions <= pairs.served_after.keys()


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_compare_has_a_row_for_each_layer_and_its_float_original(tmp_path, form):
    source, target = quantized(tmp_path, cnn(), form)
    model = onnx.load(target)
    former = disguise(model)
    result = Document(save_model(tmp_path, model)).compare(Document(source), ORT, **BRIEFLY)
    rows = [each for each in result.nodes if "QLinearConv" in each.ops_after]
    assert sorted(former[each.name].removesuffix("_quant") for each in rows) == ["first", "last", "middle", "stem"]
    assert all(each.time_ms.before > 0 and "Conv" in each.ops_before for each in rows)
    assert not [each for each in result.findings if each.kind == "unfused"]
    assert all(each.name_before for each in result.nodes if "QLinear" in each.ops_after)


def test_a_layer_that_quantization_slows_is_named_with_its_conversions(tmp_path):
    source, target = quantized(tmp_path, siblings(), "dynamic")

    def timed(path, slow):
        profile = Document(path).profile(ORT, **BRIEFLY)
        kernels = (replace(k, time_ms=5.0 if slow(k) else 1.0, p10_ms=0, p90_ms=0) for k in profile.kernels)
        return replace(profile, kernels=tuple(kernels))

    before = timed(source, lambda kernel: kernel.name != "second")
    after = timed(target, lambda kernel: kernel.name.startswith("second") or kernel.op == "Tanh")
    pairs = pair_layers(to_ir(onnx.load(source)), to_ir(onnx.load(target)))
    (finding,) = compare_profiles(before, after, pairs=pairs).findings
    assert finding.kind == "slower than float"
    assert finding.nodes == ("second_quant",)
    assert "Leave them in float: second." in finding.advice
    assert finding.cost_ms >= 4
    assert not compare_profiles(after, before).findings


def unfused(path, options=ORT):
    return [each for each in Document(path).profile(options, **BRIEFLY).findings if each.kind == "unfused"]


@pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="ARM fuses int8 activations")
def test_int8_activations_are_blamed_and_the_advice_works(tmp_path):
    _, target = quantized(tmp_path, siblings(), "QDQ", QuantType.QInt8)
    (finding,) = (each for each in unfused(target) if "MatMul" in each.title)
    assert finding.title == "Unfused Q and DQ: 3 nodes (MatMul) ran in floats on int8 activations"
    assert finding.nodes[:3] == ("first", "second", "third")
    assert all(kernel.nodes for kernel in Document(target).profile(ORT, **BRIEFLY).kernels)
    _, target = quantized(tmp_path, siblings(), "QDQ", QuantType.QUInt8)
    assert not any("MatMul" in each.title for each in unfused(target))


@pytest.mark.parametrize(
    ("body", "zero", "options", "cause"),
    [
        (f"{PAIR.format('x', 'a')} c = Conv(a, f) y = Sigmoid(c)", np.uint8(9), ORT, "no QuantizeLinear right after"),
        ("c = Conv(x, f) y = Sigmoid(c)", np.uint8(9), ORT, "dequantized in every run"),
        (f"{PAIR.format('x', 'a')} c = Conv(a, f) y = QuantizeLinear(c, s, z)", np.int16(9), ORT, "not 8-bit"),
        (f"{PAIR.format('x', 'a')} c = Tanh(a) y = QuantizeLinear(c, s, z)", np.uint8(9), ORT, "between quantized"),
        (f"{PAIR.format('x', 'a')} c = Conv(a, f) y = QuantizeLinear(c, s, z)", np.uint8(9), ORT, None),
        (
            f"{PAIR.format('x', 'a')} c = Conv(a, f) y = QuantizeLinear(c, s, z)",
            np.uint8(9),
            replace(ORT, level="basic"),
            "optimization level",
        ),
    ],
)
def test_an_unfused_pair_is_reported_with_its_cause(tmp_path, body, zero, options, cause):
    weights = {"w": np.ones((16, 16, 3, 3), np.int8), "s": np.float32(0.1), "z": zero, "wz": np.int8(0)}
    model = make_model(f"f = DequantizeLinear(w, s, wz) {body}", {"x": noise(1, 16, 32, 32)}, weights, opset=21)
    findings = unfused(save_model(tmp_path, model), options)
    assert [cause in each.title and each.nodes[0] for each in findings] == (["c"] if cause else [])
