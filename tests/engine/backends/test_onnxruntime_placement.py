"""Kernels of real ONNX Runtime profiles land on their own nodes, whatever those are called."""

import json
import sys

import numpy as np
import onnx
import pytest

from onnxscope.engine import Document, RunOptions
from onnxscope.engine.profile.reports.html import report_text
from onnxscope.engine.records.profile import INSERTED
from support.models import make_model, noise, profile_with_onnxruntime, save_model

X = noise(4, 8)
WEIGHTS = {"w": noise(8, 8), "wide": noise(8, 32), "two": np.array(2), "yes": np.array(True)}
MATMUL = 2 * 4 * 8 * 8
FUNCTIONS = """
    <domain: "custom", opset_import: ["" : 18]>
    F (p, v) => (q) { m = MatMul(p, v) k = Constant<value=float{1.5}>() r = Mul(m, k) q = Sin(r) }
    <domain: "custom", opset_import: ["" : 18, "custom" : 1]>
    G (p, v) => (q) { m = custom.F(p, v) h = HardSwish(m) q = Cos(h) }
"""


def nodes_in(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_in(attribute.g)


class Case:
    """A model whose nodes are known by their first results, so that its file may leave them unnamed."""

    def __init__(self, folder, body, inputs=None, weights=WEIGHTS, name=lambda node: "", **options):
        self.inputs = inputs or {"x": X}
        model = make_model(body, self.inputs, weights, opset=18, functions=FUNCTIONS, **options)
        for node in nodes_in(model.graph):
            node.name = name(node)
        self.path = save_model(folder, model)
        self.document = Document(self.path)
        self.document.set_inputs(arrays=self.inputs)
        self._results = {node.name: node.outputs[0] for node in self.document.graph().nodes}

    def profile(self, how="imported", level="all"):
        if how == "live":
            return self.document.profile(RunOptions(backend="onnxruntime", level=level, threads=1), runs=1)
        return self.document.import_ort_profile(profile_with_onnxruntime(self.path, self.inputs, level))

    def places(self, profile):
        """For each result, the operators of the kernels that lie on its node. "?" has the unmatched ones."""
        found = {}
        for kernel in profile.kernels:
            for result in [self._results[name] for name in kernel.nodes] or ["?"]:
                if kernel.variant != INSERTED:
                    found[result] = f"{found.get(result, '')} {kernel.op}".strip()
        return found


def flops(profile):
    assert not any(kernel.flops_partial for kernel in profile.kernels)
    return sum(kernel.flops for kernel in profile.kernels)


each_way = pytest.mark.parametrize("how", ["imported", "live"])
each_level = pytest.mark.parametrize("level", ["none", "all"])


@pytest.mark.parametrize("installed", [True, False])
def test_unnamed_nodes_are_numbered_without_constants(tmp_path, installed, monkeypatch):
    case = Case(tmp_path, "k = Constant<value=float{2}>() a = MatMul(x, w) b = MatMul(a, wide) y = Pow(b, k)")
    path = profile_with_onnxruntime(case.path, case.inputs)
    if not installed:
        monkeypatch.setitem(sys.modules, "onnxruntime", None)
    profile = case.document.import_ort_profile(path)
    assert [kernel.name for kernel in profile.kernels] == ["MatMul_1", "MatMul_2", "Pow_3"]
    assert [kernel.flops for kernel in profile.kernels] == [MATMUL, 4 * MATMUL, 4 * 32]


def test_unnamed_nodes_are_numbered_in_the_files_order_even_if_it_is_not_sorted(tmp_path):
    case = Case(tmp_path, "a = MatMul(x, w) y = MatMul(a, wide)")
    model = onnx.load(case.path)
    model.graph.node.reverse()
    onnx.save(model, case.path)
    profile = Document(case.path).import_ort_profile(profile_with_onnxruntime(case.path, case.inputs))
    assert [kernel.flops for kernel in profile.kernels] == [MATMUL, 4 * MATMUL]


@each_way
@each_level
def test_functions_and_decomposed_operators(tmp_path, how, level):
    body = "a = HardSwish(x) b = Mish(a) c = custom.F(b, w) d = custom.G(c, w) e = HardSwish(d) y = custom.F(e, wide)"
    case = Case(tmp_path, body)
    profile = case.profile(how, level)
    function = "MatMul Mul Sin" if level == "none" else "FusedMatMul Sin"
    assert case.places(profile) == {
        "a": "HardSigmoid Mul",
        "b": "Softplus Tanh Mul",
        "c": function,
        "d": f"{function} HardSigmoid Mul Cos",
        "e": "HardSigmoid Mul",
        "y": function,
    }
    assert flops(profile) == case.document.forecast().flops


@each_way
def test_a_name_that_looks_like_a_decomposed_kernels_does_not_attract_it(tmp_path, how):
    names = {"a": "first", "y": "Mul_3"}
    case = Case(tmp_path, "a = HardSwish(x) y = Mul(a, x)", name=lambda node: names[node.output[0]])
    assert case.places(case.profile(how)) == {"a": "HardSigmoid Mul", "y": "Mul"}


@each_way
def test_decomposed_operators_between_convolutions(tmp_path, how):
    body = "a = Conv(x, v) b = HardSwish(a) c = Conv(b, v) d = Mish(c) e = Conv(d, v) f = HardSwish(e) y = Conv(f, v)"
    case = Case(tmp_path, body, {"x": noise(1, 32, 8, 8)}, {"v": noise(32, 32, 1, 1)})
    profile = case.profile(how)
    places = case.places(profile)
    assert [places[name] for name in "acey"] == ["Conv"] * 4
    assert places["d"] == "Softplus Tanh Mul"
    # Whether a convolution takes in the HardSwish depends on the processor.
    assert places["b"] == places["f"] in ("Conv", "HardSigmoid Mul")
    assert "?" not in places
    assert flops(profile) == case.document.forecast().flops


@each_way
@pytest.mark.parametrize(
    ("flag", "inside"), [(True, {"t": "MatMul", "u": "Sin"}), (False, {"e": "MatMul", "f": "Cos"})]
)
@pytest.mark.parametrize("name", [lambda node: "", lambda node: node.op_type], ids=["unnamed", "shared names"])
def test_each_subgraph_numbers_and_names_its_own_nodes(tmp_path, how, flag, inside, name):
    body = """
        a = MatMul(x, w)
        b = If<then_branch = one () => (float[4,8] u) { k = Constant<value=float{2}>() t = MatMul(a, w) u = Sin(t) },
               else_branch = other () => (float[4,8] f) { e = MatMul(a, w) f = Cos(e) }>(flag)
        y = Loop<body = g (int64 i, bool c, float[4,8] p) => (bool d, float[4,8] q)
                 { q = MatMul(p, w) d = And(c, c) }>(two, yes, b)
    """
    case = Case(tmp_path, body, {"x": X, "flag": np.array(flag)}, name=name)
    profile = case.profile(how)
    assert case.places(profile) == {"a": "MatMul", **inside, "q": "MatMul MatMul", "d": "And And"}
    assert flops(profile) == 4 * MATMUL + 32 + 2


@pytest.mark.parametrize(("flag", "result"), [(True, "t"), (False, "e")])
def test_branches_with_the_same_operators_are_told_apart_by_shape(tmp_path, flag, result):
    body = """b = If<then_branch = one () => (float[4,8] t) { t = MatMul(x, w) },
                     else_branch = other () => (float[4,32] e) { e = MatMul(x, wide) }>(flag) y = ReduceSum(b)"""
    case = Case(tmp_path, body, {"x": X, "flag": np.array(flag)})
    assert case.places(case.profile()) == {result: "MatMul", "y": "ReduceSum"}


def test_kernels_that_fit_both_branches_lie_on_the_if_and_their_flops_are_partial(tmp_path):
    body = """y = If<then_branch = one () => (float[4,8] t) { t = MatMul(x, w) },
                     else_branch = other () => (float[4,8] e) { e = MatMul(x, v) }>(flag)"""
    case = Case(tmp_path, body, {"x": X, "flag": np.array(True)}, WEIGHTS | {"v": noise(8, 8, seed=1)})
    profile = case.profile()
    assert case.places(profile) == {"y": "MatMul"}
    assert any("lower bounds" in note for note in profile.notes)
    assert "unknown FLOPs" in report_text("model", profile, None)


@each_way
def test_the_branch_of_an_if_that_onnx_runtime_folds(tmp_path, how):
    body = """b = If<then_branch = one () => (float[4,8] v) { t = MatMul(x, w) u = Sin(t) v = MatMul(u, w) },
                     else_branch = other () => (float[4,8] e) { e = MatMul(x, w) }>(yes) y = Cos(b)"""
    case = Case(tmp_path, body)
    profile = case.profile(how)
    assert case.places(profile) == {"t": "MatMul", "u": "Sin", "v": "MatMul", "b": "MatMul", "y": "Cos"}
    assert flops(profile) == 2 * MATMUL + 2 * 32


def test_the_engines_fused_nodes_get_their_own_kernels(tmp_path):
    body = "a = Conv(x, v) b = Relu(a) c = Conv(b, v) d = Add(c, b) e = Relu(d) f = Conv(e, v) y = Sigmoid(f)"
    case = Case(tmp_path, body, {"x": noise(1, 32, 8, 8)}, {"v": noise(32, 32, 1, 1)})
    case.document.apply("fuse-conv")
    for level in ("none", "all"):
        profile = case.profile("live", level)
        assert "?" not in case.places(profile)
        assert [kernel.flops for kernel in profile.kernels if "Conv" in kernel.op] == [2 * 32 * 32 * 64] * 3


def imported_without_onnx_runtime(case, monkeypatch):
    path = profile_with_onnxruntime(case.path, case.inputs)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    return case.document.import_ort_profile(path)


def test_without_onnx_runtime_decomposed_kernels_are_placed_by_their_order(tmp_path, monkeypatch):
    case = Case(tmp_path, "a = Sin(x) b = HardSwish(a) c = Mish(b) d = HardSwish(c) y = Cos(d)")
    places = case.places(imported_without_onnx_runtime(case, monkeypatch))
    assert places == {"a": "Sin", "b": "HardSigmoid Mul", "c": "Softplus Tanh Mul", "d": "HardSigmoid Mul", "y": "Cos"}


@pytest.mark.parametrize(
    ("body", "is_clear"),
    [
        ("a = Sin(x) m = Cos(z) p = HardSwish(a) q = HardSwish(m)", True),
        ("p = HardSwish(x) q = HardSwish(z)", False),
        ("q = HardSwish(z) p = HardSwish(x)", False),
    ],
)
def test_without_onnx_runtime_parallel_decomposed_kernels_are_never_misplaced(tmp_path, monkeypatch, body, is_clear):
    case = Case(tmp_path, f"{body} s = Neg(p) y = MatMul(s, q)", {"x": X, "z": noise(8, 3)})
    profile = imported_without_onnx_runtime(case, monkeypatch)
    results = {node.name: node.outputs[0] for node in case.document.graph().nodes}
    parts = [kernel for kernel in profile.kernels if kernel.op in ("HardSigmoid", "Mul") and kernel.nodes]
    assert all(results[kernel.name] == ("q" if "8×3" in kernel.shapes else "p") for kernel in parts)
    assert len(parts) == 4 or not is_clear


@pytest.mark.parametrize("threads", ["concurrent runs", "a pool for kernels"])
def test_several_threads(tmp_path, threads):
    case = Case(tmp_path, "a = MatMul(x, w) b = Tanh(a) y = MatMul(b, wide)")
    path = profile_with_onnxruntime(case.path, case.inputs)
    events = json.loads(path.read_text("utf-8"))
    if threads == "concurrent runs":
        events += [event | {"tid": event["tid"] + 1, "ts": event["ts"] + 1} for event in events]
    else:
        events = [event | {"tid": 7} if event["cat"] == "Node" else event for event in events]
    path.write_text(json.dumps(events))
    profile = case.document.import_ort_profile(path)
    assert case.places(profile) == {"a": "MatMul", "b": "Tanh", "y": "MatMul"}
    assert len(profile.latency_ms.samples) == (5 if threads == "concurrent runs" else 2)


@pytest.mark.parametrize(("provider", "device"), [("Xnnpack", "cpu"), ("Dnnl", "cpu"), ("ACL", "cpu"), ("CUDA", "gpu")])
def test_a_kernel_has_the_device_that_its_provider_computes_on(tmp_path, provider, device):
    case = Case(tmp_path, "y = MatMul(x, w)")
    log = profile_with_onnxruntime(case.path, case.inputs)
    log.write_text(log.read_text().replace("CPUExecutionProvider", f"{provider}ExecutionProvider"))
    assert [kernel.device for kernel in case.document.import_ort_profile(log).kernels] == [device]


def test_a_conversion_that_is_named_after_its_layer_does_not_take_the_layers_place(tmp_path):
    weights = {"w": np.ones((8, 8, 3, 3), np.int8), "scale": np.float32(0.1), "zero": np.uint8(128)}
    body = """q = QuantizeLinear(x, scale, zero) d = DequantizeLinear(q, scale, zero) v = DequantizeLinear(w, scale)
        c = Conv(d, v) p = QuantizeLinear(c, scale, zero) y = DequantizeLinear(p, scale, zero)"""
    names = {"c": "layer"} | {result: f"layer/{result}" for result in "qdvpy"}
    case = Case(tmp_path, body, {"x": noise(1, 8, 8, 8)}, weights, name=lambda node: names[node.output[0]])
    places = case.places(case.profile("live"))
    assert places["c"] == "QLinearConv"
    assert places["q"] == "QuantizeLinear"
    assert "?" not in places
