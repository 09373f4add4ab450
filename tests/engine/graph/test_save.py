"""Writing models and arrays, without harm to the files that are there."""

import os

import numpy as np
import onnx
import pytest

from onnxscope.engine import Document, UsageError
from onnxscope.engine.graph import save
from support.model_files import X, assert_runs_right, save_external, two_matmuls
from support.models import assert_same, noise, on_onnxruntime, save_model


@pytest.mark.parametrize("suffix", [".json", ".textproto", ".onnxtxt"])
@pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
def test_an_export_has_the_form_that_its_name_promises(tmp_path, suffix):
    path = tmp_path / f"out{suffix}"
    Document(save_model(tmp_path, two_matmuls())).export(path)
    assert_same(on_onnxruntime(onnx.load(path), X), on_onnxruntime(two_matmuls(), X))


def test_a_large_export_gets_external_data_and_spares_the_weights_that_it_reads(tmp_path, monkeypatch):
    monkeypatch.setattr(save, "EMBEDDED_WEIGHT_LIMIT", 1000)
    first = tmp_path / "out.onnx"
    Document(save_model(tmp_path, two_matmuls())).export(first)
    stored = (tmp_path / "out.onnx.data").read_bytes()
    Document(first).export(first)
    assert (tmp_path / "out.onnx.data").read_bytes() == stored
    assert_runs_right(first)
    assert_same(on_onnxruntime(first, X), on_onnxruntime(two_matmuls(), X))


def test_a_lossy_export_does_not_replace_its_source(tmp_path):
    path = save_model(tmp_path, two_matmuls())
    stored = path.read_bytes()
    document = Document(path)
    document.apply("to-float16")
    with pytest.raises(UsageError, match="to-float16 cannot be undone"):
        document.export(path)
    assert path.read_bytes() == stored


def test_nothing_is_written_over_the_weights_of_an_open_model(tmp_path):
    document = Document(save_external(tmp_path))
    stored = (tmp_path / "weights").read_bytes()
    for write in (document.export, lambda path: save.save_arrays(path, X)):
        with pytest.raises(UsageError, match="holds the weights"):
            write(tmp_path / "weights")
    (tmp_path / "model.onnx").chmod(0o600)
    mode = (tmp_path / "model.onnx").stat().st_mode
    assert document.export(tmp_path / "model.onnx").written
    assert (tmp_path / "weights").read_bytes() == stored
    assert (tmp_path / "model.onnx").stat().st_mode == mode


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    document = Document(save_model(tmp_path, two_matmuls()))
    target = tmp_path / "out.onnx"
    target.write_bytes(b"precious")

    def disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(UsageError, match="No space left"):
        document.export(target)
    assert target.read_bytes() == b"precious"
    assert sorted(each.name for each in tmp_path.iterdir()) == ["model.onnx", "out.onnx"]


def test_arrays_of_any_name_and_type_are_saved(tmp_path):
    arrays = {"file": np.arange(3), "a/b:0": np.array(["text"], object), "allow_pickle": noise(2, dtype="bfloat16")}
    save.save_arrays(tmp_path / "out.bin", arrays)
    with np.load(tmp_path / "out.bin") as loaded:
        assert {name: loaded[name].tolist() for name in loaded} == {
            name: each.tolist() for name, each in arrays.items()
        }
