"""Finds the branch or the iteration in which a node with subgraphs goes wrong."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import onnx_ir as ir

from onnxscope.engine.graph.values import is_op, name_of
from onnxscope.engine.ops.flatten import call_of
from onnxscope.engine.ops.interpreter import Interpreter
from onnxscope.engine.ops.program import Program, Value
from onnxscope.engine.records.errors import ModelError, UnsupportedError
from onnxscope.engine.records.faults import Enclosure
from onnxscope.engine.verify.faults.parts import Cutter, Scope
from onnxscope.engine.verify.faults.trials import Outcome, Tester


class _Enough(Exception):
    """Ends a loop whose further iterations are not needed."""


def worst_subgraph_run(scope: Scope, node: ir.Node, tester: Tester) -> Scope | None:
    """The first run of one of the node's subgraphs that fails, or else the one with the largest error.

    The NumPy interpreter steers the node, and the reference computes each run of a subgraph.
    """
    call = call_of(node, scope.cutter.model)
    attribute_of = {body: name for name, body in call.attributes.items() if isinstance(body, Program)}
    cutters: dict[str, Cutter] = {}
    worst: tuple[Outcome, Scope] | None = None
    iterations = 0

    def run_subgraph(body: Program, arguments: Sequence[Value], captured: Mapping[str, Value]) -> list[Value]:
        nonlocal worst, iterations
        attribute = attribute_of[body]
        graph = node.attributes[attribute].as_graph()
        if attribute not in cutters:
            cutters[attribute] = scope.cutter.for_subgraph(graph)
        cutter = cutters[attribute]
        place = Enclosure(name_of(node), node.op_type, attribute, None if is_op(node, "If") else iterations)
        iterations += 1
        given = {**captured, **dict(zip(body.inputs, arguments, strict=True))}
        run = Scope(cutter, given, scope.reference, scope.seed, (*scope.inside, place))
        if cutter.searched:
            outcome = tester.trial(run, cutter.with_weights(cutter.searched)).outcome
            if tester.ran_out_of_time:
                raise _Enough
            if worst is None or outcome.severity > worst[0].severity:
                worst = outcome, run
            if outcome.fails:
                raise _Enough
        results = run.all_values_of(graph.outputs)
        return [results[value] for value in graph.outputs]

    with suppress(_Enough, ModelError, UnsupportedError):
        reads = scope.all_values_of(scope.cutter.inputs_of((node,)))
        Interpreter(scope.seed, run_subgraph).evaluate(call, {name_of(value): reads[value] for value in reads})
    return None if worst is None else worst[1]
