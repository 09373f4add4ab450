"""Placement on real plug-in providers, against what ONNX Runtime's profiler saw run."""

from dataclasses import replace

import numpy as np
import pytest

from onnxscope.engine import FallbackError, RunOptions, read_capture
from onnxscope.engine.backends.onnxruntime.refusals import Refusals
from onnxscope.engine.records.placement import RefusalCause
from support.models import floats, ints, make_model, noise, save_model
from support.providers import ISLAND, QNN, X, needs_qnn, offer_driver_in_worker, opened

WIDE = make_model("a = Relu(x) i = Cast<to=7>(a) j = Add(i, k) f = Cast<to=1>(j) y = Tanh(f)", X, {"k": ints(3)})
# ConstantOfShape has no WebGPU kernel, and is folded once its shape is known.
DYNAMIC = make_model(
    "a = Relu(x) s = Shape(a) z = ConstantOfShape<value=float[1] {2}>(s) y = Pow(a, z)", X, shapes={"x": ("n", 8)}
)


def rows(partitions):
    return [(each.provider, "".join(each.nodes)) for each in partitions]


def test_an_island_has_its_copies_and_its_reason(webgpu, tmp_path):
    partitions = opened(tmp_path, ISLAND).placement(webgpu).partitions
    assert rows(partitions) == [("webgpu", "a"), ("cpu", "b"), ("webgpu", "cy")]
    island = partitions[1]
    assert {(each.tensor, each.direction, each.bytes) for each in island.copies} == {
        ("a", "readback", 64),
        ("b", "upload", 64),
    }
    assert [(each.cause, each.nodes) for each in island.refusals] == [(RefusalCause.NO_KERNEL, ("b",))]


@pytest.mark.parametrize(
    ("model", "remedy"), [(ISLAND, "decompose"), (WIDE, "narrow-types"), (DYNAMIC, "freeze-shapes")]
)
def test_the_offered_step_closes_the_island(webgpu, tmp_path, model, remedy):
    document = opened(tmp_path, model)
    strict = replace(webgpu, fallback=False)
    with pytest.raises(FallbackError, match="would run on the CPU"):
        document.run(strict)
    (finding,) = document.placement(webgpu).findings
    assert finding.remedy == remedy
    assert "3 → 1" in finding.advice
    document.apply(finding.remedy, **finding.remedy_options)
    assert [each.provider for each in document.placement(webgpu).partitions] == ["webgpu"]
    assert document.verify(strict).verdict == "passed"


def test_a_step_that_changes_the_results_is_not_offered(webgpu, tmp_path):
    body = "i = Cast<to=7>(x) j = Mul(i, k) f = Cast<to=1>(j) y = Neg(f)"
    inputs = {"x": floats(100_000, 3)}
    (finding,) = opened(tmp_path, make_model(body, inputs, {"k": ints(100_000)}), inputs).placement(webgpu).findings[:1]
    assert finding.remedy is None
    assert "int64" in finding.title


def test_fused_inlined_and_nested_nodes_are_found_and_shape_arithmetic_passes_the_gate(webgpu, tmp_path):
    body = """
        c = Conv(x, w) n = BatchNormalization(c, v, v, v, v) m = Mish(n) k = Neg(v) f = custom.Pick(m)
        i = If(flag) <then_branch = t () => (float[n,4,2,4] p) { [p] p = Hardmax(f) },
                      else_branch = e () => (float[n,4,2,4] q) { [q] q = Cos(f) }>
        s = Shape(x) a = Abs(s) r = Reshape(i, a) y = Add(r, k)
    """
    function = '<domain: "custom", opset_import: ["" : 18]> Pick (u) => (o) { h = Round(u) o = Sin(h) }'
    inputs = {"x": noise(1, 4, 2, 4), "flag": np.array(False)}
    weights = {"w": noise(4, 4, 1, 1), "v": noise(4) ** 2}
    model = make_model(body, inputs, weights, opset=18, shapes={"x": ("n", 4, 2, 4)}, functions=function)
    document = opened(tmp_path, model, inputs)
    partitions = document.placement(webgpu).partitions
    assert rows(partitions) == [
        ("webgpu", "cnms"),
        ("cpu", "f"),
        ("webgpu", "fq"),
        ("cpu", "p"),
        ("webgpu", "iry"),
        ("cpu", "a"),
    ]
    assert [each.is_shape_arithmetic for each in partitions] == [*[False] * 5, True]

    reshaping = make_model("s = Shape(x) a = Abs(s) r = Reshape(x, a) y = Neg(r)", X, shapes={"x": ("n", 8)})
    outputs = opened(tmp_path, reshaping).run(replace(webgpu, fallback=False))
    np.testing.assert_array_equal(outputs["y"], -X["x"])


def test_nodes_that_only_an_earlier_decomposition_would_fold_are_placed(webgpu, tmp_path):
    model = make_model("a = Relu(x) c = CastLike(k, a) r = Round(c) y = Mul(a, r)", X, {"k": ints(3)})
    partitions = opened(tmp_path, model).placement(webgpu).partitions
    assert rows(partitions) == [("webgpu", "ay"), ("cpu", "cr")]


def test_a_profile_keeps_its_placement_and_never_passes_the_cpu_off_as_the_provider(webgpu, tmp_path):
    document = opened(tmp_path, make_model("y = Hardmax(x)", X))
    profile = document.profile(webgpu, runs=1)
    assert profile.runtime.startswith("ONNX Runtime, CPU")
    assert profile.runtime_options.provider == "cpu"
    assert "takes none" in profile.notes[0]
    assert profile.findings[0].remedy == "decompose"
    document.capture(tmp_path / "run.oxs", [profile])
    (captured,) = read_capture(tmp_path / "run.oxs").steps[0].profiles
    assert captured.placement == profile.placement
    assert captured.findings == profile.findings


def test_the_commands_show_placement_and_gate_on_it(webgpu, quick, tmp_path):
    path = save_model(tmp_path, ISLAND)
    quick.worker.call(offer_driver_in_worker)
    result = quick.json("info", path, "--provider", "webgpu", "--provider-option", "forceCpuNodeNames=y")
    assert [(each["provider"], each["nodes"]) for each in result["placement"]][-1] == ("cpu", ["y"])
    assert result["placement"][-1]["refusals"][0]["cause"] == "forced"
    failed = quick("info", path, "--provider", "webgpu", "--no-fallback", status=1)
    assert "3 partitions" in failed.stdout
    assert "no kernel for Hardmax" in failed.stderr
    assert "need a --provider" in quick("info", path, "--provider-option", "a=b", status=2).stderr


def test_the_cpu_provider_has_one_partition_and_no_island(tmp_path):
    report = opened(tmp_path, ISLAND).placement(RunOptions(backend="onnxruntime"))
    assert rows(report.partitions) == [("cpu", "abcy")]
    assert not report.findings


def test_a_provider_that_gives_no_reason_is_not_given_one():
    cause, _ = Refusals("CoreML", [], "", {}).why("b", "Hardmax", None)
    assert cause is RefusalCause.UNKNOWN


@needs_qnn
def test_qnn_wants_fixed_shapes_and_its_times_are_simulated(tmp_path):
    model = make_model("a = Relu(x) b = Hardmax(a) c = Add(a, b) y = Tanh(c)", X, shapes={"x": ("n", 8)})
    document = opened(tmp_path, model)
    assert document.placement(QNN).findings[0].remedy == "freeze-shapes"
    document.apply("freeze-shapes")
    profile = document.profile(QNN, runs=1)
    assert rows(profile.placement) == [("qnn", "a"), ("cpu", "b"), ("qnn", "cy")]
    assert [("".join(kernel.nodes), kernel.clock) for kernel in profile.kernels] == [
        ("a", "simulated"),
        ("b", "host"),
        ("cy", "simulated"),
    ]


def test_a_provider_alone_overrides_the_backend_of_a_capture(webgpu, tmp_path):
    document = opened(tmp_path, ISLAND)
    document.capture(tmp_path / "numpy.oxs", [document.profile(RunOptions(backend="numpy"), runs=1)])
    comparison = document.compare(tmp_path / "numpy.oxs", RunOptions(provider="webgpu"), runs=1)
    assert any(each.startswith("backend: numpy → ONNX Runtime") for each in comparison.mismatches)
