"""Cuts nodes out as a model that stands alone, with the values that they were fed."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.save import commit_model, save, save_arrays
from onnxscope.engine.graph.shapes import Fact, Facts
from onnxscope.engine.graph.staging import StagedFile
from onnxscope.engine.graph.value_types import SequenceType, TensorType, is_container
from onnxscope.engine.graph.values import Array, captures_of, constant_of, is_op, name_of, subgraphs_of, to_tensor
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.ops.fused.export import with_definitions
from onnxscope.engine.passes.history import Step
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.verify.probe import probe
from onnxscope.engine.verify.streaming import run_reference


def write_cut(step: Step, names: Iterable[str], feeds: Feeds, path: Path) -> Path:
    """Writes the named nodes as a model, and their inputs beside it. Returns the inputs' path.

    The nodes themselves are not run, because a bug report is often about those that cannot be.
    """
    model = step.model.clone()
    kept = _chosen(model.graph, set(names), step.facts)
    inside = set(kept)
    for node in kept:
        for subgraph in subgraphs_of(node):
            inside.update(subgraph.all_nodes())
    reads = dict.fromkeys(value for node in kept for value in reads_of(node) if value.producer() not in inside)
    weights = {value: array for value in reads if (array := constant_of(value)) is not None}
    inputs = [value for value in reads if value not in weights]
    outputs = [value for node in kept for value in node.outputs if value.name and _leaves(value, inside)]
    fed = dict(zip(inputs, probe(step.program, [*map(name_of, inputs)], run_reference, feeds), strict=True))
    stand_ins = {value: _stand_in(value, array) for value, array in (fed | weights).items()}
    for value, array in weights.items():
        stand_ins[value].const_value = to_tensor(array)
    for node in inside:
        for at, read in enumerate(node.inputs):
            if read in stand_ins:
                node.replace_input_with(at, stand_ins[read])
    model.graph.outputs.clear()
    model.graph.remove(kept)
    for node in kept:
        for value in node.outputs:
            _annotate(value, step.facts.get(name_of(value), Fact()))
    graph = ir.Graph(
        [stand_ins[value] for value in inputs],
        outputs,
        nodes=kept,
        initializers=[stand_ins[value] for value in weights],
        opset_imports=dict(model.opset_imports),
        name="cut",
    )
    cut = ir.Model(
        graph, ir_version=model.ir_version, producer_name="onnxscope", functions=called_functions(model, inside)
    )
    archive = path.with_suffix(".inputs.npz")
    with StagedFile(path) as staged:
        save(with_definitions(cut), staged)
        save_arrays(archive, {name_of(value): array for value, array in fed.items()})
        commit_model(staged)
    return archive


def _chosen(graph: ir.Graph, wanted: set[str], facts: Facts) -> list[ir.Node]:
    """The wanted nodes in running order.

    A sequence cannot be saved as an input, so the node that makes one comes along.
    """
    if unknown := wanted - {name_of(node) for node in graph}:
        raise UsageError(f"The main graph has no node '{min(unknown)}'. To cut a body, take the node that holds it.")
    kept = []
    for node in reversed(graph):
        if name_of(node) in wanted and not is_op(node, "Constant"):
            kept.append(node)
            for value in reads_of(node):
                if is_container(facts.get(name_of(value), Fact()).type):
                    wanted.add(name_of(value.producer()))
    if not kept:
        raise UsageError("Choose at least one node to cut out.")
    return kept[::-1]


def reads_of(node: ir.Node) -> Iterator[ir.Value]:
    """A node's inputs, and what its subgraphs take from outside."""
    return (value for value in (*node.inputs, *captures_of(node)) if value is not None)


def _leaves(value: ir.Value, inside: set[ir.Node]) -> bool:
    """Whether the value is an output of the cut: something outside reads it, or nothing does."""
    return value.is_graph_output() or not value.uses() or not inside.issuperset(value.consumers())


def _annotate(value: ir.Value, fact: Fact) -> None:
    """Declares a result's inferred type and fixed sizes.

    The checker wants a type and a rank for each output. The file's own sizes may be stale.
    """
    if value.type is None:
        match fact.type:
            case TensorType():
                value.type = fact.type.to_ir()
            case SequenceType(item=TensorType() as item):
                value.type = ir.SequenceType(item.to_ir())
    if fact.shape is None:
        value.shape = None
    else:
        value.shape = ir.Shape([dim if isinstance(dim, int) else None for dim in fact.shape])


def type_of(array: Array) -> ir.TensorType:
    return ir.TensorType(to_tensor(array.flat[:0]).dtype)


def _stand_in(value: ir.Value, array: object) -> ir.Value:
    """A new value of the array's type and shape, to take the place of one from outside the cut."""
    if not isinstance(array, np.ndarray):
        raise UsageError(f"The cut would take '{value.name}', which is no tensor. Add the node that makes it.")
    return ir.Value(name=value.name, type=type_of(array), shape=ir.Shape(array.shape))


def called_functions(model: ir.Model, nodes: Iterable[ir.Node]) -> list[ir.Function]:
    """The functions that these nodes call, directly or through one another."""
    found: dict[ir.Function, None] = {}
    pending = list(nodes)
    while pending:
        function = model.functions.get(pending.pop().op_identifier())
        if function is not None and function not in found:
            found[function] = None
            pending.extend(function.all_nodes())
    return list(found)
