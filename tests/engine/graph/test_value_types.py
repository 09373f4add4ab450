"""Structured value types, and the text that records hold for them."""

import numpy as np
import onnx_ir as ir
import pytest

from onnxscope.engine.graph.value_types import element_type, is_container, tensor_dtype, type_from_ir, type_text

FLOATS = ir.TensorType(ir.DataType.FLOAT)
UNKNOWN = ir.TensorType(ir.DataType.UNDEFINED)


@pytest.mark.parametrize(
    ("annotation", "text"),
    [
        (FLOATS, "float32"),
        (ir.TensorType(ir.DataType.STRING), "string"),
        (ir.TensorType(ir.DataType.BFLOAT16), "bfloat16"),
        (ir.SequenceType(FLOATS), "sequence<float32>"),
        (ir.OptionalType(ir.SequenceType(FLOATS)), "optional<sequence<float32>>"),
        (ir.SequenceType(UNKNOWN), "sequence<None>"),
        (UNKNOWN, None),
        (None, None),
    ],
)
def test_records_hold_a_type_as_text(annotation, text):
    assert type_text(type_from_ir(annotation)) == text


def test_a_tensor_has_a_numpy_dtype():
    assert tensor_dtype(type_from_ir(FLOATS)) == np.float32
    assert not is_container(type_from_ir(FLOATS))


def test_a_container_has_an_element_type_but_no_dtype():
    nested = type_from_ir(ir.OptionalType(ir.SequenceType(FLOATS)))
    assert is_container(nested)
    assert tensor_dtype(nested) is None
    assert element_type(nested) == ir.DataType.FLOAT
