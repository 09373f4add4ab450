"""Writes operators in terms of simpler ones, for a runtime that has no kernel for them."""

from collections.abc import Callable, Mapping
from functools import reduce
from types import SimpleNamespace
from typing import Annotated, Any

import numpy as np
import onnx
import onnx_ir as ir

from onnxscope.engine.graph.values import Array, attribute_values, constant_attribute, name_of, numpy_dtype, to_tensor
from onnxscope.engine.ops.flatten import call_of
from onnxscope.engine.ops.program import Call, Program
from onnxscope.engine.ops.standard_bodies import function_body, has_function_body, node_proto, schema_of
from onnxscope.engine.passes.definition import Option, graph_pass
from onnxscope.engine.passes.editor import Editor, Patch
from onnxscope.engine.passes.matching import Decline, operand
from onnxscope.engine.records.steps import NewerOpset

# Those that accelerators often lack.
_DEFAULT_OPS = ("Hardmax", "Sum", "Mean", "IsNaN", "Or", "Xor", "Celu", "Selu", "Shrink", "Softsign", "Mish")
# With the same inputs and attributes, these mean something else before opset 13.
_REDEFINED_IN_13 = ("Softmax", "LogSoftmax", "Hardmax")


@graph_pass("decompose", "standard", "Write operators in terms of simpler ones", default=False, reveals_shapes=True)
def decompose(
    editor: Editor, *, ops: Annotated[tuple[str, ...], Option("The operators to decompose.")] = _DEFAULT_OPS
) -> None:
    """Op(x) → its formula in this file, or else the function body by which ONNX defines it."""
    for node in editor.nodes(*ops) if ops else ():
        with editor.attempt(node):
            _FORMULAS.get(node.op_type, inline_function_body)(editor, node)


def can_decompose(call: Call) -> bool:
    """Whether the operator has a formula or a function body. Its node may still be declined."""
    return not call.domain and (call.op in _FORMULAS or has_function_body(call))


def _hardmax(editor: Editor, node: ir.Node) -> None:
    """Hardmax(x) → m × (CumSum(m) = 1), where m = (x = ReduceMax(x)). The sum keeps only the first of equal maxima."""
    x = operand(node)
    dtype = _known_type(editor, x)
    axis = attribute_values(node).get("axis", -1 if editor.opset >= 13 else 1)
    if editor.opset < 11:
        raise Decline("its formula needs CumSum, which came with opset 11", NewerOpset(11))
    if editor.opset < 13 and axis not in (-1, (editor.rank(x) or 0) - 1):
        raise Decline("before opset 13, it works on several axes at once", NewerOpset(13))
    patch = editor.patch(node)
    largest = patch.with_axes("ReduceMax", x, [axis], keepdims=1)
    marks = patch.add("Cast", patch.add("Equal", x, largest), to=ir.DataType.FLOAT)
    is_first = patch.add("Equal", patch.add("CumSum", marks, np.array(axis, np.int32)), np.array(1, np.float32))
    result = patch.add("Mul", marks, patch.add("Cast", is_first, to=ir.DataType.FLOAT))
    if dtype != np.float32:
        result = patch.add("Cast", result, to=ir.DataType.from_numpy(dtype))
    patch.commit({node.outputs[0]: result}, "Hardmax marks the first element that equals the largest")


def _sum_or_mean(editor: Editor, node: ir.Node) -> None:
    """Sum(a, b, c) → (a + b) + c, and Mean(a, b, c) → that / 3."""
    terms = [operand(node, index) for index in range(len(node.inputs))]
    dtype = _known_type(editor, terms[0])
    patch = editor.patch(node)
    result = reduce(lambda total, term: patch.add("Add", total, term), terms)
    if node.op_type == "Mean":
        result = patch.add("Div", result, np.array(len(terms), dtype))
    patch.commit({node.outputs[0]: result}, f"{node.op_type} adds its inputs one by one")


def _is_nan(editor: Editor, node: ir.Node) -> None:
    """IsNaN(x) → Not(x = x)."""
    if editor.opset < 11:
        raise Decline("Equal takes floats only from opset 11", NewerOpset(11))
    x = operand(node)
    patch = editor.patch(node)
    patch.commit({node.outputs[0]: patch.add("Not", patch.add("Equal", x, x))}, "only NaN differs from itself")


def _or_or_xor(editor: Editor, node: ir.Node) -> None:
    """Or(a, b) → Not(Not a And Not b), and Xor(a, b) → that And Not(a And b)."""
    a = operand(node)
    b = operand(node, 1)
    patch = editor.patch(node)
    result = patch.add("Not", patch.add("And", patch.add("Not", a), patch.add("Not", b)))
    if node.op_type == "Xor":
        result = patch.add("And", result, patch.add("Not", patch.add("And", a, b)))
    patch.commit({node.outputs[0]: result}, "De Morgan's law")


_FORMULAS: dict[str, Callable[[Editor, ir.Node], None]] = {
    "Hardmax": _hardmax,
    "Sum": _sum_or_mean,
    "Mean": _sum_or_mean,
    "IsNaN": _is_nan,
    "Or": _or_or_xor,
    "Xor": _or_or_xor,
}


def inline_function_body(editor: Editor, node: ir.Node) -> None:
    """Replaces the node with the operators by which ONNX defines it."""
    call = call_of(node, editor.model)
    body = function_body(call, [_stand_in(editor, value) for value in node.inputs[: len(call.inputs)]])
    if body is None:
        raise Decline(f"neither ONNX nor onnxscope has a formula for {node.op_type}")
    given = {name_of(value): value for value in node.inputs if value is not None}
    types = {name: _known_type(editor, value) for name, value in given.items()}
    constants = dict(body.constants)
    calls = _with_casts_resolved(body, types, constants)
    for each in calls:
        _require_valid_in_model(editor, each)
    patch = editor.patch(node)
    values: dict[str, ir.Value | Array] = {**constants, **given}
    for each in calls:
        _add_call(patch, each, values)
    results = {value: values[name_of(value)] for value in node.outputs if value.name}
    patch.commit(results, f"ONNX defines {node.op_type} by these operators")


def _known_type(editor: Editor, value: ir.Value) -> np.dtype[Any]:
    dtype = editor.dtype(value)
    if dtype is None or dtype == "string":
        raise Decline(f"'{value.name}' is not known to be a tensor of numbers")
    return np.dtype(dtype)


def _stand_in(editor: Editor, value: ir.Value | None) -> SimpleNamespace | None:
    """The type and the shape of an operand, on which some function bodies depend."""
    if value is None:
        return None
    return SimpleNamespace(dtype=_known_type(editor, value), shape=editor.shape(value))


def _with_casts_resolved(body: Program, types: Mapping[str, np.dtype[Any]], constants: dict[str, Array]) -> list[Call]:
    """The body's calls, without those that make or cast a constant. `constants` gets their results."""
    calls = []
    for call in body.calls:
        target = None
        if call.op == "CastLike":
            target = types.get(call.inputs[1])
        elif call.op == "Cast":
            target = numpy_dtype(call.attributes["to"])
        if call.op == "Constant":  # It takes its value from an attribute of the node.
            ((name, content),) = call.attributes.items()
            constants[call.outputs[0]] = content if name == "value" else constant_attribute(name, content)
        elif target is not None and call.inputs[0] in constants:
            constants[call.outputs[0]] = constants[call.inputs[0]].astype(target)
        else:
            calls.append(call)
    return calls


def _require_valid_in_model(editor: Editor, call: Call) -> None:
    """Declines unless a call of a body, which may be written for a newer opset, means the same in the model's."""
    if call.bodies or call.domain:
        raise Decline("its function body has control flow or operators of another domain")
    if call.version == editor.opset:
        return
    newer = Decline(f"its function body needs the {call.op} of opset {call.version}", NewerOpset(call.version))
    if call.op in _REDEFINED_IN_13 and editor.opset < 13:
        raise newer
    context = onnx.checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    context.opset_imports = {"": editor.opset}
    proto = node_proto(call, schema_of(call))
    for index in reversed(range(len(proto.attribute))):
        if proto.attribute[index].name not in call.attributes:
            del proto.attribute[index]
    try:
        onnx.checker.check_node(proto, context)
    except onnx.checker.ValidationError:
        raise newer from None


def _add_call(patch: Patch, call: Call, values: dict[str, ir.Value | Array]) -> None:
    attributes = {name: to_tensor(x) if isinstance(x, np.ndarray) else x for name, x in call.attributes.items()}
    inputs = [values[name] if name else None for name in call.inputs]
    added = patch.node(call.op, inputs, attributes, outputs=len(call.outputs))
    values.update(zip(call.outputs, added.outputs, strict=True))
