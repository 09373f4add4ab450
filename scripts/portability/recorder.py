"""A pytest plug-in that saves each shader that the tests render, in the folder that `RECORDED_SHADERS` names.

A shader with barriers also gets some of its dispatches saved beside it, and its form for old drivers in `old-drivers`.
"""

import hashlib
import os
import pickle
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnxscope.engine.gpu.batch import Batch
from onnxscope.engine.gpu.builder import Dispatch
from onnxscope.engine.gpu.shaders import Shader
from onnxscope.engine.gpu.tensors import Storage

_MAX_DISPATCHES = 8

_render = Shader.source
_with_barriers: dict[Shader, Path] = {}
_dispatches: defaultdict[Shader, dict[bytes, Dispatch]] = defaultdict(dict)


def pytest_configure() -> None:
    make_batch = Batch.__init__

    def make_batch_and_note(batch: Batch, device: Any, dispatches: list[Dispatch], *rest: Any, **named: Any) -> None:
        make_batch(batch, device, dispatches, *rest, **named)
        for dispatch in dispatches:
            _note(dispatch)

    Shader.source = _render_and_save
    Batch.__init__ = make_batch_and_note


def pytest_unconfigure() -> None:
    for shader, path in _with_barriers.items():
        if _dispatches[shader]:
            path.with_suffix(".pickle").write_bytes(pickle.dumps(list(_dispatches[shader].values())))


def _render_and_save(shader: Shader) -> str:
    source = _render(shader)
    words = [Path(shader.template).stem]
    if tiling := dict(shader.settings).get("tiling"):
        words += tiling.name.replace(",", "").split()
    words.append(hashlib.sha256(source.encode()).hexdigest()[:8])
    path = Path(os.environ["RECORDED_SHADERS"]) / f"{'-'.join(words)}.wgsl"
    path.write_text(source, encoding="utf-8")
    if "workgroupBarrier()" in source:
        _with_barriers[shader] = path
        for_old_drivers = path.parent / "old-drivers" / path.name
        for_old_drivers.parent.mkdir(exist_ok=True)
        for_old_drivers.write_text(_render(replace(shader, hides_parameters=True)), encoding="utf-8")
    return source


def _note(dispatch: Dispatch) -> None:
    """Keeps the dispatch without its weights."""
    if dispatch.shader in _with_barriers and len(_dispatches[dispatch.shader]) < _MAX_DISPATCHES:
        storages = tuple(Storage(each.dtype, each.size) for each in dispatch.storages)
        _dispatches[dispatch.shader][dispatch.parameters] = replace(dispatch, storages=storages)
