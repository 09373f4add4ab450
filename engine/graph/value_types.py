"""The type of a value in a graph: a tensor, or a container of other values.

Logic reads these. Only the records for JSON, captures and the window hold the text, such as "sequence<float32>".
"""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from onnxscope.engine.graph.map_types import hidden_map
from onnxscope.engine.graph.values import DType, dtype_name
from onnxscope.engine.records.graph import Shape, TensorInfo


@dataclass(frozen=True)
class TensorType:
    """A tensor of one element type."""

    element: ir.DataType

    @staticmethod
    def of(dtype: npt.DTypeLike) -> "TensorType":
        """The type of arrays with this NumPy dtype."""
        return TensorType(ir.DataType.from_numpy(np.dtype(dtype)))

    def to_ir(self) -> ir.TensorType:
        return ir.TensorType(self.element)

    def __str__(self) -> str:
        return dtype_name(self.element)


@dataclass(frozen=True)
class SequenceType:
    """A list of values of one type, which is None if it is unknown."""

    item: "ValueType | None"

    def __str__(self) -> str:
        return f"sequence<{self.item}>"


@dataclass(frozen=True)
class OptionalType:
    """A value that may be absent. Its type is None if it is unknown."""

    item: "ValueType | None"

    def __str__(self) -> str:
        return f"optional<{self.item}>"


@dataclass(frozen=True)
class MapType:
    """A map from integers or strings to values of one type, which is None if it is unknown."""

    key: ir.DataType
    item: "ValueType | None"

    def __str__(self) -> str:
        return f"map<{dtype_name(self.key)}, {self.item}>"


ValueType: TypeAlias = TensorType | SequenceType | OptionalType | MapType


def type_from_ir(annotation: object) -> ValueType | None:
    """Converts onnx-ir's type annotation. None if it says nothing."""
    if isinstance(annotation, ir.SequenceType):
        return SequenceType(type_from_ir(annotation.elem_type))
    if isinstance(annotation, ir.OptionalType):
        return OptionalType(type_from_ir(annotation.elem_type))
    if isinstance(annotation, ir.TensorType) and annotation.dtype != ir.DataType.UNDEFINED:
        return TensorType(annotation.dtype)
    if (described := hidden_map(annotation)) is not None:
        element = described.value_type.tensor_type.elem_type
        return MapType(ir.DataType(described.key_type), TensorType(ir.DataType(element)) if element else None)
    return None


def tensor_dtype(value_type: ValueType | None) -> DType | None:
    """A tensor's NumPy dtype, which is `object` for strings. None for a container or an unknown type."""
    return value_type.element.numpy() if isinstance(value_type, TensorType) else None


def element_type(value_type: ValueType | None) -> ir.DataType | None:
    """The element type of a tensor, or of the tensors in a container. None if it is unknown."""
    if value_type is None:
        return None
    if isinstance(value_type, TensorType):
        return value_type.element
    return element_type(value_type.item)


def is_container(value_type: ValueType | None) -> bool:
    """Whether the type is known, and is no tensor."""
    return value_type is not None and not isinstance(value_type, TensorType)


def type_text(value_type: ValueType | None) -> str | None:
    """The type as records and messages write it."""
    return None if value_type is None else str(value_type)


@dataclass(frozen=True)
class DeclaredValue:
    """A value's name, with the type and the shape that the model's annotations give it."""

    name: str
    type: ValueType | None = None
    shape: Shape | None = None

    @property
    def dtype(self) -> DType | None:
        return tensor_dtype(self.type)

    @property
    def is_string(self) -> bool:
        return self.type == TensorType(ir.DataType.STRING)

    @property
    def holds_floats(self) -> bool:
        element = element_type(self.type)
        return element is not None and element.is_floating_point()

    def to_record(self) -> TensorInfo:
        return TensorInfo(self.name, type_text(self.type), self.shape)
