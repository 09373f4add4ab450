"""Reads arrays from .npy, .npz and ONNX .pb files. Nothing is unpickled, and no size is believed unchecked."""

import lzma
import math
import os
import tokenize
import warnings
import zipfile
import zlib
from pathlib import Path
from typing import IO

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from onnxscope.engine.graph.files import reading
from onnxscope.engine.graph.values import Array
from onnxscope.engine.limits import MEMORY
from onnxscope.engine.records.errors import UsageError

# What NumPy, zipfile and protobuf raise on damaged files.
_DAMAGE = (
    *(ArithmeticError, AssertionError, EOFError, LookupError, RuntimeError, SyntaxError, TypeError, ValueError),
    *(DecodeError, lzma.LZMAError, tokenize.TokenError, zipfile.BadZipFile, zlib.error),
)


def read_arrays(path: Path) -> dict[str, Array]:
    """A file's arrays by name. One that has no name is listed under ""."""
    with reading(path) as file:
        start = file.read(6)
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        try:
            if start == b"\x93NUMPY":
                return {"": _read_npy(file, size, path)}
            if start.startswith(b"PK"):
                return _read_npz(file, path)
            if size and path.suffix.lower() == ".pb":
                tensor = onnx.TensorProto.FromString(_whole(file, size, path))
                return {str(tensor.name): _from_proto(tensor)}
            if start.startswith(b"\x80"):
                raise ValueError("it is a pickle")
            raise ValueError("it is none" if size else "it is empty")
        except _DAMAGE as error:
            raise _unreadable(path, "a .npy, .npz or ONNX .pb file", error) from error


def read_sequence(path: Path) -> list[Array]:
    """The tensors in an ONNX .pb file that holds a sequence."""
    with reading(path) as file:
        try:
            sequence = onnx.SequenceProto.FromString(_whole(file, path.stat().st_size, path))
            if sequence.elem_type != onnx.SequenceProto.TENSOR:
                raise ValueError("it holds something else")
            return [_from_proto(tensor) for tensor in sequence.tensor_values]
        except _DAMAGE as error:
            raise _unreadable(path, "an ONNX .pb file with a sequence of tensors", error) from error


def _unreadable(path: Path, kind: str, error: Exception) -> UsageError:
    return UsageError(f"{path} cannot be read as {kind}: {str(error)[:200].rstrip('.') or 'it is damaged'}.")


def _whole(file: IO[bytes], size: int, path: Path) -> bytes:
    MEMORY.check(size, f"{path} takes", UsageError)
    return file.read()


def _from_proto(tensor: onnx.TensorProto) -> Array:
    if onnx.external_data_helper.uses_external_data(tensor):
        raise ValueError("its data lies in another file")
    if not tensor.data_type or min(tensor.dims, default=0) < 0:
        raise ValueError("it holds no tensor")
    if math.prod(tensor.dims) > 4 * tensor.ByteSize():
        raise ValueError("it is cut short")
    return onnx.numpy_helper.to_array(tensor)


def _read_npz(file: IO[bytes], path: Path) -> dict[str, Array]:
    with zipfile.ZipFile(file) as archive:
        if any(name.endswith(".pkl") for name in archive.namelist()):
            raise ValueError("it holds a pickle, as PyTorch's files do. Save the tensors with numpy.savez")
        members = [each for each in archive.infolist() if each.filename.endswith(".npy")]
        if not members:
            raise ValueError("it holds no array")
        MEMORY.check(sum(each.file_size for each in members), f"{path} unpacks to", UsageError)
        arrays = {}
        for member in members:
            with archive.open(member) as inner:
                arrays[member.filename.removesuffix(".npy")] = _read_npy(inner, member.file_size, path)
                inner.read(1)  # The checksum is compared at the end.
        return arrays


def _read_npy(file: IO[bytes], size: int, path: Path) -> Array:
    """Reads one array, once its header is known to promise no more than the file's `size`."""
    with warnings.catch_warnings(action="ignore"):
        first_version = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
        shape, _, dtype = read_header(file)
        if dtype.hasobject:
            raise ValueError("it holds Python objects, which only unpickling could read")
        if not dtype.itemsize or min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize > size - file.tell():
            raise ValueError("it is cut short")
        MEMORY.check(size, f"{path} takes", UsageError)
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)
