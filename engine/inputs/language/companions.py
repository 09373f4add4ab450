"""Gives an exported language model the files that it needs beside it in order to generate text."""

import filecmp
import json
import os
import shlex
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

from onnxscope.engine.graph.data_files import data_of
from onnxscope.engine.graph.file_system import is_same_file
from onnxscope.engine.graph.staging import StagedFile
from onnxscope.engine.inputs.language.config import GENAI_CONFIG, Settings
from onnxscope.engine.inputs.language.parts import partner_of
from onnxscope.engine.inputs.tokenizer import TOKENIZER_FILE, folders_of
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.language import FolderPart, ModelFolder, PartRole
from onnxscope.engine.text.wording import listed

_SETTINGS = (
    TOKENIZER_FILE,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    GENAI_CONFIG,
    "config.json",
    "generation_config.json",
    "preprocessor_config.json",
)
_DECODER_ROLES = (PartRole.DECODER, PartRole.FIRST_STEP, PartRole.LATER_STEPS)


def add_companions(source: Path, folder: ModelFolder, export: Path, own_files: Collection[Path]) -> str | None:
    """Copies the files that an export needs, if it is alone in its folder. Returns what it did, or else what to do.

    `own_files` belong to the export. No file is ever replaced, and a folder that has other uses gets none.
    """
    home = source.absolute().parent
    target = export.absolute().parent
    if is_same_file(home, target):
        return None
    partners = _partners(source, folder)
    settings = {name: found for name in _SETTINGS if (found := _find_beside(source, name))}
    remedy = f"an empty folder as {source.name}, or into {home} under a new name, such as {source.stem}_new.onnx."
    # The parts find each other by their names.
    if partners and export.name != source.name:
        return f"To generate text, the export needs the model's other parts and settings. Write it into {remedy}"
    try:
        wanted = settings | _files_of(partners, home)
        present = {name: found for name in wanted if (found := _find_beside(export, name))}
        # Another part may differ on purpose, as when the parts are quantized one after the other.
        there = [name for name in settings if name in present]
        if others := [name for name in there if not _is_copy(present[name], settings[name], source, export)]:
            return (
                f"Generating text may go wrong, as the files beside the export are not the model's: {listed(others)}. "
                f"They were left as they are. Write the export into {remedy}"
            )
        missing = {name: file for name, file in wanted.items() if name not in present}
        if not missing:
            return None
        own = {file.name for file in own_files} | {Path(name).parts[0] for name in wanted}
        if any(name not in own and not name.startswith(".") for name in os.listdir(target)):
            return (
                f"To generate text, the export needs {listed(list(missing))}, which were not copied since {target} "
                f"holds other files. Write it into {remedy}"
            )
        _copy(missing, source, export)
    except (OSError, UsageError) as error:
        return f"To generate text, the export needs files of the model that could not be copied: {error}"
    return f"Copied from the model's folder to {target}, for generating text: {', '.join(missing)}."


def advise_on_encoder(source: Path, folder: ModelFolder, export: Path) -> str | None:
    """How to quantize the encoder too, if the one beside a quantized decoder is a copy of the model's."""
    encoder = next((part for part in _partners(source, folder) if part.role is PartRole.ENCODER), None)
    if encoder is None or encoder.precision not in ("", "fp32"):
        return None
    original = source.with_name(encoder.file)
    copy = export.with_name(encoder.file)
    if not copy.is_file() or is_same_file(original, copy) or not filecmp.cmp(original, copy, shallow=False):
        return None
    command = shlex.join(["onnxscope", "quantize", str(original), "-o", str(copy), "--input", "SAMPLES"])
    return f"The encoder is unchanged. To quantize it too, with the same samples, run: {command}"


def _partners(source: Path, folder: ModelFolder) -> list[FolderPart]:
    """The other model files that a generation with this one runs."""
    own = next((part for part in folder.parts if part.file == source.name), None)
    if own is None or own.role is PartRole.OTHER:
        return []
    found = {role: part for role in PartRole if (part := partner_of(own, role, folder.parts))}
    decoder = own.role if own.role in _DECODER_ROLES else PartRole.DECODER
    is_whole = decoder is PartRole.DECODER and decoder in found
    roles = {PartRole.ENCODER, *((decoder,) if is_whole else (PartRole.FIRST_STEP, PartRole.LATER_STEPS))}
    return [part for role, part in found.items() if role in roles and role is not own.role]


def _files_of(parts: Collection[FolderPart], home: Path) -> dict[str, Path]:
    """These parts' files and their external data, by their paths within the folder."""
    files = {part.file: home / part.file for part in parts}
    data = {file for model in files.values() for file in data_of(model)}
    # A download's cache links each name to a file elsewhere, so it is the name in the folder that counts.
    linked = {os.path.relpath(file, home): file for file in home.rglob("*") if file.resolve() in data} if data else {}
    return files | linked


def _find_beside(model: Path, name: str) -> Path | None:
    return next((folder / name for folder in folders_of(model) if os.path.lexists(folder / name)), None)


def _is_copy(found: Path, original: Path, source: Path, export: Path) -> bool:
    if filecmp.cmp(found, original, shallow=False):
        return True
    return found.name == GENAI_CONFIG and found.read_bytes() == _genai_config(source, export)


def _copy(files: Mapping[str, Path], source: Path, export: Path) -> None:
    for name, file in files.items():
        destination = export.parent / name
        destination.parent.mkdir(parents=True, exist_ok=True)
        with StagedFile(destination) as staged:
            if name == GENAI_CONFIG and export.name != source.name:
                staged.path.write_bytes(_genai_config(source, export))
            else:
                shutil.copyfile(file, staged.path)
            staged.commit()


def _genai_config(source: Path, export: Path) -> bytes:
    """The source's genai_config.json, with the export's name as the decoder's file."""
    settings = Settings.beside(source, GENAI_CONFIG)
    model = settings.section("model")
    decoder = {**model.section("decoder").values, "filename": export.name}
    return json.dumps({**settings.values, "model": {**model.values, "decoder": decoder}}, indent=4).encode()
