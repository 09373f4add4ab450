"""What passes between the engine and `page.js`.

A command is one line of JSON. A reply is one line of JSON, followed by the bytes of its tensors in order.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Struct

from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.program import Value
from onnxscope.engine.records.errors import DeviceError, UnsupportedError

# onnxruntime-web has NumPy's names for these.
_NUMERIC_TYPES = (
    "bool",
    "float16",
    "float32",
    "float64",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
)
_STRING = "string"

_Milliseconds = Annotated[float, Meta(ge=0, le=1e9)]
_Label = Annotated[str, Meta(max_length=200)]


class Tensor(Struct):
    name: str
    type: _Label
    dims: Annotated[list[Annotated[int, Meta(ge=0, lt=2**32)]], Meta(max_length=32)]
    strings: list[str] = []


class Adapter(Struct):
    """What the browser tells of a GPUAdapter. Most withhold the description and the driver."""

    vendor: _Label = ""
    architecture: _Label = ""
    description: _Label = ""
    driver: _Label = ""
    type: _Label = ""
    is_fallback: bool = False
    features: Annotated[list[_Label], Meta(max_length=200)] = []


class Started(Struct):
    browser: _Label
    browser_version: _Label
    threads: int
    adapter: Adapter | None = None


class Opened(Struct):
    load_ms: _Milliseconds


class Ran(Struct):
    latency_ms: _Milliseconds
    outputs: list[Tensor]
    was_hidden: bool


class Printed(Struct):
    """The lines that onnxruntime-web wrote to the console during a command."""

    lines: list[str]


class Failure(Struct):
    # "fatal" leaves the runtime or its device unfit for further work.
    kind: Literal["refused", "fatal"]
    message: str


class _Envelope(Struct):
    result: msgspec.Raw = msgspec.Raw(b"null")
    failure: Failure | None = None


Result = TypeVar("Result", bound=Struct)


def decode_reply(body: bytes, kind: type[Result]) -> tuple[Result | Failure, bytes]:
    """The page's answer, and the bytes that follow it."""
    header, _, data = body.partition(b"\n")
    try:
        envelope = msgspec.json.decode(header, type=_Envelope)
        return envelope.failure or msgspec.json.decode(envelope.result, type=kind), data
    except (ValueError, RecursionError) as error:
        raise _unreadable(error) from error


def encode_tensors(values: Mapping[str, Value]) -> tuple[list[Tensor], bytes]:
    """The inputs' descriptions, and their bytes end to end."""
    tensors = []
    pieces = []
    for name, value in values.items():
        if not isinstance(value, np.ndarray | np.generic):
            raise UnsupportedError(f"onnxruntime-web takes only tensors, and the input '{name}' is none.")
        if value.dtype.kind in "OU":
            tensors.append(Tensor(name, _STRING, list(value.shape), [str(each) for each in value.flat]))
        elif value.dtype.name in _NUMERIC_TYPES:
            tensors.append(Tensor(name, value.dtype.name, list(value.shape)))
            pieces.append(value.tobytes())
        else:
            raise UnsupportedError(f"onnxruntime-web cannot be given {value.dtype}, the type of the input '{name}'.")
    return tensors, b"".join(pieces)


def decode_tensors(tensors: Sequence[Tensor], data: bytes) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    offset = 0
    try:
        for tensor in tensors:
            if tensor.type == _STRING:
                flat = np.array(tensor.strings, object)
            elif tensor.type in _NUMERIC_TYPES:
                flat = np.frombuffer(data, tensor.type, math.prod(tensor.dims), offset).copy()
                offset += flat.nbytes
            else:
                raise UnsupportedError(f"The output '{tensor.name}' is of {tensor.type}, which a page cannot return.")
            arrays[tensor.name] = flat.reshape(tensor.dims)
    except (ValueError, OverflowError) as error:
        raise _unreadable(error) from error
    if offset != len(data):
        raise _unreadable("it has more bytes than its tensors take")
    return arrays


def _unreadable(cause: object) -> DeviceError:
    return DeviceError(f"The browser's page sent a reply that cannot be read: {str(cause)[:200]}.")
