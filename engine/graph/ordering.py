"""Makes sure that every value is made before it is read."""

from graphlib import CycleError, TopologicalSorter

import onnx_ir as ir

from onnxscope.engine.graph.values import captures_of, name_of, subgraphs_of, values_of
from onnxscope.engine.records.errors import ModelError
from onnxscope.engine.text.wording import listed


def put_in_order(graph: ir.Graph) -> bool:
    """Returns whether that moved any node."""
    if _is_in_order(graph, set()):
        return False
    _check_defined(graph, set())
    _sort(graph)
    return True


def _check_defined(graph: ir.Graph, outer: set[ir.Value]) -> None:
    defined = outer | set(values_of(graph))
    for node in graph:
        for value in node.inputs:
            if value is not None and value not in defined:
                raise ModelError(f"node '{node.name}' ({node.op_type}) reads '{value.name}', which nothing produces.")
        for subgraph in subgraphs_of(node):
            _check_defined(subgraph, defined)
    for value in graph.outputs:
        if value not in defined:
            raise ModelError(f"nothing produces the output '{name_of(value)}'.")


def _is_in_order(graph: ir.Graph, defined: set[ir.Value | None]) -> bool:
    """Whether each value is made before it is read. Far quicker than sorting, which few files need."""
    own = {None, *graph.inputs, *graph.initializers.values()} - defined
    defined |= own
    for node in graph:
        if not defined.issuperset(node.inputs) or not all(_is_in_order(each, defined) for each in subgraphs_of(node)):
            return False
        defined.update(node.outputs)
        own.update(node.outputs)
    complete = defined.issuperset(graph.outputs)
    defined -= own
    return complete


def _sort(graph: ir.Graph) -> None:
    try:
        graph.sort()
    except ValueError as error:
        raise ModelError(f"the graph has a cycle{_cycle_in(graph)}, so no order can run its nodes.") from error


def _cycle_in(graph: ir.Graph) -> str:
    reads = {node: (*node.inputs, *captures_of(node)) for node in graph.all_nodes()}
    sources = {node: [p for v in values if v is not None and (p := v.producer())] for node, values in reads.items()}
    try:
        TopologicalSorter(sources).prepare()
    except CycleError as error:
        return f" through {listed([name_of(node) for node in error.args[1][1:]])}"
    return ""
