"""Parses a model in any of ONNX's forms, which its content tells apart."""

import os
import re
from pathlib import Path
from typing import BinaryIO

import onnx
import onnx.parser
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError

from onnxscope.engine.graph.file_kinds import HEAD_BYTES, kind_by_content, kind_by_name
from onnxscope.engine.graph.files import decoded
from onnxscope.engine.graph.wire import EmbeddedWeights, read_without_weights
from onnxscope.engine.records.errors import ModelError

_PROTOBUF_BYTES = 2**31
_TOO_DEEP = "its subgraphs are nested deeper than the 30 or so levels that protobuf reads."
# What ONNX's parser raises for a number out of range, and the others for a value of the wrong kind.
_OTHER_PARSER_ERRORS = (ValueError, TypeError, IndexError, OverflowError, RuntimeError)


def read_proto(file: BinaryIO, path: Path, weights: EmbeddedWeights | None) -> onnx.ModelProto:
    """Parses a model, whose large weights go into `weights` if it is binary. Any other file is named for what it is."""
    size = file.seek(0, os.SEEK_END)
    if not size:
        raise ModelError("the file is empty.")
    if kind := kind_by_content(file):
        raise ModelError(f"this is {kind.description}. {kind.remedy}")
    if size >= _PROTOBUF_BYTES:
        raise ModelError("this is not an ONNX model, which stays under 2 GiB. If it is a model's data, open the model.")
    try:
        return _parse(file, weights)
    except ModelError as error:
        if (kind := kind_by_name(path)) is None:
            raise
        raise ModelError(f"{error} Its name suggests {kind.description}. {kind.remedy}") from error


def _parse(file: BinaryIO, weights: EmbeddedWeights | None) -> onnx.ModelProto:
    """Parses a model: binary if it starts with control characters, and else one of the text forms."""
    is_binary = re.search("[\x00-\x08\x0e-\x1f]", decoded(file.read(HEAD_BYTES), "ignore"))
    file.seek(0)
    try:
        data = read_without_weights(file, weights) if is_binary else _parse_text(file.read()).SerializeToString()
        # Only the binary parser limits nesting, and what is read here must be able to pass through it later.
        proto = onnx.load_model_from_string(data)
    except DecodeError as error:
        too_deep = "depth" in str(error).lower()
        raise ModelError(_TOO_DEEP if too_deep else "this is not an ONNX model, or the file is cut short.") from error
    if not proto.graph.output:
        raise ModelError("this is not an ONNX model, or it is cut short: it has no graph with outputs.")
    return proto


def form_for(path: Path) -> str:
    """The form that ONNX's own loader expects of a file of this name."""
    return onnx.serialization.registry.get_format_from_file_extension(path.suffix.lower()) or "protobuf"


def _parse_text(data: bytes) -> onnx.ModelProto:
    form = "text"
    proto = onnx.ModelProto()
    try:
        text = decoded(data).replace("\r\n", "\n")
        start = re.sub(r"(?m)^\s*#.*$", "", text[: 2**16]).lstrip()
        if start.startswith("{"):
            form = "JSON"
            json_format.Parse(text, proto)
        elif re.match(r"\w+\s*[:{]", start):
            form = "protobuf text"
            text_format.Parse(text, proto)
        else:
            form = "ONNX's textual syntax"
            proto = onnx.parser.parse_model(text)
    except RecursionError as error:
        raise ModelError(_TOO_DEEP) from error
    except (json_format.Error, text_format.Error, onnx.parser.ParseError, DecodeError, *_OTHER_PARSER_ERRORS) as error:
        raise ModelError(f"this is not an ONNX model, or it is cut short. Read as {form}: {_brief(error)}") from error
    return proto


def _brief(error: Exception) -> str:
    """A parser's message on one line of bounded length."""
    cause = error.args[0] if len(error.args) == 1 else error
    message = cause.decode(errors="replace") if isinstance(cause, bytes) else str(cause)
    text = " ".join(message.split())
    text = text.partition(" Available Fields")[0]
    return text if len(text) <= 240 else f"{text[:120]} … {text[-120:]}"
