"""Execution providers other than the CPU's, as backends."""

from dataclasses import replace

import pytest

from onnxscope.engine import RunOptions, UsageError
from onnxscope.engine.text.providers import parse_provider_options
from onnxscope.engine.workflows.doctor import check_providers
from support.models import assert_same, make_model, on_onnxruntime
from support.providers import ISLAND, QNN, X, needs_qnn, opened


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


def test_doctor_lists_the_providers(webgpu):
    checks = {each.name: each for each in check_providers(lambda _: None).checks}
    assert checks["cpu"].detail == "Built in, on the processor"
    assert checks["webgpu"].detail.startswith("A plug-in, on ")
