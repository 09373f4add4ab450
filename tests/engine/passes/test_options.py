"""What a pass declares about itself, and how its options are read."""

from typing import Annotated, Literal

import numpy as np
import pytest

from onnxscope.engine import Document, UsageError
from onnxscope.engine.passes.catalog import PASSES, is_lossy, parse_pipeline
from onnxscope.engine.passes.definition import Option, graph_pass
from onnxscope.engine.profile.reports.capture import read_capture
from onnxscope.engine.records.steps import PassChoice, PassOption
from support.models import make_model, noise, save_model


@graph_pass("sample", "standard", "Has an option of each type")
def sample(
    editor,
    *,
    exact: Annotated[bool, Option("A switch.")] = True,
    count: Annotated[int, Option(minimum=1, maximum=9)] = 2,
    ratio: Annotated[float, Option(minimum=0)] = 0.5,
    mode: Literal["fast", "small"] = "fast",
    level: Literal[0, 1] = 1,
    names: tuple[str, ...] = ("a", "b,c"),
):
    raise NotImplementedError


def test_the_signature_describes_the_options():
    assert sample.info.typed_options == (
        PassOption("exact", "boolean", True, "A switch."),
        PassOption("count", "integer", 2, minimum=1, maximum=9),
        PassOption("ratio", "float", 0.5, minimum=0),
        PassOption("mode", "choice", "fast", choices=("fast", "small")),
        PassOption("level", "choice", 1, choices=(0, 1)),
        PassOption("names", "names", ("a", "b,c")),
    )


def test_listed_defaults_are_numbers_and_text_that_read_back():
    listed = sample.info.options
    assert [type(value) for value in listed.values()] == [int, int, float, str, int, str]
    assert sample.parse_options(listed) == {name: option.default for name, option in sample.options.items()}


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("exact", False, False),
        ("exact", 1, True),
        ("exact", "0", False),
        ("exact", "False", False),
        ("count", "7", 7),
        ("count", np.int64(7), 7),
        ("ratio", "1e-7", 1e-7),
        ("ratio", 2, 2.0),
        ("mode", "small", "small"),
        ("level", "0", 0),
        ("names", "", ()),
        ("names", "a,b\\,c", ("a", "b,c")),
        ("names", ["a", "b,c"], ("a", "b,c")),
        ("names", 12, ("12",)),
    ],
)
def test_values_are_read_typed_or_as_text(name, given, expected):
    value = sample.parse_options({name: given})[name]
    assert value == expected
    assert type(value) is type(expected)


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("exact", 2, "sample.exact takes true or false, not 2"),
        ("count", "many", "a whole number from 1 to 9, not 'many'"),
        ("count", 2.5, "a whole number"),
        ("count", 0, "from 1 to 9"),
        ("count", 10, "from 1 to 9"),
        ("ratio", "nan", "a number of at least 0"),
        ("ratio", None, "a number"),
        ("mode", "quick", "one of fast, small, not 'quick'"),
        ("level", 2, "one of 0, 1"),
        ("names", [1], "names"),
        ("names", None, "names"),
        ("colour", 1, "no option 'colour'. It has: exact, count"),
    ],
)
def test_a_wrong_value_is_refused_with_the_right_ones(name, given, message):
    with pytest.raises(UsageError, match=message):
        sample.parse_options({name: given})


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("propagate-casts.strategy=flood", "one of none, insert-and-reduce, flood-fill"),
        ("propagate-casts.level=3", "one of 0, 1, 2"),
        ("propagate-casts.allow=Relu,Tanhh", "Tanhh"),
        ("set-opset.version=999", "a whole number from"),
        ("to-float16.keep=Relu", "does not run"),
        ("set-opset=21", "PASS.KEY=VALUE"),
    ],
)
def test_a_wrong_setting_is_refused_without_a_model(setting, message):
    with pytest.raises(UsageError, match=message):
        parse_pipeline("default,set-opset", [setting])


@pytest.mark.parametrize("name", PASSES)
def test_every_option_has_help_and_a_valid_default(name):
    for option in PASSES[name].options.values():
        assert option.help
        assert PASSES[name].parse_options({option.name: option.default}) == {option.name: option.default}


def test_the_default_pipeline_neither_loses_precision_nor_freezes_shapes():
    default = parse_pipeline("default")
    assert not any(map(is_lossy, default))
    assert not any(PASSES[choice.name].freezes_shapes for choice in default)
    assert PASSES["freeze-shapes"].freezes_shapes


@pytest.mark.parametrize(
    ("name", "options", "lossy"),
    [
        ("to-float16", {}, True),
        ("propagate-casts", {"level": "2"}, True),
        ("propagate-casts", {"level": 0, "allow": "Add"}, True),
        ("propagate-casts", {"level": 0}, False),
        ("propagate-casts", {"allow": "Add"}, False),
    ],
)
def test_loss_of_precision_may_depend_on_options(name, options, lossy):
    assert is_lossy(PassChoice(name, options)) is lossy


def test_a_capture_holds_names_as_the_text_that_set_takes(tmp_path):
    document = Document(save_model(tmp_path, make_model("r = Relu(x) y = Tanh(r)", {"x": noise(3)})))
    document.apply("to-float16", keep=["Relu", "y"])
    document.capture(tmp_path / "steps.oxs")
    assert read_capture(tmp_path / "steps.oxs").steps[1].options == {"keep": "Relu,y"}
