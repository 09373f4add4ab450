"""An invalid node is the model's fault. A bug in an operator or a kernel is ours, and nothing swallows it."""

import ast
from dataclasses import replace
from functools import wraps
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxscope.engine import DeviceError, Document, InternalError, ModelError, RunOptions
from onnxscope.engine.gpu.builder import KERNELS
from onnxscope.engine.ops.registry import OPERATORS
from onnxscope.engine.records.errors import reportable, suppress_expected_errors
from support.models import assert_same, ints, make_model, noise, on_gpu, on_numpy, save_model

ON_NUMPY = RunOptions(backend="numpy")
INPUTS = {"x": noise(2, 3)}
WEIGHTS = {"w": noise(2, 3), "long": noise(5), "far": ints(7), "yes": np.array(True)}


def plant_bug(monkeypatch, op, error=AttributeError, registry=OPERATORS, domain=""):
    """Makes the operator's newest function raise, and keeps its signature."""
    entry, *older = registry._entries[domain, op]

    @wraps(entry.function)
    def broken(*operands, **attributes):
        raise error("planted")

    monkeypatch.setitem(registry._entries, (domain, op), [replace(entry, function=broken), *older])


@pytest.fixture
def document(tmp_path):
    body = "c = Softsign(w) same = Identity(x) y = Add(same, c)"
    return Document(save_model(tmp_path, make_model(body, INPUTS, {"w": noise(2, 3)})))


@pytest.mark.parametrize(
    "error", [AttributeError, TypeError, AssertionError, KeyError, IndexError, ValueError, ZeroDivisionError, NameError]
)
def test_a_bug_in_an_operator_is_an_internal_error(document, monkeypatch, error):
    plant_bug(monkeypatch, "Softsign", error)
    with pytest.raises(InternalError, match=rf"Internal error in node 'c' \(Softsign\).*{error.__name__}") as caught:
        document.run(ON_NUMPY)
    assert caught.value.exit_status == 3
    assert isinstance(caught.value.__cause__, error)


@pytest.mark.parametrize(
    "action",
    [
        lambda document, folder: document.verify(ON_NUMPY),
        lambda document, folder: document.apply("fold-constants"),
        lambda document, folder: document.export(folder / "out.onnx"),
        lambda document, folder: document.profile(ON_NUMPY, runs=1),
    ],
    ids=["verify", "fold-constants", "export", "profile"],
)
def test_no_workflow_swallows_a_bug(document, monkeypatch, tmp_path, action):
    document.apply("clean-up")
    plant_bug(monkeypatch, "Softsign")
    with pytest.raises(InternalError, match="planted"):
        action(document, tmp_path)
    assert not (tmp_path / "out.onnx").exists()


def test_a_bug_in_an_operator_without_a_schema_is_ours_too(monkeypatch):
    plant_bug(monkeypatch, "QuickGelu", TypeError, domain="com.microsoft")
    with pytest.raises(InternalError, match="planted"):
        on_numpy(make_model("y = com.microsoft.QuickGelu<alpha=1.5>(x)", INPUTS), INPUTS)


@pytest.mark.parametrize("error", [AttributeError, ValueError])
def test_a_bug_in_a_kernel_is_an_internal_error(monkeypatch, device, error):
    plant_bug(monkeypatch, "Softsign", error, KERNELS)
    with pytest.raises(InternalError, match="planted"):
        on_gpu(make_model("y = Softsign(x)", INPUTS), INPUTS, device, fallback=True)


@pytest.mark.parametrize(
    "body",
    [
        "y = Relu(x, x)",
        "y = MatMul(x)",
        'y = Sum(x, "", x)',
        "y = Add(x, far)",
        "y = Gather(x, x)",
        "y = Concat(x, x)",
        'y = LeakyRelu<alpha="steep">(x)',
        "s = SequenceConstruct(x) y = Relu(s)",
        "y = Add(x, long)",
        "y = MatMul(x, long)",
        "y = Gather(x, far)",
        "y = Transpose<perm=[0, 0]>(x)",
        "y = LayerNormalization(x, long)",
        "y = com.microsoft.FusedMatMul(x)",
        "y = com.microsoft.BiasGelu(x, long)",
        'y = com.microsoft.QuickGelu<alpha="steep">(x)',
        "s = SequenceConstruct(x) y = com.microsoft.QuickGelu(s)",
        "y = If(yes) <then_branch = a () => (float[2,3] t) { t = Relu(x) }>",
    ],
)
def test_an_invalid_node_is_the_models_fault(device, body):
    model = make_model("y = Relu(x)", INPUTS, WEIGHTS)
    del model.graph.node[:]
    model.graph.node.extend(onnx.parser.parse_graph(f"g () => (y) {{ {body} }}").node)
    model.graph.node[-1].name = "y"
    with pytest.raises(ModelError, match="node 'y'"):
        on_numpy(model, INPUTS)
    with pytest.raises(ModelError, match="node 'y'"):
        on_gpu(model, INPUTS, device, fallback=True)


def test_a_norm_that_the_kernel_lacks_falls_back(device):
    model = make_model("y = LpNormalization<p=3>(x)", INPUTS)
    x = INPUTS["x"]
    assert_same(on_gpu(model, INPUTS, device, fallback=True), [x / np.linalg.norm(x, 3, axis=1, keepdims=True)])


def test_an_unforeseen_exception_is_reported_as_an_internal_error():
    assert type(reportable(AttributeError("planted"))) is InternalError
    assert type(reportable(MemoryError())) is DeviceError


def test_suppressing_expected_errors_lets_a_bug_through():
    with suppress_expected_errors():
        raise DeviceError("no adapter")
    with pytest.raises(InternalError), suppress_expected_errors():
        raise InternalError("planted")


def names_in(node):
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def swallows_internal_errors(node):
    bases = {"OnnxscopeError", "DeviceError"}
    if isinstance(node, ast.Call) and names_in(node.func) == {"suppress"}:
        return not bases.isdisjoint(names_in(node))
    if not isinstance(node, ast.Try):
        return False
    caught = set().union(*(names_in(handler.type) for handler in node.handlers if handler.type))
    return not bases.isdisjoint(caught) and "InternalError" not in caught


def test_whatever_catches_its_base_classes_handles_an_internal_error_apart():
    root = Path(__file__).parents[3]
    places = [
        f"{path.relative_to(root)}:{node.lineno}"
        for folder in ("engine", "app/worker")
        for path in (root / folder).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if swallows_internal_errors(node)
    ]
    assert places == []
