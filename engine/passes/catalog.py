"""The passes in their order, and by name. Each declares its own properties in its file."""

from collections.abc import Sequence

from onnxscope.engine.passes.clean_up import clean_up
from onnxscope.engine.passes.convtranspose_to_matmul import convtranspose_to_matmul
from onnxscope.engine.passes.decompose import decompose
from onnxscope.engine.passes.definition import Pass
from onnxscope.engine.passes.edits.catalog import EDITS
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
from onnxscope.engine.passes.narrow_types import narrow_types
from onnxscope.engine.passes.norms import fuse_norms, recognize_norms
from onnxscope.engine.passes.parsing import parse_names, parse_settings
from onnxscope.engine.passes.propagate_casts import propagate_casts
from onnxscope.engine.passes.quantize.dynamic import quantize_dynamic
from onnxscope.engine.passes.quantize.static import quantize_static
from onnxscope.engine.passes.quantize.weights import quantize_weights
from onnxscope.engine.passes.recognize_activations import recognize_activations
from onnxscope.engine.passes.remove_sequences import remove_sequences
from onnxscope.engine.passes.set_opset import set_opset
from onnxscope.engine.passes.to_float16 import to_float16
from onnxscope.engine.passes.to_nhwc import to_nhwc
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.steps import PassChoice

# In the order that suits them best: the standard passes, then the engine's.
_ORDER = (
    freeze_shapes,
    set_opset,
    inline_functions,
    fold_constants,
    fold_shapes,
    remove_sequences,
    clean_up,
    merge_duplicates,
    merge_layout,
    recognize_norms,
    recognize_activations,
    fold_pad,
    fold_batch_norm,
    fold_affine,
    decompose,
    narrow_types,
    quantize_static,
    quantize_dynamic,
    quantize_weights,
    to_float16,
    propagate_casts,
    fuse_norms,
    fuse_attention,
    fuse_conv,
    convtranspose_to_matmul,
    gemm_to_fc,
    fuse_integer_matmul,
    to_nhwc,
    fuse_elementwise,
)
PASSES = {each.name: each for each in _ORDER}


def find_pass(name: str) -> Pass:
    """The pass or the edit of this name."""
    return EDITS.get(name) or _find_in_pipeline(name)


def _find_in_pipeline(name: str) -> Pass:
    if name in EDITS:
        raise UsageError(f"{name} is an edit, not a pass. Use `onnxscope edit`, or a recipe.")
    if name not in PASSES:
        raise UsageError(f"There is no pass '{name}'. The passes are: {', '.join(PASSES)}.")
    return PASSES[name]


def parse_pipeline(text: str, settings: Sequence[str] = ()) -> tuple[PassChoice, ...]:
    """Looks up the passes that `--passes` names, with the options that `--set` gives them."""
    default = [each.name for each in PASSES.values() if each.default]
    return parse_settings(parse_names(text, default), settings, _find_in_pipeline)


def is_lossy(choice: PassChoice) -> bool:
    """Whether the pass changes results by more than rounding, with its options."""
    return find_pass(choice.name).is_lossy(choice.options)
