"""Reading constants, types and dependencies off the graph."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from onnxscope.engine.records.graph import Dim, Shape

Array: TypeAlias = npt.NDArray[Any]
DType: TypeAlias = np.dtype[Any]
_Item = TypeVar("_Item")

ENGINE_DOMAIN = "onnxscope"
_DEFAULT = "onnxscope.default"
_GRAPH_TYPES = (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS)

# What exporters write for a Slice that runs to the end.
OPEN_ENDS = (2**31 - 1, 2**63 - 1)
_CONSTANT_ATTRIBUTE_TYPES = {"float": np.float32, "int": np.int64, "string": object}


class SparseWeight(ir.Tensor[Array]):
    """A weight that is stored as some values and their indices. To all that read it, it is a dense tensor."""

    def __init__(self, dense: Array, values: Array, indices: Array, name: str | None) -> None:
        super().__init__(dense, name=name)
        self.values = values
        self.indices = indices


class VarintWeight(ir.Tensor[Array]):
    """An integer weight that its file stores as a list of varints, which takes less room than its raw bytes."""

    def __init__(self, array: Array, file_bytes: int, name: str | None, doc_string: str | None) -> None:
        super().__init__(array, name=name, doc_string=doc_string)
        self.file_bytes = file_bytes


def name_of(item: ir.Node | ir.Value | None) -> str:
    """A node's or a value's name, or "" if it has none."""
    return "" if item is None else item.name or ""


def is_op(node: ir.Node | None, *op_types: str) -> bool:
    """Whether the node is one of these operators of the standard domain."""
    return node is not None and node.op_type in op_types and node.domain == ""


def numpy_dtype(onnx_type: int) -> DType:
    """The NumPy dtype for one of ONNX's element type numbers."""
    return np.dtype(ir.DataType(onnx_type).numpy())


def to_array(tensor: ir.TensorProtocol) -> Array:
    """A stored tensor as an array. Strings become an array of `str` objects."""
    array = tensor.numpy()
    if tensor.dtype != ir.DataType.STRING:
        return array
    texts = [item.decode(errors="replace") if isinstance(item, bytes) else item for item in array.ravel().tolist()]
    return np.array(texts, object).reshape(array.shape)


def to_tensor(array: Array) -> ir.TensorProtocol:
    """An array as a tensor that a model can store."""
    if array.dtype.kind in "OU":
        return ir.StringTensor([str(item).encode() for item in array.flat], shape=ir.Shape(array.shape))
    return ir.Tensor(np.asarray(array, order="C"))


def constant_attribute(name: str, content: Any) -> Array:
    """The tensor that a Constant node's one attribute stands for."""
    kind = name.removeprefix("value_").removesuffix("s")
    return np.asarray(content, _CONSTANT_ATTRIBUTE_TYPES.get(kind))


def constant_of(value: ir.Value | None) -> Array | None:
    """The content of a weight or of a Constant node's output."""
    tensor = None if value is None else stored_tensor(value)
    return None if tensor is None else to_array(tensor)


def stored_tensor(value: ir.Value) -> ir.TensorProtocol | None:
    """The tensor of a weight or a Constant node.

    Its type and shape can be had without reading it, which would unpack one of under 8 bits.
    """
    if value.const_value is not None:
        return value.const_value
    node = value.producer()
    if node is None or not is_op(node, "Constant") or len(node.attributes) != 1:
        return None
    (attribute,) = node.attributes.values()
    if attribute.is_ref():
        return None
    if attribute.type == ir.AttributeType.TENSOR:
        tensor: ir.TensorProtocol = attribute.value  # as_tensor() checks a protocol, which takes 0.1 ms.
        return tensor
    if attribute.name != f"value_{attribute.type.name.lower()}":
        return None
    return to_tensor(constant_attribute(attribute.name, attribute.value))


def default_of(value: ir.Value) -> ir.TensorProtocol | None:
    """The default value of an input that a caller may override. It is no constant, so `constant_of` has none."""
    default: ir.TensorProtocol | None = value.meta.get(_DEFAULT)
    return default


def set_default(value: ir.Value, default: ir.TensorProtocol | None) -> None:
    value.meta[_DEFAULT] = default


def stored_bytes(tensor: ir.TensorProtocol) -> int:
    """A tensor's size in a file. A string counts as one pointer."""
    if isinstance(tensor, SparseWeight):
        return tensor.values.nbytes + tensor.indices.nbytes
    return tensor.size * 8 if tensor.dtype == ir.DataType.STRING else tensor.nbytes


def declared_shape(value: ir.Value) -> Shape | None:
    """The annotated shape. Exporters write unknown sizes as -1, "?" or "None" too."""
    return None if value.shape is None else tuple(map(_dim, value.shape))


def has_placeholder_size(value: ir.Value) -> bool:
    """Whether the annotated shape writes an unknown size as -1, "?" or the like, instead of leaving it out."""
    written = (dim for dim in value.shape or () if isinstance(dim, int) or dim.value)
    return any(_dim(dim) is None for dim in written)


def _dim(dim: int | ir.SymbolicDim) -> Dim:
    if isinstance(dim, int):
        return dim if dim >= 0 else None
    return None if dim.value in ("", "?", "-1", "None") else dim.value


@cache
def dtype_name(dtype: ir.DataType) -> str:
    """An element type's name, as NumPy has it. It is cached because NumPy is slow to work it out."""
    return "string" if dtype == ir.DataType.STRING else dtype.numpy().name


def root_graphs(model: ir.Model) -> list[ir.Graph]:
    """The graphs that no node holds: the main one, and each function's body."""
    return [model.graph, *(function.graph for function in model.functions.values())]


def subgraphs_of(node: ir.Node) -> Iterator[ir.Graph]:
    """The graphs in a node's own attributes, without those nested in them."""
    for attribute in node.attributes.data.values():  # The plain dict is several times as quick as its wrapper.
        if attribute.type not in _GRAPH_TYPES or attribute.is_ref():
            continue
        if attribute.type == ir.AttributeType.GRAPH:
            yield attribute.as_graph()
        else:
            yield from attribute.as_graphs()


def named_subgraphs(node: ir.Node) -> Iterator[tuple[str, ir.Graph]]:
    """A node's own subgraphs, each with the name of its attribute."""
    for name, attribute in node.attributes.data.items():
        if attribute.type == ir.AttributeType.GRAPH and not attribute.is_ref():
            yield name, attribute.as_graph()
        elif attribute.type == ir.AttributeType.GRAPHS and not attribute.is_ref():
            yield from ((f"{name}.{at}", graph) for at, graph in enumerate(attribute.as_graphs()))


def all_nodes(graph: ir.Graph) -> list[ir.Node]:
    """What `graph.all_nodes()` yields, in a third of its time."""
    nodes = []
    for node in graph:
        nodes.append(node)
        if node.attributes.data:
            for subgraph in subgraphs_of(node):
                nodes += all_nodes(subgraph)
    return nodes


def all_graphs(graph: ir.Graph) -> list[ir.Graph]:
    """A graph, and then its subgraphs at any depth, each before those inside it."""
    graphs = [graph]
    for node in graph:
        if node.attributes.data:
            for subgraph in subgraphs_of(node):
                graphs += all_graphs(subgraph)
    return graphs


def captures_of(node: ir.Node) -> list[ir.Value]:
    """The values that the node's subgraphs read from the graphs around them."""
    captured: dict[ir.Value, None] = {}
    for graph in subgraphs_of(node):
        defined = set(values_of(graph))
        used = [value for inner in graph for value in (*inner.inputs, *captures_of(inner))]
        for value in (*used, *graph.outputs):
            if value is not None and value not in defined:
                captured[value] = None
    return list(captured)


def values_of(graph: ir.Graph) -> Iterator[ir.Value]:
    """The values that a graph defines, without those of its subgraphs."""
    yield from graph.inputs
    yield from graph.initializers.values()
    for node in graph:
        yield from node.outputs


def is_used(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def attribute_values(node: ir.Node) -> dict[str, Any]:
    """A node's attributes as plain Python values, by name."""
    values = {name: attribute.value for name, attribute in node.attributes.items()}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}


def without_trailing_gaps(items: Sequence[_Item]) -> tuple[_Item, ...]:
    """Drops the empty entries at the end: optional inputs and outputs that are left out there need no placeholder."""
    length = len(items)
    while length and not items[length - 1]:
        length -= 1
    return tuple(items[:length])


def content_key(array: Array) -> tuple[str, tuple[int, ...], bytes]:
    """A key that is equal for arrays of the same type, shape and bits."""
    if array.dtype.kind == "O":
        digest = hashlib.sha256(repr(array.tolist()).encode())
    else:
        digest = hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return array.dtype.name, array.shape, digest.digest()
