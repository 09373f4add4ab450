"""Replays the tests' dispatches under the Vulkan validation layer's detector of races in workgroup memory."""

import json
import pickle
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from portability.workbench import CannotCheck, Workbench, require_file, run

_LAYER = Path("/usr/lib/chromium/libVkLayer_khronos_validation.so")
_REPORT = "SharedMemoryDataRace"
_REPLAY = (sys.executable, "-m", "portability.races")
_HEADING = "=== "
_WITHOUT_BARRIERS = "--without-barriers"
# A race stays within a workgroup, so a few of them show it.
_MAX_WORKGROUPS = 8
# Longer shaders get a process each, which shows the progress.
_QUICK_ACCESSES = 30


def check(bench: Workbench) -> list[str]:
    environment = {**bench.on_new_mesa(), **_with_layer(bench)}
    recorded = [path for path in bench.shaders() if path.with_suffix(".pickle").exists()]
    # An unrolled shader takes the layer half a minute, and most differ only in types, loads and epilogues.
    kinds = {_use_of_workgroup_memory(path): path for path in sorted(recorded, key=_size, reverse=True)}
    quick = [path for use, path in kinds.items() if len(use) <= _QUICK_ACCESSES]
    slow = [kinds[use] for use in sorted(kinds, key=len) if len(use) > _QUICK_ACCESSES]
    planted = next((path for path in quick if path.name.startswith("transpose")), None)
    if planted is None:
        raise CannotCheck("The tests made no tiled transpose, in which a race could be planted.")
    if _REPORT not in run([*_REPLAY, _WITHOUT_BARRIERS, planted], environment):
        raise CannotCheck("The detector found no race in a transpose without its barrier. It needs a newer layer.")
    print("A transpose without its barrier is reported, as it must be.")
    print(f"{len(recorded)} shaders use workgroup memory, in {len(kinds)} ways. One of each is run.", flush=True)
    problems = []
    for shaders in (quick, *([path] for path in slow)):
        _, *sections = run([*_REPLAY, *shaders], environment).split(_HEADING)
        for path, printed in zip(shaders, sections, strict=True):
            print(f"  {path.name}: {'race' if _REPORT in printed else 'no race'}", flush=True)
            if _REPORT in printed:
                path.with_suffix(".log").write_text(printed, encoding="utf-8")
                problems.append(f"{path.name} has a race: see {path.with_suffix('.log')}")
    return problems


def _size(path: Path) -> int:
    return path.stat().st_size


def _use_of_workgroup_memory(path: Path) -> tuple[str, ...]:
    """The workgroup's size, and each barrier and each access with its indices, in the order of the source."""
    source = path.read_text(encoding="utf-8")
    names = "|".join(re.findall(r"var<workgroup> (\w+)", source))
    return tuple(re.findall(rf"@workgroup_size\(\d+\)|\w+Barrier\(\)|\b(?:{names})\b(?:\[[^\]]*\])*", source))


def _with_layer(bench: Workbench) -> dict[str, str]:
    """The environment that loads the layer. Chromium brings a recent one, without its manifest."""
    layer = {
        "name": "VK_LAYER_KHRONOS_validation",
        "type": "GLOBAL",
        "library_path": str(require_file(_LAYER, "chromium")),
        "api_version": "1.4.0",
        "implementation_version": "1",
        "description": "Validation",
    }
    folder = bench.subfolder("layer")
    (folder / "validation.json").write_text(json.dumps({"file_format_version": "1.2.0", "layer": layer}))
    return {
        "VK_LAYER_PATH": str(folder),
        "VK_INSTANCE_LAYERS": layer["name"],
        "VK_LAYER_GPUAV_ENABLE": "1",
        # The other checks are wgpu's business, and slow every shader down.
        "VK_LAYER_VALIDATE_CORE": "0",
        "VK_LAYER_GPUAV_DESCRIPTOR_CHECKS": "0",
        "VK_LAYER_ENABLE_MESSAGE_LIMIT": "0",
        # lavapipe compiles a shader at its first dispatch, while the engine waits.
        "ONNXSCOPE_MAX_GPU_WAIT_SECONDS": "1800",
    }


def _replay(shaders: Sequence[Path], *, with_barriers: bool) -> None:
    """Runs the saved source of each shader with the sizes that the tests gave it, on buffers of zeros."""
    from onnxscope.engine.gpu.adapters import choose_adapter
    from onnxscope.engine.gpu.device import Device
    from onnxscope.engine.gpu.peaks import time_alone
    from onnxscope.engine.gpu.shaders import Shader

    sources: dict[Shader, str] = {}
    render = Shader.source
    Shader.source = lambda shader: sources.get(shader) or render(shader)
    device = Device(choose_adapter(None))
    for path in shaders:
        print(f"{_HEADING}{path.name}", flush=True)
        dispatches = pickle.loads(path.with_suffix(".pickle").read_bytes())
        source = path.read_text(encoding="utf-8")
        sources[dispatches[0].shader] = source if with_barriers else source.replace("workgroupBarrier();", "")
        time_alone(device, [replace(each, groups=min(each.groups, _MAX_WORKGROUPS)) for each in dispatches], 0)


if __name__ == "__main__":
    arguments = sys.argv[1:]
    paths = [Path(each) for each in arguments if each != _WITHOUT_BARRIERS]
    _replay(paths, with_barriers=_WITHOUT_BARRIERS not in arguments)
