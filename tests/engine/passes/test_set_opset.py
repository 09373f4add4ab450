"""The nodes whose meaning ONNX's converter changes. ONNX Runtime is the oracle, before and after."""

import pytest

from onnxscope.engine import ModelError, UnsupportedError
from support.models import floats, make_model, noise, on_gpu, on_numpy
from support.passes import apply, checked, ops_of

X = {"x": noise(2, 4, 6, 6)}
GROUP_NORM = "y = GroupNormalization<num_groups=2>(x, s, b)"
PER_GROUP = {"s": floats(1, 2), "b": floats(3, 4)}


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize(("axis", "transposes"), [(1, 2), (-2, 2), (3, 0), (-1, 0)])
@pytest.mark.parametrize("version", [9, 12])
def test_a_softmax_keeps_its_one_axis_in_an_older_opset(op, axis, transposes, version):
    step = checked(make_model(f"y = {op}<axis={axis}>(x)", X, opset=13), X, "set-opset", version=version)
    assert ops_of(step).count("Transpose") == transposes


@pytest.mark.parametrize("scales", [(0.67, 0.67), (1.5, 2), (0.67, 1.5), (1, 0.4)])
def test_nearest_neighbour_picks_the_same_pixels_after_opset_10(scales):
    model = make_model("y = Resize(x, s)", X, {"s": floats(1, 1, *scales)}, opset=10)
    checked(model, X, "set-opset", version=13)


def test_scales_that_the_model_computes_get_a_note():
    inputs = {**X, "s": floats(1, 1, 2, 2)}
    step = apply(make_model("y = Resize(x, s)", inputs, opset=10), "set-opset", version=13)
    assert "With one below 1" in step.info.notes[0]


def test_a_group_norm_gets_a_scale_for_each_channel():
    model = make_model(GROUP_NORM, X, PER_GROUP, outputs="float[2,4,6,6] y", opset=18)
    checked(model, X, "set-opset", version=21)


def test_a_group_norm_with_unknown_channels_is_refused():
    model = make_model(GROUP_NORM, X, PER_GROUP, opset=18, shapes={"x": [2, "channels", 6, 6]})
    with pytest.raises(UnsupportedError, match="unknown channels"):
        apply(model, "set-opset", version=21)


def test_opset_21_takes_no_scale_for_each_group():
    with pytest.raises(ModelError, match="for each channel"):
        on_numpy(make_model(GROUP_NORM, X, PER_GROUP, opset=21), X)


def test_wgpu_takes_a_scale_for_each_group_only_before_opset_21(devices):
    older = make_model(GROUP_NORM, X, PER_GROUP, opset=18)
    assert on_gpu(older, X, devices["full"])[0] == pytest.approx(on_numpy(older, X)[0], abs=1e-4)
    with pytest.raises(ModelError, match="for each channel"):
        on_gpu(make_model(GROUP_NORM, X, PER_GROUP, opset=21), X, devices["full"])
