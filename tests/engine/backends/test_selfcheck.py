"""The doctor, and the quick check that runs by itself."""

import re
from pathlib import Path

import numpy as np
import pytest

from onnxscope.engine import Document, RunOptions, UsageError, check_machine
from onnxscope.engine.backends.wgpu import devices
from onnxscope.engine.backends.wgpu.selfcheck import checkup, probes
from onnxscope.engine.backends.wgpu.selfcheck.kernels import KernelChecker, offered_variants
from onnxscope.engine.gpu import kernels
from onnxscope.engine.gpu.capabilities import Capabilities
from onnxscope.engine.gpu.clocks import check_clocks
from onnxscope.engine.gpu.device import Device
from onnxscope.engine.gpu.kernels.gemm_tilings import TILINGS
from onnxscope.engine.gpu.shaders import Shader
from onnxscope.engine.records.doctor import Check
from support.models import assert_same, make_model, noise, on_onnxruntime, save_model

X = {"x": noise(8, 32)}
HARDWARE = RunOptions(backend="wgpu", kernels="hardware")


@pytest.fixture
def new_driver(adapter, monkeypatch, tmp_path):
    """A driver that has not been checked, and a short list of probes."""
    monkeypatch.setenv("ONNXSCOPE_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("ONNXSCOPE_SELF_CHECK")
    monkeypatch.setattr(devices, "_open", {})
    few = [probe for probe in probes.probes() if probe.op in ("Add", "Gather")]
    monkeypatch.setattr(checkup, "probes", lambda: few)


def miscompile(monkeypatch, is_affected, body="@compute @workgroup_size(1) fn main() {}"):
    source = Shader.source
    monkeypatch.setattr(Shader, "source", lambda shader: body if is_affected(shader) else source(shader))


def is_vector_map(shader):
    return shader.template == "map.wgsl" and any(slot.vector for slot in shader.slots)


@pytest.mark.usefixtures("new_driver")
def test_a_wrong_variant_is_found_before_the_first_run_and_avoided_with_a_note(monkeypatch, tmp_path):
    miscompile(monkeypatch, is_vector_map)
    document = Document(save_model(tmp_path, make_model("y = Add(x, x)", X)))
    document.set_inputs(arrays=X)
    np.testing.assert_array_equal(document.run(HARDWARE)["y"], 2 * X["x"])
    profile = document.profile(HARDWARE, runs=1)
    assert [kernel.device for kernel in profile.kernels] == ["gpu"]
    assert any("are avoided: map, vectors" in note for note in profile.notes)
    # It stays a failure though it is avoided.
    report = check_machine(kernels="hardware")
    assert report.verdict == "failed"
    failures = [check.name for check in report.adapters[0].checks if check.verdict == "failed"]
    assert failures == ["element-wise: map, vectors"]


@pytest.mark.usefixtures("new_driver")
def test_an_operator_whose_only_kernel_does_not_compile_moves_to_the_cpu_until_it_is_mended(monkeypatch, tmp_path):
    model = make_model("y = Gather(x, at)", X, {"at": np.array([3, 1, 1, 0, 7])})
    document = Document(save_model(tmp_path, model))
    document.set_inputs(arrays=X)
    with monkeypatch.context() as patch:
        miscompile(patch, lambda shader: shader.checks_indices, "not WGSL")
        assert check_machine(kernels="hardware").verdict == "failed"
    (kernel,) = document.profile(HARDWARE, runs=1).kernels
    assert kernel.fallback_reason == "the kernel for Gather gives wrong results on this driver"
    assert check_machine(kernels="hardware").verdict == "passed"
    assert document.profile(HARDWARE, runs=1).kernels[0].device == "gpu"


@pytest.mark.usefixtures("new_driver")
def test_an_operator_that_shares_a_wrong_kernel_is_avoided_too(monkeypatch, tmp_path):
    monkeypatch.setattr(checkup, "probes", lambda: [probe for probe in probes.probes() if probe.op == "MaxPool"])
    miscompile(monkeypatch, lambda shader: shader.template == "pool.wgsl")
    assert check_machine(kernels="hardware").verdict == "failed"
    image = {"x": noise(1, 2, 4, 4)}
    model = make_model("y = AveragePool<kernel_shape=[2,2]>(x)", image)
    document = Document(save_model(tmp_path, model))
    document.set_inputs(arrays=image)
    assert_same(list(document.run(HARDWARE).values()), on_onnxruntime(model, image))


@pytest.mark.usefixtures("new_driver")
def test_the_quick_check_runs_once_for_a_driver(monkeypatch):
    checked = []
    check_default = KernelChecker.check_default

    def note_and_check(checker, probe):
        checked.append(probe.op)
        return check_default(checker, probe)

    monkeypatch.setattr(KernelChecker, "check_default", note_and_check)
    for _process in range(2):
        devices._open.clear()
        assert devices.open_device(None)[1] == ()
    assert checked == ["Add"]


@pytest.mark.parametrize(("factor", "problem"), [(1 / 83, "too short"), (83, "faster than the host"), (0, "zero")])
def test_a_wrong_period_of_the_ticks_fails(adapter, factor, problem):
    device = Device(adapter)
    device.timestamps.nanoseconds_per_tick *= factor
    check = check_clocks(device)
    assert check.verdict == "failed"
    assert problem in check.detail


def test_the_probes_reach_every_kernel_family_and_every_tiling():
    sources = "".join(path.read_text("utf-8") for path in Path(kernels.__file__).parent.glob("*.py"))
    reached = {}
    for software in (False, True):
        capabilities = Capabilities(software=software, float16=True, int64=True, subgroups=True)
        for probe in probes.probes():
            for family, variants in offered_variants(probe, capabilities).items():
                reached.setdefault(family, set()).update(variants)
    assert reached.keys() == set(re.findall(r'k\.choose\(\s*"([^"]+)"', sources))
    assert reached["product"] == set(TILINGS)


@pytest.mark.parametrize("fault", ["tiling", "split-K"])
def test_a_fault_is_blamed_on_the_choice_that_has_it(adapter, monkeypatch, fault):
    (probe,) = [each for each in probes.probes() if each.name == "matmul"]
    checker = KernelChecker(adapter, "hardware")

    def taken(family, choices):
        allowed = (each for each in defaults[family] if not checker._capabilities({}).avoids(family, each))
        return choices.get(family) or next(allowed)

    def run(name, _, choices):
        """Stands in for a driver that gets the default tiling wrong, or any sum in parts."""
        if fault == "tiling":
            is_wrong = taken("product", choices) == defaults["product"][0]
        else:
            is_wrong = taken("split-K", choices) != "1"
        return Check(name, "failed" if is_wrong else "passed", "")

    defaults = offered_variants(probe, checker._capabilities({}))
    monkeypatch.setattr(checker, "_run", run)
    *_, as_a_model_would = checker.check_variants(probe)
    assert as_a_model_would.verdict == "passed"
    if fault == "tiling":
        assert checker.avoided == {("product", defaults["product"][0])}
    else:
        assert {family for family, _ in checker.avoided} == {"split-K"}
        assert checker._capabilities({}).avoids("split-K", "13")
        assert not checker._capabilities({}).avoids("split-K", "1")


def test_an_unknown_family_is_refused():
    with pytest.raises(UsageError, match="hardware"):
        check_machine(kernels="fast")
