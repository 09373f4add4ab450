"""The passes by name, and the default pipeline."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from onnxscope.engine.passes.clean_up import clean_up
from onnxscope.engine.passes.convtranspose_to_matmul import convtranspose_to_matmul
from onnxscope.engine.passes.fold_affine import fold_affine
from onnxscope.engine.passes.fold_batch_norm import fold_batch_norm
from onnxscope.engine.passes.fold_constants import fold_constants
from onnxscope.engine.passes.fold_pad import fold_pad
from onnxscope.engine.passes.fold_shapes import fold_shapes
from onnxscope.engine.passes.freeze_shapes import freeze_shapes
from onnxscope.engine.passes.fuse_attention import fuse_attention
from onnxscope.engine.passes.fuse_conv import fuse_conv
from onnxscope.engine.passes.fuse_elementwise import fuse_elementwise
from onnxscope.engine.passes.fuse_integer_matmul import fuse_integer_matmul
from onnxscope.engine.passes.gemm_to_fc import gemm_to_fc
from onnxscope.engine.passes.inline_functions import inline_functions
from onnxscope.engine.passes.merge_duplicates import merge_duplicates
from onnxscope.engine.passes.merge_layout import merge_layout
from onnxscope.engine.passes.norms import fuse_norms, recognize_norms
from onnxscope.engine.passes.propagate_casts import propagate_casts
from onnxscope.engine.passes.recognize_activations import recognize_activations
from onnxscope.engine.passes.remove_sequences import remove_sequences
from onnxscope.engine.passes.set_opset import set_opset
from onnxscope.engine.passes.to_float16 import to_float16
from onnxscope.engine.passes.to_nhwc import to_nhwc
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.steps import OptionValue, PassChoice, PassInfo, PassKind
from onnxscope.engine.text.wording import join_names


@dataclass(frozen=True)
class Pass:
    name: str
    kind: PassKind
    run: Callable[..., None]  # takes an Editor, and its options as keywords
    summary: str
    default: bool = True
    reveals_shapes: bool = False  # whether inference can learn more after it

    @property
    def info(self) -> PassInfo:
        parameters = inspect.signature(self.run).parameters.values()
        options = {each.name: each.default for each in parameters if each.kind == each.KEYWORD_ONLY}
        return PassInfo(self.name, self.kind, self.summary, options, self.default)


# In the order that suits them best: the standard passes, then the engine's.
_PASSES = (
    Pass(
        "freeze-shapes",
        "standard",
        freeze_shapes,
        "Fix dynamic dimensions at their current sizes",
        default=False,
        reveals_shapes=True,
    ),
    Pass("set-opset", "standard", set_opset, "Convert to another opset", default=False, reveals_shapes=True),
    Pass(
        "inline-functions",
        "standard",
        inline_functions,
        "Replace calls of local functions with their bodies",
        reveals_shapes=True,
    ),
    Pass(
        "fold-constants",
        "standard",
        fold_constants,
        "Compute constant nodes, and take constant branches",
        reveals_shapes=True,
    ),
    Pass(
        "fold-shapes",
        "standard",
        fold_shapes,
        "Remove shape arithmetic, keeping dimensions dynamic",
        reveals_shapes=True,
    ),
    Pass("remove-sequences", "standard", remove_sequences, "Replace sequences with their items", reveals_shapes=True),
    Pass("clean-up", "standard", clean_up, "Remove identities, no-ops and nodes that no output needs"),
    Pass("merge-duplicates", "standard", merge_duplicates, "Keep one of equal weights and of equal nodes"),
    Pass("merge-layout", "standard", merge_layout, "Merge runs of Transpose, Reshape and Slice"),
    Pass("recognize-norms", "standard", recognize_norms, "Write spelled-out layer and RMS normalization as one node"),
    Pass(
        "recognize-activations",
        "standard",
        recognize_activations,
        "Write spelled-out GELU, SiLU and HardSwish as one node",
    ),
    Pass("fold-pad", "standard", fold_pad, "Fold zero padding into Conv and ConvTranspose"),
    Pass("fold-bn", "standard", fold_batch_norm, "Fold BatchNormalization into Conv, ConvTranspose or Gemm"),
    Pass("fold-affine", "standard", fold_affine, "Fold constant scales and biases into Conv, ConvTranspose or Gemm"),
    Pass("to-float16", "standard", to_float16, "Convert to float16, which loses precision", default=False),
    Pass("propagate-casts", "standard", propagate_casts, "Remove and move casts between float16 and float32"),
    Pass("fuse-norms", "engine", fuse_norms, "Fuse spelled-out layer and RMS normalization at any opset"),
    Pass("fuse-attention", "engine", fuse_attention, "Fuse spelled-out attention with the transposes around it"),
    Pass("fuse-conv", "engine", fuse_conv, "Fuse Conv with its bias, residual Add and activation"),
    Pass("convtranspose-to-matmul", "engine", convtranspose_to_matmul, "Compute ConvTranspose as a matrix product"),
    Pass("gemm-to-fc", "engine", gemm_to_fc, "Turn Gemm, and MatMul with a bias, into a fully connected node"),
    Pass(
        "fuse-integer-matmul", "engine", fuse_integer_matmul, "Fuse MatMulInteger with its scaling, bias and activation"
    ),
    Pass(
        "to-nhwc", "engine", to_nhwc, "Move convolutions and the regions between them to channels-last", default=False
    ),
    Pass("fuse-elementwise", "engine", fuse_elementwise, "Fuse chains of element-wise nodes into one kernel each"),
)
PASSES = {each.name: each for each in _PASSES}


def find_pass(name: str) -> Pass:
    if name not in PASSES:
        raise UsageError(f"There is no pass '{name}'. The passes are: {', '.join(PASSES)}.")
    return PASSES[name]


def is_lossy(choice: PassChoice) -> bool:
    if choice.name != "propagate-casts":
        return choice.name == "to-float16"
    return choice.options.get("level") == 2 or (choice.options.get("level") == 0 and bool(choice.options.get("allow")))


def checked_options(choice: PassChoice) -> dict[str, OptionValue]:
    """The options in their defaults' types; text may stand for a number."""
    known, options = find_pass(choice.name).info.options, {}
    for key, value in choice.options.items():
        if key not in known:
            raise UsageError(f"The pass {choice.name} has no option '{key}'. It has: {', '.join(known) or 'none'}.")
        try:
            options[key] = type(known[key])(value if isinstance(value, int | str) else join_names(value))
        except (TypeError, ValueError):
            raise UsageError(f"{choice.name}.{key} takes values like {known[key]!r}, not {value!r}.") from None
    return options


def parse_pipeline(text: str, settings: Sequence[str] = ()) -> tuple[PassChoice, ...]:
    """`text` lists passes with commas, where "default" and "none" may stand too. Each setting is PASS.KEY=VALUE."""
    names = [name for item in text.split(",") for name in _expand(item.strip())]
    options: dict[str, dict[str, OptionValue]] = {find_pass(name).name: {} for name in names}
    for setting in settings:
        target, equals, value = setting.partition("=")
        name, dot, key = target.partition(".")
        if not equals or not dot:
            raise UsageError(f"'{setting}' is not of the form PASS.KEY=VALUE.")
        if find_pass(name).name not in options:
            raise UsageError(f"'{setting}' is for a pass that does not run. Add {name} to --passes.")
        options[name] |= checked_options(PassChoice(name, {key: value}))
    return tuple(PassChoice(name, options[name]) for name in names)


def _expand(item: str) -> Iterable[str]:
    if item == "default":
        return [each.name for each in PASSES.values() if each.default]
    return () if item in ("none", "") else (item,)
