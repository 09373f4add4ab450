"""Sets of samples, and lines of text as samples."""

import random
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import soundfile
from tokenizers import Tokenizer, models, pre_tokenizers

from onnxscope.engine.inputs.feeds import make_feeds
from onnxscope.engine.inputs.samples import SampleSet, split_samples
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.inputs import InputOptions
from support.models import make_model, noise, to_ir

ENCODER = """g (int64[b,n] input_ids, int64[b,n] attention_mask, int32[b,n] token_type_ids) => (int64[b,n] y) {
    y = Neg(input_ids)}"""
DECODER = """g (int64[b,n] input_ids, int64[b,total] attention_mask, int64[b,n] position_ids,
    float[b,2,past,width] past_key_0) => (float[b,n,32] y) <float[b,n,64] packed> {
    packed = Cast<to=1>(input_ids)
    y = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>(packed, , , past_key_0, past_key_0)}"""


@pytest.fixture
def folder(tmp_path):
    tokenizer = Tokenizer(models.WordLevel({"?": 0, "red": 1, "green": 2, "grün": 3, "[PAD]": 4}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "removed")
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    return tmp_path


def read(folder, graph, content=b"red green\ngreen\n", **options):
    model = ir.from_proto(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> {graph}'))
    (folder / "lines.txt").write_bytes(content)
    return SampleSet(model, folder / "model.onnx", folder / "lines.txt", InputOptions(**options))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_each_line_is_a_sample_however_the_file_was_saved(folder, encoding, newline):
    samples = read(folder, ENCODER, "red grün \n\ngreen".replace("\n", newline).encode(encoding))
    assert [name for name, _ in samples] == ["lines.txt:1", "lines.txt:3"]
    assert [each.tolist() for each in feeds_at(samples, 0).values] == [[[1, 3]], [[1, 1]], [[0, 0]]]
    assert not feeds_at(samples, 1).generated


def feeds_at(samples, index):
    return list(samples)[index][1]


def test_a_fixed_length_pads_and_cuts(folder):
    samples = read(folder, ENCODER, b"red\nred green red green", dims={"n": 3})
    assert [each.tolist() for each in feeds_at(samples, 0).values[:2]] == [[[1, 4, 4]], [[1, 0, 0]]]
    assert feeds_at(samples, 1).values[0].tolist() == [[1, 2, 1]]


def test_a_language_model_gets_an_empty_cache_of_its_head_size(folder):
    feeds = feeds_at(read(folder, DECODER), 0)
    assert [each.tolist() for each in feeds.values[:3]] == [[[1, 2]], [[1, 1]], [[0, 1]]]
    assert feeds.values[3].shape == (1, 2, 0, 8)
    assert not feeds.generated


def test_a_string_input_needs_no_tokenizer(tmp_path):
    samples = read(tmp_path, "g (string[b,1] text) => (string[b,1] y) {y = Identity(text)}")
    assert feeds_at(samples, 0).values[0].tolist() == [["red green"]]


def test_text_is_refused_with_the_cause(folder, monkeypatch):
    with pytest.raises(UsageError, match="one input for token ids"):
        read(folder, "g (float[1,3] x) => (float[1,3] y) {y = Neg(x)}")
    with pytest.raises(UsageError, match="characters in line 2"):
        read(folder, ENCODER, b"red\n" + b"x" * 100_001)
    with pytest.raises(UsageError, match="ONNXSCOPE_MAX_TEXT_SAMPLES"):
        read(folder, ENCODER, b"red\n" * 10_001)
    (folder / "tokenizer.json").unlink()
    with pytest.raises(UsageError, match="has no tokenizer"):
        read(folder, ENCODER)


def test_damaged_text_gives_samples_or_a_usage_error(folder):
    generator = random.Random(0)
    outcomes = set()
    for _ in range(150):
        content = bytearray("red grün\r\n\ngreen red\n".encode(generator.choice(["utf-8", "utf-16"])))
        for _ in range(generator.randint(1, 3)):
            at = generator.randrange(len(content) + 1)
            content[at : at + generator.randrange(6)] = generator.randbytes(generator.randrange(3))
        try:
            assert all(feeds.values[0].size for _, feeds in read(folder, ENCODER, bytes(content)))
            outcomes.add("read")
        except UsageError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


def test_samples_are_told_from_one_set_of_inputs(folder):
    def source_of(*sources):
        return split_samples(InputOptions(sources=tuple(map(str, sources))), {"x"})[0]

    (folder / "lines.txt").write_text("red")
    assert source_of("x=a.txt") is None
    assert source_of("a.npz", "a.txt") == Path("a.txt")
    assert source_of(folder) == folder
    for name in ("a", "b"):
        np.save(folder / name, np.zeros(1))
    assert source_of(folder) == folder
    np.save(folder / "x", np.zeros(1))
    assert source_of(folder) is None
    with pytest.raises(UsageError, match="Both"):
        source_of("a.txt", "b.txt")


@pytest.mark.parametrize(("scale", "count"), [((), 1), ((255,), 0)])
def test_images_at_the_default_scale_draw_one_warning(tmp_path, caplog, scale, count):
    for level in range(3):
        (tmp_path / f"{level}.ppm").write_bytes(b"P6 2 2 255 " + bytes([level] * 12))
    model = to_ir(make_model("y = Relu(x)", {"x": noise(1, 3, 2, 2)}))
    list(SampleSet(model, tmp_path / "model.onnx", tmp_path, InputOptions(scale=scale)))
    assert caplog.text.count("from 0 to 1") == count
    make_feeds(model, InputOptions(sources=(str(tmp_path / "0.ppm"),), scale=scale))
    assert caplog.text.count("from 0 to 1") == 2 * count


def test_each_kind_of_warning_about_audio_comes_once_with_a_count(tmp_path, caplog):
    for number, rate in enumerate((8000, 16000, 44100, 48000)):
        soundfile.write(tmp_path / f"{number}.wav", np.zeros(40 + number), rate)
    model = to_ir(make_model("y = Relu(x)", {"x": noise(1, 32)}))
    list(SampleSet(model, tmp_path / "model.onnx", tmp_path, InputOptions()))
    rates, lengths = caplog.messages
    assert "0.wav is sampled at 8,000 Hz" in rates
    assert rates.endswith("applies to 2 more files.")
    assert lengths.endswith("so it is cut. A warning like this applies to 3 more files.")
