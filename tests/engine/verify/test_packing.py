"""Outputs that pack parts of very different scale, as a detector's boxes and scores."""

import numpy as np
import onnx
import pytest

from onnxscope.engine import Document, RunOptions, check_budgets
from onnxscope.engine.profile.reports.schema import accuracy_fields
from onnxscope.engine.records.requirements import Requirement
from onnxscope.engine.text.requirements import describe_accuracy
from onnxscope.engine.text.steps import describe_verification
from onnxscope.engine.verify.packing import Packing
from onnxscope.engine.verify.requirements import AccuracyMeter
from support.models import ints, make_model, noise, on_onnxruntime, save_model, to_program
from support.verification import verify

NUMPY = RunOptions(backend="numpy")
X = {"x": noise(1, 16, 50)}
PACKED = "y = Concat<axis=1>(boxes, scores)"
SCORES = "y, rows 4 to 9 of axis 1"
# Each head packs `boxes` of [1, 4, n] and `scores` of [1, 6, n], and comes with the names of its small parts.
HEADS = {
    "YOLOv8": (PACKED, [SCORES]),
    "transposed": (
        "c = Concat<axis=1>(boxes, scores) y = Transpose<perm=[0,2,1]>(c)",
        ["y, columns 4 to 9 of axis 2"],
    ),
    "levels": (
        "c = Concat<axis=1>(boxes, scores) t = Transpose<perm=[0,2,1]>(c) r=Reshape(t, rows) y=Concat<axis=0>(r, r)",
        ["y, columns 4 to 9 of axis 1"],
    ),
    "nested, with masks": (
        "c = Concat<axis=1>(boxes, scores) y = Concat<axis=1>(c, x)",
        [SCORES, "y, rows 10 to 25 of axis 1"],
    ),
    "rescaled": ("c = Concat<axis=1>(boxes, scores) m = Mul(c, pixels) y = Cast<to=1>(m)", [SCORES]),
    "flattened": (
        "c = Concat<axis=1>(boxes, scores) y = Flatten(c)",
        ["y as [1, 10, 50], rows 4 to 9 of axis 1"],
    ),
    "selected rows": (
        """best = ReduceMax<axes=[1]>(scores) at = ArgMax<axis=1>(scores) label = Cast<to=1>(at)
        c = Concat<axis=1>(boxes, best, label) t = Transpose<perm=[0,2,1]>(c) y = Gather<axis=1>(t, kept)""",
        ["y, column 4 of axis 2", "y, column 5 of axis 2"],
    ),
    "parts of one scale": ("y = Concat<axis=1>(logits, x)", []),
    "outlier channels": ("c = Concat<axis=1>(boxes, scores) y = MatMul(mixing, c)", []),
    "a reshape to a concatenated shape": (
        "c = Mul(boxes, outlier) s = Concat<axis=0>(one, rest, one) y = Reshape(c, s)",
        [],
    ),
}


def detector(head=PACKED, gain=1.0, bias=0.0, output="y"):
    weights = {
        "box_weight": noise(4, 16, seed=1),
        "score_weight": noise(6, 16, seed=2) / 4,
        "pixels": np.float32(320),
        "gain": np.float32(gain),
        "bias": np.float32(bias),
        "rows": ints(-1, 10),
        "kept": ints(3, 1, 7),
        "one": ints(1),
        "rest": ints(4, 50),
        "mixing": np.eye(10, dtype=np.float32),
        "outlier": np.float32([[1], [1e-3], [1e-3], [1e-3]]),
    }
    body = f"""
        offsets = MatMul(box_weight, x) shares = Sigmoid(offsets) boxes = Mul(shares, pixels)
        logits = MatMul(score_weight, x) shifted = Add(logits, bias) plain = Sigmoid(shifted) scores = Mul(plain, gain)
        {head}
    """
    return make_model(body, X, weights, outputs=output, shapes={"x": [1, 16, "n"]})


def small_parts(model):
    program = to_program(model)
    (output,) = on_onnxruntime(model, X)
    return [part.name for part in Packing(program, list(X.values())).small_parts(program.outputs[0], output)]


def measured(reference, candidate, metric="cosine", value=0.99):
    meter = AccuracyMeter(Requirement(metric, value), Packing(to_program(reference), list(X.values())))
    meter.add({"y": on_onnxruntime(candidate, X)[0]}, {"y": on_onnxruntime(reference, X)[0]})
    return meter.result()


def opened(folder, model, name):
    document = Document(save_model(folder, model, name))
    document.set_inputs(arrays=X)
    return document


@pytest.mark.parametrize(("head", "names"), HEADS.values(), ids=HEADS)
def test_small_parts_need_a_concatenation_and_a_gap_in_scale(head, names):
    assert small_parts(detector(head)) == names


def test_a_kv_cache_has_no_parts():
    assert small_parts(detector("present = Concat<axis=1>(boxes, scores)", output="present")) == []


@pytest.mark.parametrize(("metric", "value"), [("cosine", 0.99), ("sqnr", 40), ("top1", 0.98)])
def test_zeroed_scores_miss_a_requirement_that_the_whole_output_meets(metric, value):
    head = HEADS["transposed"][0]
    accuracy = measured(detector(head), detector(head, gain=0), metric, value)
    assert accuracy.value >= value
    assert not accuracy.passed
    assert not accuracy.passed_with_margin
    assert accuracy.loss == accuracy.parts[0].loss
    assert "the part 'y, columns 4 to 9 of axis 2'" in describe_accuracy(accuracy).split(". ")[0]
    assert accuracy_fields(accuracy)["parts"][0]["passed"] is False


def test_scores_that_are_near_zero_in_both_models_are_said_not_to_be_judged():
    accuracy = measured(detector(bias=-16), detector(bias=-16, gain=0))
    assert accuracy.passed
    assert f"Not judged: the part '{SCORES}'" in describe_accuracy(accuracy)


def test_scores_that_rise_from_near_zero_are_judged():
    assert not measured(detector(bias=-16), detector(), "sqnr", 20).passed


def test_the_tolerance_holds_for_the_scores_alone():
    result = verify(detector(), detector(gain=0.9), X)
    assert result.verdict == "failed"
    assert [(each.name, each.passed) for each in result.outputs] == [("y", True), (SCORES, False)]
    assert SCORES in describe_verification(result)


@pytest.mark.parametrize("bias", [-16, -9])
def test_noise_in_tiny_scores_is_within_the_tolerance(bias):
    assert verify(detector(bias=bias), detector(bias=bias + 0.01), X).verdict == "passed"


def test_a_sound_float16_conversion_passes(tmp_path):
    document = opened(tmp_path, detector(), "model.onnx")
    document.apply("to-float16")
    verification = document.export(tmp_path / "half.onnx").verification
    assert verification.verdict == "passed"
    assert SCORES in [each.name for each in verification.outputs]


def test_compare_sees_the_scores(tmp_path):
    old = opened(tmp_path, detector(), "old.onnx")
    new = opened(tmp_path, detector(gain=0), "new.onnx")
    comparison = new.compare(old, NUMPY, seconds=0.01, require="cosine=0.99", tolerance=0.02)
    assert [each.verdict for each in check_budgets(comparison, tolerance=0.02).checks] == ["failed", "failed"]


def test_the_node_that_harms_the_scores_ranks_first(tmp_path):
    reference = opened(tmp_path, detector(), "old.onnx")
    diagnosis = opened(tmp_path, detector(gain=0.5), "new.onnx").diagnose(reference, NUMPY, require="sqnr=30")
    assert diagnosis.verdict == "failed"
    assert diagnosis.culprits[0].node == "scores"


def test_the_search_keeps_the_layer_that_the_scores_need(tmp_path):
    # The scores come from small weights beside a large one that is never used, so 8 bits round them away.
    score_weight = noise(256, 64, seed=2) / 1000
    score_weight[0] = 1
    weights = {"a": np.abs(noise(256, 64, seed=1)) * 10, "b": score_weight}
    body = "boxes = MatMul(x, a) scores = MatMul(x, b) y = Concat<axis=1>(boxes, scores)"
    samples = np.abs(noise(16, 4, 256))
    samples[..., 0] = 0
    model = make_model(body, {"x": samples[0]}, weights)
    (tmp_path / "samples").mkdir()
    for number, sample in enumerate(samples):
        np.savez(tmp_path / "samples" / f"{number}.npz", x=sample)
    document = Document(save_model(tmp_path, model))
    result = document.quantize(tmp_path / "samples", require="cosine=0.99", goal="size", seconds=30)
    assert any(each.accuracy[0].value > 0.99 and not each.accuracy[0].passed for each in result.candidates)
    assert result.best.size_bytes < result.original_size_bytes
    document.export(tmp_path / "small.onnx")
    (want,) = on_onnxruntime(model, {"x": samples[0]})
    (got,) = on_onnxruntime(onnx.load(tmp_path / "small.onnx"), {"x": samples[0]})
    np.testing.assert_allclose(got[:, 64:], want[:, 64:], atol=1e-3)
