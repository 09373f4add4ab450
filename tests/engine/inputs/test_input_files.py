"""Inputs from the files that people have: deep images, audio, raw bytes, JSON and CSV, and files that are none."""

import io
import json
import struct
import tarfile
import wave
import zipfile
import zlib

import numpy as np
import pytest
from PIL import Image

from onnxscope.engine import Document, InputOptions, ModelError, UsageError
from onnxscope.engine.inputs.feeds import make_feeds
from onnxscope.engine.records.inputs import samples_among
from support.models import assert_same, make_model, noise, to_ir

GREY = np.arange(0, 48 * 1361, 1361, dtype=np.uint16).reshape(6, 8)
COLOUR = np.dstack([GREY, GREY[::-1], GREY + 1])
TABLE = np.float32([[1.5, -2, 3], [4, 5, 6e-3]])


def model_with(**inputs):
    """Each input is given as its type and its shape."""
    examples = {name: np.zeros(1, dtype) for name, (dtype, _) in inputs.items()}
    shapes = {name: shape for name, (_, shape) in inputs.items()}
    return to_ir(make_model(f"y = Identity({next(iter(inputs))})", examples, shapes=shapes))


def feeds_from(source, model, **options):
    return make_feeds(model, InputOptions(sources=(str(source),), **options))


def read(source, dtype, shape, **options):
    return feeds_from(source, model_with(x=(dtype, shape)), **options).values[0]


def file_with(folder, name, content):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def deep_png(values, colour_type):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    height, width = values.shape[:2]
    header = struct.pack(">IIBBBBB", width, height, 16, colour_type, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def deep_tiff(values, order, compressed):
    height, width = values.shape[:2]
    data = values.astype(f"{order}u2").tobytes()
    if compressed:
        data = zlib.compress(data)
    tags = {256: width, 257: height, 258: 16, 259: 8 if compressed else 1, 262: 2, 273: 128, 277: 3, 279: len(data)}
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, len(tags))
    return (start + entries).ljust(128, b"\0") + data


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_a_grey_image_keeps_its_16_bits(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(GREY).save(path)
    np.testing.assert_array_equal(read(path, "uint16", [1, 1, "h", "w"])[0, 0], GREY, strict=True)
    np.testing.assert_allclose(read(path, "float32", [1, 1, 6, 8])[0, 0], GREY / 65535, rtol=1e-7)
    np.testing.assert_array_equal(read(path, "uint16", [6, 8, 3]), np.dstack([GREY] * 3))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("rgb.png", deep_png(COLOUR, 2)),
        ("rgba.png", deep_png(np.dstack([COLOUR, GREY]), 6)),
        ("rgb.ppm", b"P6 8 6 65535\n" + COLOUR.astype(">u2").tobytes()),
        ("little.tif", deep_tiff(COLOUR, "<", compressed=False)),
        ("big.tif", deep_tiff(COLOUR, ">", compressed=False)),
        ("little-deflated.tif", deep_tiff(COLOUR, "<", compressed=True)),
        ("big-deflated.tif", deep_tiff(COLOUR, ">", compressed=True)),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_colour_image_keeps_its_16_bits(tmp_path, name, content):
    path = file_with(tmp_path, name, content)
    np.testing.assert_array_equal(read(path, "uint16", [6, 8, 3]), COLOUR)
    np.testing.assert_allclose(read(path, "float32", [6, 8, 1])[..., 0], COLOUR @ [0.299, 0.587, 0.114] / 65535, 1e-6)


def test_16_bits_are_never_rounded_silently(tmp_path, caplog):
    path = file_with(tmp_path, "a.png", deep_png(COLOUR, 2))
    np.testing.assert_array_equal(read(path, "uint8", [6, 8, 3]), np.rint(COLOUR / 257))
    assert "rounded to the 8" in caplog.text
    with pytest.raises(UsageError, match="would be rounded to 8 bits"):
        read(file_with(tmp_path, "alpha.png", deep_png(COLOUR[..., :2], 4)), "float32", [6, 8, 1])


def test_a_stretched_image_keeps_its_16_bits(tmp_path):
    Image.fromarray(np.full((6, 8), 1001, np.uint16)).save(tmp_path / "a.png")
    assert set(read(tmp_path / "a.png", "uint16", [1, 20, 5]).flat) == {1001}


def test_a_jfif_file_is_a_jpeg(tmp_path):
    Image.new("RGB", (8, 6), "white").save(tmp_path / "a.jfif", "JPEG")
    assert_same([read(tmp_path, "float32", [1, 3, 6, 8])], [np.ones((1, 3, 6, 8), np.float32)])


STEREO = np.arange(-40, 40, dtype=np.int16).reshape(40, 2) * 800


def wav_file(folder, samples, rate=16_000):
    with wave.open(str(folder / "a.wav"), "wb") as file:
        file.setparams((samples.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    return folder / "a.wav"


@pytest.mark.parametrize(
    ("dtype", "shape", "expected"),
    [
        ("float32", ["batch", "samples"], STEREO.mean(axis=1)[None] / 32768),
        ("float32", [1, 1, "samples"], STEREO.mean(axis=1)[None, None] / 32768),
        ("float32", [1, 2, "samples"], STEREO.T[None] / 32768),
        ("float32", ["batch", "channels", "samples"], STEREO.T[None] / 32768),
        ("int16", ["samples", 2], STEREO),
        ("int16", [1, 30], STEREO.mean(axis=1)[None, :30]),
        ("int16", [50], np.pad(STEREO.mean(axis=1), (0, 10))),
    ],
)
def test_audio_fits_the_inputs_layout(tmp_path, caplog, dtype, shape, expected):
    assert_same([read(wav_file(tmp_path, STEREO), dtype, shape)], [expected.astype(dtype)], 1e-7)
    assert bool(caplog.text) == (shape[-1] in (30, 50))


def test_the_sample_rate_is_stated_and_checked(tmp_path, caplog):
    model = model_with(x=("float32", [1, "n"]), mask=("int64", [1, "n"]))
    path = wav_file(tmp_path, STEREO[:, :1], 44_100)
    feeds = feeds_from(path, model)
    assert "44,100 Hz" in feeds.infos[0].source
    assert feeds.values[1].shape == (1, 40)
    assert "most speech models take 16,000 Hz" in caplog.text
    caplog.clear()
    model.metadata_props["sample_rate"] = "44100"
    feeds_from(path, model)
    assert not caplog.text


@pytest.mark.parametrize("shape", [[1, 80, 3000], ["batch", "frames", 80], [1, 3, 224, 224]])
def test_audio_is_not_taken_for_features(tmp_path, shape):
    with pytest.raises(UsageError, match="no waveform"):
        read(wav_file(tmp_path, STEREO), "float32", shape)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "bool"])
@pytest.mark.parametrize(
    ("shape", "options"), [(["n", 3], {}), (["a", "b"], {"dims": {"a": 2}}), (["a", "b"], {"shapes": {"x": (2, 3)}})]
)
def test_raw_bytes_take_the_inputs_type_and_shape(tmp_path, dtype, shape, options):
    path = file_with(tmp_path, "a.raw", TABLE.astype(dtype).tobytes())
    np.testing.assert_array_equal(read(path, dtype, shape, **options), TABLE.astype(dtype), strict=True)


@pytest.mark.parametrize(
    ("dtype", "shape", "message"),
    [
        ("float32", ["n", 4], "24 bytes, which do not fill 'x'"),
        ("float64", [2, 3], "at 8 bytes a value"),
        ("float32", ["a", "b"], "--shape or --dim"),
        ("bool", ["n"], "do not fit"),
    ],
)
def test_raw_bytes_that_do_not_fit(tmp_path, dtype, shape, message):
    with pytest.raises(UsageError, match=message):
        read(file_with(tmp_path, "a.bin", TABLE.tobytes()), dtype, shape)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", "[[1.5, -2, 3], [4, 5, 6e-3]]"),
        ("a.json", '\ufeff{"x": [1.5, -2, 3, 4, 5, 6e-3]}'),
        ("a.json", '[{"x": [1.5, -2, 3]}, {"x": [4, 5, 6e-3]}]'),
        ("a.csv", "1.5,-2,3\n4,5,6e-3"),
        ("a.csv", "x,y,z\r\n1.5, -2, 3\r\n\r\n  \r\n4,5,0.006\r\n,,\r\n"),
        ("a.csv", '"width, cm";b;c;\n"1.5";-2;3;\n4;5;.006;\n'.encode("utf-16")),
        ("a.csv", ",0,1,2\n0,1.5,-2,3\n1,4,5,6e-3\n"),
        ("a.csv", "1.5e+00 -2 3\n4 5 6e-03\n"),
        ("a.tsv", "a\tb\tc\n1.5\t-2\t3\n4\t5\t6e-3\n"),
    ],
)
def test_a_table_as_people_save_it(tmp_path, name, content):
    path = file_with(tmp_path, name, content)
    for source in (path, f"x={path}", tmp_path):
        np.testing.assert_array_equal(read(source, "float32", ["n", 3]), TABLE, strict=True)


@pytest.mark.parametrize(
    ("name", "content", "shape", "expected"),
    [
        ("a.csv", "1\n2\n3\n4\n", [1, "n"], [[1, 2, 3, 4]]),
        ("a.csv", "1,2,3,4\n", ["batch", "n"], [[1, 2, 3, 4]]),
        ("a.csv", "1,2,3,4\n5,6,7,8", ["n", 1, 2, 2], [[[[1, 2], [3, 4]]], [[[5, 6], [7, 8]]]]),
        ("a.csv", "9007199254740993,1.0e+00\n", [2], [2**53 + 1, 1]),
        ("a.json", "[1, 2]", ["batch", "n"], [[1, 2]]),
        ("a.json", "7", [], 7),
    ],
)
def test_text_takes_the_inputs_rank(tmp_path, name, content, shape, expected):
    assert read(file_with(tmp_path, name, content), "int64", shape).tolist() == expected


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'label,City,Age (years),member\n1,"Bern, BE",31.5,TRUE\n0,007,,false\n'),
        ("a.json", json.dumps({"city": ["Bern, BE", "007"], "age_years": [31.5, np.nan], "member": [True, False]})),
    ],
)
def test_a_column_for_each_input(tmp_path, name, content):
    model = model_with(age_years=("float32", ["n", 1]), city=(object, ["n", 1]), member=("bool", ["n"]))
    path = file_with(tmp_path, name, content)
    age, city, member = feeds_from(path, model).values
    np.testing.assert_array_equal(age, np.float32([[31.5], [np.nan]]), strict=True)
    assert city.tolist() == [["Bern, BE"], ["007"]]
    assert member.tolist() == [True, False]
    assert feeds_from(f"city={path}", model).values[1].tolist() == city.tolist()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "1,5;2;3\n", "line 1, column 1: '1,5' is not a number"),
        ("a.csv", "l.5,2,3\n4,5,6\n", "'l.5' is not a number"),
        ("a.csv", "Measurements\n1,2,3\n", "line 1 has 1 cell, and line 2 has 3"),
        ("a.csv", "a,b,c\n", "a header and no values"),
        ("a.csv", "é,b,c\n1,2,3".encode("cp1252"), "not UTF-8"),
        ("a.csv", "1,2\n3,4\n", "takes n×3, not 2×2"),
        ("a.json", "[[1, 2, 3], [4]]", "different lengths"),
        ("a.json", '[[1, "2", 3]]', '"2", which is not a number'),
        ("a.json", "[[1, 2, 3],]", "line 1, column 1[12]"),
        ("a.json", '{"x": [1, 2, 3], "x": [4, 5, 6]}', "given 2 times"),
        ("a.json", '{"hidden_size": 3}', "no input 'hidden_size'"),
        ("a.json", "", "is empty"),
        ("a.wav", "RIFF....WAVE", "cannot be read as audio"),
        ("a.docx", "words", "of no known kind"),
        ("a.onnx", b"\x08\x0a", "is an ONNX model"),
        ("a.gguf", b"GGUF\3\0\0\0", "is a GGUF file"),
        ("a.npy", "<!DOCTYPE html>", "is a web page"),
        ("a.bin", b"version https://git-lfs.", "Git LFS"),
    ],
)
def test_a_file_that_cannot_be_used_names_the_cause(tmp_path, name, content, message):
    with pytest.raises(UsageError, match=message):
        read(file_with(tmp_path, name, content), "float32", ["n", 3])


def test_a_missing_value_in_a_lone_column_keeps_its_row(tmp_path, caplog):
    path = file_with(tmp_path, "a.csv", 'x\n1\n""\n3\n')
    np.testing.assert_array_equal(read(path, "float32", ["n", 1]), [[1], [np.nan], [3]])
    assert "1 missing value" in caplog.text


def test_text_and_audio_have_limits(tmp_path, monkeypatch):
    monkeypatch.setenv("ONNXSCOPE_MAX_TEXT_INPUT_MIB", "1")
    with pytest.raises(UsageError, match="raise ONNXSCOPE_MAX_TEXT_INPUT_MIB"):
        read(file_with(tmp_path, "a.csv", "1\n" * 2**20), "float32", ["n"])
    monkeypatch.setenv("ONNXSCOPE_MAX_MEMORY_MIB", "1")
    for path in (wav_file(tmp_path, np.zeros((2**18, 1), np.int16)), file_with(tmp_path, "a.raw", bytes(2**21))):
        with pytest.raises(UsageError, match="raise ONNXSCOPE_MAX_MEMORY_MIB"):
            read(path, "float32", ["n"])


def test_a_folder_of_several_kinds(tmp_path):
    model = model_with(a=("float32", [2, 3]), b=("float32", [2, 3]), c=("int64", [2]))
    np.save(tmp_path / "a.npy", TABLE)
    file_with(tmp_path, "a.json", '{"note": "about a.npy"}')
    file_with(tmp_path, "b.bin", (TABLE + 1).tobytes())
    file_with(tmp_path, "c.csv", "7,8")
    file_with(tmp_path, "config.json", '{"hidden_size": 3}')
    assert_same(feeds_from(tmp_path, model).values, [TABLE, TABLE + 1, np.int64([7, 8])])


def test_labels_beside_samples_are_no_samples(tmp_path):
    paths = [tmp_path / name for name in ("b.wav", "a.wav", "labels.csv", ".a.wav")]
    assert [path.name for path in samples_among(paths)] == ["a.wav", "b.wav"]
    assert samples_among(paths[2:]) == [paths[2]]


def archive_of(member, form):
    data = make_model("y = Relu(x)", {"x": noise(2)}).SerializeToString()
    stream = io.BytesIO()
    if form == "zip":
        with zipfile.ZipFile(stream, "w") as archive:
            archive.writestr("test_data/input.npy", b"")
            archive.writestr(member, data)
    else:
        with tarfile.open(fileobj=stream, mode=f"w:{form}") as archive:
            info = tarfile.TarInfo(member)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return stream.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.zip", archive_of("net/m.onnx", "zip"), "zip archive that holds the model net/m.onnx. Unpack"),
        ("m.tar", archive_of("net/m.onnx", ""), "tar archive that holds the model net/m.onnx. Unpack"),
        ("m.tar.gz", archive_of("net/m.onnx", "gz"), "tar archive that holds the model net/m.onnx. Unpack"),
        ("m.tar.xz", archive_of("README", "xz"), "tar archive that holds README"),
        ("m.pt", archive_of("archive/data.pkl", "zip"), "PyTorch checkpoint"),
        ("m.png", deep_png(GREY, 0), "an image. Give it with --input"),
        ("m.tflite", b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        ("m.ort", b"\x14\0\0\0ORTM", "ONNX Runtime's own format"),
        ("m.csv", b"1,2\n", "suggests an input"),
        ("saved_model.pb", b"\x08\x01\x12\x02\x0a\x00", "TensorFlow model"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_another_file_as_the_model_names_the_cause(tmp_path, name, content, message):
    with pytest.raises(ModelError, match=message):
        Document(file_with(tmp_path, name, content))
