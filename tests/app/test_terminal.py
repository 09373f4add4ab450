"""On a terminal, output fits 80 columns and leads with the answer. In a pipe, each message stays one line."""

import logging
import re
from unittest import mock

import pytest

from onnxscope.app.commands.terminal import say, say_unwrapped, show_facts, show_table, warn, working
from onnxscope.app.worker.context import LogLine
from support.command import CNN
from support.models import make_model, noise, save_model

SENTENCE = "The model at /models/a-long-name/model.onnx needs --keep-initializer-inputs. " * 3


@pytest.fixture
def terminal(monkeypatch):
    for name, value in {"TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "0", "COLUMNS": "80", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)


def lines_of(text):
    return [line.rstrip() for line in re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", text).splitlines()]


def test_messages_wrap_between_words(terminal, capsys):
    say(SENTENCE)
    warn(SENTENCE, "note")
    printed = capsys.readouterr()
    for text, expected in ((printed.out, SENTENCE), (printed.err, f"note: {SENTENCE}")):
        lines = lines_of(text)
        assert max(map(len, lines)) <= 80
        assert " ".join(lines).split() == expected.split()


def test_a_warning_does_not_continue_the_spinners_line(terminal, monkeypatch, capsys, qtbot):
    monkeypatch.setenv("TTY_INTERACTIVE", "1")
    drawn = []

    def is_spinner_drawn():
        drawn.append(capsys.readouterr().err)
        return "Starting" in drawn[-1]

    with mock.patch("onnxscope.app.commands.terminal.Worker") as worker, working():
        listen = worker.call_args.args[0]
        qtbot.waitUntil(is_spinner_drawn, timeout=30_000)
        listen(LogLine(level=logging.WARNING, text="Too few samples."))
    assert "warning: Too few samples." in lines_of("".join(drawn) + capsys.readouterr().err)


def test_what_is_piped_or_meant_to_be_copied_stays_one_line(capsys, request):
    say(SENTENCE)
    request.getfixturevalue("terminal")
    say_unwrapped(SENTENCE)
    assert lines_of(capsys.readouterr().out) == [SENTENCE.strip()] * 2


def test_a_piped_table_keeps_long_names_whole_and_pads_no_row_at_its_end(capsys):
    name = "encoder/layer/" * 30
    show_table(("Share", "Node"), [("1%", name), ("99%", "short")], numbers=[0], optional=[0])
    show_facts([("Input", name), ("Nodes", "2")])
    lines = capsys.readouterr().out.splitlines()
    assert lines[-4:] == [f"   1%   {name}", "  99%   short", f"Input  {name}", "Nodes  2"]


def test_a_narrow_table_names_the_columns_that_it_leaves_out(terminal, capsys):
    row = ("encoder/layer/norm", "BatchNormalization on the CPU", "1" * 20, "2" * 10, "3" * 20)
    show_table(("Node", "Kernel", "Time", "Share", "Rate"), [row], numbers=[2, 3, 4], optional=[4, 3])
    lines = lines_of(capsys.readouterr().out)
    assert max(map(len, lines)) <= 80
    assert set(" ".join(row[:4]).split()) <= set(" ".join(lines).split())
    assert lines[-1] == "A wider terminal also shows: Rate."


@pytest.mark.parametrize(
    ("command", "answer"),
    [
        ("profile MODEL --backend=numpy --runs=1", "Latency "),
        ("optimize MODEL -o new.onnx --passes=fold-bn --measure --backend=numpy --runs=1", "Wrote new.onnx"),
        ("edit MODEL -o new.onnx --rename image=pixels", "Wrote new.onnx"),
        ("compare MODEL MODEL --backend=numpy --runs=1 --tolerance=0", "passed: "),
        ("verify MODEL --against MODEL", "passed: "),
        ("diff MODEL MODEL", "0 nodes removed"),
    ],
)
def test_a_command_leads_with_its_answer(quick, terminal, tmp_path, monkeypatch, command, answer):
    monkeypatch.chdir(tmp_path)
    printed = quick(*(CNN if word == "MODEL" else word for word in command.split()))
    lines = lines_of(printed.stdout)
    assert lines[0].startswith(answer)
    assert [line for line in lines + lines_of(printed.stderr) if len(line) > 80] == []


def test_the_operators_that_info_lists_add_up_to_its_nodes(quick, tmp_path):
    model = make_model("two = Constant<value_float=2.0>()  y = Mul(x, two)", {"x": noise(4)})
    printed = quick("info", save_model(tmp_path, model)).stdout
    assert "Mul" in printed
    assert "Constant" not in printed
