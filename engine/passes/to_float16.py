"""Converts nodes and their weights to float16. Inputs, outputs and the kept nodes stay float32."""

from typing import Annotated

import numpy as np
import onnx
import onnx_ir as ir

from onnxscope.engine.graph.identity import origins_of
from onnxscope.engine.graph.value_types import element_type
from onnxscope.engine.graph.values import Array, constant_of, is_op, is_used, name_of, subgraphs_of, to_array
from onnxscope.engine.ops.operators import Trait, kind_of, names_with, operator_of
from onnxscope.engine.passes.converted_values import ConvertedValues
from onnxscope.engine.passes.definition import Option, graph_pass
from onnxscope.engine.passes.editor import Editor, Patch
from onnxscope.engine.passes.matching import Decline, input_of
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.operators import Kind

# The operators that a mask passes through, and those where it ends, with the input that takes it.
_MASK_CARRIERS = names_with(Trait.COPIES_VALUES) | {
    "Add", "Cast", "ConstantOfShape", "Elementwise", "Max", "Min", "Mul", "Pad", "ScatterND", "Sub",
}  # fmt: skip
_MASK_ENDS = {"Softmax": 0, "LogSoftmax": 0, "Attention": 3}
_LOWEST = float(np.finfo(np.float16).min)


@graph_pass(
    "to-float16", "standard", "Convert to float16 or mixed precision, which loses precision", default=False, lossy=True
)
def to_float16(
    editor: Editor, *, keep: Annotated[tuple[str, ...], Option("Operators and nodes that stay float32.")] = ()
) -> None:
    labels = {node: {node.op_type, name_of(node), *origins_of(node)} for node in editor.nodes()}
    known = set[str]().union(*labels.values())
    kept = {name if name in known else name.strip() for name in keep} - {""}
    if unknown := sorted(name for name in kept - known if not onnx.defs.has(name)):
        raise UsageError(f"to-float16.keep names '{unknown[0]}', which is neither a node nor an operator.")

    masks = _mask_values(editor)

    def narrow(patch: Patch, value: ir.Value) -> ir.Value:
        if (constant := constant_of(value)) is not None:
            return patch.weight(constant.astype(np.float16), f"{value.name}.float16")
        source = _floored(editor, patch, value) if name_of(value) in masks else value
        return patch.describe(patch.add("Cast", source, to=ir.DataType.FLOAT16), "float16", editor.shape(value))

    twins = ConvertedValues(narrow, lambda patch, twin: patch.add("Cast", twin, to=ir.DataType.FLOAT))
    sizes: set[str] = set()
    for node in editor.nodes():
        variables = {name_of(value) for value in node.inputs if value and constant_of(value) is None}
        counts = kind_of(node) is Kind.SHAPE or bool(variables and variables <= sizes)
        sizes.update(map(name_of, node.outputs if counts else ()))
        if _may_convert(node) and any(editor.dtype(value) == "float32" for value in node.inputs):
            with editor.attempt(node):
                if kept & labels[node]:
                    raise Decline("it is on the list to keep in float32")
                if counts:
                    raise Decline("it computes with sizes, which float16 holds exactly only up to 2,048")
                _convert(editor, node, twins)
    if editor.rewrites:
        editor.notes.append("float16 loses precision. Verify with real inputs.")


def _may_convert(node: ir.Node) -> bool:
    """Whether float16 is safe for the node, and could speed it up."""
    operator = operator_of(node)
    return not operator.has(Trait.UNSAFE_IN_FLOAT16) and operator.kind not in (Kind.CAST, Kind.SHAPE)


def _mask_values(editor: Editor) -> set[str]:
    """The values on the way from a constant that is too negative for float16 to a softmax."""
    holding: set[str] = set()
    carriers = [node for node in editor.nodes() if node.op_type in _MASK_CARRIERS]
    for node in carriers:
        fill = node.attributes.get_tensor("value") if is_op(node, "ConstantOfShape") else None
        constants = [*map(constant_of, node.inputs), None if fill is None else to_array(fill)]
        if any(map(_is_too_negative, constants)) or not holding.isdisjoint(map(name_of, filter(None, node.inputs))):
            holding.update(map(name_of, node.outputs))
    masks = holding.intersection(
        name_of(input_of(node, _MASK_ENDS[node.op_type])) for node in editor.nodes(*_MASK_ENDS)
    )
    for node in reversed(carriers):
        if not masks.isdisjoint(map(name_of, node.outputs)):
            masks |= holding.intersection(map(name_of, node.inputs))
    return masks


def _is_too_negative(constant: Array | None) -> bool:
    return constant is not None and constant.dtype == np.float32 and -np.inf < constant.min(initial=0) < _LOWEST


def _floored(editor: Editor, patch: Patch, mask: ir.Value) -> ir.Value:
    """A plain cast would give minus infinity, and so NaN for a row that is masked completely."""
    bounded = (
        patch.add("Clip", mask, min=_LOWEST)
        if editor.opset < 11
        else patch.add("Clip", mask, np.array(_LOWEST, np.float32))
    )
    return patch.describe(bounded, "float32", editor.shape(mask))


def typed_alike(editor: Editor, node: ir.Node) -> tuple[list[int], list[int]]:
    """The inputs and outputs whose type the standard ties to the first float32 input's, if that may be float16."""
    if node.domain or list(subgraphs_of(node)) or not onnx.defs.has(node.op_type, editor.opset):
        raise Decline("only standard nodes without subgraphs change type")
    schema = onnx.defs.get_schema(node.op_type, editor.opset)
    takes, gives = (
        [formals[min(at, len(formals) - 1)] for at in range(len(values))]
        for formals, values in ((schema.inputs, node.inputs), (schema.outputs, node.outputs))
    )
    first = next((formal for formal, x in zip(takes, node.inputs, strict=True) if editor.dtype(x) == "float32"), None)
    inputs = [at for at, formal in enumerate(takes) if first and formal.type_str == first.type_str and node.inputs[at]]
    outputs = [at for at, formal in enumerate(gives) if first and formal.type_str == first.type_str]
    untied = (value for at, value in enumerate(node.outputs) if at not in outputs)
    elements = [element_type(editor.value_type(value)) for value in untied if is_used(value)]
    follows = any(element in (None, ir.DataType.FLOAT) for element in elements)
    if first is None or "tensor(float16)" not in first.types or follows:
        raise Decline(f"{node.op_type} does not take float16 here")
    return inputs, outputs


def _convert(editor: Editor, node: ir.Node, twins: ConvertedValues) -> None:
    inputs, outputs = typed_alike(editor, node)
    for value in (node.inputs[at] for at in inputs):
        if value is not None and (constant := constant_of(value)) is not None:
            with np.errstate(all="ignore"):
                half = constant.astype(np.float16)
            if np.any(np.isinf(half) != np.isinf(constant)) or (constant.any() and not half.any()):
                raise Decline(f"its constant '{value.name}' is outside float16's range")
    patch = editor.patch(node)
    given = [twins.of(patch, value) if value and at in inputs else value for at, value in enumerate(node.inputs)]
    moved = patch.node(node.op_type, given, node.attributes, outputs=len(node.outputs), like=node)
    results = {}
    for at, (old, new) in enumerate(zip(node.outputs, moved.outputs, strict=True)):
        if not old.name:
            new.name = ""
        elif is_used(old):
            results[old] = (
                twins.back(patch, patch.describe(new, "float16", editor.shape(old))) if at in outputs else new
            )
    patch.commit(results, "its operator takes float16")
