"""Declares the types and shapes that inference found, for the values that an edit has changed or exposed."""

import onnx_ir as ir

from onnxscope.engine.graph.shapes import Fact
from onnxscope.engine.graph.value_types import OptionalType, SequenceType, TensorType, ValueType
from onnxscope.engine.graph.values import declared_shape
from onnxscope.engine.records.graph import Dim


def redeclare(value: ir.Value, fact: Fact) -> None:
    """Replaces a result's declaration, which may be stale. Other runtimes reject or act on a wrong one."""
    if value.is_graph_input() and _is_loop_control(value):
        return
    if value.type is not None:
        value.type = to_ir_type(fact.type) or value.type
    old = declared_shape(value)
    graph = value.graph
    if not isinstance(value.type, ir.TensorType) or graph is None or value not in graph.outputs:
        value.shape = None
        return
    # An output needs a rank for the checker, and its callers rely on its dimensions' names.
    ranked = next((shape for shape in (fact.shape, fact.likely_shape, old) if shape is not None), None)
    if ranked is None:
        return
    unknown = (None,) * len(ranked)
    accounts = [
        shape if shape and len(shape) == len(ranked) else unknown for shape in (fact.shape, fact.likely_shape, old)
    ]
    value.shape = ir.Shape(list(map(_dim, *accounts)))


def _is_loop_control(value: ir.Value) -> bool:
    """Whether a body's input can be a Loop's counter or condition, whose shapes ONNX Runtime must be told."""
    is_among_first = value.graph is not None and value in list(value.graph.inputs)[:2]
    return (
        is_among_first and value.dtype in (ir.DataType.INT64, ir.DataType.BOOL) and declared_shape(value) in ((), (1,))
    )


def to_ir_type(value_type: ValueType | None) -> ir.TensorType | ir.SequenceType | ir.OptionalType | None:
    """The annotation for a type. None for a map, or where an element's type is unknown."""
    if isinstance(value_type, TensorType):
        return value_type.to_ir()
    if isinstance(value_type, SequenceType | OptionalType) and (item := to_ir_type(value_type.item)):
        return ir.SequenceType(item) if isinstance(value_type, SequenceType) else ir.OptionalType(item)
    return None


def _dim(proven: Dim, likely: Dim, declared: Dim) -> Dim:
    """A size is declared if it is proven, or was declared and is still likely. A name promises no size."""
    if proven is not None:
        return proven
    if likely == declared or isinstance(declared, str):
        return declared
    return likely if isinstance(likely, str) else None
