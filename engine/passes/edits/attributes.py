"""Sets a node's attribute from text, in the type that its operator's schema asks for."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, SupportsInt, cast

import numpy as np
import onnx
import onnx_ir as ir

from onnxscope.engine.graph.snapshot import attribute_text
from onnxscope.engine.graph.values import ENGINE_DOMAIN
from onnxscope.engine.passes.definition import Option
from onnxscope.engine.passes.edits.definition import graph_edit
from onnxscope.engine.passes.edits.editor import ModelEditor
from onnxscope.engine.passes.edits.element_types import ELEMENT_TYPES
from onnxscope.engine.passes.matching import Decline

_Type = ir.AttributeType
# So that Cast's `to` and the like can be written as a type's name.
_NAMED_INTEGERS = {"false": 0, "true": 1} | {name: int(element) for name, element in ELEMENT_TYPES.items()}


@graph_edit("set-attribute", "changes", "Set or remove a node's attribute")
def set_attribute(
    editor: ModelEditor,
    *,
    node: str,
    key: str,
    value: Annotated[str, Option("A number, a text, or a list such as 1,1. Without one, it is removed.")] = "",
) -> None:
    target = editor.node(node)
    if target.domain == ENGINE_DOMAIN:
        raise Decline(f"'{node}' is a fused node, which a pass made. Make this edit before that pass")
    old = target.attributes.get(key)
    if value:
        new = parse_attribute(editor, target, key, value)
        if old is not None and old.type == new.type and np.array_equal(old.value, new.value):
            return
        target.attributes[key] = new
        reason = f"{key} is now {attribute_text(new)}" + (f", not {attribute_text(old)}" if old else "")
    elif old is None:
        raise Decline(f"'{node}' has no attribute '{key}' to remove")
    else:
        del target.attributes[key]
        reason = f"{key} is removed, which was {attribute_text(old)}"
    editor.infer_again_after(target)
    editor.log((), (), [target], reason)


def schema_of(editor: ModelEditor, op: str, domain: str) -> onnx.defs.OpSchema | None:
    """ONNX's definition of an operator at the model's opset, if it has one."""
    with suppress(onnx.defs.SchemaError):
        return onnx.defs.get_schema(op, editor.model.opset_imports.get(domain, editor.opset), domain)
    return None


def parse_attribute(editor: ModelEditor, node: ir.Node, key: str, text: str) -> ir.Attr:
    """The attribute that the text stands for. Without a schema or an old value, the text decides its type."""
    schema = schema_of(editor, node.op_type, node.domain)
    if schema is not None and key not in schema.attributes:
        known = ", ".join(schema.attributes) or "none"
        raise Decline(f"{node.op_type} has no attribute '{key}' in opset {editor.opset}. It has: {known}")
    if schema is not None:
        types = [_Type(int(cast(SupportsInt, schema.attributes[key].type)))]
    elif key in node.attributes:
        types = [node.attributes[key].type]
    else:
        types = [_Type.INT, _Type.FLOAT, _Type.INTS, _Type.FLOATS, _Type.STRING]
    if types[0] not in _READERS:
        raise Decline(f"'{key}' holds a {types[0].name.lower()}, which cannot be set from text")
    for each in types:
        with suppress(ValueError, OverflowError):
            return ir.Attr(key, each, _READERS[each][0](text))
    raise Decline(f"'{key}' takes {_READERS[types[0]][1]}, not '{text}'")


def _integer(text: str) -> int:
    word = text.strip().lower()
    return _NAMED_INTEGERS[word] if word in _NAMED_INTEGERS else int(np.int64(int(word)))


def _float(text: str) -> float:
    """The number as the file will hold it."""
    with np.errstate(over="ignore"):
        return float(np.float32(float(text)))


def _items(text: str) -> list[str]:
    return text.strip().strip("[]()").replace(",", " ").split()


def _texts(text: str) -> list[str]:
    if text.lstrip().startswith('["'):
        return list(map(str, json.loads(text)))
    return [item.strip() for item in text.strip("[]").split(",")]


_READERS: dict[ir.AttributeType, tuple[Callable[[str], object], str]] = {
    _Type.INT: (_integer, "a whole number"),
    _Type.FLOAT: (_float, "a number"),
    _Type.STRING: (str, "a text"),
    _Type.INTS: (lambda text: list(map(_integer, _items(text))), "whole numbers, such as 1,1"),
    _Type.FLOATS: (lambda text: list(map(_float, _items(text))), "numbers, such as 0.5,2"),
    _Type.STRINGS: (_texts, "texts, separated by commas"),
}
