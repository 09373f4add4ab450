"""The manual's examples run, and its generated and listed parts are current."""

import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from onnxscope.engine.passes.catalog import PASSES
from onnxscope.resources import SAMPLES

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


@pytest.fixture
def beside_a_model(tmp_path, monkeypatch, adapter):
    shutil.copy(SAMPLES[0].path, tmp_path / "model.onnx")
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("beside_a_model")
def test_the_python_examples_run():
    for code in blocks("python-api.md", "python"):
        exec(code, {})
    assert Path("optimized.onnx").exists()


@pytest.mark.usefixtures("beside_a_model")
@pytest.mark.parametrize("page", ["command-line.md", "profiling.md", "shipping.md"])
def test_the_commands_run(page):
    for line in "".join(blocks(page, "sh")).splitlines():
        command, *arguments = line.split()
        assert subprocess.run([Path(sys.executable).with_name(command), *arguments]).returncode == 0


def test_the_operator_table_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "make_operator_table.py"))
    assert script["page"]() == script["PAGE"].read_text()


def test_every_pass_is_described():
    page = (ROOT / "docs" / "passes.md").read_text()
    assert dict(re.findall(r"^\| `([\w-]+)` \| (standard|engine) ", page, re.M)) == {
        p.name: p.kind for p in PASSES.values()
    }
