"""Conversion to float16 or mixed precision. Inputs, outputs and the kept nodes stay float32."""

from dataclasses import replace
from typing import Annotated

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.identity import origins_of, set_origins
from onnxscope.engine.graph.values import Array, constant_of, is_op, is_used, name_of, to_array
from onnxscope.engine.ops.operators import Trait, names_with, operator_of
from onnxscope.engine.passes.converted_values import ConvertedValues
from onnxscope.engine.passes.definition import Option, graph_pass
from onnxscope.engine.passes.editor import Editor, Patch
from onnxscope.engine.passes.exact_values import exact_nodes
from onnxscope.engine.passes.float16 import add_down_cast, add_half_weight, add_up_cast, data_slots, overflows, rounded
from onnxscope.engine.passes.keep_lists import kept_nodes
from onnxscope.engine.passes.matching import Decline, input_of, operand
from onnxscope.engine.passes.norm_regions import layer_norm_sources, norm_nodes
from onnxscope.engine.records.operators import Kind

# The operators that a mask passes through, and those where it ends, with the input that takes it.
_MASK_CARRIERS = names_with(Trait.COPIES_VALUES) | {
    "Add", "Cast", "ConstantOfShape", "Elementwise", "Max", "Min", "Mul", "Pad", "ScatterND", "Sub",
}  # fmt: skip
_MASK_ENDS = {"Softmax": 0, "LogSoftmax": 0, "Attention": 3}
_IN_A_NORM = "it is part of a decomposed normalization, which would overflow in float16 and could not be fused"
_BEFORE_A_NORM = "it is the addition before a decomposed normalization, which runtimes fuse with it"
# A larger weight that must also stay float32 is cast when the model runs, so that the file does not hold it twice.
_MAX_DUPLICATED_BYTES = 64 * 1024
_LOWEST = float(np.finfo(np.float16).min)


@graph_pass(
    "to-float16", "standard", "Convert to float16 or mixed precision, which loses precision", default=False, lossy=True
)
def to_float16(
    editor: Editor,
    *,
    keep: Annotated[tuple[str, ...], Option("Operators and nodes that stay float32.", names_nodes=True)] = (),
) -> None:
    """f(x, W) → Cast32(f(Cast16(x), W in float16)). The casts between two converted nodes cancel."""
    norms = norm_nodes(editor)
    norm_sources = layer_norm_sources(norms)
    reasons_to_stay = exact_nodes(editor)
    reasons_to_stay |= dict.fromkeys(norms, _IN_A_NORM)
    reasons_to_stay |= {node: _BEFORE_A_NORM for node in norm_sources if is_op(node, "Add")}
    reasons_to_stay |= dict.fromkeys(
        kept_nodes(editor, keep, "to-float16.keep"), "it is on the list to keep in float32"
    )
    masks = _mask_values(editor)
    names_before = set(map(name_of, editor.nodes()))

    def stays_float32(node: ir.Node) -> bool:
        return node in reasons_to_stay or not _may_convert(node) or not _takes_float16(editor, node)

    def to_half(patch: Patch, value: ir.Value) -> ir.Value:
        if (constant := constant_of(value)) is not None:
            if constant.nbytes > _MAX_DUPLICATED_BYTES and any(map(stays_float32, value.consumers())):
                return add_down_cast(editor, patch, value)
            return add_half_weight(patch, value, constant)
        if name_of(value) in masks:
            value = _clipped(editor, patch, value)
        return add_down_cast(editor, patch, value)

    def to_full(patch: Patch, half: ir.Value) -> ir.Value:
        full = add_up_cast(patch, half)
        # ONNX Runtime takes a Cast right before a layer normalization into its fusion, and then either gives up
        # or makes a node that it cannot load. A Sum of one term is the only copy that it leaves between the two.
        if patch.anchor in norm_sources:
            return patch.add("Sum", patch.describe(full, "float32", editor.shape(half)))
        return full

    converted = ConvertedValues(to_half, to_full)
    for node in editor.nodes():
        if _may_convert(node) and any(editor.dtype(value) == "float32" for value in node.inputs):
            with editor.attempt(node):
                if node in reasons_to_stay:
                    raise Decline(reasons_to_stay[node])
                _convert(editor, node, converted)
    _forget_passing_casts(editor, names_before)
    if editor.rewrites:
        editor.notes.append("float16 loses precision. Verify with real inputs.")


def _forget_passing_casts(editor: Editor, names_before: set[str]) -> None:
    """Takes the casts out of the log that one rewrite added and the next removed, and so are in neither graph."""
    real = names_before.union(map(name_of, editor.nodes()))
    editor.rewrites[:] = [
        replace(
            rewrite,
            removed=tuple(name for name in rewrite.removed if name in real),
            added=tuple(name for name in rewrite.added if name in real),
            changed=tuple(name for name in rewrite.changed if name in real),
        )
        for rewrite in editor.rewrites
    ]


def _may_convert(node: ir.Node) -> bool:
    """Whether float16 is safe for the node, and could speed it up."""
    operator = operator_of(node)
    return not operator.has(Trait.UNSAFE_IN_FLOAT16) and operator.kind not in (Kind.CAST, Kind.SHAPE)


def _takes_float16(editor: Editor, node: ir.Node) -> bool:
    try:
        data_slots(editor, node)
    except Decline:
        return False
    return True


def _mask_values(editor: Editor) -> set[str]:
    """Returns the names of the values on the way from a constant that is too negative for float16 to a softmax."""
    carriers = [node for node in editor.nodes() if node.op_type in _MASK_CARRIERS]

    # Forward: the values that may hold such a constant.
    holding: set[str] = set()
    for node in carriers:
        inherits = any(name_of(value) in holding for value in node.inputs if value)
        if inherits or any(map(_is_too_negative, _constants_of(node))):
            holding.update(map(name_of, node.outputs))

    # Backward: those of them that reach a softmax.
    ends = {name_of(input_of(node, _MASK_ENDS[node.op_type])) for node in editor.nodes(*_MASK_ENDS)}
    masks = holding & ends
    for node in reversed(carriers):
        if any(name_of(value) in masks for value in node.outputs):
            masks |= holding.intersection(map(name_of, node.inputs))
    return masks


def _constants_of(node: ir.Node) -> list[Array]:
    """Returns the node's constant inputs, and the fill of a ConstantOfShape."""
    constants = [constant for constant in map(constant_of, node.inputs) if constant is not None]
    fill = node.attributes.get_tensor("value") if is_op(node, "ConstantOfShape") else None
    if fill is not None:
        constants.append(to_array(fill))
    return constants


def _is_too_negative(constant: Array) -> bool:
    return constant.dtype == np.float32 and -np.inf < constant.min(initial=0) < _LOWEST


def _clipped(editor: Editor, patch: Patch, mask: ir.Value) -> ir.Value:
    """Adds max(mask, −65,504). A plain cast would give minus infinity, and so NaN for a fully masked row."""
    if editor.opset < 11:
        clipped = patch.add("Clip", mask, min=_LOWEST)
    else:
        clipped = patch.add("Clip", mask, np.array(_LOWEST, np.float32))
    return patch.describe(clipped, "float32", editor.shape(mask))


def _convert(editor: Editor, node: ir.Node, converted: ConvertedValues) -> None:
    slots = data_slots(editor, node)
    for at in slots.inputs:
        _check_range(operand(node, at))

    patch = editor.patch(node)
    inputs = list(node.inputs)
    for at in slots.inputs:
        inputs[at] = converted.of(patch, operand(node, at))
    moved = patch.node(node.op_type, inputs, node.attributes, outputs=len(node.outputs), like=node)
    results = {}
    for at, (old, new) in enumerate(zip(node.outputs, moved.outputs, strict=True)):
        if not old.name:  # An optional output that is left out.
            new.name = ""
        elif is_used(old) and at in slots.outputs:
            patch.describe(new, "float16", editor.shape(old))
            results[old] = converted.back(patch, new)
        elif is_used(old):
            results[old] = new
    patch.commit(results, "its operator takes float16")

    # The casts that this has cancelled did none of their nodes' work, so their origins are not to be inherited.
    for value in results.values():
        if (producer := value.producer()) is not None:
            set_origins(producer, origins_of(node))


def _check_range(value: ir.Value) -> None:
    """Declines a constant that would overflow in float16, or would round to nothing but zeros."""
    if (constant := constant_of(value)) is None:
        return
    if overflows(constant) or (constant.any() and not rounded(constant).any()):
        raise Decline(f"its constant '{value.name}' is outside float16's range")
