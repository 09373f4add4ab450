"""Names what a file is, when it is not what was asked for."""

import lzma
import re
import tarfile
import zipfile
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from onnxscope.engine.records.inputs import INPUT_SUFFIXES
from onnxscope.engine.text.wording import listed

HEAD_BYTES = 1024
# Listing a compressed tar archive unpacks it, so only its start is searched.
_TAR_SEARCH_BYTES = 2**26
_ARCHIVE_DAMAGE = (
    *(EOFError, LookupError, OSError, RuntimeError, ValueError),
    *(lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error),
)

_EXPORT = "Export the model to ONNX first."
_UNPACK = "Unpack it first."
_INPUT = "Give it with --input."


@dataclass(frozen=True)
class FileKind:
    description: str  # completes "this is …"
    remedy: str  # for someone who gave it as a model
    is_packed: bool = False  # whether the remedy holds for an input too


_ZIP = FileKind("a zip archive that is damaged or cut short, perhaps a PyTorch checkpoint", "Download it again.", True)
_PYTORCH = FileKind("a PyTorch checkpoint, which holds a pickle", _EXPORT)
_TENSORFLOW = FileKind("a TensorFlow model", _EXPORT)

_BY_CONTENT = {
    rb"(\xef\xbb\xbf)?version https://git-lfs": FileKind("a Git LFS pointer", "Run `git lfs pull`.", True),
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head>)": FileKind("a web page", "Download the raw file.", True),
    rb"(\xef\xbb\xbf)?\s*<(\?xml|net name)": FileKind("an XML file, such as an OpenVINO model", _EXPORT),
    rb"PK\x03\x04.{26}capture\.json": FileKind(
        "a capture, which holds no model", "Open it in the window, `profile` or `compare`."
    ),
    rb"PK\x03\x04|PK\x05\x06": _ZIP,
    rb"\x93NUMPY": FileKind("a NumPy array", _INPUT),
    rb"\x80[\x02-\x05]": FileKind("a pickle, such as a PyTorch checkpoint", _EXPORT),
    rb'.{4}\x00{4}\{\s*"': FileKind("a safetensors file, which holds only weights", _EXPORT),
    rb"GGUF": FileKind("a GGUF file", _EXPORT),
    rb".{4}TFL3": FileKind("a TensorFlow Lite model", _EXPORT),
    rb".{4}ET\d\d": FileKind("an ExecuTorch program", _EXPORT),
    rb"\x89HDF": FileKind("an HDF5 file, such as a Keras model", _EXPORT),
    rb".{4}ORTM": FileKind("in ONNX Runtime's own format, .ort", "Open the .onnx file that it was made from."),
    rb".{257}ustar(\x0000|  \x00)": FileKind("a tar archive", _UNPACK, True),
    rb"\x1f\x8b": FileKind("compressed with gzip", _UNPACK, True),
    rb"BZh\d": FileKind("compressed with bzip2", _UNPACK, True),
    rb"\xfd7zXZ": FileKind("compressed with xz", _UNPACK, True),
    rb"\x28\xb5\x2f\xfd": FileKind("compressed with Zstandard", _UNPACK, True),
    rb"7z\xbc\xaf": FileKind("a 7z archive", _UNPACK, True),
    rb"Rar!": FileKind("a RAR archive", _UNPACK, True),
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\x00|MM\x00\*|RIFF.{4}WEBP|BM.{4}\x00{4}|P[1-6]\s+[\d#]": FileKind(
        "an image", _INPUT
    ),
    rb"RIFF.{4}WAVE|fLaC": FileKind("an audio file", _INPUT),
    rb"ID3|OggS": FileKind("compressed audio", "Convert it to WAV, and give that with --input."),
    rb".{4}ftyp": FileKind("a video, or an image in HEIF or AVIF", "Convert it to PNG, and give that with --input."),
    rb"PAR1": FileKind("a Parquet table", "Save it as CSV, and give that with --input."),
    rb"%PDF": FileKind("a PDF document", "Open an .onnx file."),
}
_BY_SUFFIX = {
    ".pb": FileKind("a TensorFlow model or a saved tensor", "Export a model to ONNX, and give a tensor with --input."),
    ".mlmodel": FileKind("a Core ML model", _EXPORT),
    ".caffemodel": FileKind("a Caffe model", _EXPORT),
    ".pdmodel": FileKind("a PaddlePaddle model", _EXPORT),
    **dict.fromkeys((".engine", ".plan", ".trt"), FileKind("a TensorRT engine", "Open the model that it came from.")),
    **dict.fromkeys((".data", ".onnx_data"), FileKind("a model's external data", "Open the model beside it.")),
    **dict.fromkeys((".bin", ".raw"), FileKind("raw data", "Open the model that it is for.")),
}


def kind_by_content(file: BinaryIO) -> FileKind | None:
    """What the file's first bytes, or an archive's members, show it to be. None for ONNX and for the unknown."""
    file.seek(0)
    head = file.read(HEAD_BYTES)
    kind = next((kind for pattern, kind in _BY_CONTENT.items() if re.match(pattern, head, re.DOTALL)), None)
    if kind is not None and kind.is_packed:
        file.seek(0)
        with suppress(*_ARCHIVE_DAMAGE):
            kind = _zip_kind(file) if kind is _ZIP else _archive_kind("tar", _tar_members(file))
    file.seek(0)
    return kind


def kind_by_name(path: Path) -> FileKind | None:
    """What the name suggests, for a file whose content is no model and shows nothing else."""
    suffix = path.suffix.lower()
    if path.name == "saved_model.pb":
        return _TENSORFLOW
    if suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix]
    # A .json file may be a damaged model.
    return FileKind("an input", _INPUT) if suffix in INPUT_SUFFIXES and suffix != ".json" else None


def _zip_kind(file: BinaryIO) -> FileKind:
    with zipfile.ZipFile(file) as archive:
        names = archive.namelist()
    if names and all(name.endswith(".npy") for name in names):
        return FileKind("an archive of NumPy arrays", _INPUT)
    if "xl/workbook.xml" in names:
        return FileKind("an Excel workbook", "Save it as CSV, and give that with --input.")
    if "model.weights.h5" in names:
        return FileKind("a Keras model", _EXPORT)
    if not _models_in(names) and any(name.endswith(".pkl") for name in names):
        return _PYTORCH
    return _archive_kind("zip", names)


def _tar_members(file: BinaryIO) -> list[str]:
    names = []
    with tarfile.open(fileobj=file) as archive:
        for member in archive:
            names.append(member.name)
            if member.offset_data + member.size > _TAR_SEARCH_BYTES:
                break
    return names


def _archive_kind(form: str, names: list[str]) -> FileKind:
    if models := _models_in(names):
        return FileKind(f"a {form} archive that holds the model {listed(models, 3)}", _UNPACK, True)
    return FileKind(f"a {form} archive that holds {listed(names, 3) or 'nothing'}", _UNPACK, True)


def _models_in(names: list[str]) -> list[str]:
    # macOS adds a hidden companion for each file.
    return [name for name in names if name.lower().endswith(".onnx") and not Path(name).name.startswith(".")]
