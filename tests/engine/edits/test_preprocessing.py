"""Folding an image's preprocessing into the model."""

import numpy as np
import pytest
from PIL import Image

from onnxscope.engine import InputOptions, RunOptions
from onnxscope.engine.records.errors import EditRefused
from support.edits import exported, opened, shapes_of
from support.models import assert_same, make_model, noise, on_onnxruntime

MEAN = (123.675, 116.28, 103.53)
SCALE = (58.395, 57.12, 57.375)
PIXELS = np.random.default_rng(0).integers(0, 256, (1, 5, 7, 3), np.uint8)


def channels_first(dtype=np.float32):
    weights = {"w": noise(2, 3, 2, 2, dtype=dtype)}
    return make_model("y = Conv(x, w)", {"x": noise(1, 3, 5, 7, dtype=dtype)}, weights, shapes={"x": ("n", 3, "h", 7)})


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_the_model_takes_pixels_as_a_decoder_gives_them(tmp_path, dtype):
    model = channels_first(dtype)
    document = opened(tmp_path, model)
    document.apply("fold-preprocessing", layout="nhwc", swap_channels=True, mean=MEAN, scale=SCALE)
    assert document.verify().verdict == "passed"
    edited, outputs = exported(document, tmp_path, {"x": PIXELS})
    assert shapes_of(edited.graph.input) == {"x": ("n", "h", 7, 3)}
    tensor = ((PIXELS[..., ::-1] - MEAN) / SCALE).transpose(0, 3, 1, 2).astype(dtype)
    assert_same([outputs["y"]], on_onnxruntime(model, {"x": tensor}))


def test_a_model_with_its_channels_last_takes_floats_with_theirs_first(tmp_path):
    model = make_model("y = MatMul(x, w)", {"x": noise(1, 5, 7, 3)}, {"w": noise(3, 2)})
    document = opened(tmp_path, model)
    document.apply("fold-preprocessing", type="float32", layout="nchw", mean=MEAN)
    assert document.verify().verdict == "passed"
    _, outputs = exported(document, tmp_path, {"x": PIXELS.transpose(0, 3, 1, 2).astype(np.float32)})
    assert_same([outputs["y"]], on_onnxruntime(model, {"x": ((PIXELS - MEAN) / 255).astype(np.float32)}))


def test_an_image_file_gives_the_same_results_before_and_after(tmp_path):
    Image.fromarray(PIXELS[0]).save(tmp_path / "image.png")
    document = opened(tmp_path, channels_first())
    document.set_inputs(InputOptions(sources=(f"x={tmp_path / 'image.png'}",), mean=MEAN, scale=SCALE))
    before = document.run(RunOptions(backend="numpy"))
    document.apply("fold-preprocessing", layout="nhwc", mean=MEAN, scale=SCALE)
    assert document.inputs[0].dtype == "uint8"
    assert_same([document.run(RunOptions(backend="numpy"))["y"]], [before["y"]])
    assert not document.verify().generated_inputs


@pytest.mark.parametrize(
    ("shape", "options", "reason"),
    [
        ((2, 8), {}, "no input has the shape of an image"),
        ((1, 3, 5, 7), {"mean": (1, 2)}, "one for each of the 3 channels"),
        ((1, 3, 5, 7), {"scale": (1, 0, 1)}, "cannot be 0"),
        ((1, 1, 5, 7), {"swap_channels": True}, "takes 3 or 4 channels"),
        ((1, 3, 5, 7), {"type": "float32", "scale": (1,)}, "leave the input as it is"),
    ],
)
def test_refusals(tmp_path, shape, options, reason):
    document = opened(tmp_path, make_model("y = Relu(x)", {"x": noise(*shape)}))
    with pytest.raises(EditRefused, match=reason):
        document.apply("fold-preprocessing", **options)
