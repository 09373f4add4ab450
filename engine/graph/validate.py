"""Checks a parsed model against the limits, and for faults that onnx-ir would hide, before anything is built of it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

import onnx

from onnxscope.engine.graph.protos import subgraphs_in
from onnxscope.engine.limits import NESTING, NODES
from onnxscope.engine.records.errors import ModelError

_FunctionKey = tuple[str, str, str]
_DATA_FIELDS = ("float_data", "int32_data", "string_data", "int64_data", "double_data", "uint64_data")


@dataclass
class _Extent:
    """The size of a graph or a function, with its subgraphs."""

    nodes: int = 0
    depth: int = 0
    calls: Counter[tuple[_FunctionKey, int]] = field(default_factory=Counter)  # by function and the call's depth


def validate(proto: onnx.ModelProto) -> None:
    """Raises a ModelError if the model is too large, nests too deeply, or has damaged names or weights."""
    NODES.check(len(proto.graph.node), "its nodes number")
    _check_graph(proto.graph)
    bodies = {(each.domain, each.name, each.overload): each.node for each in proto.functions}
    main = _Extent()
    _survey(proto.graph.node, 0, main, bodies)
    functions = {key: _Extent() for key in bodies}
    for key, nodes in bodies.items():
        _survey(nodes, 0, functions[key], bodies)
    NODES.check(main.nodes + sum(each.nodes for each in functions.values()), "its nodes number")
    _check_inlined_size(main, functions)
    _check_texts((proto.producer_name, proto.producer_version, proto.domain, proto.doc_string))
    _check_texts(each.domain for each in proto.opset_import)
    for function in proto.functions:
        _check_texts((function.name, function.domain, *function.input, *function.output))


def _check_inlined_size(main: _Extent, functions: Mapping[_FunctionKey, _Extent]) -> None:
    """Adds each function's extent to its callers', and checks the size that inlining them all would give."""
    callees = {key: {callee for callee, _ in extent.calls} for key, extent in functions.items()}
    try:
        innermost_first = [functions[key] for key in TopologicalSorter(callees).static_order()]
    except CycleError as error:
        _, name, _ = error.args[1][0]
        raise ModelError(f"the function '{name}' calls itself.") from error
    for extent in (*innermost_first, main):
        for (callee, depth), count in extent.calls.items():
            extent.nodes += count * functions[callee].nodes
            extent.depth = max(extent.depth, depth + 1 + functions[callee].depth)
        NESTING.check(extent.depth, "its subgraphs and functions nest to a depth of at least")
    NODES.check(main.nodes, "with its functions written out, its nodes number")


def _survey(nodes: Sequence[onnx.NodeProto], depth: int, extent: _Extent, functions: Iterable[_FunctionKey]) -> None:
    """Checks these nodes and their subgraphs, and adds them to `extent`."""
    extent.nodes += len(nodes)
    extent.depth = max(extent.depth, depth)
    for node in nodes:
        _check_texts((node.name, node.op_type, node.domain, *node.output))
        if not node.output and not node.domain:
            raise ModelError(f"node '{node.name}' ({node.op_type}) has no output.")
        key = (node.domain, node.op_type, node.overload)
        if key in functions:
            extent.calls[key, depth] += 1
        for attribute in node.attribute:
            _check_texts((attribute.name,))
            if attribute.HasField("t"):
                _check_has_data(attribute.t, node.name or node.op_type)
        for graph in subgraphs_in(node):
            _check_graph(graph)
            _survey(graph.node, depth + 1, extent, functions)


def _check_graph(graph: onnx.GraphProto) -> None:
    for what, items in (("input", graph.input), ("weight", graph.initializer)):
        names = [each.name for each in items]
        _check_texts(names)
        if len(set(names)) < len(names):
            raise ModelError(f"more than one {what} is named '{Counter(names).most_common(1)[0][0]}'.")
    _check_texts(dim.dim_param for each in (*graph.input, *graph.output) for dim in each.type.tensor_type.shape.dim)
    for weight in graph.initializer:
        _check_has_data(weight, weight.name)


def _check_has_data(tensor: onnx.TensorProto, name: str) -> None:
    """Refuses a tensor with a shape but no data, which onnx-ir would read as zeros."""
    stored = tensor.HasField("raw_data") or tensor.data_location == onnx.TensorProto.EXTERNAL
    if min(tensor.dims, default=0) < 0:
        raise ModelError(f"the weight '{name}' is damaged: it has a size below 0.")
    if not stored and 0 not in tensor.dims and not any(getattr(tensor, each) for each in _DATA_FIELDS):
        raise ModelError(f"the weight '{name}' has a shape but no data. Export the model again, with its weights.")


def _check_texts(texts: Iterable[str | bytes]) -> None:
    """Refuses strings that are not UTF-8, for which protobuf gives bytes."""
    for text in texts:
        if type(text) is bytes:
            raise ModelError(f"the file is damaged: the name {text[:60]!r} is not UTF-8 text.")
