"""Tiny language models with seeded random weights, in the folders that the common exporters write."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from language_models.encoder_decoder import write_encoder_decoder
from language_models.genai import write_genai_decoder
from language_models.hybrid import HybridDecoder
from language_models.network import Sizes
from language_models.optimum import write_optimum_decoder

__all__ = ["KINDS", "Sizes", "write_folder"]

KINDS: dict[str, Callable[[Path, Sizes], None]] = {
    "genai": partial(write_genai_decoder, quantized=False),
    "genai-q4": partial(write_genai_decoder, quantized=True),
    "genai-window": partial(write_genai_decoder, windowed_layers=(0,)),
    "genai-hybrid": partial(write_genai_decoder, network=HybridDecoder, windowed_layers=(1,)),
    "optimum": write_optimum_decoder,
    "merged": partial(write_encoder_decoder, merged=True, speech=False),
    "split": partial(write_encoder_decoder, merged=False, speech=False),
    "speech": partial(write_encoder_decoder, merged=True, speech=True),
}


def write_folder(kind: str, folder: Path, sizes: Sizes | None = None) -> Path:
    """Writes a model of one of the `KINDS` into `folder`, and returns the folder.

    `genai` and `optimum` have the same weights, and so have `merged` and `split`. No model ever picks its end token.
    """
    folder.mkdir(parents=True, exist_ok=True)
    KINDS[kind](folder, sizes or Sizes())
    return folder
