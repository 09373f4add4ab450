"""Tensors as visualizations."""

import numpy as np
import pytest

from onnxscope.engine.graph.statistics import first_slice, slice_of
from onnxscope.engine.graph.visualizations import (
    InputImage,
    fitting_choice,
    looks_like_images,
    visualization_choices,
    visualization_of,
)
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.visualizations import VisualizationChoice
from support.models import noise

PHOTO = InputImage("x", noise(2, 3, 32, 48))


@pytest.mark.parametrize(
    ("shape", "is_output", "kind", "channels_last"),
    [
        ((2, 1, 32, 48), True, "overlay", False),
        ((2, 8, 12, 1), True, "overlay", True),
        ((2, 21, 16, 24), True, "overlay", False),
        ((1, 32, 48), True, "overlay", False),
        ((2, 3, 64, 96), True, "image", False),
        ((2, 21, 16, 24), False, "channels", False),
        ((2, 16, 24, 40), False, "channels", True),
        ((2, 1000), True, "top", False),
        ((1, 1000, 1, 1), True, "top", False),
    ],
)
def test_the_shape_chooses_the_visualization(shape, is_output, kind, channels_last):
    choice = fitting_choice(noise(*shape), PHOTO, is_output=is_output)
    assert choice.kind == kind
    assert kind == "top" or choice.channels_last == channels_last


def test_what_is_no_visualization_shows_its_values():
    assert not looks_like_images(noise(1, 128, 384))
    assert fitting_choice(noise(1, 128, 384), None, is_output=True) is None
    for array in (noise(0, 3, 8, 8), np.float32(1), np.array([["a", "b"]] * 2)):
        assert visualization_choices(np.asarray(array), PHOTO) == ()
    with pytest.raises(UsageError, match="no visualization"):
        visualization_of(noise(1, 1, 8, 8), VisualizationChoice("overlay"), None)


def test_an_overlay_lies_on_its_own_sample_in_true_colours():
    pixels = np.random.default_rng(0).integers(0, 256, (2, 8, 12, 3), np.uint8)
    scores = noise(2, 5, 8, 12)
    visualization = visualization_of(
        scores, VisualizationChoice("overlay", sample=1), InputImage("x", pixels, is_bgr=True)
    )
    np.testing.assert_array_equal(visualization.pixels, pixels[1, :, :, ::-1])
    np.testing.assert_array_equal(visualization.planes[0], scores[1].argmax(axis=0))


def test_a_large_tensor_is_reduced():
    large = np.broadcast_to(np.float32(1), (1, 500, 2000, 4000))
    assert visualization_of(large, VisualizationChoice("channels"), None).planes.shape == (64, 64, 128)
    assert visualization_of(large, VisualizationChoice("channels", channel=490), None).planes.shape == (10, 64, 128)
    assert visualization_of(large, VisualizationChoice("image"), None).pixels.shape == (512, 1024, 3)


def test_top_scores_get_a_softmax_only_where_they_need_one():
    probabilities = np.array([[0.1, 0.6, 0.3]], np.float32)
    for scores, used_softmax in ((probabilities, False), (np.log(probabilities) - 5, True)):
        visualization = visualization_of(scores, VisualizationChoice("top"), None)
        assert visualization.used_softmax == used_softmax
        assert [each.index for each in visualization.top] == [1, 2, 0]
        assert [each.probability for each in visualization.top] == pytest.approx([0.6, 0.3, 0.1], rel=1e-5)
    broken = visualization_of(np.array([1, np.nan, 2]), VisualizationChoice("top"), None)
    assert {each.probability for each in broken.top} == {None}


@pytest.mark.parametrize("largest", [-1.0, 2.0])
def test_the_heat_map_keeps_the_largest_of_negative_logits(largest):
    logits = noise(4, 5000) - 20
    logits[2, 4321] = largest
    assert slice_of(logits, first_slice(logits.shape)).heat.max() == largest
