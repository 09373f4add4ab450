"""Reading weights that lie in files beside the model."""

import os
import tracemalloc

import numpy as np
import onnx
import pytest

from onnxscope.engine import Document, ModelError
from support.model_files import NUMPY, X, assert_runs_right, save_external
from support.models import assert_same, make_model, noise
from support.windows import needs_symbolic_links


@needs_symbolic_links
def test_external_data_in_a_hub_cache_of_links(tmp_path):
    blobs = tmp_path / "blobs"
    save_external(blobs)
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    (blobs / "weights").rename(blobs / "0a1b")
    os.link(blobs / "0a1b", tmp_path / "a second hard link")
    (snapshot / "weights").symlink_to(blobs / "0a1b")
    (snapshot / "model.onnx").symlink_to(blobs / "model.onnx")
    assert_runs_right(snapshot / "model.onnx")


def test_external_data_stays_in_the_folder_even_for_a_bare_name(tmp_path, monkeypatch):
    model = onnx.load(save_external(tmp_path), load_external_data=False)
    for weight in model.graph.initializer:
        weight.external_data[0].value = "../weights"
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "model.onnx").write_bytes(model.SerializeToString())
    monkeypatch.chdir(tmp_path / "inner")
    with pytest.raises(ModelError, match="points out of the model's folder"):
        Document("model.onnx")


def test_short_and_missing_external_data(tmp_path):
    path = save_external(tmp_path)
    os.truncate(tmp_path / "weights", 7000)
    with pytest.raises(ModelError, match="too short for the weight 'b'"):
        Document(path)
    (tmp_path / "weights").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(ModelError, match="'weights' is a Git LFS pointer"):
        Document(path)
    (tmp_path / "weights").unlink()
    with pytest.raises(ModelError, match="'weights' is missing"):
        Document(path)


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="counts descriptors through /proc")
def test_a_data_file_is_mapped_once(tmp_path):
    weights = {f"w{at}": noise(40, seed=at) for at in range(200)}
    path = save_external(tmp_path, make_model(f"y = Sum(x, {', '.join(weights)})", X, weights))
    before = len(os.listdir("/proc/self/fd"))
    document = Document(path)
    document.run(NUMPY)
    assert len(os.listdir("/proc/self/fd")) <= before + 1


def test_a_model_above_2_gib_opens_and_runs(tmp_path):
    rows = 600_000
    width = 1024
    with (tmp_path / "weights").open("wb") as file:
        file.seek((rows - 1) * width * 4)  # All before it is a hole, which takes no disk.
        file.write(np.full(width, 7, np.float32).tobytes())
    inputs = {"i": np.array([0, rows - 1])}
    model = make_model("y = Gather(table, i)", inputs)
    table = model.graph.initializer.add(name="table", data_type=1, dims=[rows, width], data_location=1)
    table.external_data.add(key="location", value="weights")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    document = Document(tmp_path / "model.onnx")
    document.set_inputs(arrays=inputs)
    assert document.info.size_bytes > 2**31
    assert document.graph().tensors["y"].shape == (2, width)
    assert document.run(NUMPY)["y"].mean(axis=1).tolist() == [0, 7]


def test_packed_external_weights_are_unpacked_only_to_run(tmp_path):
    weight = np.arange(-8, 8).repeat(2**16).astype("int4")
    path = save_external(
        tmp_path, make_model("y = DequantizeLinear(w, x)", {"x": np.array(2, "f")}, {"w": weight}, opset=21)
    )
    Document(path).graph()  # What this imports must not count.
    tracemalloc.start()
    document = Document(path)
    tensors = document.graph().tensors
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert tensors["y"].shape == weight.shape
    assert document.info.parameter_bytes >> 19 == 1
    assert peak < 2**18
    document.set_inputs(arrays={"x": np.array(2, "f")})
    assert_same([document.run(NUMPY)["y"]], [weight.astype("f") * 2])
