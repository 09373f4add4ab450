"""Reads files that hold nothing but a tensor's bytes, as `ndarray.tofile` and the tools of NPU vendors write them."""

from pathlib import Path

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.file_kinds import kind_by_content
from onnxscope.engine.graph.files import reading
from onnxscope.engine.graph.value_types import DeclaredValue, TensorType
from onnxscope.engine.graph.values import Array
from onnxscope.engine.inputs.array_files import not_an_input
from onnxscope.engine.inputs.layouts import dynamic_count, shape_for_count, wanted_shape
from onnxscope.engine.limits import MEMORY
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.engine.text.wording import format_shape, format_tensor

# Raw values can start with anything, so only signatures too long for chance count while the size fits.
_LONG_SIGNATURES = (b"PK\x03\x04", b"GGUF", b"\x89PNG", b"RIFF", b"version https://")


def read_raw(path: Path, wanted: DeclaredValue, options: InputOptions) -> tuple[Array, str]:
    """The file's bytes in the input's type and shape, little-endian and row-major, and how they were read."""
    element = wanted.type.element if isinstance(wanted.type, TensorType) else None
    if element is None or element == ir.DataType.STRING or element.bitwidth < 8:
        raise UsageError(f"{path} holds raw bytes, which cannot fill '{wanted.name}', of the type {wanted.type}.")
    # A byte other than 0 or 1 is no boolean, which the conversion to the input's type reports.
    dtype = np.dtype(np.uint8) if element == ir.DataType.BOOL else element.numpy()
    declared = wanted_shape(wanted, options)
    with reading(path) as file:
        size = path.stat().st_size
        if not size:
            raise UsageError(f"{path} is empty.")
        MEMORY.check(size, f"{path} takes", UsageError)
        count, odd_bytes = divmod(size, dtype.itemsize)
        shape = None if declared is None or odd_bytes else shape_for_count(declared, count)
        has_signature = file.read(16).startswith(_LONG_SIGNATURES)
        if (has_signature or shape is None) and (kind := kind_by_content(file)):
            raise not_an_input(path, kind)
        if declared is None or dynamic_count(declared) > 1:
            raise UsageError(
                f"{path} holds raw bytes with no shape, and '{wanted.name}' takes {format_shape(declared)}. "
                "Set all but one of its sizes with --shape or --dim."
            )
        if shape is None:
            raise UsageError(
                f"{path} has {size:,} bytes, which do not fill '{wanted.name}': it takes "
                f"{format_tensor(wanted.type, declared)}, at {dtype.itemsize} bytes a value."
            )
        file.seek(0)
        data = file.read(size)
    return np.frombuffer(data, dtype).reshape(shape), f"{path}, as raw {wanted.type}"
