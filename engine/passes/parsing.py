"""Reads a pipeline from the text of `--passes` and `--set`."""

from collections.abc import Callable, Sequence

from onnxscope.engine.passes.definition import Pass
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.steps import OptionValue, PassChoice


def parse_names(text: str, default: Sequence[str]) -> list[str]:
    """Returns the names in a list with commas, where "default" stands for those given here and "none" for nothing."""
    names: list[str] = []
    for item in map(str.strip, text.split(",")):
        if item == "default":
            names += default
        elif item not in ("none", ""):
            names.append(item)
    return names


def parse_settings(
    names: Sequence[str], settings: Sequence[str], find_pass: Callable[[str], Pass]
) -> tuple[PassChoice, ...]:
    """Returns the named passes with their options. Each setting is PASS.KEY=VALUE."""
    options: dict[str, dict[str, OptionValue]] = {find_pass(name).name: {} for name in names}
    for setting in settings:
        target, equals, value = setting.partition("=")
        name, dot, key = target.partition(".")
        if not equals or not dot:
            raise UsageError(f"'{setting}' is not of the form PASS.KEY=VALUE.")
        chosen = find_pass(name)
        if name not in options:
            raise UsageError(f"'{setting}' is for a pass that does not run. Add {name} to --passes.")
        options[name] |= chosen.parse_options({key: value})
    return tuple(PassChoice(name, options[name]) for name in names)
