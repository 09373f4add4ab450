"""Reads and writes binary ONNX with the large weights kept out of protobuf.

protobuf copies every weight when it parses a message, and twice more when it serializes one. So the message that it
sees holds a short token in the place of each large weight's bytes, which go straight between the file and an array.
"""

import io
import mmap
import os
import sys
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import BinaryIO, Generic, TypeAlias, TypeVar

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from onnxscope.engine.graph.values import Array

LARGE_BYTES = 2**14

_Item = TypeVar("_Item")
_Piece: TypeAlias = bytes | ir.TensorProtocol
# Reads a tensor's `raw_data` of the given length from the stream, and returns what takes its place.
_Exchange: TypeAlias = Callable[[BinaryIO, int], _Piece]

# By message and field number, the messages that lead to a weight.
_PATHS_TO_WEIGHTS = {
    ("model", onnx.ModelProto.GRAPH_FIELD_NUMBER): "graph",
    ("model", onnx.ModelProto.FUNCTIONS_FIELD_NUMBER): "function",
    ("function", onnx.FunctionProto.NODE_FIELD_NUMBER): "node",
    ("graph", onnx.GraphProto.NODE_FIELD_NUMBER): "node",
    ("graph", onnx.GraphProto.INITIALIZER_FIELD_NUMBER): "tensor",
    ("node", onnx.NodeProto.ATTRIBUTE_FIELD_NUMBER): "attribute",
    ("attribute", onnx.AttributeProto.G_FIELD_NUMBER): "graph",
    ("attribute", onnx.AttributeProto.T_FIELD_NUMBER): "tensor",
    ("tensor", onnx.TensorProto.RAW_DATA_FIELD_NUMBER): "raw_data",
}
_WRITTEN_AT_ONCE = 16 * 2**20
# A message that has one of these holds no weight. Each item is a field of its own, and a forest has millions.
_LIST_FIELDS = {
    ("attribute", onnx.AttributeProto.FLOATS_FIELD_NUMBER),
    ("attribute", onnx.AttributeProto.INTS_FIELD_NUMBER),
    ("attribute", onnx.AttributeProto.STRINGS_FIELD_NUMBER),
    ("tensor", onnx.TensorProto.STRING_DATA_FIELD_NUMBER),
}
# protobuf's wire types.
_VARINT = 0
_LENGTH_DELIMITED = 2
_FIXED_WIDTHS = {1: 8, 5: 4}
_MAX_DEPTH = 100  # protobuf's own limit
_TOKEN_BYTES = 16
# A weight is looked for among a few known ones with its size and its first bytes, and compared block by block.
_SAMPLE_BYTES = 256
_MAX_CANDIDATES = 8
_BLOCK_BYTES = 2**20


class Tokens(Generic[_Item]):
    """Items that a message refers to by a random token in a tensor's `raw_data`."""

    def __init__(self) -> None:
        self.items: dict[bytes, _Item] = {}

    def add(self, item: _Item) -> bytes:
        token = uuid.uuid4().bytes
        self.items[token] = item
        return token


class EmbeddedWeights(Tokens[Array]):
    """The bytes of a file's large weights. One that equals a `known` tensor byte for byte shares its memory."""

    def __init__(self, known: Iterable[ir.TensorProtocol] = ()) -> None:
        super().__init__()
        self._known: dict[tuple[int, bytes], list[Array]] = defaultdict(list)
        for tensor in known:
            if type(tensor) is ir.Tensor and tensor.dtype != ir.DataType.STRING and tensor.dtype.bitwidth >= 8:
                data = _bytes_of(tensor)
                self._known[data.size, data[:_SAMPLE_BYTES].tobytes()].append(data)

    def read(self, stream: BinaryIO, length: int) -> bytes:
        """Reads one weight, and returns its token."""
        start = stream.tell()
        for data in self._known.get((length, stream.read(_SAMPLE_BYTES)), [])[:_MAX_CANDIDATES]:
            stream.seek(start)
            blocks = (data[at : at + _BLOCK_BYTES] for at in range(0, length, _BLOCK_BYTES))
            if all(stream.read(block.size) == block.tobytes() for block in blocks):
                return self.add(data)
        stream.seek(start)
        # An array of its own is aligned, and stays valid whatever happens to the file.
        data = np.fromfile(stream, np.uint8, length)
        if data.size < length:
            raise DecodeError("cut short")
        return self.add(data)


def read_without_weights(file: BinaryIO, weights: EmbeddedWeights | None) -> bytes:
    """A binary model with tokens for its large weights. Their bytes go into `weights`, or are skipped without it."""

    def skip(stream: BinaryIO, length: int) -> bytes:
        stream.seek(length, os.SEEK_CUR)
        return b""

    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    pieces = _rewrite(file, size, "model", skip if weights is None else weights.read, LARGE_BYTES)
    return b"".join(piece for piece in pieces if isinstance(piece, bytes))


def write_with_weights(proto: onnx.ModelProto, weights: Mapping[bytes, ir.TensorProtocol], file: BinaryIO) -> None:
    """Writes a binary model, with each token replaced by its weight's bytes."""

    def exchange(stream: BinaryIO, length: int) -> _Piece:
        data = stream.read(length)
        return weights.get(data, data)

    light = proto.SerializeToString()
    pieces = _rewrite(io.BytesIO(light), len(light), "model", exchange, _TOKEN_BYTES) if weights else [light]
    for piece in pieces:
        if isinstance(piece, bytes):
            file.write(piece)
        else:
            write_weight(piece, file)


def write_weight(tensor: ir.TensorProtocol, file: BinaryIO) -> None:
    """Writes a weight's bytes, without a copy unless they must be packed."""
    if tensor.dtype.bitwidth < 8:
        file.write(tensor.tobytes())
        return
    data = _bytes_of(tensor)
    for start in range(0, data.size, _WRITTEN_AT_ONCE):
        file.write(data[start : start + _WRITTEN_AT_ONCE].data)
        _release_pages(data)


def _release_pages(array: Array) -> None:
    """If the array is mapped from a file, lets go of what has been read, which would add up to the whole file."""
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if isinstance(owner, mmap.mmap) and sys.platform != "win32":
        owner.madvise(mmap.MADV_DONTNEED)


def _bytes_of(tensor: ir.TensorProtocol) -> Array:
    return np.ascontiguousarray(tensor.numpy()).reshape(-1).view(np.uint8)


def _rewrite(
    stream: BinaryIO, size: int, message: str, exchange: _Exchange, min_length: int, depth: int = 0
) -> list[_Piece]:
    """Copies the message in the next `size` bytes, exchanging each `raw_data` of at least `min_length` bytes."""
    pieces: list[_Piece] = []
    end = stream.tell() + size
    while stream.tell() < end:
        tag = _read_varint(stream)
        field, wire_type = divmod(tag, 8)
        pieces.append(_varint(tag))
        if field == 0:
            raise DecodeError("no field has the number 0")
        if (message, field) in _LIST_FIELDS:
            pieces.append(stream.read(max(end - stream.tell(), 0)))
        elif wire_type == _VARINT:
            pieces.append(_varint(_read_varint(stream)))
        elif wire_type in _FIXED_WIDTHS:
            pieces.append(stream.read(_FIXED_WIDTHS[wire_type]))
        elif wire_type == _LENGTH_DELIMITED:
            length = _read_varint(stream)
            if length > end - stream.tell():
                raise DecodeError("cut short")
            inner = _PATHS_TO_WEIGHTS.get((message, field))
            content: list[_Piece]
            if inner is None or length < min_length or depth > _MAX_DEPTH:
                content = [stream.read(length)]
            elif inner == "raw_data":
                content = [exchange(stream, length)]
            else:
                content = _rewrite(stream, length, inner, exchange, min_length, depth + 1)
            pieces.append(_varint(sum(map(_length_of, content))))
            pieces += content
        else:
            raise DecodeError("unknown wire type")
    if stream.tell() > end:
        raise DecodeError("a field overruns its message")
    return pieces


def _length_of(piece: _Piece) -> int:
    return len(piece) if isinstance(piece, bytes) else piece.nbytes


def _read_varint(stream: BinaryIO) -> int:
    """Reads a number of 7 bits a byte, lowest first. The top bit says that more follow."""
    number = 0
    for shift in range(0, 70, 7):
        byte = stream.read(1)
        if not byte:
            break
        number |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return number
    raise DecodeError("cut short")


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)
