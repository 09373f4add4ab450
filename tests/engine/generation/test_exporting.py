"""An exported language model generates text once the advice that came with it is followed."""

import re
import shutil

from onnxscope.resources import LANGUAGE_MODEL


def test_an_export_says_which_files_generating_needs(quick, tmp_path):
    source = shutil.copytree(LANGUAGE_MODEL.path.parent, tmp_path / "llm")
    export = ("optimize", source, "--passes", "none", "--no-verify", "-o")
    generate = ("--prompt", "the", "--tokens", 2, "--backend", "numpy", "--runs", 1)
    assert "To generate" not in quick(*export, source / "model_new.onnx").stderr
    quick("generate", source / "model_new.onnx", *generate)

    advice = " ".join(quick(*export, tmp_path / "out.onnx").stderr.split())
    quick("generate", tmp_path / "out.onnx", *generate, status=2)
    for name in re.search("copy (.*) from", advice)[1].split(", "):
        shutil.copy(source / name, tmp_path)
    quick("generate", tmp_path / "out.onnx", *generate)
    assert "To generate" not in quick(*export, tmp_path / "again.onnx").stderr
