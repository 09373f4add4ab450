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

_CONSTANT_ATTRIBUTE_TYPES = {"float": np.float32, "int": np.int64, "string": object}


def name_of(item: ir.Node | ir.Value | None) -> str:
    return "" if item is None else item.name or ""


def is_op(node: ir.Node | None, *op_types: str) -> bool:
    return node is not None and node.domain == "" and node.op_type in op_types


def numpy_dtype(onnx_type: int) -> DType:
    return np.dtype(ir.DataType(onnx_type).numpy())


def tensor_type(dtype: str) -> ir.TensorType:
    return ir.TensorType(ir.DataType.STRING if dtype == "string" else ir.DataType.from_numpy(np.dtype(dtype)))


def to_array(tensor: ir.TensorProtocol) -> Array:
    array = tensor.numpy()
    if tensor.dtype != ir.DataType.STRING:
        return array
    texts = [item.decode(errors="replace") if isinstance(item, bytes) else item for item in array.ravel().tolist()]
    return np.array(texts, object).reshape(array.shape)


def to_tensor(array: Array) -> ir.TensorProtocol:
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
    """A constant whose type and shape can be had without reading it, which unpacks one of under 8 bits."""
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


def stored_bytes(tensor: ir.TensorProtocol) -> int:
    return tensor.size * 8 if tensor.dtype == ir.DataType.STRING else tensor.nbytes


def declared_shape(value: ir.Value) -> Shape | None:
    """The annotated shape. Exporters write unknown sizes as -1, "?" or "None" too."""
    return None if value.shape is None else tuple(map(_dim, value.shape))


def has_placeholder_size(value: ir.Value) -> bool:
    return any(_dim(dim) is None and (isinstance(dim, int) or dim.value) for dim in value.shape or ())


def _dim(dim: int | ir.SymbolicDim) -> Dim:
    if isinstance(dim, int):
        return dim if dim >= 0 else None
    return None if dim.value in ("", "?", "-1", "None") else dim.value


def declared_dtype(value: ir.Value) -> str | None:
    return _type_name(value.type)


def _type_name(kind: object) -> str | None:
    if isinstance(kind, ir.SequenceType | ir.OptionalType):
        container = "sequence" if isinstance(kind, ir.SequenceType) else "optional"
        return f"{container}<{_type_name(kind.elem_type)}>"
    if isinstance(kind, ir.TensorType) and kind.dtype != ir.DataType.UNDEFINED:
        return dtype_name(kind.dtype)
    return None


@cache
def dtype_name(dtype: ir.DataType) -> str:
    return "string" if dtype == ir.DataType.STRING else dtype.numpy().name  # NumPy works it out anew each time, slowly.


def subgraphs_of(node: ir.Node) -> Iterator[ir.Graph]:
    for attribute in node.attributes.values():
        if attribute.is_ref():
            continue
        if attribute.type == ir.AttributeType.GRAPH:
            yield attribute.as_graph()
        elif attribute.type == ir.AttributeType.GRAPHS:
            yield from attribute.as_graphs()


def captures_of(node: ir.Node) -> list[ir.Value]:
    """The values that the node's subgraphs read from the graphs around them."""
    captured: dict[ir.Value, None] = {}
    for graph in subgraphs_of(node):
        defined = set(values_of(graph))
        used = [value for inner in graph for value in (*inner.inputs, *captures_of(inner))]
        captured.update({value: None for value in (*used, *graph.outputs) if value and value not in defined})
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
    values = {name: attribute.value for name, attribute in node.attributes.items()}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}


def without_trailing_gaps(items: Sequence[_Item]) -> tuple[_Item, ...]:
    """Optional inputs and outputs that are left out at the end need no placeholder."""
    return tuple(items[: max((at + 1 for at, item in enumerate(items) if item), default=0)])


def content_key(array: Array) -> tuple[str, tuple[int, ...], bytes]:
    """Equal for arrays of the same type, shape and bits."""
    data = (
        repr(array.tolist()).encode()
        if array.dtype.kind == "O"
        else np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    )
    return array.dtype.name, array.shape, hashlib.sha256(data).digest()
