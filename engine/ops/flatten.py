"""Builds programs from graphs, inlining functions on the way."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import onnx_ir as ir

from onnxscope.engine.graph.identity import origins_of
from onnxscope.engine.graph.shapes import completed_annotations
from onnxscope.engine.graph.summary import declared
from onnxscope.engine.graph.value_types import DeclaredValue
from onnxscope.engine.graph.values import (
    ENGINE_DOMAIN,
    Array,
    constant_of,
    is_op,
    name_of,
    to_array,
    without_trailing_gaps,
)
from onnxscope.engine.ops.program import Call, Program
from onnxscope.engine.ops.registry import OPERATORS

Functions = Mapping[ir.OperatorIdentifier, ir.Function]


@dataclass(frozen=True)
class _Scope:
    """Where a node stands: in the model itself, or in one call of a function."""

    functions: Functions
    opsets: Mapping[str, int]
    prefix: str = ""
    origins: tuple[str, ...] = ()
    arguments: Mapping[ir.Value, str] = field(default_factory=dict)
    attributes: Mapping[str, Any] = field(default_factory=dict)
    annotations: Callable[[], Mapping[str, DeclaredValue]] = dict

    def name(self, value: ir.Value | None) -> str:
        if value is None or not value.name:
            return ""
        return self.arguments.get(value, self.prefix + value.name)


def flatten(model: ir.Model) -> Program:
    """The model's program."""
    annotations = cache(lambda: completed_annotations(model))
    scope = _Scope(model.functions, model.opset_imports, annotations=annotations)
    return replace(_flatten_graph(model.graph, scope), model=model)


def call_of(node: ir.Node, model: ir.Model) -> Call:
    """One of the model's nodes as a call."""
    return _call(node, _Scope(model.functions, model.opset_imports))


def flatten_function(function: ir.Function, call: Call) -> Program:
    """The program that `function` is for this call's attributes. Its inputs are the call's given ones."""
    calls: list[Call] = []
    constants: dict[str, Array] = {}
    _inline(function, call, _Scope({}, call.opsets), calls, constants)
    return Program(tuple(filter(None, call.inputs)), call.outputs, tuple(calls), constants)


def _flatten_graph(graph: ir.Graph, scope: _Scope) -> Program:
    calls: list[Call] = []
    constants: dict[str, Array] = {}
    _add_nodes(graph, scope, calls, constants)
    inputs = tuple(map(scope.name, graph.inputs))
    outputs = tuple(map(scope.name, graph.outputs))
    declared_outputs = tuple(map(declared, graph.outputs))

    def output_types() -> list[DeclaredValue]:
        # Inference does not annotate the values inside functions.
        inferred = {} if scope.prefix else scope.annotations()
        return [inferred.get(each.name, each) for each in declared_outputs]

    return Program(inputs, outputs, tuple(calls), constants, tuple(map(declared, graph.inputs)), output_types)


def _add_nodes(graph: ir.Graph, scope: _Scope, calls: list[Call], constants: dict[str, Array]) -> None:
    def add_constants(values: Sequence[ir.Value | None]) -> None:
        for value in values:
            array = constant_of(value)
            if array is not None:
                constants[scope.name(value)] = array

    for node in graph:
        if is_op(node, "Constant") and constant_of(node.outputs[0]) is not None:
            continue
        add_constants(node.inputs)
        call = _call(node, scope)
        function = scope.functions.get(node.op_identifier())
        if function is None or (node.domain == ENGINE_DOMAIN and OPERATORS.find(call)):
            calls.append(call)
        else:
            _inline(function, call, scope, calls, constants)
    add_constants(list(graph.outputs))


def _inline(function: ir.Function, call: Call, outer: _Scope, calls: list[Call], constants: dict[str, Array]) -> None:
    """Appends the function's nodes, with its values and attributes bound to those of the call."""
    given = (*call.inputs, *[""] * len(function.inputs))
    defaults = {name: _convert(each, outer) for name, each in function.attributes.items() if each.value is not None}
    scope = _Scope(
        outer.functions,
        {**outer.opsets, **function.opset_imports},
        prefix=f"{call.name}::",
        origins=call.origins,
        arguments=dict(zip(function.inputs, given, strict=False)),
        attributes={**defaults, **call.attributes},
    )
    # Results take the caller's names, unless they are an argument or are returned twice.
    arguments = dict(scope.arguments)
    copies = []
    for result, name in zip(function.outputs, call.outputs, strict=False):
        if name and arguments.setdefault(result, name) != name:
            copies.append(_copy(arguments[result], name, call))
    _add_nodes(function.graph, replace(scope, arguments=arguments), calls, constants)
    calls.extend(copies)


def _copy(source: str, target: str, caller: Call) -> Call:
    """An Identity that gives one of a function's results the name that its caller expects."""
    return Call(
        name=f"{caller.name}::{target}",
        op="Identity",
        domain="",
        opsets={"": 1},
        inputs=(source,),
        outputs=(target,),
        attributes={},
        origins=caller.origins,
    )


def _call(node: ir.Node, scope: _Scope) -> Call:
    attributes = {}
    for name, attribute in node.attributes.items():
        if attribute.ref_attr_name is None:
            attributes[name] = _convert(attribute, scope)
        elif attribute.ref_attr_name in scope.attributes:
            attributes[name] = scope.attributes[attribute.ref_attr_name]
    # A function's nodes need not have names, but its values do.
    own_name = name_of(node.outputs[0]) if scope.prefix and node.outputs else name_of(node)
    call = Call(
        name=scope.prefix + own_name,
        op=node.op_type,
        domain=node.domain,
        opsets=scope.opsets,
        inputs=without_trailing_gaps([scope.name(value) for value in node.inputs]),
        outputs=without_trailing_gaps([scope.name(value) for value in node.outputs]),
        attributes=attributes,
        origins=scope.origins or origins_of(node),
    )
    entry = OPERATORS.find(call)
    return call if entry is None else entry.without_defaults(call)


def _convert(attribute: ir.Attr, scope: _Scope) -> Any:
    """The attribute's value in Python: a program, an array, a list or a scalar."""
    match attribute.type:
        case ir.AttributeType.GRAPH:
            return _flatten_graph(attribute.as_graph(), scope)
        case ir.AttributeType.TENSOR:
            return to_array(attribute.as_tensor())
        case ir.AttributeType.INTS | ir.AttributeType.FLOATS | ir.AttributeType.STRINGS:
            return list(attribute.value)
    return attribute.value
