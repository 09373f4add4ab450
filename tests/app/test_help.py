"""`--help` fits a terminal, and its examples work."""

import re
import shlex
import shutil

import pytest
from PIL import Image

from language_models import write_folder
from support.command import CNN

# The sample is sound, so `reduce` has nothing to write.
STATUSES = {"reduce": 1}
# Too slow to run twice, or not for every system. Each has tests of its own.
TESTED_ELSEWHERE = ("doctor", "desktop", "quantize")


def examples_in(text):
    return [shlex.split(line) for line in re.findall(r"\$ onnxscope (.*)", text)]


def test_every_command_is_listed_with_an_example_and_all_help_fits_80_columns(quick):
    overview = quick("--help").stdout
    names = re.findall(r"^  ([a-z]+)  ", overview, re.M)
    assert len(names) >= 15
    assert [example[0] for example in examples_in(overview)] == names
    for name in names:
        page = quick(name, "--help").stdout
        assert examples_in(page)[0][0] == name
        assert [line for line in (overview + page).splitlines() if len(line) > 80] == []


@pytest.mark.usefixtures("adapter")
def test_the_examples_run(quick, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(CNN, "model.onnx")
    shutil.copy(CNN, "faster.onnx")
    Image.new("RGB", (48, 32), "teal").save("photo.jpg")
    write_folder("genai", tmp_path / "language-model")
    for example in examples_in(quick("--help").stdout):
        if example[0] not in TESTED_ELSEWHERE:
            quick(*example, status=STATUSES.get(example[0], 0))
