"""Writes samples for benchmarks/quantization.py from the sentences of Python's own help.

    python benchmarks/quantization_samples.py FOLDER

FOLDER gets `text` for language models, `strips` for ocr-cls and `pages` for ocr-det. Each holds samples for
calibration and for evaluation, which share no sentence.
"""

import argparse
import re
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

COUNT = 32
PARTS = ("calibration", "evaluation")


def sentences(part: str) -> list[str]:
    text = " ".join(" ".join(topics[name].split()) for name in sorted(topics))
    found = list(dict.fromkeys(re.findall(r"[A-Z][a-z ,]{120,300}\.", text)))
    return found[PARTS.index(part) :: 2][:COUNT]


def scanned(sentence: str, width: int, height: int, random: np.random.Generator) -> np.ndarray:
    """The sentence on tinted paper, blurred and noisy, with values from -1 to 1 as the OCR models take them."""
    image = Image.new("RGB", (width, height), tuple(random.integers(150, 256, 3).tolist()))
    ink = tuple(random.integers(0, 110, 3).tolist())
    words = sentence.split()
    top = 4
    while words and top < height - 24:
        size = int(random.integers(16, 36))
        ImageDraw.Draw(image).text((4, top), " ".join(words[:4]), ink, ImageFont.load_default(size))
        del words[:4]
        top += 2 * size
    image = image.filter(ImageFilter.GaussianBlur(random.uniform(0, 1)))
    pixels = np.asarray(image) / 127.5 - 1 + random.normal(0, 0.03, (height, width, 3))
    return pixels.transpose(2, 0, 1)[None].astype(np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    random = np.random.default_rng(0)
    for part in PARTS:
        for path in (folder / "text", folder / "strips" / part, folder / "pages" / part):
            path.mkdir(parents=True, exist_ok=True)
        lines = sentences(part)
        (folder / "text" / f"{part}.txt").write_text("\n".join(lines), encoding="utf-8")
        for number, line in enumerate(lines):
            strip = scanned(line, 192, 48, random)
            # ocr-cls tells whether text is upside down.
            if random.random() < 0.5:
                strip = strip[..., ::-1, ::-1]
            np.save(folder / "strips" / part / f"{number:02}.npy", strip)
            np.save(folder / "pages" / part / f"{number:02}.npy", scanned(line, 320, 320, random))


if __name__ == "__main__":
    main()
