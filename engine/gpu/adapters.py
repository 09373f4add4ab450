"""Finding and choosing an adapter."""

import logging
import os
import re
import sys
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

import wgpu

from onnxscope.engine.gpu.cache import cache_file, read_cache
from onnxscope.engine.gpu.capabilities import Capabilities, Quirks
from onnxscope.engine.records.backends import AdapterInfo, KernelFamily
from onnxscope.engine.records.errors import DeviceError, UsageError
from onnxscope.engine.text.backends import DRIVER_ADVICE, describe_adapter

USED_FEATURES = ("shader-f16", "shader-int64", "subgroup", "timestamp-query")

# In order of preference.
_TYPES: dict[str, Literal["discrete", "integrated", "unknown", "software"]] = {
    "DiscreteGPU": "discrete",
    "IntegratedGPU": "integrated",
    "Unknown": "unknown",
    "CPU": "software",
}
# OpenGL is left out: it lists the same hardware again, and its drivers lack much that compute kernels need.
_APIS = ("Vulkan", "Metal", "DX12")
# Mesa 22's software driver has these quirks and Mesa 26's has none. Those in between count as having them.
_OLD_LAVAPIPE = Quirks(max_loop_iterations=60_000, inlines_uniforms=True)
_FIRST_MESA_WITHOUT_QUIRKS = 26


@dataclass(frozen=True)
class Adapter:
    """A GPU, or a software implementation of one, with wgpu's handle for it."""

    info: AdapterInfo
    handle: Any

    @property
    def quirks(self) -> Quirks:
        mesa = re.match(r"Mesa (\d+)", self.info.driver)
        if self.info.name.startswith("llvmpipe") and mesa and int(mesa[1]) < _FIRST_MESA_WITHOUT_QUIRKS:
            return _OLD_LAVAPIPE
        return Quirks()

    def family(self, kernels: KernelFamily = "auto") -> KernelFamily:
        """The family of defaults that `kernels` means on this adapter."""
        if kernels != "auto":
            return kernels
        return "software" if self.info.type == "software" else "hardware"

    def tuning_file(self, kernels: KernelFamily = "auto") -> Path:
        """Where its autotuning results are cached."""
        return cache_file("tuning", self.info, self.family(kernels))

    def capabilities(self, kernels: KernelFamily = "auto") -> Capabilities:
        limits = self.handle.limits
        return Capabilities(
            software=self.family(kernels) == "software",
            quirks=self.quirks,
            float16="shader-f16" in self.info.features,
            int64="shader-int64" in self.info.features,
            subgroups="subgroup" in self.info.features,
            # Kernels index with i32.
            binding_bytes=min(limits["max-storage-buffer-binding-size"], limits["max-buffer-size"], 2**31 - 256),
            buffer_bytes=limits["max-buffer-size"],
            storage_bindings=limits["max-storage-buffers-per-shader-stage"],
            workgroup_bytes=limits["max-compute-workgroup-storage-size"],
            groups_per_dimension=limits["max-compute-workgroups-per-dimension"],
            choices=read_cache(self.tuning_file(kernels), dict[str, str]) or {},
        )


@cache
def list_adapters() -> tuple[Adapter, ...]:
    """The usable adapters, the best first."""
    if sys.platform == "linux":
        os.environ.setdefault("XDG_RUNTIME_DIR", tempfile.gettempdir())  # Mesa complains without it.
    logging.getLogger("wgpu").setLevel(logging.CRITICAL)
    from wgpu.backends.wgpu_native.extras import set_instance_extras

    try:
        set_instance_extras(backends=_APIS)
    except RuntimeError:
        logging.getLogger(__name__).debug("the host program has set up wgpu already")
    adapters = [Adapter(_describe(handle), handle) for handle in wgpu.gpu.enumerate_adapters_sync()]
    usable = [adapter for adapter in adapters if adapter.info.api != "OpenGL"]
    preference = list(_TYPES.values())
    return tuple(sorted(usable, key=lambda adapter: preference.index(adapter.info.type)))


def _describe(handle: Any) -> AdapterInfo:
    info = handle.info
    features = tuple(feature for feature in USED_FEATURES if feature in handle.features)
    kind = _TYPES.get(info["adapter_type"], "unknown")
    return AdapterInfo(info["device"], kind, info["backend_type"], info["description"], features)


def choose_adapter(text: str | None) -> Adapter:
    """The best adapter whose type is `text`, or else whose description contains it."""
    adapters = list_adapters()
    if not adapters:
        raise DeviceError(f"No GPU adapter was found. {DRIVER_ADVICE} Or use --backend numpy.")
    wanted = (text or "").casefold()
    by_type = [adapter for adapter in adapters if adapter.info.type == wanted]
    matches = by_type or [adapter for adapter in adapters if wanted in describe_adapter(adapter.info).casefold()]
    if not matches:
        known = "; ".join(describe_adapter(adapter.info) for adapter in adapters)
        raise UsageError(f"No adapter matches '{text}'. The adapters are: {known}.")
    return matches[0]
