"""How a pass declares itself: `@graph_pass` gives its properties, and its signature gives its options."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, get_args, get_origin

from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.steps import EditEffect, OptionType, OptionValue, PassInfo, PassKind, PassOption
from onnxscope.engine.text.pass_options import flat_value, parse_option

PassFunction = Callable[..., None]  # takes an Editor, and its options as keywords
LossRule = Callable[[Mapping[str, OptionValue]], bool]  # gets every option, set or not
CalibrationNeed = Literal["required", "optional"]

_OPTION_TYPES: dict[object, OptionType] = {
    bool: "boolean",
    int: "integer",
    float: "float",
    str: "text",
    tuple[str, ...]: "names",
    tuple[float, ...]: "numbers",
}


@dataclass(frozen=True)
class Option:
    """What an option's type does not say, as in `version: Annotated[int, Option("The opset.", minimum=7)] = 21`.

    The type is `bool`, `int`, `float`, `str`, a `Literal` of choices, `tuple[str, ...]` or `tuple[float, ...]`.
    """

    help: str = ""
    minimum: float | None = None
    maximum: float | None = None
    names_nodes: bool = False  # whether its value holds only for one model
    check: Callable[[Any], None] | None = None  # raises UsageError for a wrong value of the right type


@dataclass(frozen=True)
class Pass:
    """A graph transformation with its properties. `graph_pass` explains them."""

    name: str
    kind: PassKind
    run: PassFunction
    summary: str
    default: bool = True
    reveals_shapes: bool = False
    freezes_shapes: bool = False
    removes_kernels: bool = False
    lossy: bool | LossRule = False
    replaces_kernels: bool = False
    effect: EditEffect | None = None  # of an edit, which `graph_edit` declares
    calibration: CalibrationNeed | None = None

    @cached_property
    def options(self) -> dict[str, PassOption]:
        return {name: _describe(parameter) for name, parameter in self._parameters.items()}

    @property
    def info(self) -> PassInfo:
        return PassInfo(
            name=self.name,
            kind=self.kind,
            summary=self.summary,
            options={name: flat_value(option.default) for name, option in self.options.items()},
            default=self.default,
            typed_options=tuple(self.options.values()),
            lossy=self.is_lossy({}),
            freezes_shapes=self.freezes_shapes,
            effect=self.effect,
            calibrates=self.calibration == "required",
        )

    def parse_options(self, given: Mapping[str, object]) -> dict[str, OptionValue]:
        """Returns the given options as typed values. A wrong name or value raises UsageError."""
        values = {}
        title = f"The {'edit' if self.effect else 'pass'} {self.name}"
        for name, value in given.items():
            if name not in self.options:
                known = ", ".join(self.options) or "none"
                raise UsageError(f"{title} has no option '{name}'. It has: {known}.")
            values[name] = parse_option(self.name, self.options[name], value)
            _, details = _split_annotation(self._parameters[name])
            if details.check is not None:
                details.check(values[name])
        if missing := [name for name, option in self.options.items() if option.required and name not in values]:
            raise UsageError(f"{title} needs a value for: {', '.join(missing)}.")
        return values

    def is_lossy(self, given: Mapping[str, object]) -> bool:
        """Whether the pass changes results by more than rounding, with these options."""
        if isinstance(self.lossy, bool):
            return self.lossy
        defaults = {name: option.default for name, option in self.options.items()}
        return self.lossy(defaults | self.parse_options(given))

    @cached_property
    def _parameters(self) -> dict[str, inspect.Parameter]:
        parameters = inspect.signature(self.run).parameters.values()
        return {each.name: each for each in parameters if each.kind == each.KEYWORD_ONLY}


def graph_pass(
    name: str,
    kind: PassKind,
    summary: str,
    *,
    default: bool = True,
    reveals_shapes: bool = False,
    freezes_shapes: bool = False,
    removes_kernels: bool = False,
    replaces_kernels: bool = False,
    lossy: bool | LossRule = False,
    calibration: CalibrationNeed | None = None,
) -> Callable[[PassFunction], Pass]:
    """Makes a Pass of a function that takes an Editor, and its options as keywords with defaults.

    kind: "standard" if it leaves standard ONNX, and "engine" if it makes the engine's fused nodes.
    default: the default pipeline has it. Otherwise it is opt-in.
    reveals_shapes: shape inference can learn more after it, and so runs again.
    freezes_shapes: it gets the inputs' current shapes, and its step holds only for those.
    removes_kernels: a profile's findings try it, to say how much time it would affect.
    replaces_kernels: the nodes that it adds run another algorithm on the GPU. Findings try it too, and count all
        the time of the nodes that it replaces.
    lossy: it changes results by more than rounding. A function decides that from the options.
    calibration: it gets statistics of samples as `editor.calibration`: always, or only if its choice has a budget.
    """

    def declare(run: PassFunction) -> Pass:
        return Pass(
            name,
            kind,
            run,
            summary,
            default,
            reveals_shapes,
            freezes_shapes,
            removes_kernels,
            lossy,
            replaces_kernels,
            calibration=calibration,
        )

    return declare


def _split_annotation(parameter: inspect.Parameter) -> tuple[object, Option]:
    if get_origin(parameter.annotation) is Annotated:
        value_type, details = get_args(parameter.annotation)
        return value_type, details
    return parameter.annotation, Option()


def _describe(parameter: inspect.Parameter) -> PassOption:
    value_type, details = _split_annotation(parameter)
    if get_origin(value_type) is Literal:
        return PassOption(parameter.name, "choice", parameter.default, details.help, choices=get_args(value_type))
    if value_type not in _OPTION_TYPES:
        raise TypeError(f"The option '{parameter.name}' has the type {value_type}, which no front can present.")
    required = parameter.default is parameter.empty
    return PassOption(
        parameter.name,
        _OPTION_TYPES[value_type],
        "" if required else parameter.default,
        details.help,
        minimum=details.minimum,
        maximum=details.maximum,
        names_nodes=details.names_nodes,
        required=required,
    )
