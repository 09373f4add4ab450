"""An exported language model gets the files that generating needs, and no file of the user's is touched."""

import json

import pytest

from onnxscope.engine.inputs.language.companions import add_companions
from onnxscope.engine.inputs.language.config import LanguageConfig
from onnxscope.engine.inputs.language.parts import list_parts
from onnxscope.engine.records.language import ModelFolder

GENERATE = ("--prompt", "the", "--tokens", 2, "--backend", "numpy", "--runs", 1)


def write_files(folder, files):
    folder.mkdir()
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


def read_files(folder):
    return {file.name: file.read_text() for file in folder.iterdir()}


def complete(source, export):
    folder = ModelFolder(None, list_parts(source.parent, LanguageConfig()), has_tokenizer=True, weight_type="")
    return add_companions(source, folder, export, [export])


def test_quantizing_a_folder_gives_a_folder_that_generates(quick, tmp_path, language_folders):
    source = language_folders.copy("genai", tmp_path)
    (tmp_path / "lines.txt").write_text("the cat\nthe dog ran\n")
    search = ("--input", tmp_path / "lines.txt", "--require", "cosine=0.9", "--goal", "size", "--seconds", 0.01)
    written = quick("quantize", source, "-o", tmp_path / "small", *search)
    assert "Copied" in written.stderr
    assert "The timings are those of reading a prompt" in " ".join(written.stdout.split())
    quick("generate", tmp_path / "small", *GENERATE)

    quick("quantize", source, "-o", tmp_path / "unmade", *search, "--input", tmp_path / "missing.npy", status=2)
    assert not (tmp_path / "unmade").exists()
    before = (source / "model.onnx").read_bytes()
    assert "must not replace" in quick("quantize", source, "-o", source, *search, status=2).stderr
    assert (source / "model.onnx").read_bytes() == before


@pytest.mark.parametrize(
    ("there", "words"), [({"notes.txt": "mine"}, "holds other files"), ({"tokenizer.json": "mine"}, "not the model's")]
)
def test_a_folder_with_other_files_is_left_as_it_is(tmp_path, there, words):
    source = write_files(tmp_path / "llm", {"model.onnx": "", "tokenizer.json": "{}", "config.json": "{}"})
    target = write_files(tmp_path / "out", {"model.onnx": "new", **there})
    assert words in complete(source / "model.onnx", target / "model.onnx")
    assert read_files(target) == {"model.onnx": "new", **there}


def test_the_copy_of_genai_config_names_the_export(tmp_path):
    config = json.dumps({"model": {"decoder": {"filename": "model.onnx", "head_size": 8}}, "search": {}})
    source = write_files(tmp_path / "llm", {"model.onnx": "", "genai_config.json": config}) / "model.onnx"
    export = write_files(tmp_path / "out", {"int8.onnx": ""}) / "int8.onnx"
    assert "Copied" in complete(source, export)
    copied = read_files(export.parent)["genai_config.json"]
    assert json.loads(copied) == json.loads(config.replace("model.onnx", "int8.onnx"))
    assert complete(source, export) is None


@pytest.mark.parametrize(
    ("own", "partners"),
    [
        ("decoder_model_merged", ["encoder_model"]),
        ("encoder_model", ["decoder_model_merged"]),
        ("decoder_model", ["encoder_model", "decoder_with_past_model"]),
    ],
)
def test_a_part_gets_the_other_parts_that_it_runs_with(tmp_path, own, partners):
    stems = ("encoder_model", "encoder_model_q4", "decoder_model", "decoder_with_past_model", "decoder_model_merged")
    source = write_files(tmp_path / "llm", {f"{stem}.onnx": stem for stem in stems}) / f"{own}.onnx"
    export = write_files(tmp_path / "out", {source.name: "new"}) / source.name
    assert "other parts" in complete(source, export.with_name("renamed.onnx"))
    complete(source, export)
    assert read_files(export.parent) == {source.name: "new", **{f"{stem}.onnx": stem for stem in partners}}
    # A part that is exported later finds the first one's export, and takes it for its partner.
    second = f"{partners[0]}.onnx"
    assert "not the model's" not in str(complete(source.with_name(second), export.with_name(second)))
    assert export.read_text() == "new"
