"""Files are read and written safely under the rules of Windows and macOS."""

import ast
import gc
import os
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import onnx
import pytest

from onnxscope.engine import Document, ModelError, RunOptions, UsageError
from onnxscope.engine.backends import peaks
from onnxscope.engine.backends.onnxruntime.library import describe_error
from onnxscope.engine.graph import file_system, save, weights
from onnxscope.engine.graph.files import reading
from onnxscope.engine.graph.scratch import ScratchFolder, remove_scratch_folders
from onnxscope.engine.inputs.samples import split_samples
from onnxscope.engine.records.export_request import ExportRequest
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.engine.records.recipe import Recipe
from onnxscope.engine.workflows import export_with_recipes
from onnxscope.engine.workflows.replay import Replayer
from support.models import assert_same, make_model, noise, on_onnxruntime
from support.windows import act_as_windows

X = {"x": noise(2, 40)}
W = noise(40, 40, seed=1)


@pytest.fixture(autouse=True)
def windows(monkeypatch):
    act_as_windows(monkeypatch)
    monkeypatch.setattr(save, "EMBEDDED_WEIGHT_LIMIT", 1000)
    monkeypatch.setattr(file_system, "_BUSY_SECONDS", 0.2)


@pytest.fixture
def large(monkeypatch):
    """External data counts as too large to copy, and is mapped."""
    monkeypatch.setattr(weights, "MAX_COPIED_BYTES", 0)


def saved(folder, location="model.onnx.data"):
    model = make_model("y = MatMul(x, w)", X, {"w": W})
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location=location)
    return folder / "model.onnx"


def names_in(folder):
    return sorted(os.listdir(folder))


def assert_right(path):
    assert_same(on_onnxruntime(path, X), [X["x"] @ W], 1e-3)


def export_as_a_command(source, target, verify=False):
    request = ExportRequest((), target, "standard", verify=verify)
    return export_with_recipes(Replayer(print), Recipe(source), request)


def test_an_edit_in_place_is_verified_and_leaves_only_the_new_data(tmp_path, large, caplog):
    path = saved(tmp_path)
    assert export_as_a_command(path, path, verify=True).verification.verdict == "passed"
    assert names_in(tmp_path) == ["model.onnx", "model.onnx.data_1"]
    assert not caplog.text
    assert_right(path)


def test_a_document_works_on_after_it_replaced_its_own_file(tmp_path, large, caplog):
    path = saved(tmp_path)
    document = Document(path)
    document.set_inputs(arrays=X)
    for _ in range(2):
        assert document.export(path, verify=False).written
    assert names_in(tmp_path) == ["model.onnx", "model.onnx.data", "model.onnx.data_2"]
    assert "model.onnx.data, which is kept because an open model uses it" in caplog.text
    assert_same([document.run(RunOptions(backend="numpy"))["y"]], [X["x"] @ W], 1e-3)
    assert_right(path)


def test_data_that_others_may_use_is_named_and_kept(tmp_path, caplog):
    path = saved(tmp_path, "weights")
    export_as_a_command(path, path)
    assert names_in(tmp_path) == ["model.onnx", "model.onnx.data", "weights"]
    assert "no longer needs weights" in caplog.text


def test_a_command_spares_the_data_that_its_source_shares_with_the_replaced_model(tmp_path):
    (tmp_path / "inner").mkdir()
    replaced = saved(tmp_path / "inner")
    model = onnx.load(replaced, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "inner/model.onnx.data"
    (tmp_path / "source.onnx").write_bytes(model.SerializeToString())
    export_as_a_command(tmp_path / "source.onnx", replaced)
    assert_right(tmp_path / "source.onnx")


def test_another_program_can_replace_the_data_of_an_open_model(tmp_path):
    document = Document(saved(tmp_path))
    document.set_inputs(arrays=X)
    assert_same([document.run(RunOptions(backend="numpy"))["y"]], [X["x"] @ W], 1e-3)
    with pytest.raises(UsageError, match="holds the weights"):
        document.export(tmp_path / "model.onnx.data")
    (tmp_path / "new").write_bytes(W[1:].tobytes())
    os.replace(tmp_path / "new", tmp_path / "model.onnx.data")
    with pytest.raises(ModelError, match="has changed"):
        document.run(RunOptions(backend="numpy"))


def test_a_file_that_is_open_for_mapping_can_be_renamed(tmp_path):
    folder = tmp_path / "名前"
    folder.mkdir()
    (folder / "data").write_bytes(b"weights")
    with file_system.open_shared(folder / "data") as file:
        (folder / "data").rename(folder / "moved")
        assert file.read() == b"weights"
    with pytest.raises(FileNotFoundError):
        file_system.open_shared(folder / "data")


@pytest.mark.parametrize("busy_tries", [2, 1000])
def test_a_target_that_another_program_has_open_is_waited_for(tmp_path, monkeypatch, busy_tries):
    document = Document(saved(tmp_path))
    target = tmp_path / "out.onnx"
    target.write_bytes(b"precious")
    refusals = [PermissionError(13, "Access is denied")] * busy_tries
    move = os.replace

    def busy(source, destination):
        if destination == target and refusals:
            raise refusals.pop()
        move(source, destination)

    monkeypatch.setattr(os, "replace", busy)
    if busy_tries == 2:
        monkeypatch.setattr(file_system, "_BUSY_SECONDS", 60)
        document.export(target, verify=False)
        assert_right(target)
    else:
        with pytest.raises(UsageError, match="a program has it open"):
            document.export(target, verify=False)
        assert target.read_bytes() == b"precious"
        assert names_in(tmp_path) == ["model.onnx", "model.onnx.data", "out.onnx"]


@pytest.mark.parametrize("name", ["model.onnx.", "model.onnx ", "model.onnx:v2", "what?.onnx", "aux.onnx", "NUL"])
def test_a_name_that_windows_would_bend_is_refused(tmp_path, name):
    document = Document(saved(tmp_path))
    with pytest.raises(UsageError, match=r"cannot write .*: Windows"):
        document.export(tmp_path / name, verify=False)
    assert names_in(tmp_path) == ["model.onnx", "model.onnx.data"]


def test_new_data_takes_no_name_that_differs_only_in_case(tmp_path):
    (tmp_path / "OUT.onnx.data").write_bytes(b"precious")
    report = Document(saved(tmp_path)).export(tmp_path / "out.onnx", verify=False)
    assert Path(report.data_file).name == "out.onnx.data_1"
    assert (tmp_path / "OUT.onnx.data").read_bytes() == b"precious"


def test_the_source_is_spared_under_any_of_its_names(tmp_path):
    document = Document(saved(tmp_path))
    document.apply("to-float16")
    # On macOS, Model.onnx is such a second name, which resolving the path does not reveal.
    os.link(tmp_path / "model.onnx", tmp_path / "same.onnx")
    with pytest.raises(UsageError, match="cannot be undone"):
        document.export(tmp_path / "same.onnx")


def test_a_scratch_folder_that_was_in_use_is_removed_at_the_end(tmp_path, large, monkeypatch):
    monkeypatch.setattr("onnxscope.engine.graph.scratch._folders", set())
    with ScratchFolder("scratch-", tmp_path) as folder:
        document = Document(saved(Path(folder)))
    del document
    gc.collect()
    remove_scratch_folders()
    assert names_in(tmp_path) == []


def test_a_hidden_companion_from_macos_is_no_second_sample(tmp_path):
    np.save(tmp_path / "cat.npy", X["x"])
    (tmp_path / "._cat.npy").write_bytes(b"left by macOS")
    options = InputOptions(sources=(str(tmp_path),))
    assert split_samples(options, ["x"]) == (None, options)


def test_two_apple_chips_are_two_machines(monkeypatch):
    monkeypatch.setattr(peaks.platform, "system", lambda: "Darwin")
    monkeypatch.setattr(peaks.platform, "processor", lambda: "arm")
    monkeypatch.setattr(peaks.subprocess, "run", lambda *_, **__: SimpleNamespace(stdout="Apple M2 Pro\n"))
    assert peaks.describe_machine.__wrapped__().startswith("Apple M2 Pro, ")


def test_a_missing_file_has_one_wording():
    path = mock.Mock(stat=mock.Mock(side_effect=FileNotFoundError(2, "The system cannot find the path specified")))
    with pytest.raises(UsageError, match="No such file"), reading(path):
        pass


def test_an_error_of_onnx_runtime_loses_the_source_places_that_windows_gives():
    places = r"N:\ort\factory.cc:393 ort::Factory::Create N:\ort\context.cc:208 ort::Start::<lambda_1>::operator () "
    assert describe_error(RuntimeError(f"{places}There is no device.")) == "There is no device."


def test_no_text_file_is_left_to_the_systems_code_page():
    root = Path(__file__).parents[3]
    position_of_encoding = {"read_text": 0, "write_text": 1}
    sources = [path for part in ("app", "engine", "views") for path in (root / part).rglob("*.py")]
    calls = []
    for path in sources:
        if b"_text(" in (source := path.read_bytes()):
            calls += [(path, node) for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
    checked = [(path, call) for path, call in calls if getattr(call.func, "attr", "") in position_of_encoding]
    assert checked
    for path, call in checked:
        is_named = any(keyword.arg == "encoding" for keyword in call.keywords)
        assert is_named or len(call.args) > position_of_encoding[call.func.attr], f"{path}:{call.lineno}"
