"""The line that tells the most about a node: its formula or its constant operands, and its key attributes."""

from collections.abc import Iterator, Sequence
from functools import cache

import onnx
import onnx_ir as ir

from onnxscope.engine.graph.values import ENGINE_DOMAIN, dtype_name
from onnxscope.engine.ops.common import InvalidNodeError
from onnxscope.engine.ops.fused.elementwise import Instruction
from onnxscope.engine.ops.registry import OPERATORS
from onnxscope.engine.records.graph import GraphSnapshot, Signature, TensorInfo
from onnxscope.engine.text.shapes import format_constant

# A node's inputs, with None for one that is left out.
Operands = Sequence[TensorInfo | None]

_COMMUTATIVE = {"Add": "+", "Mul": "×", "Equal": "=", "And": "and", "Or": "or", "Xor": "xor"}
_ORDERED = {
    "Sub": "−", "Div": "/", "Pow": "^", "Mod": "mod", "MatMul": "@",
    "Less": "<", "LessOrEqual": "≤", "Greater": ">", "GreaterOrEqual": "≥",
}  # fmt: skip
_SIGNS = _COMMUTATIVE | _ORDERED
_LAYER_OPERANDS = ("X", "W", "B", "residual", "slope")
_FUSED_OPERANDS = {"FusedConv": _LAYER_OPERANDS, "FullyConnected": _LAYER_OPERANDS, "Norm": ("X", "scale", "bias")}

# By attribute: the word before its value, and the value that goes without saying.
_KEY_ATTRIBUTES: dict[str, tuple[str, object]] = {
    "kernel_shape": ("kernel", None),
    "strides": ("stride", 1),
    "dilations": ("dilation", 1),
    "group": ("group", 1),
    "axis": ("axis", None),
    "axes": ("axes", None),
    "perm": ("perm", None),
    "split": ("split", None),
    "starts": ("starts", None),
    "ends": ("ends", None),
    "blocksize": ("block", None),
    "num_heads": ("heads", None),
    "hidden_size": ("hidden", None),
    "bits": ("bits", None),
    "transA": ("transA", 0),
    "transB": ("transB", 0),
    "mode": ("", "constant"),
    "direction": ("", "forward"),
    "equation": ("", ""),
    "layout": ("", "NCHW"),
    "activation": ("→", ""),
}
_PER_SPATIAL_AXIS = ("kernel_shape", "strides", "dilations")

_DATA_TYPES = frozenset(ir.DataType)
_LETTERS = "abcdefghijklmnopqrstuvw"
_MAX_NAME_LENGTH = 16
_MAX_CONSTANTS = 5
_MAX_LIST_LENGTH = 8
_MAX_FORMULA_LENGTH = 200
_MAX_OPSET = 2**31 - 1  # onnx looks schemas up by a C int


def essentials_of(node: ir.Node, operands: Operands) -> str:
    """Such as "1.0 − mask", or "W ⟨24×3×3×3⟩ · stride 2". It is empty where the operator says it all."""
    if node.domain == ENGINE_DOMAIN and node.op_type == "Elementwise":
        return _chain_formula(node, operands)
    if not node.domain and node.op_type in _SIGNS and len(operands) == 2:
        has_constant = any(operand and operand.constant for operand in operands)
        # Of two operands without names, the order of the edges says all.
        tells_order = node.op_type in _ORDERED and any(map(_has_short_name, operands))
        return _formula(node.op_type, _terms(operands)) if has_constant or tells_order else ""
    if not node.domain and node.op_type == "Where" and len(operands) == 3:
        return "{} ? {} : {}".format(*_terms(operands))
    is_concat = not node.domain and node.op_type == "Concat"
    listed = _joined_parts(operands) if is_concat else _named_operands(node, operands)
    return " · ".join(filter(None, (listed, *_key_attributes(node))))


def signatures_of(graph: GraphSnapshot) -> tuple[Signature, ...]:
    """The signatures of the graph's operators: ONNX's at the graph's opsets, and our own for the others."""
    variadic = onnx.defs.OpSchema.FormalParameterOption.Variadic
    signatures = []
    for op, domain in dict.fromkeys((node.op, node.domain) for node in graph.nodes):
        if domain == ENGINE_DOMAIN and op in _FUSED_OPERANDS:
            signatures.append(Signature(op, domain, _FUSED_OPERANDS[op], ()))
            continue
        try:
            schema = onnx.defs.get_schema(op, min(graph.opsets.get(domain, 1), _MAX_OPSET), domain)
        except onnx.defs.SchemaError:
            signatures += _signature_of_our_function(op, domain)
            continue
        signature = Signature(
            op,
            domain,
            inputs=tuple(each.name for each in schema.inputs),
            outputs=tuple(each.name for each in schema.outputs),
            has_variadic_input=any(each.option == variadic for each in schema.inputs),
            has_variadic_output=any(each.option == variadic for each in schema.outputs),
        )
        signatures.append(signature)
    return tuple(signatures)


def _signature_of_our_function(op: str, domain: str) -> Iterator[Signature]:
    """For an operator that ONNX does not define, what our implementation calls its inputs."""
    entry = next((each for each in OPERATORS if each.op == op and each.domain == domain), None)
    if entry is not None:
        inputs = (each.name for each in entry.parameters.values() if each.kind == each.POSITIONAL_OR_KEYWORD)
        yield Signature(op, domain, tuple(inputs), ())


def _joined_parts(operands: Operands) -> str:
    """A Concat's operands in order, if any is a constant, since no edge shows where that one goes."""
    if not any(operand and operand.constant for operand in operands):
        return ""
    rest = ["…"] if len(operands) > _MAX_LIST_LENGTH else []
    return "  ".join([*_terms(operands[:_MAX_LIST_LENGTH]), *rest])


def _has_short_name(operand: TensorInfo | None) -> bool:
    return operand is not None and operand.name.isidentifier() and len(operand.name) <= _MAX_NAME_LENGTH


def _terms(operands: Operands) -> list[str]:
    """Constants by value or shape, and activations by name where that is short, or else by a letter."""
    terms = []
    for position, operand in enumerate(operands):
        if operand is not None and operand.constant:
            terms.append(format_constant(operand))
        elif operand is not None and _has_short_name(operand):
            terms.append(operand.name)
        elif sum(1 for each in operands if each and not each.constant) == 1:
            terms.append("x")
        else:
            terms.append(_LETTERS[position] if position < len(_LETTERS) else f"x{position}")
    return terms


def _formula(op: str, terms: Sequence[str]) -> str:
    if op in _SIGNS and len(terms) == 2:
        return f"{terms[0]} {_SIGNS[op]} {terms[1]}"
    return f"{op}({', '.join(terms)})"


def _chain_formula(node: ir.Node, operands: Operands) -> str:
    """An Elementwise node's instructions as one expression."""
    bare = _terms(operands)
    bracketed = list(bare)
    steps = node.attributes.get("steps")
    if steps is None or steps.type != ir.AttributeType.STRINGS or steps.is_ref():
        return ""
    try:
        for instruction in map(Instruction.parse, steps.as_strings()):
            is_infix = instruction.op in _SIGNS
            terms = bracketed if is_infix else bare
            text = _formula(instruction.op, [terms[number] for number in instruction.operands if number is not None])
            # A result that is used twice doubles the text, so a long chain must be cut as it grows.
            if len(text) > _MAX_FORMULA_LENGTH:
                text = f"{text[:_MAX_FORMULA_LENGTH]}…"
            bare.append(text)
            bracketed.append(f"({text})" if is_infix else text)
    except (InvalidNodeError, IndexError):
        return "damaged steps"
    return bare[-1] if bare else ""


def _named_operands(node: ir.Node, operands: Operands) -> str:
    """The constant operands with their roles, and a fused layer's residual."""
    texts = []
    for position, operand in enumerate(operands):
        if operand is None or not (operand.constant or node.domain == ENGINE_DOMAIN):
            continue
        roles = _roles(node.op_type, node.domain)
        role = roles[position] if position < len(roles) else ""
        if operand.constant:
            texts.append(f"{role} {format_constant(operand)}".strip())
        elif role == "residual":
            texts.append("+ residual")
    rest = ["…"] if len(texts) > _MAX_CONSTANTS else []
    return "  ".join([*texts[:_MAX_CONSTANTS], *rest])


@cache
def _roles(op: str, domain: str) -> tuple[str, ...]:
    """The names of an operator's inputs, or none where they are unknown, variadic or differ between versions."""
    if domain == ENGINE_DOMAIN:
        return _FUSED_OPERANDS.get(op, ())
    # Resize 11 put `roi` before `scales`, which Resize 10 has second.
    if op == "Resize":
        return ("X", "", "scales", "sizes")
    if not onnx.defs.has(op, domain):
        return ()
    inputs = onnx.defs.get_schema(op, domain).inputs
    if any(each.option == onnx.defs.OpSchema.FormalParameterOption.Variadic for each in inputs):
        return ()
    return tuple(each.name for each in inputs)


def _key_attributes(node: ir.Node) -> Iterator[str]:
    attributes = node.attributes.data  # The plain dict is several times as quick as its wrapper.
    if not attributes:
        return
    target = attributes.get("to")
    if target is not None and target.type == ir.AttributeType.INT and target.value in _DATA_TYPES:
        yield f"to {dtype_name(ir.DataType(target.value))}"
    for name, (word, default) in _KEY_ATTRIBUTES.items():
        attribute = attributes.get(name)
        # A convolution's weights show its kernel.
        if attribute is None or attribute.is_ref() or (name == "kernel_shape" and len(node.inputs) > 1):
            continue
        if attribute.type == ir.AttributeType.INTS:
            values = list(attribute.as_ints())
            if any(value != default for value in values):
                yield f"{word} {_list_text(name, values)}".strip()
        elif attribute.type == ir.AttributeType.INT and attribute.value != default and word:
            yield word if name.startswith("trans") else f"{word} {attribute.value}"
        elif attribute.type == ir.AttributeType.STRING and attribute.value != default:
            yield f"{word} {attribute.value}".strip()


def _list_text(name: str, values: Sequence[int]) -> str:
    texts = [str(value) for value in values[:_MAX_LIST_LENGTH]]
    if name not in _PER_SPATIAL_AXIS:
        rest = ["…"] if len(values) > _MAX_LIST_LENGTH else []
        return f"[{', '.join([*texts, *rest])}]"
    if name != "kernel_shape" and len(set(values)) == 1:
        return texts[0]
    return "×".join(texts)
