"""Runs the kernel tests under the Vulkan validation layer's detector of races in workgroup memory."""

import json
import sys
from pathlib import Path

from portability.workbench import CannotCheck, Workbench, require_file, run

_LAYER = Path("/usr/lib/chromium/libVkLayer_khronos_validation.so")
_REPORT = "SharedMemoryDataRace"


def check(bench: Workbench) -> list[str]:
    environment = {**bench.on_new_mesa(), **_with_layer(bench)}
    if _REPORT not in run([sys.executable, "-m", "portability.races"], environment):
        raise CannotCheck("The detector found no race in a GEMM without barriers. It needs a newer validation layer.")
    print("A GEMM without its barriers is reported, as it must be.")
    printed = bench.run_tests(environment)
    log = bench.folder / "races.log"
    log.write_text(printed, encoding="utf-8")
    print(f"The tests ran {len(bench.shaders())} shaders.")
    return [f"{test} has a race: see {log}" for test in _tests_with_reports(printed)]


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
    }


def _tests_with_reports(printed: str) -> list[str]:
    """Pytest prints each test's name before the test runs, so a report belongs to the last name above it."""
    found = []
    test = "The start of the tests"
    for line in printed.splitlines():
        if line.startswith("tests/"):
            test = line.split()[0]
        if _REPORT in line:
            found.append(test)
    return list(dict.fromkeys(found))


def _run_gemm_without_barriers() -> None:
    from onnxscope.engine.gpu.adapters import choose_adapter
    from onnxscope.engine.gpu.device import Device
    from onnxscope.engine.gpu.lowering import lower
    from onnxscope.engine.gpu.peaks import time_alone
    from onnxscope.engine.gpu.shaders import Shader
    from onnxscope.engine.gpu.tensors import FLOAT32, Tensor
    from onnxscope.engine.ops.program import Call

    render = Shader.source
    Shader.source = lambda shader: render(shader).replace("workgroupBarrier();", "")
    device = Device(choose_adapter(None), "hardware")
    call = Call("matmul", "MatMul", "", {"": 17}, ("a", "b"), ("y",), {}, ())
    operands = [Tensor.new((32, 32), FLOAT32), Tensor.new((32, 32), FLOAT32)]
    _, dispatches = lower(call, operands, device.capabilities, read=None)
    time_alone(device, dispatches, 1)


if __name__ == "__main__":
    _run_gemm_without_barriers()
