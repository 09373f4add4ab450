"""Error metrics, verdicts, and naming the node that is wrong."""

import math
import tracemalloc

import numpy as np
import pytest

from onnxscope.engine import Document, RunOptions
from onnxscope.engine.gpu.kernels import activations
from onnxscope.engine.verify import streaming
from onnxscope.engine.verify.metrics import compare, default_tolerance
from support.models import floats, ints, make_model, noise, save_model, to_program
from support.verification import verify

X = {"x": noise(1, 2, 6, 6)}


def test_the_error_is_relative_to_the_largest_reference_value():
    error = compare("y", floats(3, -10.5), floats(3, -10), 0.1)
    assert (error.error, error.relative_l2) == pytest.approx((0.05, 0.5 / math.hypot(3, 10)))
    assert error.passed


@pytest.mark.parametrize(
    ("got", "want"),
    [
        (floats(1, np.nan), floats(1, 2)),
        (floats(1, 2), floats(1, np.inf)),
        (floats(1e-9), floats(0)),
        (floats(1, 2), floats(1)),
        (ints(10**6 + 1), ints(10**6)),
        (ints(2**60 + 1), ints(2**60)),
        (ints(1), floats(1)),
    ],
)
def test_differences_that_no_tolerance_excuses(got, want):
    assert not compare("y", got, want, 0.5).passed


@pytest.mark.parametrize(
    ("body", "tolerance"),
    [("y = Relu(x)", 1e-3), ("y = Cast<to=10>(x)", 2e-2), ("y, s, z = DynamicQuantizeLinear(x)", 1e-1)],
)
def test_the_tolerance_follows_the_types(body, tolerance):
    assert default_tolerance(to_program(make_model(body, X)), tuple(X.values())) == tolerance


def test_a_wrong_kernel_is_named_with_its_original_nodes(adapter, tmp_path, monkeypatch):
    body = "a = Tanh(x) c = Conv(a, w) e = Elu(c) y = Mul(e, e)"
    document = Document(save_model(tmp_path, make_model(body, X, {"w": noise(4, 2, 3, 3)})))
    document.apply("fuse-conv")
    assert document.verify(RunOptions(backend="wgpu")).verdict == "passed"

    monkeypatch.setitem(activations._BY_LOWER_NAME, "elu", "max({x}, 0.0)")
    result = document.verify(RunOptions(backend="wgpu"))
    assert result.verdict == "failed"
    assert result.generated_inputs
    assert result.first_divergence.node == "c/FusedConv"
    assert result.first_divergence.nodes == ("c", "e")
    assert [(each.node, each.source) for each in result.culprits] == [("c/FusedConv", True), ("y", False)]


def test_the_first_node_that_turns_non_finite_is_named():
    model = make_model("a = Neg(x) b = Sqrt(a) y = Exp(b)", X)
    result = verify(model, model, X, by_node=True)
    assert result.verdict == "passed"
    assert not result.generated_inputs
    assert result.first_non_finite.node == "b"
    assert "in the reference too" in result.first_non_finite.problem


def test_a_frozen_dimension_fails_at_the_second_shape():
    shapes = {"x": ["batch", 2, 6, 6]}
    frozen = make_model("y = Reshape(x, s)", X, {"s": ints(1, -1)}, shapes=shapes)
    result = verify(make_model("y = Flatten(x)", X, shapes=shapes), frozen, X)
    assert result.verdict == "failed"
    assert result.shapes_checked == 2


def test_a_model_that_cannot_run_is_unverified():
    model = make_model("y = custom.Blur(x)", X)
    assert verify(model, model, X).verdict == "unverified"


@pytest.mark.parametrize(("factor", "verdict"), [(1 + 2e-7, "inconclusive"), (1.1, "failed")])
def test_a_chaotic_model_excuses_rounding_only(factor, verdict):
    def model(scale):
        return make_model("a = Mul(x, k) b = Mul(a, huge) y = Sin(b)", X, {"k": floats(scale), "huge": floats(1e6)})

    assert verify(model(1), model(factor), X).verdict == verdict


def test_a_wrong_shape_is_never_inconclusive():
    # Rounding alone changes how many elements are picked, and so the shape.
    def model(scale):
        body = "a = Mul(x, k) b = Mul(a, huge) s = Sin(b) c = Greater(s, zero) y = NonZero(c)"
        return make_model(body, X, {"k": floats(scale), "huge": floats(1e7), "zero": floats(0)})

    result = verify(model(1), model(1 + 2e-7), X)
    assert result.outputs[0].wrong_shape
    assert result.verdict == "failed"


def test_a_doubt_at_the_first_shape_does_not_hide_a_failure_at_the_second():
    def model(scale, flatten):
        body = f"a = Mul(x, k) b = Mul(a, huge) c = Sin(b) y = {flatten}"
        weights = {"k": floats(scale), "huge": floats(1e6), "s": ints(1, -1)}
        return make_model(body, X, weights, shapes={"x": ["batch", 2, 6, 6]})

    assert verify(model(1, "Flatten(c)"), model(1 + 2e-7, "Reshape(c, s)"), X).verdict == "failed"


def test_outputs_that_are_all_nan_prove_nothing():
    original = make_model("a = Exp(x) n = Neg(a) s = Sqrt(n) y = Relu(s)", X)
    wrong = make_model("a = Exp(x) n = Neg(a) s = Sqrt(n) y = Tanh(s)", X)
    result = verify(original, wrong, X, changed={"y"})
    assert result.verdict == "inconclusive"
    assert "only NaN" in result.note


def test_large_tensors_are_compared_whole():
    want = noise(700_000)
    got = want.copy()
    got[-1] += 1
    error = compare("y", got, want, 1e-3)
    assert error.error == pytest.approx(1 / np.abs(want).max())
    assert error.relative_l2 == pytest.approx(1 / np.linalg.norm(want.astype(float)))


@pytest.mark.parametrize("backend", ["numpy", "wgpu", "onnxruntime"])
def test_verifying_holds_a_few_tensors_at_a_time(backend, adapter, tmp_path, monkeypatch):
    tensor = noise(256, 256)
    monkeypatch.setattr(streaming, "_WINDOW_BYTES", 10 * tensor.nbytes)
    body = " ".join(f"v{at + 1} = Tanh(v{at})" for at in range(80))
    document = Document(save_model(tmp_path, make_model(body, {"v0": tensor}, outputs="v80")))
    document.run(RunOptions(backend=backend))
    tracemalloc.start()
    try:
        assert document.verify(RunOptions(backend=backend)).verdict == "passed"
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 40 * tensor.nbytes


def test_a_wrong_kernel_is_found_in_a_later_window(adapter, tmp_path, monkeypatch):
    monkeypatch.setattr(streaming, "_WINDOW_BYTES", 1)
    monkeypatch.setitem(activations._BY_LOWER_NAME, "elu", "max({x}, 0.0)")
    document = Document(save_model(tmp_path, make_model("a = Neg(x) b = Sin(a) e = Elu(b) y = Neg(e)", X)))
    assert document.verify(RunOptions(backend="wgpu")).first_divergence.node == "e"
