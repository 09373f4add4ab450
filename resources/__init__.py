"""Files that ship with onnxscope."""

from dataclasses import dataclass
from pathlib import Path

_FOLDER = Path(__file__).parent


@dataclass(frozen=True)
class Sample:
    title: str
    summary: str
    path: Path


SAMPLES = (
    Sample(
        "Encoder-decoder CNN",
        "Convolutions, batch norms, a residual block and ConvTranspose",
        _FOLDER / "samples" / "encoder_decoder.onnx",
    ),
    Sample(
        "Transformer block",
        "Attention and a feed-forward layer, in float32, float16 and int8",
        _FOLDER / "samples" / "transformer_block.onnx",
    ),
)


def icon_path(name: str) -> Path:
    return _FOLDER / "icons" / f"{name}.svg"
