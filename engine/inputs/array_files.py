"""Reads arrays from .npy, .npz and ONNX .pb files, and text. Nothing is unpickled, and every size is checked."""

import lzma
import math
import os
import re
import tokenize
import warnings
import zipfile
import zlib
from pathlib import Path
from typing import IO

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from onnxscope.engine.graph.file_kinds import FileKind, kind_by_content
from onnxscope.engine.graph.files import decoded, reading
from onnxscope.engine.graph.values import Array
from onnxscope.engine.limits import MEMORY, TEXT_INPUT_SIZE
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.inputs import ARRAY_SUFFIXES, INPUT_SUFFIXES

# What NumPy, zipfile and protobuf raise on damaged files.
_DAMAGE = (
    *(ArithmeticError, AssertionError, EOFError, LookupError, RuntimeError, SyntaxError, TypeError, ValueError),
    *(DecodeError, lzma.LZMAError, tokenize.TokenError, zipfile.BadZipFile, zlib.error),
)
# At most, once text has become Python's strings and numbers.
_BYTES_PER_CHARACTER = 32


def read_arrays(path: Path) -> dict[str, Array]:
    """A file's arrays by name. One that has no name is listed under ""."""
    with reading(path) as file:
        start = file.read(6)
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        try:
            if start == b"\x93NUMPY":
                return {"": _read_npy(file, size, path)}
            if start.startswith(b"PK") and _holds_arrays(file):
                return _read_npz(file, path)
            if (kind := kind_by_content(file)) and path.suffix.lower() != ".pb":
                raise not_an_input(path, kind)
            if size and path.suffix.lower() == ".pb":
                tensor = onnx.TensorProto.FromString(_whole(file, size, path))
                return {str(tensor.name): _from_proto(tensor)}
            if size and path.suffix.lower() not in ARRAY_SUFFIXES:
                is_model = path.suffix.lower() == ".onnx"
                raise not_an_input(path, FileKind("an ONNX model" if is_model else "of no known kind", ""))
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


def is_numpy_file(path: Path) -> bool:
    """Whether the content is that of a .npy or .npz file, whatever the name."""
    with reading(path) as file:
        return re.match(rb"\x93NUMPY|PK\x03\x04.{26}[^\0]{1,200}?\.npy", file.read(256), re.DOTALL) is not None


def read_text(path: Path) -> str:
    """A text file's content, within the limit for text inputs. An empty file is refused."""
    with reading(path) as file:
        size = path.stat().st_size
        TEXT_INPUT_SIZE.check(size, f"{path} is text of")
        MEMORY.check(size * _BYTES_PER_CHARACTER, f"{path} unpacks to", UsageError)
        try:
            text = decoded(file.read())
        except UnicodeDecodeError as error:
            if kind := kind_by_content(file):
                raise not_an_input(path, kind) from error
            raise UsageError(f"{path} is not UTF-8 text, at byte {error.start:,}. Save it as UTF-8.") from error
        if text.lstrip().startswith(("<!", "<html", "version https://")) and (kind := kind_by_content(file)):
            raise not_an_input(path, kind)
    if not text.strip():
        raise UsageError(f"{path} is empty.")
    return text


def not_an_input(path: Path, kind: FileKind) -> UsageError:
    """The error for a file that holds no input, or not the kind that its name says."""
    remedy = f"An input file is one of these, and is named so: {', '.join(INPUT_SUFFIXES)}."
    return UsageError(f"{path} is {kind.description}. {kind.remedy if kind.is_packed else remedy}")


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


def _holds_arrays(file: IO[bytes]) -> bool:
    with zipfile.ZipFile(file) as archive:
        return any(name.endswith(".npy") for name in archive.namelist())


def _read_npz(file: IO[bytes], path: Path) -> dict[str, Array]:
    with zipfile.ZipFile(file) as archive:
        members = [each for each in archive.infolist() if each.filename.endswith(".npy")]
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
