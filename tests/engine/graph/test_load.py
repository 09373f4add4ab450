"""Loading models: their forms, damaged files and annotations."""

import os
import pickle

import numpy as np
import onnx
import pytest

from onnxscope.engine import Document, ModelError, UsageError
from onnxscope.engine.graph.values import all_graphs, all_nodes
from onnxscope.engine.passes.catalog import parse_pipeline
from onnxscope.engine.passes.history import Step
from onnxscope.resources import SAMPLES
from support.model_files import NUMPY, WEIGHTS, X, assert_runs_right, two_matmuls
from support.models import assert_same, make_model, noise, on_onnxruntime, save_model, to_ir, with_bodies


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"PK\x03\x04rest", "PyTorch"),
        (pickle.dumps({"weight": 1}), "pickle, such as a PyTorch checkpoint"),
        (b'\x10\0\0\0\0\0\0\0{"w": {}}', "safetensors"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b'{"hidden_size": 384}', "Read as JSON: .*hidden_size"),
        (b"graph { node { op_type: ", "Read as protobuf text"),
        (b"<ir_version: 99999999999999999999999> g () => () {}", "textual syntax"),
        (b"\x08\x0a", "no graph with outputs"),
        (two_matmuls().SerializeToString().replace(b"MatMul", b"Mat\xff\xfel"), "not UTF-8"),
        (b"just some text", "not an ONNX model"),
        (two_matmuls().SerializeToString()[:500], "cut short"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_other_files_are_named_for_what_they_are(tmp_path, content, message):
    (tmp_path / "bad.onnx").write_bytes(content)
    with pytest.raises(ModelError, match=rf"bad\.onnx: .*{message}"):
        Document(tmp_path / "bad.onnx")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Add(x, ghost)", "reads 'ghost'"),
        ("a = Add(x, y) y = Relu(a)", "cycle through [ay], [ay]"),
        ("z = Relu(x)", "output 'y'"),
    ],
)
def test_broken_graphs(tmp_path, body, message):
    with pytest.raises(ModelError, match=message):
        Document(save_model(tmp_path, make_model(body, X)))


@pytest.mark.parametrize("body", ["y = Shape()", 'y = Cast<to="half">(x)', "y = BatchNormalization(x, w)"])
def test_an_invalid_node_can_be_viewed_and_is_blamed_when_it_breaks_a_pass(tmp_path, body):
    document = Document(save_model(tmp_path, make_model(f"t = MatMul(x, w) {body.replace('(x', '(t')}", X, WEIGHTS)))
    assert [node.name for node in document.graph().nodes] == ["t", "y"]
    with pytest.raises(ModelError, match=r"(invalid|cannot run).*\by\b|'y'"):
        run_after_all_passes(document)


def run_after_all_passes(document):
    for choice in parse_pipeline("default", []):
        document.apply(choice.name)
    return document.run(NUMPY)


def test_our_own_errors_are_not_blamed_on_a_valid_model(tmp_path, monkeypatch):
    monkeypatch.setattr(Step, "then", lambda *_, **__: [][0])
    for path in (save_model(tmp_path, with_bodies()), *(sample.path for sample in SAMPLES)):
        with pytest.raises(IndexError):
            Document(path).apply("clean-up")


def test_unsorted_nodes_and_weights_listed_as_inputs(tmp_path):
    model = two_matmuls()
    model.graph.node.reverse()
    model.graph.input.append(onnx.helper.make_tensor_value_info("w", 1, (40, 40)))
    path = save_model(tmp_path, model)
    assert_runs_right(path)
    assert [each.name for each in Document(path).info.inputs] == ["x"]
    constant, order = Document(path).info.warnings
    assert "treated as constant" in constant
    assert "have been sorted" in order
    assert Document(save_model(tmp_path, two_matmuls())).info.warnings == ()


def test_missing_and_shared_names_become_unique_and_stable(tmp_path):
    model = make_model("a = Relu(x) b = Relu(a) c = Relu(b) d = Relu(c) y = Relu(d)", X)
    for node, name in zip(model.graph.node, ["", "same", "same", "Relu_0", "same_1"], strict=True):
        node.name = name
    names = [node.name for node in Document(save_model(tmp_path, model)).graph().nodes]
    assert names == ["Relu_0_1", "same", "same_2", "Relu_0", "same_1"]
    assert Document(tmp_path / "model.onnx").info.warnings[0].endswith("get a suffix: same.")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", ["json", "textproto", "onnxtxt"])
def test_the_text_forms_are_told_by_content(tmp_path, form, encoding):
    text = onnx.serialization.registry.get(form).serialize_proto(two_matmuls()).decode()
    path = tmp_path / "模型 one.ONNX"
    path.write_text("\n" + text, encoding, newline="\r\n")
    assert_runs_right(path)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_what_is_no_regular_file_is_neither_read_nor_replaced(tmp_path):
    pipe = tmp_path / "pipe.onnx"
    os.mkfifo(pipe)
    folder = tmp_path / "empty"
    folder.mkdir()
    for path, what in ((pipe, "a pipe"), (folder, "a folder")):
        with pytest.raises(ModelError, match=what):
            Document(path)
        with pytest.raises(UsageError, match=what):
            Document(save_model(tmp_path, two_matmuls())).export(path)
    assert pipe.is_fifo()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda graph: graph.initializer[0].ClearField("raw_data"), "'w' has a shape but no data"),
        (lambda graph: setattr(graph.initializer[0], "raw_data", b"1234"), "'w' is damaged"),
        (lambda graph: graph.initializer[0].dims.__setitem__(0, -1), "'w' is damaged"),
        (lambda graph: graph.initializer.append(graph.initializer[0]), "more than one weight is named 'w'"),
        (lambda graph: graph.input.append(graph.input[0]), "more than one input is named 'x'"),
        (lambda graph: graph.node.append(graph.node[0]), "invalid.*'t'"),
    ],
)
def test_damaged_weights_and_repeated_names_are_refused(tmp_path, damage, message):
    model = two_matmuls()
    damage(model.graph)
    with pytest.raises(ModelError, match=message):
        Document(save_model(tmp_path, model))


@pytest.mark.parametrize("size", [-1, "?", 0])
def test_sizes_that_stand_for_any(tmp_path, size, caplog):
    model = make_model("s = Shape(x) y = Expand(one, s)", X, {"one": np.float32([1])}, shapes={"x": [size, 40]})
    document = Document(save_model(tmp_path, model))
    for name in ("fold-constants", "fold-shapes"):
        document.apply(name)
    assert document.run(NUMPY)["y"].shape == (0 if size == 0 else 1, 40)
    document.set_inputs(arrays=X)
    assert document.run(NUMPY)["y"].shape == (2, 40)
    assert "taken as dynamic" in "".join([*document.info.warnings, *caplog.messages])


def test_a_newer_opset_opens_with_a_warning(tmp_path):
    model = two_matmuls()
    model.opset_import[0].version = 99
    model.ir_version = 50
    path = save_model(tmp_path, model)
    assert_runs_right(path)
    assert "Opset 99 is newer" in Document(path).info.warnings[0]


def test_stale_annotations_mislead_no_pass_and_are_not_exported(tmp_path, caplog):
    body = "t = Relu(x) h = Cast<to=10>(t) s = Shape(t) y = Reshape(h, s)"
    model = make_model(body, X, shapes={"x": ["batch", 40]})
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("t", onnx.TensorProto.FLOAT16, (1, 99)))
    document = Document(save_model(tmp_path, model))
    for name in ("fold-constants", "clean-up", "propagate-casts"):
        document.apply(name)
    path = tmp_path / "out.onnx"
    document.export(path)
    onnx.checker.check_model(path, full_check=True)
    assert_same(on_onnxruntime(path, X), [np.maximum(X["x"], 0).astype(np.float16)])
    assert caplog.messages == ["Ignored 1 stale annotation: 't' is declared float16 1×99, but is float32 1×40."]


def test_sparse_weights(tmp_path):
    model = make_model("y = Add(x, w)", X)
    values = onnx.numpy_helper.from_array(np.float32([5]), "w")
    at = onnx.numpy_helper.from_array(np.int64([3]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, at, [40]))
    document = Document(save_model(tmp_path, model))
    document.set_inputs(arrays=X)
    assert_same([document.run(NUMPY)["y"]], [X["x"] + np.eye(40, dtype=np.float32)[3] * 5])


def test_shapes_are_symbolic_and_stale_annotations_are_ignored(tmp_path):
    body = "t = MatMul(x, w) c = Concat<axis=0>(t, t) y = Relu(c)"
    model = make_model(body, X, WEIGHTS, shapes={"x": ["batch", 40]})
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("t", 1, (1, 99)))
    tensors = Document(save_model(tmp_path, model)).graph().tensors
    assert tensors["t"].shape == ("batch", 40)
    assert tensors["y"].shape == ("2*batch", 40)


def test_the_quick_walks_take_the_order_of_onnx_irs_own():
    body = """
        a = If(c) <
            then_branch = outer () => (float[3] r) {
                r = If(c) <
                    then_branch = one () => (float[3] p) { p = Relu(x) },
                    else_branch = two () => (float[3] q) { q = Neg(x) }
                >
            },
            else_branch = three () => (float[3] s) { s = Abs(x) }
        >
        y = Softmax<axis=0>(a)
    """
    model = to_ir(make_model(body, {"x": noise(3), "c": np.array(True)}))
    assert len(all_graphs(model.graph)) == 5
    assert all_graphs(model.graph) == list(model.graphs())
    assert all_nodes(model.graph) == list(model.graph.all_nodes())
