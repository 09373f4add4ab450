"""Parses a model in any of ONNX's forms, which its content tells apart, and names what other files are."""

import re
from pathlib import Path

import onnx
import onnx.parser
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError

from onnxscope.engine.graph.files import decoded
from onnxscope.engine.records.errors import ModelError

HEAD_BYTES = 1024
_PROTOBUF_BYTES = 2**31
_TOO_DEEP = "its subgraphs are nested deeper than the 30 or so levels that protobuf reads."
_EXPORT_IT = "Export the model to ONNX first."
# What ONNX's parser raises for a number out of range, and the others for a value of the wrong kind.
_OTHER_PARSER_ERRORS = (ValueError, TypeError, IndexError, OverflowError, RuntimeError)

_OTHER_FILES = {
    rb"(\xef\xbb\xbf)?version https://git-lfs": "a Git LFS pointer, not the model. Run `git lfs pull`.",
    rb"(?i)\s*<(!doctype|html)": "a web page, not the model. Download the raw file.",
    rb"PK\x03\x04.{26}capture\.json": "a capture, which holds no model. Open it in the window, `profile` or `compare`.",
    rb"PK\x03\x04.{26}[^/]{1,200}?\.npy": "an archive of NumPy arrays. Give it with --input.",
    rb"\x93NUMPY": "a NumPy array. Give it with --input.",
    rb"PK\x03\x04": f"a zip archive, such as a PyTorch checkpoint. {_EXPORT_IT}",
    rb"\x80[\x02-\x05]": f"a pickle, such as a PyTorch checkpoint. {_EXPORT_IT}",
    rb'.{4}\x00{4}\{\s*"': f"a safetensors file, which holds only weights. {_EXPORT_IT}",
    rb"GGUF": f"a GGUF file. {_EXPORT_IT}",
    rb".{4}TFL3": f"a TensorFlow Lite model. {_EXPORT_IT}",
    rb"\x89HDF": f"an HDF5 file, such as a Keras model. {_EXPORT_IT}",
    rb".{4}ORTM": "in ONNX Runtime's own format. Open the .onnx file that it was made from.",
    rb"\x1f\x8b": "compressed with gzip. Unpack it first.",
}


def check_head(head: bytes, size: int) -> None:
    """Refuses what the first bytes show to be no model, before the rest is read."""
    if not size:
        raise ModelError("the file is empty.")
    for pattern, what in _OTHER_FILES.items():
        if re.match(pattern, head, re.DOTALL):
            raise ModelError(f"this is {what}")
    if size >= _PROTOBUF_BYTES:
        raise ModelError("this is not an ONNX model, which stays under 2 GiB. If it is a model's data, open the model.")


def parse(data: bytes) -> onnx.ModelProto:
    """Parses a model's bytes: binary if they start with control characters, and else one of the text forms."""
    is_binary = re.search("[\x00-\x08\x0e-\x1f]", decoded(data[:HEAD_BYTES], "ignore"))
    proto = _parse_binary(data) if is_binary else _parse_text(data)
    if not proto.graph.output:
        raise ModelError("this is not an ONNX model, or it is cut short: it has no graph with outputs.")
    return proto


def form_for(path: Path) -> str:
    """The form that ONNX's own loader expects of a file of this name."""
    return onnx.serialization.registry.get_format_from_file_extension(path.suffix.lower()) or "protobuf"


def _parse_binary(data: bytes) -> onnx.ModelProto:
    try:
        return onnx.load_model_from_string(data)
    except DecodeError as error:
        too_deep = "depth" in str(error).lower()
        raise ModelError(_TOO_DEEP if too_deep else "this is not an ONNX model, or the file is cut short.") from error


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
    # Only the binary parser limits nesting, and what is read here must be able to pass through it later.
    return _parse_binary(proto.SerializeToString())


def _brief(error: Exception) -> str:
    """A parser's message on one line of bounded length."""
    cause = error.args[0] if len(error.args) == 1 else error
    message = cause.decode(errors="replace") if isinstance(cause, bytes) else str(cause)
    text = " ".join(message.split())
    text = text.partition(" Available Fields")[0]
    return text if len(text) <= 240 else f"{text[:120]} … {text[-120:]}"
