"""Execution providers other than the CPU's, as backends."""

from dataclasses import replace

import pytest

from onnxscope.engine import Document, RunOptions, UsageError
from onnxscope.engine.text.providers import parse_provider_options
from support.models import assert_same, make_model, noise, on_onnxruntime, save_model
from support.providers import QNN, needs_qnn

X = {"x": noise(2, 8)}
ISLAND = make_model("a = Relu(x) b = Hardmax(a) c = Add(a, b) y = Tanh(c)", X)


def opened(folder, model, inputs=X):
    document = Document(save_model(folder, model))
    document.set_inputs(arrays=inputs)
    return document


def test_a_plug_in_runs_by_its_short_name_and_gets_its_options(webgpu, tmp_path):
    document = opened(tmp_path, ISLAND)
    assert_same(list(document.run(RunOptions(provider="webgpu")).values()), on_onnxruntime(ISLAND, X), 1e-3)
    forced = replace(webgpu, provider_options={"forceCpuNodeNames": "y"})
    profile = document.profile(forced, runs=1)
    assert {kernel.name for kernel in profile.kernels if kernel.device == "cpu"} == {"b", "y"}
    assert "forceCpuNodeNames=y" in profile.runtime
    assert "onnxruntime-ep-webgpu" in profile.versions


def test_a_provider_that_takes_no_node_gives_no_verdict(webgpu, tmp_path):
    with pytest.raises(UsageError, match="takes none"):
        opened(tmp_path, make_model("y = Hardmax(x)", X)).verify(webgpu)


def test_a_provider_that_cannot_start_is_not_blamed_on_the_model(webgpu, tmp_path):
    with pytest.raises(UsageError, match=r"webgpu cannot start.*[Ll]ayout"):
        opened(tmp_path, ISLAND).verify(replace(webgpu, provider_options={"preferredLayout": "sideways"}))


@needs_qnn
def test_qnn_works_without_options(tmp_path, capfd):
    assert_same(list(opened(tmp_path, ISLAND).run(QNN).values()), on_onnxruntime(ISLAND, X), 1e-2)
    with pytest.raises(UsageError, match="qnn cannot start"):
        opened(tmp_path, ISLAND).run(replace(QNN, provider_options={"backend_path": str(tmp_path / "missing.so")}))
    assert capfd.readouterr().out == ""


def test_provider_options_are_checked(tmp_path):
    assert parse_provider_options(["b = x=y", "a="]) == (("b", "x=y"), ("a", ""))
    assert RunOptions(provider_options={"b": 1, "a": "2"}) == RunOptions(provider_options=(("a", "2"), ("b", "1")))
    with pytest.raises(UsageError, match="KEY=VALUE"):
        parse_provider_options(["device_id"])
    with pytest.raises(UsageError, match="takes no provider options"):
        opened(tmp_path, ISLAND).run(RunOptions(backend="onnxruntime", provider_options={"a": "1"}))
