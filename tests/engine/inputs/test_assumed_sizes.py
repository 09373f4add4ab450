"""Default sizes of a streaming speech model, and the error when default sizes do not fit."""

import numpy as np
import pytest

from onnxscope.engine import Document
from support.models import make_model, noise, save_model
from support.quantizing import with_samples


def test_audio_beside_a_sample_rate_lasts_a_second_and_a_state_has_one_batch(quick, tmp_path):
    inputs = {"input": noise(1, 4), "state": noise(2, 1, 8), "other": noise(2, 1, 8), "sr": np.array(0)}
    shapes = {"input": (None, None), "state": (2, None, 8), "other": (2, None, 8)}
    path = save_model(tmp_path, make_model("y = Relu(input)", inputs, shapes=shapes))
    printed = quick("run", path, "--backend", "numpy").stdout
    assert "input: float32 1×16000" in printed
    assert "state: float32 2×1×8" in printed
    assert "other: float32 2×128×8" in printed


@pytest.mark.parametrize("command", ["run", "profile"])
@pytest.mark.parametrize("backend", ["numpy", "onnxruntime"])
def test_a_run_that_fails_at_default_sizes_says_how_to_set_them(quick, tmp_path, command, backend):
    model = make_model("y = Conv(x, w)", {"x": noise(1, 1, 300)}, {"w": noise(1, 1, 256)}, shapes={"x": (1, 1, "n")})
    arguments = (command, save_model(tmp_path, model), "--backend", backend)
    advice = "Default sizes were used for 'x' at 1×1×128. Set the real ones with --shape"
    assert advice in quick(*arguments, status=2).stderr
    assert "Default sizes" not in quick(*arguments, "--dim", "n=100", status=2).stderr


def test_lossless_steps_of_a_search_are_checked_on_a_sample_and_not_at_default_sizes(quick, tmp_path):
    inputs = {"x": noise(1, 4, 300)}
    body = "same = Identity(x)  y = Conv(same, w)"
    model = make_model(body, inputs, {"w": noise(8, 4, 256)}, shapes={"x": (1, 4, "n")})
    path, samples = with_samples(tmp_path, (model, inputs), count=4)
    search = ("quantize", path, "-o", tmp_path / "out.onnx", "--input", samples, "--goal", "size", "--seconds", 1)
    done = quick(*search)
    assert "clean-up" in done.stdout
    assert "unverified" not in done.stdout

    document = Document(path)
    document.quantize(samples, goal="size", seconds=1)
    [verification] = [step.verification for step in document.steps if step.name == "clean-up"]
    assert verification.verdict == "passed"
    assert not verification.generated_inputs
