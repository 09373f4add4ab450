"""Verdicts on made-up times, so that no test depends on the machine's speed."""

from dataclasses import replace

import numpy as np
import pytest

from onnxscope.app.commands.compare import _show as show_comparison
from onnxscope.engine import Document, RunOptions, UsageError
from onnxscope.engine.profile.comparison import compare_profiles, paired_change
from onnxscope.engine.profile.gate import check, parse_budgets
from onnxscope.engine.profile.statistics import latency_of
from onnxscope.engine.records.comparisons import NodePairs
from onnxscope.engine.text.comparisons import describe_operators
from onnxscope.resources import SAMPLES
from support.models import make_model, noise, save_model


@pytest.fixture(scope="module")
def steps():
    document = Document(SAMPLES[0].path)
    numpy = RunOptions(backend="numpy")
    plain = document.profile(numpy, runs=1)
    document.apply("fold-bn")
    document.apply("fuse-conv")
    return plain, document.profile(numpy, runs=1)


def timed(profile, samples, slow=()):
    """Each kernel takes a millisecond for each of its nodes, and those of `slow` nodes twice that."""
    kernels = []
    for kernel in profile.kernels:
        time_ms = len(kernel.nodes)
        if any(node in slow for node in kernel.nodes):
            time_ms *= 2
        kernels.append(replace(kernel, time_ms=time_ms, p10_ms=0.95 * time_ms, p90_ms=1.1 * time_ms))
    return replace(profile, latency_ms=latency_of(list(samples)), kernels=tuple(kernels))


def noisy(random, scale=1.0, count=15):
    """Jitter, with now and then a run that was disturbed."""
    jitter = random.exponential(0.03, count)
    is_disturbed = random.random(count) < 0.1
    spikes = np.where(is_disturbed, random.random(count), 0)
    return scale * (1 + jitter + spikes)


@pytest.mark.parametrize("interleaved", [False, True])
def test_noise_is_no_regression_and_a_slowdown_is_one(steps, interleaved):
    random = np.random.default_rng(0)

    def verdicts(scale):
        # An interleaved comparison goes on while it is undecided, so noisy runs get more pairs.
        count = 40 if interleaved else 15
        pairs = (
            (timed(steps[0], noisy(random, 1.0, count)), timed(steps[0], noisy(random, scale, count)))
            for _ in range(40)
        )
        return {compare_profiles(*pair, interleaved=interleaved).latency_ms.verdict for pair in pairs}

    assert verdicts(1.0) == {"same"}
    assert verdicts(1.3) == {"more"}
    assert verdicts(0.6) == {"less"}


def test_interleaved_runs_cancel_a_drift_and_too_few_decide_nothing():
    drift = np.linspace(1, 3, 12)
    assert paired_change(drift, 1.06 * drift).verdict == "more"
    assert paired_change(drift[:5], 9 * drift[:5]).verdict == "same"


@pytest.mark.parametrize(("time", "interleaved", "warned"), [(2, False, True), (1, False, False), (2, True, False)])
def test_a_change_between_captures_may_be_the_machine(steps, time, interleaved, warned):
    notes = compare_profiles(timed(steps[0], [1] * 9), timed(steps[0], [time] * 9), interleaved=interleaved).notes
    assert any("the machine's speed" in note for note in notes) == warned


def test_fused_nodes_are_compared_with_all_that_they_replace(steps):
    before = timed(steps[0], [1] * 9)
    after = timed(steps[1], [1] * 9, slow={"encoder/2/norm"})
    worst, *others = compare_profiles(before, after).nodes
    assert set(worst.nodes) == {"encoder/2/conv", "encoder/2/norm", "encoder/2/relu"}
    assert worst.time_ms.before == 3
    assert worst.time_ms.after == 6
    assert worst.time_ms.verdict == "more"
    assert describe_operators(worst) == "Conv, BatchNormalization, Relu → FusedConv"
    assert {each.time_ms.verdict for each in others} == {"same"}


@pytest.mark.parametrize(
    ("samples", "budget", "verdict"),
    [
        ([13] * 9, "latency=25%", "failed"),
        ([13] * 9, "latency=3.5ms", "passed"),
        ([10.7] * 9, "latency=5%", "passed"),
        ([10, 10, 20, 20, 20], "latency=5%", "inconclusive"),
        ([11], "latency=5%", "inconclusive"),
    ],
)
def test_the_gate(steps, samples, budget, verdict):
    comparison = compare_profiles(timed(steps[0], [10] * 9), timed(steps[0], samples))
    checks = check(comparison, parse_budgets([budget]), None, allow_different=False)
    assert [each.verdict for each in checks] == [verdict]


@pytest.mark.parametrize("change", [{"machine": "another"}, {"backend": "wgpu"}, {"inputs": ()}])
def test_the_gate_refuses_what_was_not_measured_alike(steps, change):
    comparison = compare_profiles(steps[0], replace(steps[0], **change))
    budgets = parse_budgets(["memory=1%"])
    with pytest.raises(UsageError, match="--allow-different"):
        check(comparison, budgets, None, allow_different=False)
    assert check(comparison, budgets, None, allow_different=True)[0].verdict == "passed"


def test_profiles_of_two_kernel_families_were_not_measured_alike(adapter, tmp_path):
    document = Document(save_model(tmp_path, make_model("y = Relu(x)", {"x": noise(4)})))
    other = "hardware" if adapter.family() == "software" else "software"
    usual = document.profile(RunOptions(backend="wgpu"), runs=1)
    unusual = document.profile(RunOptions(backend="wgpu", kernels=other), runs=1)
    assert compare_profiles(usual, unusual).mismatches == (f"kernels: auto → {other}",)
    assert not compare_profiles(unusual, unusual).mismatches


def test_two_unknown_machines_are_not_taken_for_the_same(steps):
    unknown = replace(steps[0], machine="")
    assert compare_profiles(unknown, unknown).mismatches == ("machine: unknown → unknown",)


@pytest.mark.parametrize("text", ["latency=5", "speed=5%", "latency=-1%", "memory=5ms", "5%", "", "latency=nan%"])
def test_bad_budgets(text):
    with pytest.raises(UsageError, match="no budget"):
        parse_budgets([text])


def test_memory_that_moved_to_the_cpu_passes_no_budget(steps):
    first, *others = steps[0].kernels
    fallen = replace(steps[0], kernels=(replace(first, fallback_reason="too large"), *others))
    for after, verdict in ((steps[0], "passed"), (fallen, "inconclusive")):
        (found,) = check(compare_profiles(steps[0], after), parse_budgets(["memory=0%"]), None, allow_different=False)
        assert found.verdict == verdict


def test_a_kernel_that_a_runtime_made_in_both_models_is_neither_gone_nor_new(steps):
    profile = timed(steps[0], [1.0] * 10)
    made = replace(profile.kernels[0], name="Squeeze_token_2", op="Squeeze", nodes=())
    profile = replace(profile, kernels=(*profile.kernels, made))
    names = {node: node for kernel in profile.kernels for node in kernel.nodes}
    result = compare_profiles(profile, profile, pairs=NodePairs(names, {}, {}))
    assert [each.name for each in result.nodes if each.time_ms.verdict != "same"] == []


def test_a_tiny_new_node_does_not_bury_the_nodes_where_the_time_went(steps, capsys):
    before = timed(steps[0], [10.0] * 20)
    first, *others = before.kernels
    noisy_gain = replace(first, time_ms=0.5, p10_ms=0.1, p90_ms=3)
    tiny = replace(first, name="scale", nodes=("scale",), time_ms=0.001)
    after = replace(timed(steps[0], [5.0] * 20), kernels=(tiny, noisy_gain, *others))
    comparison = compare_profiles(before, after, interleaved=True)
    assert [each.name for each in comparison.nodes[:2]] == [first.name, "scale"]
    assert {each.time_ms.verdict for each in comparison.nodes} == {"same"}
    show_comparison(comparison, 12)
    assert "noise?" in next(line for line in capsys.readouterr().out.splitlines() if line.startswith(first.name))
