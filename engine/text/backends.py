"""Describes adapters and autotuning."""

from collections.abc import Sequence

from onnxscope.engine.records.backends import AdapterInfo, Tuned
from onnxscope.engine.text.wording import counted

RUNTIME_TITLES: dict[str, str] = {
    "wgpu": "wgpu",
    "numpy": "NumPy",
    "onnxruntime": "ONNX Runtime",
    "browser": "onnxruntime-web",
}
DRIVER_ADVICE = (
    "Install your GPU's Vulkan, Metal or DirectX 12 driver. On Debian and Ubuntu, "
    "`apt-get install libvulkan1 mesa-vulkan-drivers` covers AMD and Intel, and adds a software adapter."
)


def describe_adapter(adapter: AdapterInfo) -> str:
    return f"{adapter.name} [{adapter.api}, {adapter.type}]"


def describe_device(adapter: AdapterInfo | None) -> str:
    """Where onnxscope's own engine runs: on this adapter, or on NumPy without one."""
    return f"wgpu on {describe_adapter(adapter)}" if adapter else "NumPy on the CPU"


def describe_tuning(results: Sequence[Tuned]) -> str:
    changed = sum(each.winner != each.default for each in results)
    return f"Autotuning timed {counted(len(results), 'kernel shape')}, and found a faster variant for {changed:,}."
