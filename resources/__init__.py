"""Files that ship with onnxscope."""

from dataclasses import dataclass
from pathlib import Path

_FOLDER = Path(__file__).parent


@dataclass(frozen=True)
class Sample:
    title: str
    path: Path


CNN = Sample("Encoder-decoder CNN", _FOLDER / "samples" / "encoder_decoder.onnx")
TRANSFORMER = Sample("Transformer block", _FOLDER / "samples" / "transformer_block.onnx")
LANGUAGE_MODEL = Sample("Language model", _FOLDER / "samples" / "language_model" / "model.onnx")
SAMPLES = (CNN, TRANSFORMER)  # those that are one file each
ALL_SAMPLES = (*SAMPLES, LANGUAGE_MODEL)


def icon_path(name: str) -> Path:
    return _FOLDER / "icons" / f"{name}.svg"


def find_manual() -> Path | None:
    """The manual's first page, which only a checkout has. An editable install reaches that through a link."""
    page = Path(__file__).resolve().parent.parent / "docs" / "first-steps.md"
    return page if page.is_file() else None
