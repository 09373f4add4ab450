"""How weights are stored: large, sparse, external, and as the default values of inputs."""

import os
import tracemalloc
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from onnxscope.engine import Document, InputOptions, ModelError, RunOptions, UsageError
from onnxscope.engine.graph import save
from onnxscope.engine.graph.load import load
from onnxscope.engine.graph.staging import StagedFile
from onnxscope.engine.records.recipe import Recipe
from onnxscope.engine.workflows.replay import Replayer
from support.models import assert_same, floats, ints, make_model, noise, on_onnxruntime, save_model

NUMPY = RunOptions(backend="numpy")
X = {"x": noise(2, 200)}
W = noise(200, 200)
BRANCHES = """
    y = If<then_branch = t () => (float[2,200] a) { a = MatMul(x, w) },
           else_branch = e () => (float[2,200] b) { k = Constant<value_float=0.0>() b = MatMul(x, k) }>(c)
"""


def branches_of(model):
    return [attribute.g for attribute in model.graph.node[0].attribute]


def names_in(folder):
    return sorted(each.name for each in folder.iterdir())


def test_large_weights_are_read_and_written_wherever_they_lie(tmp_path):
    inputs = {**X, "c": np.array(True)}
    model = make_model(BRANCHES, inputs, {"packed": np.arange(-8, 8).repeat(4099)[1:].astype("int4")}, opset=21)
    then_branch, else_branch = branches_of(model)
    then_branch.initializer.append(numpy_helper.from_array(W, "w"))
    else_branch.node[0].attribute[0].CopyFrom(helper.make_attribute("value", numpy_helper.from_array(W + 1)))
    out = tmp_path / "out.onnx"
    Document(save_model(tmp_path, model)).export(out)
    written = onnx.load(out)
    assert written.SerializeToString() == out.read_bytes()
    assert written.graph.initializer[0].raw_data == model.graph.initializer[0].raw_data
    for condition in (True, False):
        inputs["c"] = np.array(condition)
        assert_same(on_onnxruntime(out, inputs), on_onnxruntime(model, inputs))


def test_loading_keeps_one_copy_of_the_weights_and_saving_makes_none(tmp_path):
    weight = noise(200, 20_000)
    path = save_model(tmp_path, make_model("y = MatMul(x, w)", X, {"w": weight}))
    tracemalloc.start()
    model = load(path).model
    with StagedFile(path) as staged:
        save.save(model, staged)
        peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert weight.nbytes < peak < 1.1 * weight.nbytes
    path.write_bytes(b"")
    np.testing.assert_array_equal(model.graph.initializers["w"].const_value.numpy(), weight)


def test_a_known_weight_is_shared_only_if_every_byte_is_equal(tmp_path):
    known = load(save_model(tmp_path, make_model("y = MatMul(x, w)", X, {"w": W}))).model.graph.initializers["w"]
    altered = W.copy()
    altered[-1, -1] += 1
    path = save_model(tmp_path, make_model("y = Gemm(x, a, b)", X, {"a": altered, "b": W}))
    weights = load(path, known=[known.const_value]).model.graph.initializers
    np.testing.assert_array_equal(weights["a"].const_value.numpy(), altered)
    assert np.shares_memory(weights["b"].const_value.numpy(), known.const_value.numpy())


def test_a_large_weight_that_is_too_short_is_refused(tmp_path):
    model = make_model("y = MatMul(x, w)", X, {"w": W})
    model.graph.initializer[0].raw_data = W.tobytes()[:-4]
    with pytest.raises(ModelError, match="'w' is damaged: it has 159,996 bytes"):
        Document(save_model(tmp_path, model))


def sparse(name, indices=(0, 7, 39_999)):
    values = numpy_helper.from_array(floats(1, 2, 3), name)
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [200, 200])


@pytest.mark.parametrize("passes", ["none", "default", "set-opset"])
def test_sparse_weights_stay_sparse_in_subgraphs_and_constants(tmp_path, passes):
    inputs = {**X, "c": np.array(True)}
    model = make_model(BRANCHES, inputs)
    then_branch, else_branch = branches_of(model)
    then_branch.sparse_initializer.append(sparse("w", [[0, 1], [5, 5], [199, 3]]))
    else_branch.node[0].attribute[0].CopyFrom(helper.make_attribute("sparse_value", sparse("k")))
    document = Document(save_model(tmp_path, model))
    assert document.info.parameter_bytes == 3 * (4 + 16) + 3 * (4 + 8)
    document.optimize(passes, verify=False)
    out = tmp_path / "out.onnx"
    assert document.export(out).written
    assert out.stat().st_size < 1000
    for condition in (True, False):
        inputs["c"] = np.array(condition)
        assert_same(on_onnxruntime(out, inputs), on_onnxruntime(model, inputs))


@pytest.mark.parametrize(
    ("body", "passes"),
    [
        ("y = MatMul(x, w)", "none"),
        ("y = MatMul(x, w)", "to-float16"),
        ("t = Transpose(w) y = MatMul(x, t)", "default"),
        ("m = MatMul(x, w) y = Mul(m, s)", "default"),
    ],
)
def test_what_passes_make_of_a_sparse_weight_is_sparse(tmp_path, body, passes):
    model = make_model(body, X, {"s": noise(200)}, outputs="float[2,200] y")
    model.graph.sparse_initializer.append(sparse("w"))
    document = Document(save_model(tmp_path, model))
    document.optimize(passes, verify=False)
    out = tmp_path / "out.onnx"
    assert document.export(out).written
    assert out.stat().st_size < 2000
    onnx.checker.check_model(out)
    assert_same(on_onnxruntime(out, X), on_onnxruntime(model, X), 1e-2)


@pytest.mark.parametrize("indices", [(0, 1, 40_000), (0, 1, -1), (0, 1)])
def test_a_damaged_sparse_weight_is_refused(tmp_path, indices):
    model = make_model("y = MatMul(x, w)", X)
    model.graph.sparse_initializer.append(sparse("w", indices))
    with pytest.raises(ModelError, match="'w' is damaged"):
        Document(save_model(tmp_path, model))


def with_defaults(folder):
    weights = {"w": W, "gain": floats(1), "shape": ints(2, 200)}
    model = make_model("t = Transpose(w) m = MatMul(x, t) g = Mul(m, gain) y = Reshape(g, shape)", X, weights)
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", 1, [None, None]))
    for name, array in weights.items():
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.insert(0, helper.make_tensor_value_info(name, element, array.shape))
    return save_model(folder, model)


OVERRIDES = {"w": W + 1, "gain": floats(3), "shape": ints(4, 100)}


@pytest.mark.parametrize("passes", ["default", "set-opset,default,to-float16"])
def test_inputs_with_defaults_can_be_kept(tmp_path, passes):
    path = with_defaults(tmp_path)
    document = Document(path, keep_initializer_inputs=True)
    assert not document.info.warnings
    assert document.info.parameters == Document(path).info.parameters
    document.optimize(passes, verify=False)
    out = tmp_path / "out.onnx"
    assert document.export(out).verification.verdict == "passed"
    assert [each.name for each in onnx.load(out).graph.input] == ["shape", "gain", "w", "x"]
    for inputs in (X, X | OVERRIDES):
        expected = on_onnxruntime(path, inputs)
        document.set_inputs(arrays=inputs)
        assert_same(on_onnxruntime(out, inputs), expected, 0.2)
        for backend in ("numpy", "onnxruntime"):
            assert_same(list(document.run(RunOptions(backend=backend)).values()), expected, 0.2)


def test_a_file_without_a_name_goes_to_the_input_without_a_default(tmp_path):
    document = Document(with_defaults(tmp_path), keep_initializer_inputs=True)
    np.save(tmp_path / "sample.npy", X["x"])
    document.set_inputs(InputOptions(sources=(str(tmp_path / "sample.npy"), "gain=2")))
    assert_same([document.run(NUMPY)["y"]], [X["x"] @ W.T * 2], 1e-3)
    assert document.inputs[0].source == "its default value"


@pytest.fixture
def external(tmp_path):
    model = make_model("y = MatMul(x, w)", X, {"w": W})
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    os.utime(tmp_path / "weights", (0, 0))
    return tmp_path / "model.onnx"


@pytest.mark.parametrize(
    "change",
    [lambda path: path.write_bytes((W + 1).tobytes()), lambda path: os.truncate(path, 10), os.unlink],
    ids=["rewritten", "shortened", "removed"],
)
def test_a_change_of_external_data_is_noticed(tmp_path, external, change):
    document = Document(external)
    document.run(NUMPY)
    other = Document(save_model(tmp_path, make_model("y = Relu(x)", X), "other.onnx"))
    recipe = Recipe(external).pinned_to(document.info)
    change(tmp_path / "weights")
    for work in (
        lambda: document.run(NUMPY),
        lambda: document.apply("fold-constants"),
        lambda: document.tensor("w"),
        lambda: document.export(tmp_path / "out.onnx"),
        lambda: other.compare(document, NUMPY, runs=1),
        lambda: Replayer(print).step(recipe),
    ):
        with pytest.raises(ModelError, match=r"weights has (changed|been removed) since"):
            work()


def test_reading_anew_takes_the_changed_data(tmp_path, external):
    replayer = Replayer(print)
    first = replayer.step(Recipe(external)).workspace
    recipe = Recipe(external).pinned_to(first.info)
    assert replayer.step(replace(recipe, inputs=InputOptions(seed=1))).workspace is first
    (tmp_path / "weights").write_bytes((W + 1).tobytes())
    second = replayer.step(recipe.unpinned()).workspace
    assert second.info.sha256 == first.info.sha256
    assert second.info.data_files != first.info.data_files


def test_a_change_during_an_export_commits_nothing(tmp_path, external, monkeypatch):
    write = save.write_with_weights

    def write_and_change(*arguments):
        write(*arguments)
        os.utime(tmp_path / "weights")

    monkeypatch.setattr(save, "write_with_weights", write_and_change)
    with pytest.raises(ModelError, match="has changed"):
        Document(external).export(tmp_path / "out.onnx", verify=False)
    assert names_in(tmp_path) == ["model.onnx", "weights"]


@pytest.fixture
def exported(tmp_path, external, monkeypatch):
    """A document, and its export with external data."""
    monkeypatch.setattr(save, "EMBEDDED_WEIGHT_LIMIT", 1000)
    document = Document(external)
    (tmp_path / "out").mkdir()
    out = tmp_path / "out" / "a.onnx"
    assert document.export(out).data_file == f"{out}.data"
    return document, out


def test_exporting_again_leaves_no_orphan(exported, monkeypatch):
    document, out = exported
    for _ in range(2):
        data_file = document.export(out).data_file
        assert [str(out.with_name(name)) for name in names_in(out.parent)] == [str(out), data_file]
        assert_same(on_onnxruntime(out, X), [X["x"] @ W], 1e-3)
    monkeypatch.undo()
    assert document.export(out).data_file is None
    assert names_in(out.parent) == ["a.onnx"]


def test_data_that_another_model_uses_is_kept(exported, caplog):
    document, out = exported
    backup = out.with_name("backup")
    backup.write_bytes(out.read_bytes())
    document.apply("to-float16")
    document.export(out)
    assert_same(on_onnxruntime(backup, X), [X["x"] @ W], 1e-3)
    assert "a.onnx.data, which is kept" in caplog.text


def test_a_failed_export_leaves_the_old_one_and_no_new_data(exported, monkeypatch):
    document, out = exported
    move = os.replace

    def refuse_the_model(source, target):
        if target == out:
            raise PermissionError(13, "Permission denied")
        move(source, target)

    monkeypatch.setattr(os, "replace", refuse_the_model)
    with pytest.raises(UsageError, match="Permission denied"):
        document.export(out)
    assert names_in(out.parent) == ["a.onnx", "a.onnx.data"]
    assert_same(on_onnxruntime(out, X), [X["x"] @ W], 1e-3)
