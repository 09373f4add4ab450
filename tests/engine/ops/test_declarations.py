"""Each operator's kind, traits and cost, and what the rest of the product makes of them."""

import json
import zipfile

import numpy as np
import onnx
import pytest

from onnxscope.engine import Document, RunOptions
from onnxscope.engine.graph.inference_rules import STAND_IN_DOMAIN
from onnxscope.engine.ops.operators import UNKNOWN_OPERATOR, Trait, declare, find_operator, names_with, no_flops
from onnxscope.engine.ops.registry import OPERATORS
from onnxscope.engine.profile.reports.capture import read_capture, write_capture
from onnxscope.engine.records.captures import Capture, CapturedStep
from onnxscope.engine.records.operators import Kind
from onnxscope.views.style.kinds import KIND_PLACES
from support.models import make_model, noise, save_model
from support.passes import checked, ops_of

MIXED = """
    m = MatMul(x, x) r = RandomNormalLike(m) s = Softmax(r) g = com.microsoft.Gelu(s) t = Transpose(g) y = Cos(t)
"""
MIXED_KINDS = [Kind.MATMUL, Kind.RANDOM, Kind.NORMALIZATION, Kind.ACTIVATION, Kind.LAYOUT, Kind.ELEMENTWISE]


def test_every_operator_declares_a_kind_and_a_cost():
    in_onnx = {(schema.name, schema.domain) for schema in onnx.defs.get_all_schemas_with_history()}
    in_onnx = {(name, domain) for name, domain in in_onnx if domain != STAND_IN_DOMAIN}
    implemented = {(entry.op, entry.domain) for entry in OPERATORS}
    undeclared = [name for name in sorted(in_onnx | implemented) if find_operator(*name) is UNKNOWN_OPERATOR]
    assert undeclared == []
    for name in in_onnx | implemented:
        operator = find_operator(*name)
        assert isinstance(operator.kind, Kind), name
        assert callable(operator.cost), name
        assert operator.has(Trait.DATA_MOVEMENT) == (operator.cost is no_flops), name


def test_the_versions_of_an_operator_cannot_disagree():
    with pytest.raises(ValueError, match="versions of Softmax"):
        declare("Softmax", kind=Kind.MATMUL, cost=no_flops)
    assert find_operator("Softmax").kind is Kind.NORMALIZATION


def test_a_models_own_operator_is_not_taken_for_the_standard_one_of_its_name():
    assert find_operator("Relu", "custom") is UNKNOWN_OPERATOR


def test_every_kind_has_a_colour_and_random_numbers_are_no_norm():
    assert set(KIND_PLACES) == set(Kind)
    assert KIND_PLACES[find_operator("RandomNormal").kind] != KIND_PLACES[Kind.NORMALIZATION]


def test_nodes_and_kernels_have_kinds_also_from_a_capture_that_stores_none(tmp_path):
    document = Document(save_model(tmp_path, make_model(MIXED, {"x": noise(4, 4)})))
    graph = document.graph()
    profile = document.profile(RunOptions(backend="numpy"), runs=1)
    assert [node.kind for node in graph.nodes] == MIXED_KINDS
    assert [kernel.kind for kernel in profile.kernels] == MIXED_KINDS

    path = tmp_path / "old.oxs"
    write_capture(Capture(document.info, (), (CapturedStep(document.steps[0], graph, profiles=(profile,)),)), path)
    with zipfile.ZipFile(path) as archive:
        content = json.loads(archive.read("capture.json"))
    (stored,) = content["steps"]
    for record in (*stored["graph"]["nodes"], *stored["profiles"][0]["kernels"]):
        del record["kind"]
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("capture.json", json.dumps(content))

    (step,) = read_capture(path).steps
    assert [node.kind for node in step.graph.nodes] == MIXED_KINDS
    assert [kernel.kind for kernel in step.profiles[0].kernels] == MIXED_KINDS


UNARY = ["Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Atanh"]


@pytest.mark.parametrize(
    "body",
    [
        *(f"y = {op}(h)" for op in UNARY),
        "e = Exp(h) y = Acosh(e)",
        "y = ThresholdedRelu<alpha=0.3>(h)",
        "y = Shrink<bias=0.1, lambd=0.3>(h)",
        "y = Mean(h, x, h)",
        "z = Floor(h) e = Log(z) y = IsInf<detect_positive=0>(e)",
    ],
)
def test_element_wise_operators_fuse(body, device):
    inputs = {"x": np.linspace(-2, 2, 12, dtype=np.float32).reshape(3, 4)}
    step = checked(make_model(f"h = Sigmoid(x) {body}", inputs), inputs, "fuse-elementwise", device=device)
    assert ops_of(step) == ["Elementwise"]


def test_a_remainder_of_floats_keeps_its_neighbours_on_the_gpu():
    inputs = {"x": noise(3, 4)}
    assert "Mod" in names_with(Trait.ELEMENTWISE)
    step = checked(make_model("h = Sigmoid(x) y = Mod<fmod=1>(x, h)", inputs), inputs, "fuse-elementwise")
    assert ops_of(step) == ["Sigmoid", "Mod"]
