"""Finds a folder's model files, with the role and the precision that their names give them."""

import os
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from onnxscope.engine.inputs.language.config import GENAI_CONFIG, LanguageConfig, read_config
from onnxscope.engine.records.errors import ModelError
from onnxscope.engine.records.language import FolderPart, PartRole
from onnxscope.engine.text.wording import listed

MAX_FOLDER_ENTRIES = 10_000

# In the order in which a folder's main file is chosen.
_ROLES = {
    "decoder_model_merged": PartRole.DECODER,
    "model": PartRole.DECODER,
    "decoder_with_past_model": PartRole.LATER_STEPS,
    "decoder_model": PartRole.FIRST_STEP,
    "encoder_model": PartRole.ENCODER,
}
_PART_NAME = re.compile(rf"(?P<stem>{'|'.join(_ROLES)})(?:[_.-](?P<precision>.+))?\.onnx", re.IGNORECASE)
# The most exact first. Any other comes after these.
_PRECISIONS = ("", "fp32", "fp16", "quantized", "int8", "uint8", "q4", "q4f16", "bnb4")


def model_file_of(path: Path) -> Path:
    """The path itself, or of a folder the file to open: its decoder, in the most exact precision."""
    if not os.path.isdir(path):
        return path
    folder = _folder_with_models(path)
    names = _model_names(folder)
    if len(names) == 1:
        return folder / names[0]
    config = read_config(folder / names[0]) if (folder / GENAI_CONFIG).exists() else LanguageConfig()
    parts = [part for part in list_parts(folder, config) if part.role not in (PartRole.OTHER, PartRole.ENCODER)]
    if not parts:
        raise ModelError(f"{folder}: this is a folder of several models. Name one of them: {listed(names)}.")
    return folder / parts[0].file


def list_parts(folder: Path, config: LanguageConfig) -> tuple[FolderPart, ...]:
    """The folder's model files, those to prefer first."""
    sizes = _file_sizes(folder)
    parts = [_part(name, sizes, config) for name in sizes if _is_model_name(name)]

    def preference(part: FolderPart) -> tuple[bool, int, int, str]:
        named = _PART_NAME.fullmatch(part.file)
        stem = list(_ROLES).index(named["stem"].lower()) if named else len(_ROLES)
        precision = _PRECISIONS.index(part.precision) if part.precision in _PRECISIONS else len(_PRECISIONS)
        return part.file != config.decoder_file, stem, precision, part.file

    return tuple(sorted(parts, key=preference))


def partner_of(own: FolderPart, role: PartRole, parts: Sequence[FolderPart]) -> FolderPart | None:
    """The part with this role that goes with `own`: in the same precision, or else in the most exact one."""
    candidates = [part for part in parts if part.role == role]
    alike = (part for part in candidates if part.precision == own.precision)
    return next(alike, candidates[0] if candidates else None)


def _part(name: str, sizes: dict[str, int], config: LanguageConfig) -> FolderPart:
    size = sum(each for other, each in sizes.items() if other == name or other.startswith((f"{name}.", f"{name}_")))
    named = _PART_NAME.fullmatch(name)
    precision = (named["precision"] or "") if named else ""
    role = _ROLES[named["stem"].lower()] if named else PartRole.OTHER
    configured = {config.encoder_file: PartRole.ENCODER, config.decoder_file: PartRole.DECODER}
    return FolderPart(name, configured.get(name, role), precision, size)


def _folder_with_models(path: Path) -> Path:
    """The folder itself, or the one below it that holds the models, as in a downloaded repository."""
    if _model_names(path):
        return path
    if os.path.isdir(path / "onnx") and _model_names(path / "onnx"):
        return path / "onnx"
    found = [*path.glob(f"*/{GENAI_CONFIG}"), *path.glob(f"*/*/{GENAI_CONFIG}")]
    folders = sorted(each.parent for each in found if _model_names(each.parent))
    if len(folders) == 1:
        return folders[0]
    if folders:
        choices = listed([str(each.relative_to(path)) for each in folders])
        raise ModelError(f"{path}: this is a folder of several builds of a model. Name one of them: {choices}.")
    names = _file_sizes(path)
    is_checkpoint = any(name.endswith(".safetensors") or name == "pytorch_model.bin" for name in names)
    remedy = " Export its checkpoint to ONNX first." if is_checkpoint else ""
    raise ModelError(f"{path}: this is a folder, and it holds no .onnx file.{remedy}")


def _model_names(folder: Path) -> list[str]:
    return sorted(filter(_is_model_name, _file_sizes(folder)))


def _is_model_name(name: str) -> bool:
    # macOS adds a hidden companion for each file.
    return name.lower().endswith(".onnx") and not name.startswith(".")


def _file_sizes(folder: Path) -> dict[str, int]:
    try:
        with os.scandir(folder) as scan:
            entries = list(islice(scan, MAX_FOLDER_ENTRIES + 1))
        if len(entries) > MAX_FOLDER_ENTRIES:
            raise ModelError(
                f"{folder} has more than {MAX_FOLDER_ENTRIES:,} entries, too many for a model's folder. "
                "Move the model's files to a folder of their own."
            )
        return {entry.name: entry.stat().st_size for entry in entries if entry.is_file()}
    except OSError as failure:
        raise ModelError(f"{folder}: {str(failure.strerror or failure).rstrip('.')}.") from failure
