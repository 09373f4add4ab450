"""Whatever is done to a file or typed as an option, a reader gives a value or one of our own errors."""

import io
import json
import random
import reprlib
import tarfile
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from onnxscope.engine import Document, InputOptions, ModelError, RunOptions, UsageError
from onnxscope.engine.inputs.feeds import make_feeds
from onnxscope.engine.profile.reports.capture import read_capture
from onnxscope.engine.records.errors import suppress_expected_errors
from onnxscope.engine.text.parsing import parse_numbers, parse_shape, parse_size, parse_sweep
from support.json_values import places_in
from support.models import make_model, noise, profile_with_onnxruntime, save_model, to_ir, with_bodies

X = noise(1, 3, 5, 6)
MODEL = make_model("r = Relu(x) y = Add(r, w)", {"x": X}, {"w": noise(6)}, shapes={"x": ["n", 3, "h", "w"]})
GRAPH = to_ir(MODEL)
CAPTURE = Path(__file__).parent / "profile" / "format_1.oxs"
# Hypothesis favours the ends of a range, and every place in a file should be as likely.
SHARES = st.integers().map(lambda seed: random.Random(seed).random())
EDITS = st.lists(st.tuples(SHARES, st.integers(0, 3), st.binary(max_size=3)), min_size=1, max_size=3)
TYPED = st.lists(
    st.sampled_from([*"0123456789xX×,.[]()=-+e \"'{}:~/", "\0", "\x1c", "٣", "²", "nan", "null", "9" * 20])
).map("".join)
many = settings(max_examples=5 * settings().max_examples)


def edited(data, edits, head=None):
    """Each edit replaces a few bytes. `head` keeps them within the part that is not plain numbers."""
    for share, length, new in edits:
        at = int(share * (head or len(data)))
        data = data[:at] + new + data[at + length :]
    return data


def written(write):
    stream = io.BytesIO()
    write(stream)
    return stream.getvalue()


INPUT_FILES = {
    "x.npy": written(lambda file: np.save(file, X)),
    "x.npz": written(lambda file: np.savez_compressed(file, x=X)),
    "x.pb": onnx.numpy_helper.from_array(X[..., :1, :1], "x").SerializeToString(),
    **{
        f"x.{kind}": written(lambda file, kind=kind: Image.new("RGB", (6, 5), "teal").save(file, kind))
        for kind in ("png", "jpeg", "bmp")
    },
    **{
        f"deep.{kind}": written(lambda file, kind=kind: Image.new("I;16", (6, 5), 1001).save(file, kind))
        for kind in ("png", "tiff", "ppm")
    },
    "deep-colour.ppm": b"P6 2 2 65535\n" + bytes(range(24)),
}
# For an input of rows with 2 values.
ROW_FILES = {
    "x.csv": b'a,"b"\r\n1.5,-2\r\n3e2,\r\n',
    "x.json": b'{"x": [[1.5, -2], [3e2, true]]}',
    "x.raw": noise(3, 2).tobytes(),
    "x.wav": written(lambda file: soundfile.write(file, noise(5, 2) / 9, 16_000, format="WAV")),
}
ROWS = to_ir(make_model("y = Relu(x)", {"x": noise(3, 2)}, shapes={"x": ["n", 2]}))


def write_zip(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo("m.onnx"), b"model")


def write_tar(file):
    with tarfile.open(fileobj=file, mode="w:xz") as archive:
        archive.addfile(tarfile.TarInfo("m.onnx"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ONNXSCOPE_MAX_MEMORY_MIB", "64")
        yield tmp_path_factory.mktemp("fuzzed")


@pytest.mark.parametrize("name", INPUT_FILES)
@many
@given(edits=EDITS)
def test_input_files(folder, name, edits):
    head = 128 if name == "x.npy" else None
    (folder / name).write_bytes(edited(INPUT_FILES[name], edits, head))
    with suppress(UsageError):
        (value,) = make_feeds(GRAPH, InputOptions(sources=(str(folder / name),))).values
        assert value.dtype == np.float32
        assert value.ndim == 4
        assert value.shape[1] == 3
        assert name != "x.npz" or np.array_equal(value, X)  # Only an archive has a checksum.


@pytest.mark.parametrize("name", ROW_FILES)
@many
@given(edits=EDITS)
def test_files_without_a_shape(folder, name, edits):
    (folder / name).write_bytes(edited(ROW_FILES[name], edits))
    with suppress(UsageError):
        (value,) = make_feeds(ROWS, InputOptions(sources=(str(folder / name),))).values
        assert value.dtype == np.float32
        assert value.shape[1:] == (2,)


@pytest.mark.parametrize("write", [write_zip, write_tar])
@many
@given(edits=EDITS)
def test_archives(folder, write, edits):
    (folder / "archive").write_bytes(edited(written(write), edits))
    with pytest.raises(ModelError):
        Document(folder / "archive")
    with pytest.raises(UsageError):
        make_feeds(ROWS, InputOptions(sources=(str(folder / "archive"),)))


@many
@given(edits=EDITS)
def test_a_model_with_a_large_weight(folder, edits):
    model = make_model("y = Add(x, w)", {"x": noise(1)}, {"w": noise(5000)})
    (folder / "m.onnx").write_bytes(edited(model.SerializeToString(), edits, 64))
    with suppress(ModelError):
        assert Document(folder / "m.onnx").info.outputs


@many
@given(text=TYPED)
def test_typed_values_and_shapes(folder, text):
    with suppress(UsageError):
        shape = parse_shape(text)
        assert parse_shape("x".join(map(str, shape))) == shape
        assert make_feeds(GRAPH, InputOptions(shapes={"x": shape})).values[0].shape == shape
    for read in (parse_size, parse_numbers):
        with suppress(UsageError):
            assert np.all(np.isfinite(read("n", text)))
    with suppress(UsageError):
        assert min(parse_sweep(f"n={text}")[1]) >= 0
    with suppress(UsageError):
        assert make_feeds(GRAPH, InputOptions(sources=(f"x={text}",))).values[0].dtype == np.float32


@many
@given(edits=EDITS)
def test_a_captures_bytes(folder, edits):
    (folder / "c.oxs").write_bytes(edited(CAPTURE.read_bytes(), edits))
    with suppress(UsageError):
        assert read_capture(folder / "c.oxs") == read_capture(CAPTURE)


@pytest.fixture(scope="module")
def ort_profile(folder):
    path = save_model(folder, MODEL)
    return Document(path), profile_with_onnxruntime(path, {"x": X}).read_text("utf-8")


@pytest.mark.parametrize(
    "new", [None, -1, 1e308, 10**400, "", "-5", "9" * 400, [], [[]], {}, {"a": 1}], ids=reprlib.repr
)
def test_onnx_runtimes_profiles(folder, ort_profile, new):
    """Each field of the last event of each kind. A real profile varies, so a seed would not fix a random choice."""
    document = ort_profile[0]
    content = json.loads(ort_profile[1])
    last_of_each_kind = list({event["cat"]: event for event in content}.values())
    for container, key in list(places_in(last_of_each_kind)):
        old = container[key]
        container[key] = new
        (folder / "ort.json").write_text(json.dumps(content))
        container[key] = old
        with suppress(UsageError):
            profile = document.import_ort_profile(folder / "ort.json")
            assert all(0 <= kernel.time_ms < np.inf for kernel in profile.kernels)


@pytest.mark.parametrize("form", ["protobuf", "json", "textproto", "onnxtxt"])
@many
@given(edits=EDITS)
def test_models(folder, form, edits):
    (folder / "m.onnx").write_bytes(edited(onnx.serialization.registry.get(form).serialize_proto(with_bodies()), edits))
    with suppress(ModelError):
        document = Document(folder / "m.onnx")
        assert len(document.graph().outputs) == len(document.info.outputs)
        with suppress_expected_errors():
            document.run(RunOptions(backend="numpy"))


def test_a_capture_of_nothing_but_brackets(folder):
    with zipfile.ZipFile(folder / "deep.oxs", "w") as archive:
        archive.writestr("capture.json", "[" * 100_000)
    with pytest.raises(UsageError, match="damaged"):
        read_capture(folder / "deep.oxs")
