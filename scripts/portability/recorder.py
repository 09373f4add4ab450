"""A pytest plug-in that saves each shader that the tests render, in the folder that `RECORDED_SHADERS` names."""

import hashlib
import os
from pathlib import Path

from onnxscope.engine.gpu.shaders import Shader


def pytest_configure() -> None:
    folder = Path(os.environ["RECORDED_SHADERS"])
    render = Shader.source

    def render_and_save(shader: Shader) -> str:
        source = render(shader)
        words = [Path(shader.template).stem]
        if tiling := dict(shader.settings).get("tiling"):
            words += str(getattr(tiling, "name", tiling)).replace(",", "").split()
        words.append(hashlib.sha256(source.encode()).hexdigest()[:8])
        (folder / f"{'-'.join(words)}.wgsl").write_text(source, encoding="utf-8")
        return source

    Shader.source = render_and_save
