"""Declares the types and shapes that inference found, for the values that an edit has changed or exposed."""

import onnx_ir as ir

from onnxscope.engine.graph.shapes import Fact
from onnxscope.engine.graph.value_types import OptionalType, SequenceType, TensorType, ValueType
from onnxscope.engine.graph.values import declared_shape
from onnxscope.engine.records.graph import Dim


def redeclare(value: ir.Value, fact: Fact) -> None:
    """Replaces a result's declaration, which may be stale. Other runtimes reject or act on a wrong one."""
    if value.type is not None:
        value.type = to_ir_type(fact.type) or value.type
    old = declared_shape(value)
    graph = value.graph
    if not isinstance(value.type, ir.TensorType) or graph is None or value not in graph.outputs:
        value.shape = None
        return
    # An output needs a rank for the checker, and its callers rely on its dimensions' names.
    new = fact.shape
    if new is None:
        ranked = old if fact.likely_shape is None else fact.likely_shape
        new = None if ranked is None else (None,) * len(ranked)
    if new is not None and fact.likely_shape is not None and len(fact.likely_shape) == len(new):
        new = tuple(map(_proven_or_named, new, fact.likely_shape))
    if new is not None and old is not None and len(old) == len(new):
        new = tuple(map(_proven_or_named, new, old))
    value.shape = None if new is None else ir.Shape(new)


def to_ir_type(value_type: ValueType | None) -> ir.TensorType | ir.SequenceType | ir.OptionalType | None:
    """The annotation for a type. None for a map, or where an element's type is unknown."""
    if isinstance(value_type, TensorType):
        return value_type.to_ir()
    if isinstance(value_type, SequenceType | OptionalType) and (item := to_ir_type(value_type.item)):
        return ir.SequenceType(item) if isinstance(value_type, SequenceType) else ir.OptionalType(item)
    return None


def _proven_or_named(proven: Dim, other: Dim) -> Dim:
    """A size must be proven to be declared. A name promises no size, so it may come from elsewhere."""
    return other if proven is None and isinstance(other, str) else proven
