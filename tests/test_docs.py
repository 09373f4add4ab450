"""The manual's examples run, and its generated and listed parts are current."""

import inspect
import re
import runpy
import shutil
from pathlib import Path

import pytest
from PIL import Image
from typer.main import get_command

from onnxscope import engine
from onnxscope.app.commands.application import COMMANDS, application_with
from onnxscope.engine.limits import LIMITS, MEMORY
from onnxscope.engine.passes.catalog import PASSES
from onnxscope.engine.passes.edits.catalog import EDITS
from onnxscope.resources import SAMPLES
from support.models import noise, save_model
from support.providers import ISLAND
from support.quantizing import write_samples

ROOT = Path(__file__).parent.parent
PAGES = sorted(page.name for page in (ROOT / "docs").glob("*.md"))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.S)


def command_named(name):
    return get_command(application_with([name])).commands[name]


@pytest.fixture
def beside_a_model(tmp_path, monkeypatch, adapter, language_folders):
    shutil.copytree(language_folders["genai"], tmp_path / "llm")
    shutil.copy(SAMPLES[0].path, tmp_path / "model.onnx")
    Image.new("RGB", (48, 32), "teal").save(tmp_path / "photo.jpg")
    write_samples(tmp_path / "samples", {"image": noise(1, 3, 64, 64)}, count=8)
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("beside_a_model")
def test_the_python_examples_run():
    for page in PAGES:
        for code in blocks(page, "python"):
            exec(code, {})
    assert Path("optimized.onnx").exists()


@pytest.mark.usefixtures("beside_a_model")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh")])
def test_the_commands_run(quick, page, request):
    if page == "browser.md":
        Path("node_modules").mkdir()
        Path("node_modules", "onnxruntime-web").symlink_to(request.getfixturevalue("ort_web"))
        # A software adapter takes seconds for each run of the sample.
        save_model(Path(), ISLAND)
    for line in "".join(blocks(page, "sh")).splitlines():
        command, *arguments = line.split()
        assert command == "onnxscope"
        quick(*arguments)


def test_the_commands_that_are_only_shown_parse():
    pages = [(ROOT / "docs" / page).read_text("utf-8") for page in PAGES]
    shown = "".join(re.findall(r"```(?:text|yaml)\n(.*?)```", "".join(pages), re.S))
    # In YAML, a command goes on in lines that start with a flag.
    lines = re.findall(r"^ *onnxscope (.*(?:\n +--.*)*)", shown, re.M)
    assert lines
    for line in lines:
        name, *arguments = line.split()
        command_named(name).make_context(name, arguments)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_flag_is_described(name):
    pages = ["command-line.md", "editing.md"] if name == "edit" else ["command-line.md"]
    text = "".join((ROOT / "docs" / page).read_text("utf-8") for page in pages)
    assert f"| `{name}" in text
    flags = {flag for option in command_named(name).params for flag in option.opts if flag.startswith("--")}
    assert flags <= set(re.findall(r"`(--[\w-]+)", text))


def test_the_python_api_is_described_with_its_parameters():
    page = (ROOT / "docs" / "python-api.md").read_text("utf-8")
    public = {name: getattr(engine, name) for name in engine.__all__}
    public |= {name: member for name, member in vars(engine.Document).items() if not name.startswith("_")}
    for name, member in public.items():
        is_error = inspect.isclass(member) and issubclass(member, Exception)
        if is_error or isinstance(member, property):
            assert f"`{name}`" in page
            continue
        [described] = re.findall(rf"(?:^|\| |`, )`{name}\((.*?)\)`", page, re.M)
        parameters = [each for each in inspect.signature(member).parameters if each != "self"]
        assert re.findall(r"\w+", described) == parameters


def test_the_operator_table_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "make_operator_table.py"))
    assert script["page"]() == script["PAGE"].read_text("utf-8")


def test_every_pass_is_described():
    page = (ROOT / "docs" / "passes.md").read_text("utf-8")
    assert dict(re.findall(r"^\| `([\w-]+)` \| (standard|engine) ", page, re.M)) == {
        p.name: p.kind for p in PASSES.values()
    }


def test_every_edit_is_described_with_its_options():
    page = (ROOT / "docs" / "editing.md").read_text("utf-8")
    described = dict(re.findall(r"^\| `([\w-]+)\((.*?)\)` \|", page, re.M))
    assert described == {name: ", ".join(edit.options) for name, edit in EDITS.items()}


def test_every_limit_is_stated():
    page = (ROOT / "docs" / "formats.md").read_text("utf-8")
    stated = dict(re.findall(r"^\| `(ONNXSCOPE_\w+)` \| (.*?) \|", page, re.M))
    assert stated.keys() == {limit.variable for limit in LIMITS}
    assert all(stated[limit.variable] == f"{limit.default():,}" for limit in LIMITS if limit is not MEMORY)


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}" for name in PAGES)])
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"]\(([\w./-]*)#?([\w-]*)\)", (ROOT / page).read_text("utf-8")):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
