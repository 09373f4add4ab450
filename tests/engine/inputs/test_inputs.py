"""Reading, converting and generating a model's inputs."""

import numpy as np
import onnx
import pytest
from PIL import Image

from onnxscope.engine import InputOptions, UsageError
from onnxscope.engine.inputs.feeds import at_other_shapes, at_size, make_feeds
from onnxscope.engine.text.inputs import describe_input_shape
from onnxscope.engine.text.parsing import parse_shape
from support.models import assert_same, make_model, noise, to_ir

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
    assert describe_input_shape(feeds(dims={"batch": 2}).infos[2]) == "2×3×224×224 (partly default)"
    assert ids.min() == 0
    assert ids.max() == 10
    assert mask.min() == 1
    assert np.array_equal(ids, feeds().values[0])
    assert not np.array_equal(ids, feeds(seed=1).values[0])


@pytest.mark.parametrize(("past", "total"), [("past", "past + n"), ("s29", "s12")])
def test_a_decoders_mask_covers_its_past_and_its_new_tokens(past, total):
    values = {"attention_mask": VALUES["ids"], "input_ids": VALUES["ids"], "past_key_0": noise(2, 2, 3, 4)}
    shapes = {"attention_mask": ["b", total], "input_ids": ["b", "n"], "past_key_0": ["b", 2, past, 4]}
    model = to_ir(make_model("y = Identity(input_ids)", values, shapes=shapes))

    def lengths(made):
        return made.values[0].shape[1], made.values[1].shape[1], made.values[2].shape[2]

    assert lengths(make_feeds(model, InputOptions())) == (128, 128, 0)
    decoding = make_feeds(model, InputOptions(dims={past: 16, "n": 1}))
    assert lengths(decoding) == (17, 1, 16)
    assert lengths(at_size(model, decoding, past, 40)) == (41, 1, 40)
    assert lengths(make_feeds(model, InputOptions(dims={total: 7}))) == (7, 128, 0)


def test_raw_audio_is_long_enough_for_strided_convolutions():
    model = make_model("y = Abs(input_values)", {"input_values": noise(1, 4)}, shapes={"input_values": ["b", "seq"]})
    assert make_feeds(to_ir(model), InputOptions()).values[0].shape == (1, 16_000)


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

    folder = tmp_path / "test_data_set_0"
    folder.mkdir()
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


def one_input(example, shape=None, body="y = Identity(x)", weights=None, **others):
    return to_ir(make_model(body, {"x": example, **others}, weights, shapes=shape and {"x": shape}))


def value_of(model, *sources, **options):
    return make_feeds(model, InputOptions(sources=tuple(map(str, sources)), **options)).values[0]


@pytest.mark.parametrize(
    ("given", "dtype", "fits"),
    [
        (np.float64([0.1, np.inf]), "float32", True),
        (np.float64([1e39, 0]), "float32", False),
        (np.int32([-3, 2**31 - 1]), "int64", True),
        (np.int64([2**31, 0]), "int32", False),
        (np.int64([-1, 0]), "uint64", False),
        (np.int64([2**24 + 1, 0]), "float32", False),
        (np.float32([1, 2]), "int64", True),
        (np.int64([0, 2]), "bool", False),
        (np.array([1.5, 2], ">f4"), "float32", True),
        (np.complex64([1, 2j]), "float32", False),
    ],
)
def test_arrays_are_converted_only_where_that_is_safe(tmp_path, given, dtype, fits):
    path = tmp_path / "x.npy"
    np.save(path, given)
    model = one_input(np.zeros(2, dtype))
    if fits:
        made = make_feeds(model, InputOptions(sources=(str(path),)))
        np.testing.assert_array_equal(made.values[0], given.astype(dtype), strict=True)
        assert f"converted from {given.dtype}" in made.infos[0].source
    else:
        with pytest.raises(UsageError, match="do not fit"):
            value_of(model, path)


@pytest.mark.parametrize("text", ["[0.5, 1, -Infinity]", ".5, 1., -inf", "(5e-1, True, -INF,)"])
def test_values_as_people_type_them(text):
    assert value_of(one_input(noise(3)), f"x={text}").tolist() == [0.5, 1, -np.inf]


def test_a_test_data_set_with_other_names_and_a_sequence(tmp_path):
    model = make_model("y = SequenceAt(items, x)", {"x": np.array(0)})
    model.graph.input.append(onnx.helper.make_tensor_sequence_value_info("items", 1, None))
    onnx.save_tensor(onnx.numpy_helper.from_array(np.array(1), "renamed since"), tmp_path / "input_0.pb")
    (tmp_path / "input_1.pb").write_bytes(onnx.numpy_helper.from_list([noise(1), noise(2)]).SerializeToString())
    (tmp_path / "._input_0.pb").write_bytes(b"left by macOS")
    assert_same(
        make_feeds(to_ir(model), InputOptions(sources=(str(tmp_path),))).values, [np.array(1), [noise(1), noise(2)]]
    )


def test_a_header_that_promises_more_than_its_file_holds(tmp_path):
    with (tmp_path / "x.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (2**40,)})
    with pytest.raises(UsageError, match="cut short"):
        value_of(one_input(noise(3)), tmp_path / "x.npy")


PIXELS = np.arange(6 * 8 * 3, dtype=np.uint8).reshape(6, 8, 3)


@pytest.fixture
def image_path(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a cat.PNG")
    return tmp_path / "a cat.PNG"


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "expected"),
    [
        (["n", 3, "h", "w"], "float32", {}, PIXELS.transpose(2, 0, 1)[None] / 255),
        ([1, 6, 8, 3], "uint8", {}, PIXELS[None]),
        ([3, 6, 8], "float16", {"scale": (1,)}, PIXELS.transpose(2, 0, 1)),
        (["n", -1, -1, 3], "float32", {"dims": {"n": 2}, "scale": (1,)}, np.stack([PIXELS, PIXELS])),
        (
            [1, 6, 8, 3],
            "float32",
            {"mean": (10, 20, 30), "scale": (1, 2, 4), "channel_order": "bgr"},
            (PIXELS[None, ..., ::-1] - np.array([10, 20, 30])) / [1, 2, 4],
        ),
        ([1, 1, 6, 8], "uint8", {}, np.rint(PIXELS @ [0.299, 0.587, 0.114])[None, None]),
    ],
)
def test_an_image_fits_the_inputs_layout(image_path, shape, dtype, options, expected):
    assert_same([value_of(one_input(np.zeros(1, dtype), shape), image_path, **options)], [expected.astype(dtype)])


def test_an_image_is_turned_upright_and_stretched_and_says_so(tmp_path):
    halves = np.repeat(np.uint16([[0, 128 * 257]]), 8, axis=1).repeat(4, axis=0)
    turned = Image.Exif()
    turned[0x0112] = 6  # The orientation in which the left side is the top.
    path = tmp_path / "deep.png"
    Image.fromarray(halves).save(path, exif=turned)
    made = make_feeds(one_input(noise(1, 1, 8, 8)), InputOptions(sources=(f"x={path}",), scale=(1,)))
    assert made.values[0][0, 0, 0].tolist() == [0] * 8
    assert made.values[0][0, 0, -1].tolist() == [128] * 8
    assert made.infos[0].source.endswith("stretched from 16×4, grey, (pixel − 0) / 1, from 0 to 128")


@pytest.mark.parametrize("options", [{"mean": (100,)}, {"scale": (2,)}, {"channel_order": "bgr"}])
def test_an_array_is_not_normalized_and_says_so(image_path, tmp_path, caplog, options):
    path = tmp_path / "x.npy"
    array = noise(1, 3, 6, 8)
    np.save(path, array)
    value_of(one_input(array), image_path, **options)
    value_of(one_input(array), path)
    assert "fed as it is" not in caplog.text
    assert np.array_equal(value_of(one_input(array), path, **options), array)
    assert "'x' is fed as it is" in caplog.text


def test_an_image_that_cannot_be_used(image_path, caplog):
    model = one_input(noise(1, 3, 6, 8))
    value_of(model, image_path, mean=(0.5,), scale=(0.5,))
    assert "multiply both by 255" in caplog.text
    for options, message in (({"mean": (1, 2)}, "each of the 3 channels"), ({"scale": (0,)}, "cannot be 0")):
        with pytest.raises(UsageError, match=message):
            value_of(model, image_path, **options)
    with pytest.raises(UsageError, match="no axis of 1, 3 or 4 channels"):
        value_of(one_input(noise(1, 80, 100)[0]), image_path)
    with pytest.raises(UsageError, match="does not fit uint8"):
        value_of(one_input(np.zeros((1, 3, 6, 8), np.uint8)), image_path, mean=(123.7,))
    image_path.write_bytes(image_path.read_bytes()[:50])
    with pytest.raises(UsageError, match="cannot be read as an image"):
        value_of(model, image_path)


@pytest.mark.parametrize(
    ("body", "example", "expected"),
    [
        ("y = Gather<axis=1>(other, x)", np.zeros(99, np.int64), {0}),
        ("t = DequantizeLinear(table, s) c = Cast<to=7>(x) y = Gather(t, c)", np.zeros(99, np.int32), {0, 1, 2}),
        ('y = RNN<hidden_size=1>(other, w, w, "", x)', np.zeros(1, np.int32), {7}),
    ],
)
def test_generated_integers_suit_their_use(body, example, expected):
    weights = {"table": np.ones((3, 2), np.int8), "s": np.array(1, "f"), "w": noise(1, 1, 1)}
    assert set(value_of(one_input(example, None, body, weights, other=noise(7, 1, 1))).tolist()) == expected


def test_a_generated_length_is_that_of_the_dynamic_axis():
    inputs = {"mel": noise(1, 80, 9), "length": np.zeros(1, np.int64)}
    model = to_ir(make_model("y = Identity(mel)", inputs, shapes={"mel": ["batch", 80, "t"]}))
    assert make_feeds(model, InputOptions(dims={"t": 50})).values[1].tolist() == [50]
