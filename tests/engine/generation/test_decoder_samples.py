"""An encoder-decoder's decoder takes its samples from decoding the encoder's lines or clips."""

import json
import re

import numpy as np
import onnxruntime
import pytest
import soundfile

from language_models import Sizes, write_folder
from onnxscope.engine import Document, InputOptions, RunOptions
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.text.quantization import describe_method, describe_outcome
from onnxscope.engine.workflows import decoder_samples
from onnxscope.engine.workflows.workspace import Workspace
from support.language import TEXT

WORDS = TEXT.split()
LINES = [" ".join(WORDS[:count]) for count in range(2, 6)]


@pytest.fixture(autouse=True)
def _short_texts(monkeypatch):
    monkeypatch.setattr(decoder_samples, "_MAX_NEW_TOKENS", 8)


@pytest.fixture
def lines(tmp_path):
    (tmp_path / "lines.txt").write_text("\n".join(LINES))
    return tmp_path / "lines.txt"


@pytest.fixture
def clips(tmp_path):
    (tmp_path / "clips").mkdir()
    for seed in range(4):
        sound = np.random.default_rng(seed).uniform(-1, 1, 15_000)
        soundfile.write(tmp_path / "clips" / f"{seed}.wav", sound, 16_000)
    return tmp_path / "clips"


def split_of(path, source):
    workspace = Workspace(path)
    return workspace.samples.samples(workspace.steps[0], InputOptions(sources=(str(source),)))


def entries_of(samples):
    return {name.partition(",")[0] for name, _ in samples}


@pytest.mark.parametrize(
    ("kind", "file", "numbers"),
    [
        ("merged", "decoder_model_merged.onnx", [5, 7, 1, 3]),
        ("split", "decoder_with_past_model.onnx", [6, 8, 2, 4]),
        ("split", "decoder_model.onnx", [1]),
    ],
)
def test_the_samples_are_the_steps_of_a_generation(language_folders, lines, kind, file, numbers):
    path = language_folders[kind] / file
    samples = split_of(path, lines)
    assert [name for name, _ in samples.held_out] == [f"lines.txt:4, token {number}" for number in numbers]
    assert entries_of(samples.calibration) == {"lines.txt:1", "lines.txt:2", "lines.txt:3"}
    assert samples.warnings == [
        "There are too few samples for a reliable result: 4, of which 1 held out. Give at least 32."
    ]

    tokens = Document(path).generate(RunOptions(backend="numpy"), prompt=LINES[3], tokens=8, runs=1).token_ids
    session = onnxruntime.InferenceSession(path)
    for number, (_, feeds) in zip(numbers, samples.held_out, strict=True):
        arrays = {info.name: value for info, value in zip(feeds.infos, feeds.values, strict=True)}
        assert session.run(["logits"], arrays)[0][0, -1].argmax() == tokens[number - 1]


def test_a_speech_decoder_is_quantized_and_checked_on_clips(quick, tmp_path, clips):
    folder = write_folder("speech", tmp_path / "speech", Sizes(layers=1))
    features = {"sampling_rate": 16_000, "chunk_length": 1, "hop_length": 500, "n_fft": 400, "feature_size": 8}
    features["feature_extractor_type"] = "WhisperFeatureExtractor"
    (folder / "preprocessor_config.json").write_text(json.dumps(features))
    small = tmp_path / "small"
    samples = ("--input", clips, "--require", "kl=0.5")
    written = quick("quantize", folder, "-o", small, *samples, "--goal", "size", "--seconds", 0.01)
    said = " ".join(written.stdout.split())
    assert "verification passed on the given inputs" in said
    assert "steps of 1 held-out sample" in said
    assert "The timings are those of a decode step." in said
    noted = "".join(written.stderr.split())
    assert f"quantize{folder / 'encoder_model.onnx'}-o{small / 'encoder_model.onnx'}--input" in noted.replace("'", "")
    clip = ("--input", clips / "0.wav", "--same-tokens", "--backend", "onnxruntime", "--runs", 1)
    assert "Tokens: the same" in quick("compare", folder, folder, *clip).stdout
    quick("compare", folder, small, *samples, "--backend", "onnxruntime", "--seconds", 0.01)
    against = ("--against", folder / "decoder_model_merged.onnx", "--backend", "onnxruntime", "--seconds", 0.01)
    quick("verify", small, *against, *samples)


def test_a_result_tells_steps_from_samples(language_folders, lines):
    result = Document(language_folders["merged"]).quantize(lines, require="kl=0.5", goal="size", seconds=0.01)
    assert "On 4 steps of 1 held-out sample:" in describe_outcome(result)
    assert re.search(r"Calibrated on \d+ steps of 3 samples,", describe_method(result))


def test_samples_of_the_wrong_kind_are_refused_with_what_would_work(language_folders, lines, clips):
    with pytest.raises(UsageError, match=r"does not take\. Give a folder of audio files"):
        split_of(language_folders["speech"], lines)
    with pytest.raises(UsageError, match=r"does not take. Give a \.txt file"):
        split_of(language_folders["merged"], clips)
    with pytest.raises(UsageError, match="give the file to `generate` or `compare --same-tokens`"):
        Document(language_folders["speech"]).set_inputs(InputOptions(sources=(str(clips / "0.wav"),)))
