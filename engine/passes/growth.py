"""How much larger than the original the passes have made a model's file, and how much they may."""

from collections.abc import Collection, Iterable
from functools import cached_property

import onnx_ir as ir

from onnxscope.engine.graph.values import (
    Array,
    VarintWeight,
    is_op,
    is_used,
    name_of,
    stored_bytes,
    stored_tensor,
    subgraphs_of,
)
from onnxscope.engine.passes.matching import Decline
from onnxscope.engine.text.wording import format_bytes

MAX_GROWTH_BYTES = 2**20
# What a new node or value adds to the name that it is called after, as in "/Squeeze_1234.out", with its field.
NAME_SUFFIX_BYTES = 24

# Sizes are estimates, and the rewrites that only rename or rewire never ask, so this much of the limit is held back.
_MARGIN_SHARE = 1 / 32
_MAX_MARGIN_BYTES = 2**15
# Protobuf's tag and length for each field, and a weight's fields for its type and shape.
_FIELD_BYTES = 2
_WEIGHT_HEADER_BYTES = 32


class OriginalSize:
    """The size of the model that the steps began with, measured when a rewrite first needs it."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model

    @cached_property
    def bytes(self) -> int:
        return _model_bytes(self._model)


class GrowthBudget:
    """Lets one pass's rewrites add to the file, while it stays within `limit` bytes of the original's size."""

    def __init__(self, model: ir.Model, original: OriginalSize, limit: int) -> None:
        self.limit = limit
        self._model = model
        self._original = original
        self._growth: int | None = None  # so far; measured at the first rewrite that adds anything

    def spend(self, added_bytes: int) -> None:
        """Counts a rewrite that is about to be made, or declines it. One that shrinks the file makes room."""
        self.require(added_bytes)
        if self._growth is not None:
            self._growth += added_bytes

    def require(self, added_bytes: int) -> None:
        """Declines unless the file has room for this many more bytes."""
        if added_bytes <= 0:
            return
        if self._growth is None:
            self._growth = _model_bytes(self._model) - _unused_bytes(self._model) - self._original.bytes
        total = self._growth + added_bytes
        if total > self.limit - min(self.limit * _MARGIN_SHARE, _MAX_MARGIN_BYTES):
            raise Decline(
                f"the file would grow by at least {format_bytes(max(total, added_bytes))} in all, "
                f"and max_growth_bytes={self.limit} leaves no room for that"
            )


def array_bytes(array: Array, name: str) -> int:
    """The size of the array as a new weight."""
    if array.dtype.kind in "OU":
        content = _text_bytes(*map(str, array.flat))
    else:
        content = array.size * ir.DataType.from_numpy(array.dtype).bitwidth // 8
    return content + _header_bytes(name)


def freed_bytes(nodes: Collection[ir.Node], kept: Collection[ir.Value] = ()) -> int:
    """The size of the weights that only these nodes read, apart from those that their replacement keeps."""
    total = 0
    for value in {value for node in nodes for value in node.inputs if value and value not in kept}:
        tensor = stored_tensor(value)
        if tensor is None or value.is_graph_output() or value.is_graph_input():
            continue
        if all(use.node in nodes for use in value.uses()):
            total += _weight_bytes(tensor, name_of(value))
    return total


def node_bytes(node: ir.Node) -> int:
    """The size of a node with its attributes and subgraphs."""
    names = map(name_of, (node, *node.inputs, *node.outputs))
    total = _text_bytes(node.op_type, *names) + description_bytes(node)
    total += sum(map(_attribute_bytes, node.attributes.values()))
    return total + sum(map(_graph_bytes, subgraphs_of(node)))


def description_bytes(node: ir.Node) -> int:
    """The size of a node's doc string and metadata, in which exporters keep whole stack traces."""
    metadata = sum(_text_bytes(key, text) + _FIELD_BYTES for key, text in node.metadata_props.items())
    return len(node.doc_string or "") + metadata


def annotation_bytes(value: ir.Value) -> int:
    """The size of a value's declared type and shape."""
    if value.type is None:
        return 0
    dims = (dim if isinstance(dim, int) else dim.value for dim in value.shape or ())
    return _text_bytes(name_of(value), *map(str, dims)) + 4 * _FIELD_BYTES


def _model_bytes(model: ir.Model) -> int:
    return _graph_bytes(model.graph) + sum(_graph_bytes(function.graph) for function in model.functions.values())


def _graph_bytes(graph: ir.Graph) -> int:
    annotations = sum(annotation_bytes(value) for node in graph for value in node.outputs)
    return _weights_bytes(graph.initializers.values()) + sum(map(node_bytes, graph)) + annotations


def _unused_bytes(model: ir.Model) -> int:
    """The size of the weights that the pass has left unused, and which go when it ends."""
    total = 0
    for graph in model.graphs():
        weights = (value for value in graph.initializers.values() if not value.is_graph_input())
        total += _weights_bytes(value for value in weights if not is_used(value))
        total += sum(node_bytes(node) for node in graph if is_op(node, "Constant") and not is_used(node.outputs[0]))
    return total


def _weights_bytes(values: Iterable[ir.Value]) -> int:
    return sum(_weight_bytes(value.const_value, name_of(value)) for value in values if value.const_value is not None)


def _weight_bytes(tensor: ir.TensorProtocol, name: str) -> int:
    if tensor.dtype == ir.DataType.STRING:
        content = sum(len(item) + _FIELD_BYTES for item in tensor.numpy().flat)
    elif isinstance(tensor, VarintWeight):
        content = tensor.file_bytes
    else:
        content = stored_bytes(tensor)
    return content + _header_bytes(name)


def _header_bytes(name: str) -> int:
    """The size of a weight's name, type and shape."""
    return _WEIGHT_HEADER_BYTES + _text_bytes(name)


def _attribute_bytes(attribute: ir.Attr) -> int:
    header = _text_bytes(attribute.name) + 3 * _FIELD_BYTES
    if attribute.is_ref():
        return header
    match attribute.type:
        case ir.AttributeType.TENSOR:
            return header + _weight_bytes(attribute.value, "")
        case ir.AttributeType.STRING:
            return header + len(attribute.value)
        case ir.AttributeType.STRINGS:
            return header + _text_bytes(*attribute.value)
        case ir.AttributeType.FLOATS:
            return header + 5 * len(attribute.value)
        case ir.AttributeType.INTS:
            return header + sum(map(_integer_bytes, attribute.value))
    return header


def _integer_bytes(number: int) -> int:
    """The size of a tag and a varint, which has 7 bits to a byte and takes a negative number for a huge one."""
    return 2 + (number % 2**64).bit_length() // 7


def _text_bytes(*texts: str) -> int:
    return sum(map(len, texts)) + _FIELD_BYTES * len(texts)
