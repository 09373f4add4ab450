"""Says which files an exported language model needs beside it in order to generate text."""

import os
from pathlib import Path

from onnxscope.engine.inputs.language.config import GENAI_CONFIG
from onnxscope.engine.inputs.tokenizer import TOKENIZER_FILE, folders_of
from onnxscope.engine.records.language import ModelFolder, PartRole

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


def advise_on_companions(source: Path, folder: ModelFolder, export: Path) -> str | None:
    """What to do if the export lacks files that lie beside its source."""
    missing = [name for name in _SETTINGS if _lies_beside(source, name) and not _lies_beside(export, name)]
    if not missing:
        return None
    home = source.absolute().parent
    beside_source = f"into {home} under a new name, such as {source.stem}_new.onnx"
    if any(part.role in (PartRole.ENCODER, PartRole.LATER_STEPS) for part in folder.parts):
        return f"To generate text, the export needs the model's other parts and settings. Write it {beside_source}."
    places = dict.fromkeys(str(each) for each in folders_of(source) for name in missing if os.path.exists(each / name))
    return (
        f"To generate text with the export, copy {', '.join(missing)} from {' and '.join(places)} to "
        f"{export.absolute().parent}. Or write it {beside_source}."
    )


def _lies_beside(model: Path, name: str) -> bool:
    return any(os.path.exists(folder / name) for folder in folders_of(model))
