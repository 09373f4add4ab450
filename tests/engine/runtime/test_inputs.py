import numpy as np
import onnx
import pytest

from onnxscope.engine import InputOptions, UsageError
from onnxscope.engine.records.inputs import parse_shape
from onnxscope.engine.runtime.inputs import at_other_shapes, make_feeds
from support.models import make_model, noise, to_ir

VALUES = {"ids": np.zeros((2, 5), np.int64), "attention_mask": np.ones((2, 5), np.int64), "image": noise(2, 3, 8, 8)}
SHAPES = {"ids": ["batch", "n"], "attention_mask": ["batch", "n"], "image": ["batch", 3, -1, "?"]}
MODEL = to_ir(make_model("i = Identity(ids) y = Gather(table, i)", VALUES, {"table": noise(11, 2)}, shapes=SHAPES))


def feeds(**options):
    return make_feeds(MODEL, InputOptions(**options))


def test_defaults_are_sensible_and_reported():
    made = feeds()
    ids, mask, _ = made.values
    assert [info.shape for info in made.infos] == [(1, 128), (1, 128), (1, 3, 224, 224)]
    assert made.infos[2].assumed == ("batch=1", "axis 2=224", "axis 3=224")
    assert (ids.min(), ids.max(), mask.min()) == (0, 10, 1)
    assert np.array_equal(ids, feeds().values[0])
    assert not np.array_equal(ids, feeds(seed=1).values[0])


def test_named_dimensions_follow_any_input_that_fixes_them():
    made = feeds(shapes={"ids": (4, 9)})
    assert [info.shape[:2] for info in made.infos] == [(4, 9), (4, 9), (4, 3)]
    assert made.infos[1].assumed == ()
    assert [info.shape for info in at_other_shapes(MODEL, made).infos] == [(5, 10), (5, 10), (5, 3, 192, 192)]


def test_every_kind_of_source(tmp_path):
    np.savez(tmp_path / "all.npz", **VALUES)
    np.save(tmp_path / "other.npy", VALUES["image"].astype(np.float64) + 1)
    made = feeds(
        sources=(str(tmp_path / "all.npz"), f"image={tmp_path / 'other.npy'}", "ids=[[1,2,3,4,5],[0,0,0,0,0]]")
    )
    assert not made.generated
    assert made.values[0][0].tolist() == [1, 2, 3, 4, 5]
    assert made.values[2].dtype == np.float32
    np.testing.assert_allclose(made.values[2], VALUES["image"] + 1, atol=1e-6)

    (folder := tmp_path / "test_data_set_0").mkdir()
    onnx.save_tensor(onnx.numpy_helper.from_array(VALUES["ids"] + 3), folder / "input_0.pb")
    onnx.save_tensor(onnx.numpy_helper.from_array(noise(1), "y"), folder / "output_0.pb")
    np.save(folder / "image.npy", VALUES["image"])
    made = feeds(sources=(str(folder),))
    assert [info.generated for info in made.infos] == [False, True, False]
    assert made.values[0].max() == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sources": ("idz=1",)}, "no input 'idz'. Its inputs are: ids, attention_mask, image"),
        ({"sources": ("ids=[[0.5]]",)}, "takes int64"),
        ({"sources": ("ids=[1, 2]",)}, "takes batch×n, not 2"),
        ({"sources": ("ids=what",)}, "neither a file nor a value"),
        ({"sources": ("missing.npz",)}, "No such file"),
        ({"shapes": {"image": (1, 4, 8, 8)}}, "not 1×4×8×8"),
        ({"dims": {"bach": 1}}, "named ones are: batch, n"),
        ({"dims": {"batch": 2}, "shapes": {"ids": (3, 4)}}, "set to 2, but is 3"),
        ({"dims": {"batch": 10**9}}, "would take"),
    ],
)
def test_wrong_inputs_are_explained(options, message):
    with pytest.raises(UsageError, match=message):
        feeds(**options)


def test_pickles_are_refused(tmp_path):
    np.save(tmp_path / "ids.npy", np.array([{}], object))
    with pytest.raises(UsageError, match="Python objects"):
        feeds(sources=(str(tmp_path / "ids.npy"),))


@pytest.mark.parametrize("text", ["1x3x224", "1,3,224", "[1, 3, 224]", "(1, 3, 224,)", "1×3×224", " 1 X 3 X 224 "])
def test_shapes_as_people_type_them(text):
    assert parse_shape(text) == (1, 3, 224)


@pytest.mark.parametrize("text", ["1x-3", "1xx3", "1.5", "batch", "1 3"])
def test_other_text_is_no_shape(text):
    with pytest.raises(UsageError):
        parse_shape(text)
