"""Declares the types and shapes that inference found, for the values that an edit has changed or exposed."""

from collections.abc import Iterable
from itertools import zip_longest

import onnx_ir as ir

from onnxscope.engine.graph.shapes import Fact, Facts
from onnxscope.engine.graph.value_types import OptionalType, SequenceType, TensorType, ValueType
from onnxscope.engine.graph.values import declared_shape, is_op, name_of, subgraphs_of
from onnxscope.engine.records.graph import Dim


def redeclare(values: Iterable[ir.Value], facts: Facts, main: ir.Graph) -> None:
    """Replaces the declarations of these values, which may be stale. Other runtimes reject or act on a wrong one."""
    outputs = _ranked_outputs(main, facts)
    for value in values:
        if value in main.inputs or value.is_initializer() or is_loop_control(value):
            continue
        if value.type is not None:
            value.type = to_ir_type(facts.get(name_of(value), Fact()).type) or value.type
        if isinstance(value.type, ir.TensorType) and value in outputs:
            _declare_shape(value, outputs[value])
        else:
            value.shape = None


def _ranked_outputs(main: ir.Graph, facts: Facts) -> dict[ir.Value, Fact]:
    """The values that must have a rank: the model's outputs for the checker, and a Scan body's for ONNX Runtime."""
    found = {value: facts.get(name_of(value), Fact()) for value in main.outputs}
    for scan in (node for node in main.all_nodes() if is_op(node, "Scan")):
        states = scan.inputs[: len(scan.inputs) - scan.attributes.get_int("num_scan_inputs", 0)]
        for body in subgraphs_of(scan):
            for value, state in zip_longest(body.outputs, states[: len(body.outputs)]):
                fact = facts.get(name_of(value), Fact())
                # A state keeps the shape that it starts with.
                found[value] = facts.get(name_of(state), fact) if fact.likely_shape is None else fact
    return found


def _declare_shape(value: ir.Value, fact: Fact) -> None:
    old = declared_shape(value)
    ranked = next((shape for shape in (fact.shape, fact.likely_shape, old) if shape is not None), None)
    if ranked is None:
        return
    unknown = (None,) * len(ranked)
    accounts = [
        shape if shape and len(shape) == len(ranked) else unknown for shape in (fact.shape, fact.likely_shape, old)
    ]
    value.shape = ir.Shape(list(map(_dim, *accounts)))


def is_loop_control(value: ir.Value) -> bool:
    """Whether a body's input can be a Loop's counter or condition, whose shapes ONNX Runtime must be told."""
    is_among_first = value.is_graph_input() and value.graph is not None and value in list(value.graph.inputs)[:2]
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
