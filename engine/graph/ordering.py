"""Makes sure that every value is made before it is read."""

from graphlib import CycleError, TopologicalSorter

import onnx_ir as ir

from onnxscope.engine.graph.values import captures_of, name_of, subgraphs_of, values_of
from onnxscope.engine.records.errors import ModelError
from onnxscope.engine.text.wording import listed


def put_in_order(graph: ir.Graph) -> bool:
    """Sorts the nodes topologically if they need it, and returns whether they did."""
    if _is_in_order(graph, set()):
        return False
    _check_defined(graph, set())
    _sort(graph)
    return True


def _check_defined(graph: ir.Graph, outer: set[ir.Value]) -> None:
    """Raises if the graph reads a value that neither it nor a graph around it defines."""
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
    """Names the nodes of one cycle, as a phrase for the error message."""
    sources = {}
    for node in graph.all_nodes():
        producers = (value.producer() for value in (*node.inputs, *captures_of(node)) if value is not None)
        sources[node] = [producer for producer in producers if producer is not None]
    try:
        TopologicalSorter(sources).prepare()
    except CycleError as error:
        return f" through {listed([name_of(node) for node in error.args[1][1:]])}"
    return ""
