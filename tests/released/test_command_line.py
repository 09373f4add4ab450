"""The commands keep their flags, JSON fields, passes, CSV columns and exit statuses."""

import csv
import os
from pathlib import Path
from typing import get_args

import pytest
import typer.main

from released.pins import broken_fields, read_pins
from released.private import application
from support.command import NO_DRIVER, on_linux, onnxscope

FLAGS = read_pins("flags")
FIELDS = read_pins("json_fields")
LISTS = read_pins("lists")

# By section of json_fields.toml: the commands that fill it between them, with their exit statuses.
RUNS = {
    "info": {"info conv.onnx": 0, "info unsupported.onnx": 0},
    "run": {"run conv.onnx -o outputs.npz": 0},
    "optimize": {
        "optimize conv.onnx -o out.onnx --passes fold-bn,clean-up --measure --runs 2 --backend numpy": 0,
        "optimize conv.onnx -o out.onnx --no-verify": 0,
        "optimize conv.onnx -o out.onnx --target engine": 0,
        "optimize overflowing.onnx -o out.onnx --passes to-float16": 1,
        "optimize cancelling.onnx -o out.onnx --passes propagate-casts --set propagate-casts.level=2": 1,
    },
    "profile": {
        "profile conv.onnx --backend wgpu --runs 2 --passes fold-bn --sweep batch=1,2": 0,
        "profile conv.onnx --backend numpy --runs 12 --sweep batch=1": 0,
        "profile conv.onnx --backend onnxruntime --runs 2": 0,
    },
    "compare": {
        "compare layers.onnx damaged.onnx --backend wgpu --runs 3 --max-increase size=5% --tolerance 0.001": 1,
        "compare layers.onnx edited.onnx --backend numpy --runs 12 --max-increase memory=900%": None,
        "compare layers.onnx conv.onnx --backend numpy --runs 3": 0,
    },
    "verify": {
        "verify conv.onnx --backend wgpu": 0,
        "verify layers.onnx --backend numpy --passes to-float16 --tolerance 0.000001": 1,
        "verify overflowing.onnx --backend numpy --passes to-float16": 1,
        "verify cancelling.onnx --backend numpy --passes propagate-casts --set propagate-casts.level=2": 1,
    },
    "verify-against": {
        "verify damaged.onnx --against layers.onnx": 1,
        "verify deep.onnx --against deep.onnx --passes to-float16 --tolerance 0.000001": 1,
        "verify overflowing.onnx --against overflowing.onnx --passes to-float16": 1,
    },
    "diff": {"diff layers.onnx edited.onnx": 0},
    "render": {"render conv.onnx -o graph.svg": 0},
    "adapters": {"adapters": 0},
    "passes": {"passes": 0},
}


def results_of(quick, section):
    return [quick.json(*command.split(), status=status) for command, status in RUNS[section].items()]


def parameters_of(command):
    group = typer.main.get_command(application)
    return group.params if command == "onnxscope" else group.commands[command].params


def describe(parameter):
    """Gives a flag or an argument in the terms of flags.toml."""
    is_switch = getattr(parameter, "is_flag", False) or getattr(parameter, "count", False)
    facts = {
        "switch": is_switch,
        "repeatable": parameter.multiple or getattr(parameter, "count", False),
        "required": parameter.required,
        "default": None if parameter.default is False else parameter.default,
    }
    return {name: value for name, value in facts.items() if value is not None and value is not False}


def choices_of(parameter):
    return [str(choice) for choice in get_args(parameter.type_descriptor.annotation)]


@pytest.mark.parametrize("command", FLAGS["commands"])
def test_a_command_keeps_its_flags(command):
    pins = FLAGS["commands"][command]
    pinned = dict(pins.get("flags", {}))
    for group in pins.get("shared", []):
        pinned |= FLAGS["shared"][group]
    options = [each for each in parameters_of(command) if each.param_type_name == "option"]
    by_name = {name: option for option in options for name in (*option.opts, *option.secondary_opts)}
    for names, facts in pinned.items():
        expected = {key: value for key, value in facts.items() if key != "choices"}
        for name in names.split():
            assert name in by_name
            assert describe(by_name[name]) == expected, name
            assert set(choices_of(by_name[name])) >= set(facts.get("choices", [])), name
    newly_required = [each.opts for each in options if each.required and not set(each.opts) & _names_in(pinned)]
    assert newly_required == []


def _names_in(pinned):
    return {name for names in pinned for name in names.split()}


@pytest.mark.parametrize("command", FLAGS["commands"])
def test_a_command_keeps_its_required_arguments(command):
    arguments = [each for each in parameters_of(command) if each.param_type_name == "argument"]
    required = [each.metavar for each in arguments if each.required]
    assert required == FLAGS["commands"][command].get("arguments", [])


@pytest.mark.parametrize("flag", ["-h", "--help"])
def test_help_keeps_both_its_names(quick, flag):
    assert "profile" in quick(flag).stdout
    assert "MODEL" in quick("profile", flag).stdout


@pytest.mark.parametrize("section", RUNS)
def test_json_keeps_its_fields(quick, models, adapter, section):
    assert broken_fields(results_of(quick, section), FIELDS[section]) == []


@pytest.mark.parametrize("backend", LISTS["profile"])
def test_a_profile_keeps_its_named_parts_and_csv_columns(quick, models, adapter, backend):
    result = quick.json("profile", "conv.onnx", "--backend", backend, "--runs", 2, "--csv", "kernels.csv")
    for field, keys in LISTS["profile"][backend].items():
        assert set(result[field]) >= set(keys)
    header = next(csv.reader(Path("kernels.csv").read_text(encoding="utf-8").splitlines()))
    assert header[: len(LISTS["csv_columns"])] == LISTS["csv_columns"]


def test_the_cache_goes_where_its_variable_says(quick, models, adapter):
    quick("profile", "conv.onnx", "--backend", "wgpu", "--runs", 1)
    assert os.listdir(os.environ["ONNXSCOPE_CACHE_DIR"])


def test_passes_keep_their_names_options_and_defaults(quick):
    listed = {each["name"]: each for each in quick.json("passes")["passes"]}
    for name, pinned in LISTS["passes"].items():
        assert listed[name]["kind"] == pinned["kind"], name
        assert listed[name]["default"] == pinned["default"], name
        assert listed[name]["options"].items() >= pinned.get("options", {}).items(), name


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("run layers.onnx --backend numpy", 0),
        ("diff layers.onnx edited.onnx", 0),
        ("run conv.onnx --no-fallback", 1),
        ("verify damaged.onnx --against layers.onnx", 1),
        ("run layers.onnx --no-such-flag", 2),
        ("run absent.onnx", 2),
        ("run unsupported.onnx --backend numpy", 2),
    ],
)
def test_exit_statuses_keep_their_meaning(quick, models, adapter, command, status):
    quick(*command.split(), status=status)


@on_linux
def test_a_lack_of_adapters_exits_with_3(models):
    onnxscope("run", "layers.onnx", "--backend", "wgpu", status=3, **NO_DRIVER)
