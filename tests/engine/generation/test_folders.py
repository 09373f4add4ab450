"""A language model's folder: which file opens, what is known of it, and what its damaged files lead to."""

import json
import random
import shutil

import numpy as np
import onnx
import pytest
import soundfile

from onnxscope.engine import Document, InputOptions, ModelError, RunOptions, UsageError
from onnxscope.engine.inputs.language.chat import MAX_TEMPLATE_CHARACTERS, chat_prompt
from onnxscope.engine.inputs.language.config import read_config
from onnxscope.engine.inputs.language.parts import list_parts, model_file_of
from onnxscope.engine.inputs.language.spectrogram import whisper_features
from onnxscope.engine.inputs.tokenizer import TextStream, read_tokenizer
from onnxscope.engine.records.language import Exporter, PartRole
from support.language import TEXT, change_json
from support.models import save_model

NUMPY = RunOptions(backend="numpy")
PREPROCESSOR = {
    "feature_extractor_type": "WhisperFeatureExtractor",
    "chunk_length": 1,
    "feature_size": 20,
    "n_fft": 400,
}


def tokens_of(path, **request):
    return Document(path).generate(NUMPY, tokens=3, runs=1, **request)


def test_a_repository_for_the_web_opens_its_most_exact_decoder(language_folders, tmp_path):
    folder = language_folders.copy("merged", tmp_path)
    (folder / "onnx").mkdir()
    for path in list(folder.glob("*.onnx")):
        shutil.copy(path, folder / "onnx" / f"{path.stem}_q4.onnx")
        path.rename(folder / "onnx" / f"{path.stem}_fp16.onnx")
    shutil.copy(folder / "onnx" / "decoder_model_merged_q4.onnx", folder / "onnx" / "decoder_model_merged_bnb4.onnx")

    info = Document(folder).info
    assert info.path.endswith("decoder_model_merged_fp16.onnx")
    assert info.folder.exporter == Exporter.TRANSFORMERS_JS
    assert info.folder.has_tokenizer
    assert [part.precision for part in info.folder.parts if part.role == PartRole.DECODER] == ["fp16", "q4", "bnb4"]

    alike = tokens_of(folder / "onnx" / "decoder_model_merged_q4.onnx", prompt=TEXT)
    assert alike.encoder.kernels[0].name.startswith("encoder_model_q4: ")
    alone = tokens_of(folder / "onnx" / "decoder_model_merged_bnb4.onnx", prompt=TEXT)
    assert "so encoder_model_fp16.onnx was used" in " ".join(alone.notes)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["a.onnx", "b.onnx"], "several models. Name one of them: a.onnx, b.onnx"),
        (["model.safetensors"], "Export its checkpoint"),
        (["cpu/model.onnx", "cpu/genai_config.json", "gpu/model.onnx", "gpu/genai_config.json"], "builds.*cpu, gpu"),
    ],
)
def test_a_folder_without_one_model_says_what_it_has(files, message, tmp_path):
    for name in files:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    with pytest.raises(ModelError, match=message):
        Document(tmp_path)


@pytest.mark.parametrize(
    ("kind", "missing", "message"),
    [
        ("merged", "encoder_model.onnx", "has no encoder_model.onnx"),
        ("split", "decoder_model.onnx", "needs decoder_model.onnx"),
        ("genai", "tokenizer.json", "has no tokenizer.json"),
        ("genai", "chat_template.jinja", "has no chat template"),
    ],
)
def test_a_missing_file_is_named(kind, missing, message, language_folders, tmp_path):
    folder = language_folders.copy(kind, tmp_path)
    (folder / missing).unlink()
    with pytest.raises(UsageError, match=message):
        tokens_of(folder, chat=TEXT)


def test_a_damaged_configuration_stops_only_generating(language_folders, tmp_path):
    folder = language_folders.copy("genai", tmp_path)
    (folder / "genai_config.json").write_text('{"model":\n}')
    document = Document(folder)
    assert "genai_config.json, line 2, column 1, is not JSON" in document.info.warnings[0]
    with pytest.raises(UsageError, match="is not JSON"):
        document.generate(NUMPY, context=3)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_give_the_same_prompt(encoding, language_folders, tmp_path):
    clean = language_folders["genai"]
    folder = language_folders.copy("genai", tmp_path)
    for path in (*folder.glob("*.json"), *folder.glob("*.jinja")):
        path.write_text(path.read_text(encoding="utf-8"), encoding=encoding, newline="\r\n")
    assert Document(folder).info.folder == Document(clean).info.folder
    assert tokens_of(folder, chat="é").prompt_ids == tokens_of(clean, chat="é").prompt_ids


def test_a_template_may_lie_in_the_tokenizers_configuration(language_folders, tmp_path):
    folder = language_folders.copy("genai", tmp_path)
    (folder / "chat_template.jinja").unlink()
    templates = [
        {"name": "tools", "template": "no"},
        {"name": "default", "template": "{{ bos_token }}{{ messages[0].content }}"},
    ]
    change_json(folder / "tokenizer_config.json", lambda config: config.update(chat_template=templates))
    assert chat_prompt(folder / "model.onnx", "{{ hi }}") == "<|im_start|>{{ hi }}"


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("a\n{% if %}", "fails in line 2"),
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ 'a' * 10**10 }}", "repeats a value too often"),
        ("{{ 9 ** 99999 }}", "too large"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "runs for more than"),
        ("a" * (MAX_TEMPLATE_CHARACTERS + 1), "characters"),
    ],
    ids=range(7),
)
def test_a_bad_template_is_refused(template, message, tmp_path, monkeypatch):
    monkeypatch.setattr("onnxscope.engine.inputs.language.chat.MAX_TEMPLATE_SECONDS", 0.2)
    (tmp_path / "chat_template.jinja").write_text(template)
    with pytest.raises(UsageError, match=message):
        chat_prompt(tmp_path / "model.onnx", "hello")


def test_a_character_of_several_tokens_streams_whole(language_folders):
    tokenizer = read_tokenizer(language_folders["genai"] / "model.onnx")
    stream = TextStream(tokenizer)
    assert [stream.add(token) for token in tokenizer.encode("a海b").ids] == ["a", "", "", "海", "b"]


def test_a_tone_lights_up_its_own_mel_band(tmp_path):
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(PREPROCESSOR))
    soundfile.write(tmp_path / "tone.wav", np.sin(2 * np.pi * 1000 * np.arange(8000) / 16_000) / 2, 16_000)
    (features,) = whisper_features(tmp_path / "tone.wav", tmp_path / "model.onnx")
    assert features.shape == (20, 100)
    # 1 kHz is 15 mels. The bands' centres are 2.15 mels apart, so the seventh is at 15.1.
    assert features[:, 25].argmax() == 6
    assert features[:, 60:] == pytest.approx(features.max() - 2)


def test_a_speech_encoder_takes_audio_and_its_own_sizes_outside_generation(tmp_path):
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 17]> g (float[batch, mels, frames] input_features) => '
        "(float[batch, mels, frames] y) { y = Identity(input_features) }"
    )
    path = save_model(tmp_path, model)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(PREPROCESSOR))
    tone = tmp_path / "tone.wav"
    soundfile.write(tone, np.sin(np.arange(8000)) / 2, 16_000)
    document = Document(path)
    assert document.run(NUMPY)["y"].shape == (1, 20, 100)
    document.set_inputs(InputOptions(sources=(str(tone),)))
    np.testing.assert_array_equal(document.run(NUMPY)["y"], whisper_features(tone, path))

    (tmp_path / "preprocessor_config.json").write_text("{")
    assert Document(path).run(NUMPY)["y"].shape == (1, 128, 128)


def _with_a_value_replaced(text, generator):
    content = json.loads(text)
    parent = content
    key = generator.choice(list(parent))
    while isinstance(parent[key], dict) and parent[key] and generator.random() < 0.8:
        parent = parent[key]
        key = generator.choice(list(parent))
    parent[key] = generator.choice(
        [None, True, -1, 0, 1, 1.5, 10**30, 10**12, "", "x", [], [[1, None]], [{}], {}, {"a": 1}]
    )
    return json.dumps(content).encode()


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("genai", "genai_config.json"),
        ("genai", "tokenizer.json"),
        ("genai", "tokenizer_config.json"),
        ("genai", "chat_template.jinja"),
        ("merged", "config.json"),
        ("merged", "generation_config.json"),
        ("speech", "preprocessor_config.json"),
    ],
)
def test_a_fuzzed_file_is_read_or_refused(kind, name, language_folders, tmp_path):
    folder = language_folders.copy(kind, tmp_path)
    (folder / "preprocessor_config.json").write_text(json.dumps(PREPROCESSOR))
    soundfile.write(tmp_path / "silence.wav", np.zeros(100), 16_000)
    clean = (folder / name).read_bytes()
    generator = random.Random(0)
    refused = 0
    for _ in range(40):
        at = generator.randrange(len(clean))
        damaged = clean[:at] + generator.randbytes(generator.randrange(3)) + clean[at + generator.randrange(3) :]
        if name.endswith(".json") and generator.random() < 0.7:
            damaged = _with_a_value_replaced(clean, generator)
        (folder / name).write_bytes(damaged)
        try:
            model = model_file_of(folder)
            list_parts(folder, read_config(model))
            tokenizer = read_tokenizer(model)
            tokenizer.decode(tokenizer.encode(chat_prompt(model, TEXT)).ids)
            whisper_features(tmp_path / "silence.wav", model)
        except UsageError:
            refused += 1
    assert 0 < refused < 40
