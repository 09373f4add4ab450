"""NumPy's peak memory, held against what a plain run allocates."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from onnxscope.engine import Document, RunOptions, UsageError
from onnxscope.engine.ops.interpreter import Interpreter
from onnxscope.engine.profile.comparison import compare_profiles
from onnxscope.engine.profile.gate import check, parse_budgets
from onnxscope.engine.profile.notes import notes_on
from onnxscope.engine.profile.reports.html import report_text
from onnxscope.engine.text.memory import at_the_peak, live_by_kind
from onnxscope.engine.text.wording import format_bytes
from support.models import make_model, noise, save_model, to_program

NUMPY = RunOptions(backend="numpy")
HEADS = {name: noise(1, 2, 512, 4) for name in "qkv"}
SCORE_BYTES = 2 * 512 * 512 * 4
ATTENTION = make_model("r = Relu(q) y = Attention(r, k, v)", HEADS, opset=23)
GATHERING_LOOP = make_model(
    "s = Loop<body = g (int64 i, bool c) => (bool d, float[256,64] e) { d = Identity(c) e = Neg(x) }>(n, t)"
    " y = ReduceSum(s)",
    {"x": noise(256, 64)},
    {"n": np.array(20), "t": np.array(True)},
)


def allocated_by_a_run(model, inputs):
    program = to_program(model)
    Interpreter().run(program, inputs)
    tracemalloc.start()
    try:
        Interpreter().run(program, inputs)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture
def profile(tmp_path):
    return Document(save_model(tmp_path, ATTENTION)).profile(NUMPY, runs=3)


@pytest.mark.parametrize(
    ("model", "inputs"), [(ATTENTION, HEADS.values()), (GATHERING_LOOP, [noise(256, 64)])], ids=["attention", "loop"]
)
def test_the_peak_is_what_a_run_allocates(model, inputs, tmp_path):
    memory = Document(save_model(tmp_path, model)).profile(NUMPY, runs=1).memory
    assert memory.method == "measured"
    assert memory.peak_bytes == pytest.approx(allocated_by_a_run(model, list(inputs)), rel=0.05)
    assert memory.peak_bytes == memory.weight_bytes + memory.activation_bytes + memory.temporary_bytes
    assert not tracemalloc.is_tracing()


def test_every_view_agrees_with_the_peak(profile):
    assert profile.memory.temporary_bytes >= SCORE_BYTES
    assert [kernel.name for kernel in profile.kernels if kernel.temporary_bytes] == ["y"]
    in_use = np.sum([live for live, _ in live_by_kind(profile).values()], axis=0)
    assert in_use.max() == profile.memory.peak_bytes
    assert in_use.argmax() == at_the_peak(profile)[0]
    assert f"temporaries {format_bytes(profile.memory.temporary_bytes)}" in report_text("model", profile, None)


def test_a_fusion_is_not_credited_with_the_temporaries_that_it_still_needs(tmp_path):
    body = "t = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, v)"
    document = Document(save_model(tmp_path, make_model(body, HEADS)))
    document.apply("fuse-attention")
    gain = document.gain(NUMPY, step=1, runs=1)
    assert gain.after.dispatches == 1
    assert gain.after.memory_method == "measured"
    assert gain.after.peak_bytes >= SCORE_BYTES


def test_a_users_own_tracemalloc_session_keeps_its_traces_and_its_peak(profile, tmp_path):
    document = Document(save_model(tmp_path, ATTENTION))
    tracemalloc.start()
    try:
        kept = bytearray(1000)
        np.empty(2**28, np.uint8)
        _, peak = tracemalloc.get_traced_memory()
        memory = document.profile(NUMPY, runs=1).memory
        assert tracemalloc.get_object_traceback(kept) is not None
        assert tracemalloc.get_traced_memory()[1] == pytest.approx(peak, abs=10_000)
    finally:
        tracemalloc.stop()
    assert memory.peak_bytes == pytest.approx(profile.memory.peak_bytes, rel=0.01)


def verdict(before, after, budget, allow_different=False):
    (found,) = check(compare_profiles(before, after), parse_budgets([budget]), None, allow_different=allow_different)
    return found.verdict


def test_a_counted_and_a_measured_peak_mismatch_for_a_memory_budget_only(profile):
    counted = replace(profile, memory=replace(profile.memory, method="counted"))
    with pytest.raises(UsageError, match="counted from sizes → measured"):
        verdict(counted, profile, "memory=5%")
    assert verdict(counted, profile, "memory=5%", allow_different=True) == "passed"
    assert verdict(counted, profile, "latency=5%") == "passed"
    with pytest.raises(UsageError, match="machine"):
        verdict(replace(counted, machine="another"), profile, "latency=5%")


@pytest.mark.parametrize(("more_bytes", "expected"), [(5_000, "passed"), (500_000, "failed")])
def test_a_measured_peak_has_a_margin_for_noise(profile, more_bytes, expected):
    memory = profile.memory
    more = replace(
        memory, peak_bytes=memory.peak_bytes + more_bytes, temporary_bytes=memory.temporary_bytes + more_bytes
    )
    assert verdict(profile, replace(profile, memory=more), "memory=0%") == expected


@pytest.mark.parametrize(("share", "is_noted"), [(0.65, True), (0.95, False)])
def test_kernels_that_sum_to_well_under_the_gpu_span_are_noted(profile, share, is_noted):
    kernels = tuple(replace(kernel, clock="gpu", time_ms=share) for kernel in profile.kernels)
    on_a_gpu = replace(profile, kernels=kernels, gpu_span_ms=len(kernels))
    assert any(f"only {share:.0%} of the GPU span" in note for note in notes_on(on_a_gpu)) == is_noted
