"""The passes by name, and the default pipeline."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from onnxscope.engine.passes.clean_up import clean_up
from onnxscope.engine.passes.fold_batch_norm import fold_batch_norm
from onnxscope.engine.passes.fold_constants import fold_constants
from onnxscope.engine.passes.fuse_conv import fuse_conv
from onnxscope.engine.passes.gemm_to_fc import gemm_to_fc
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.steps import PassChoice, PassInfo, PassKind


@dataclass(frozen=True)
class Pass:
    name: str
    kind: PassKind
    run: Callable[..., None]  # takes an Editor, and its options as keywords
    summary: str
    makes_constants: bool = False

    @property
    def info(self) -> PassInfo:
        parameters = inspect.signature(self.run).parameters.values()
        options = {each.name: each.default for each in parameters if each.kind == each.KEYWORD_ONLY}
        return PassInfo(self.name, self.kind, self.summary, options)


# In the default pipeline's order: the standard passes, then the engine's.
_PASSES = (
    Pass("clean-up", "standard", clean_up, "Remove identities, no-ops and nodes that no output needs"),
    Pass(
        "fold-constants",
        "standard",
        fold_constants,
        "Compute nodes that depend only on constants and fixed shapes",
        makes_constants=True,
    ),
    Pass("fold-bn", "standard", fold_batch_norm, "Fold BatchNormalization into Conv, ConvTranspose or Gemm"),
    Pass("fuse-conv", "engine", fuse_conv, "Fuse Conv with its bias, residual Add and activation"),
    Pass("gemm-to-fc", "engine", gemm_to_fc, "Turn Gemm, and MatMul with a bias, into a fully connected node"),
)
PASSES = {each.name: each for each in _PASSES}


def find_pass(name: str) -> Pass:
    if name not in PASSES:
        raise UsageError(f"There is no pass '{name}'. The passes are: {', '.join(PASSES)}.")
    return PASSES[name]


def check_options(choice: PassChoice) -> None:
    known = find_pass(choice.name).info.options
    for key, value in choice.options.items():
        if key not in known:
            raise UsageError(f"The pass {choice.name} has no option '{key}'. It has: {', '.join(known) or 'none'}.")
        if not isinstance(value, int):
            raise UsageError(f"{choice.name}.{key} must be a whole number, not '{value}'.")


def parse_pipeline(text: str, settings: Sequence[str] = ()) -> tuple[PassChoice, ...]:
    """`text` is default, none or a list with commas. Each setting is PASS.KEY=VALUE."""
    names = [name for item in text.split(",") for name in _expand(item.strip())]
    options: dict[str, dict[str, int]] = {find_pass(name).name: {} for name in names}
    for setting in settings:
        target, equals, value = setting.partition("=")
        name, dot, key = target.partition(".")
        if not equals or not dot:
            raise UsageError(f"'{setting}' is not of the form PASS.KEY=VALUE.")
        if find_pass(name).name not in options:
            raise UsageError(f"'{setting}' is for a pass that does not run. Add {name} to --passes.")
        try:
            options[name][key] = int(value)
        except ValueError:
            raise UsageError(f"{target} must be a whole number, not '{value}'.") from None
        check_options(PassChoice(name, options[name]))
    return tuple(PassChoice(name, options[name]) for name in names)


def _expand(item: str) -> Iterable[str]:
    return PASSES if item == "default" else () if item in ("none", "") else (item,)
