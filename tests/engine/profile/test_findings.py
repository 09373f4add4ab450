"""The findings that a profile leads to."""

from dataclasses import replace

import numpy as np
import pytest

from onnxscope.engine import Document, RunOptions
from onnxscope.engine.profile.findings import findings_of
from onnxscope.engine.records.profile import DevicePeaks, FallbackCause, FindingAction
from onnxscope.engine.records.steps import Rewrite
from onnxscope.engine.text.kernels import grouped, matching
from support.models import make_model, named_like_modules, noise, save_model

BODY = """
    a__m = MatMul(x, w) a__b__t = Transpose(a__m) a__b__h = Mod<fmod=1>(a__b__t, a__b__t) c = Cast<to=10>(a__b__h)
    n1 = Neg(c) n2 = Neg(n1) n3 = Neg(n2) y = Neg(n3)
"""
TIMES = {"a/m": 50.0, "a/b/t": 10.0, "a/b/h": 20.0, "c": 5.0}


@pytest.fixture(scope="module")
def measured(adapter, tmp_path_factory):
    model = named_like_modules(make_model(BODY, {"x": noise(64, 64)}, {"w": noise(64, 64)}))
    return Document(save_model(tmp_path_factory.mktemp("m"), model)).profile(RunOptions(backend="wgpu"), runs=1)


@pytest.fixture
def profile(measured):
    kernels = tuple(replace(k, time_ms=TIMES.get(k.name, 1.0)) for k in measured.kernels)
    transfers = tuple(replace(each, time_ms=1.5) for each in measured.transfers)
    return replace(measured, kernels=kernels, transfers=transfers, ceilings=DevicePeaks(1, 1, 1.2), latency_parts_ms={})


def test_findings_are_ranked_by_their_measured_cost(profile):
    found = findings_of(profile, {"fuse-elementwise": [Rewrite(("n1", "n2", "n3", "y"), ("fused",), (), "")]})
    assert [(each.kind, each.cost_ms and round(each.cost_ms), each.remedy) for each in found] == [
        ("hot spot", 50, None),
        ("under the roof", 49, None),
        ("fallback", 23, None),
        ("layout", 10, None),
        ("casts", 5, None),
        ("tiny kernels", 4, "fuse-elementwise"),
        ("pass", 3, "fuse-elementwise"),
        ("default limits", None, None),
    ]
    assert "2 transfers of 32.0 KiB" in found[2].title
    assert found[-1].nodes == ("c", "n1", "n2", "n3", "y")
    assert "shader-f16" in found[-1].title


def test_no_pass_is_offered_for_a_tensor_that_is_too_large(profile):
    fallback = {"fallback_reason": "too large", "fallback_cause": FallbackCause.BINDING_SIZE}
    large = replace(profile, kernels=tuple(replace(k, **fallback) for k in profile.kernels))
    found = findings_of(large, {"clean-up": [Rewrite(("a/m", "a/b/h"), (), (), "")]})[0]
    assert found.kind == "fallback"
    assert found.remedy is None
    assert "smaller input shapes" in found.advice


def test_a_pass_is_offered_only_if_it_would_rewrite_something(measured):
    assert {each.remedy for each in measured.findings} <= {None, "fuse-elementwise"}


def test_kernels_add_up_and_are_filtered(profile):
    def times(kernels, by):
        return {row.name: row.time_ms for row in grouped(kernels, by)}

    assert times(profile.kernels, "scope") == {"a": 80, "a/b": 30, "(no scope)": 9}
    assert times(matching(profile.kernels, "NEG gpu"), "operator") == {"Neg": 4}
    assert np.isclose(grouped(profile.kernels, "node")[0].gflops, 2 * 64**3 / 50e6)


def test_each_finding_offers_an_action(profile):
    found = findings_of(profile, {"fuse-elementwise": [Rewrite(("n1", "n2", "n3", "y"), ("fused",), (), "")]})
    actions = {each.kind: each.action for each in found}
    assert None not in actions.values()
    assert actions["hot spot"] is FindingAction.TUNE
    assert actions["fallback"] is FindingAction.SELECT
    assert actions["tiny kernels"] is FindingAction.APPLY


def test_autotuning_is_offered_only_for_our_gpu_kernels(profile):
    on_cpu = replace(profile, kernels=tuple(replace(k, device="cpu") for k in profile.kernels))
    for untunable in (on_cpu, replace(profile, runtime="ONNX Runtime")):
        assert findings_of(untunable, {})[0].action is FindingAction.SELECT


def test_a_sweep_is_offered_only_with_a_dynamic_dimension(profile):
    def action(profile):
        return next(each.action for each in findings_of(profile, {}) if each.kind == "tiny kernels")

    dynamic = replace(profile, inputs=(replace(profile.inputs[0], declared_shape=("batch", 64)),))
    assert action(profile) is FindingAction.TIMELINE
    assert action(dynamic) is FindingAction.SWEEP


def test_a_pass_that_replaces_a_slow_kernel_leads_the_findings(profile):
    trials = {"other-kernel": [Rewrite(("a/m",), ("faster",), (), "")]}
    assert "other-kernel" not in {each.remedy for each in findings_of(profile, trials)}
    found = findings_of(profile, trials, replacing={"other-kernel"})
    assert [(each.kind, each.remedy) for each in found[:3]] == [
        ("pass", "other-kernel"),
        ("hot spot", "other-kernel"),
        ("under the roof", "other-kernel"),
    ]
    assert found[0].cost_ms == TIMES["a/m"]
