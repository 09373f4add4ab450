"""Finding and choosing an adapter."""

import logging
import os
import platform
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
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
# As wgpu reports them, in order of preference. D3D12 comes last, because wgpu has no float16 or int64 there.
_API_PREFERENCE = ("Metal", "Vulkan", "D3D12")
_API_ALIASES = {"dx12": "d3d12", "directx": "d3d12", "directx 12": "d3d12"}
# Mesa 22's software driver has these quirks and Mesa 26's has none. Those in between count as having them.
_OLD_LAVAPIPE = Quirks(max_loop_iterations=60_000, inlines_uniforms=True, loads_lane_by_lane=True)
_FIRST_MESA_WITHOUT_QUIRKS = 26


@dataclass(frozen=True)
class Findings:
    """What a check of an adapter's kernels found."""

    avoided: frozenset[tuple[str, str]]
    is_thorough: bool  # whether every variant ran, and not only a few defaults


@dataclass(frozen=True)
class Adapter:
    """A GPU, or a software implementation of one, with wgpu's handle for it."""

    info: AdapterInfo
    handle: Any
    other_apis: tuple["Adapter", ...] = ()  # the same card, where several APIs reach it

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
        return cache_file("tuning", self.info, self.family(kernels), wgpu.__version__)

    def findings_file(self, kernels: KernelFamily = "auto") -> Path:
        return cache_file("findings", self.info, self.family(kernels), wgpu.__version__)

    def findings(self, kernels: KernelFamily = "auto") -> Findings | None:
        """What the latest check of its kernels found, if there was one with this driver."""
        return read_cache(self.findings_file(kernels), Findings)

    def capabilities(self, kernels: KernelFamily = "auto") -> Capabilities:
        limits = self.handle.limits
        findings = self.findings(kernels)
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
            avoided=findings.avoided if findings else frozenset(),
        )


@cache
def list_adapters() -> tuple[Adapter, ...]:
    """The usable adapters, one for each card, the best first."""
    if sys.platform == "linux":
        os.environ.setdefault("XDG_RUNTIME_DIR", tempfile.gettempdir())  # Mesa complains without it.
    logging.getLogger("wgpu").setLevel(logging.CRITICAL)
    from wgpu.backends.wgpu_native.extras import set_instance_extras

    from onnxscope.engine.gpu.native import speed_up_type_parsing

    speed_up_type_parsing()
    try:
        set_instance_extras(backends=_APIS)
    except RuntimeError:
        logging.getLogger(__name__).debug("the host program has set up wgpu already")
    return arrange_adapters(wgpu.gpu.enumerate_adapters_sync())


def arrange_adapters(handles: Iterable[Any]) -> tuple[Adapter, ...]:
    """One adapter for each card among wgpu's, under its best API, and with a name that no other has."""
    usable = [handle for handle in handles if handle.info["backend_type"] in _API_PREFERENCE]
    usable.sort(key=lambda handle: _API_PREFERENCE.index(handle.info["backend_type"]))
    cards: list[list[Any]] = []
    for handle in usable:
        # Equal cards come in the same order under each API.
        card = next((card for card in cards if all(_is_same_card(handle.info, each.info) for each in card)), None)
        if card is None:
            cards.append([handle])
        else:
            card.append(handle)
    preference = list(_TYPES.values())
    return tuple(sorted(_adapters_of(cards), key=lambda adapter: preference.index(adapter.info.type)))


def _is_same_card(one: Any, other: Any) -> bool:
    """Whether two APIs describe one card. Its name can differ between them, and Metal gives no PCI ids."""
    if one["backend_type"] == other["backend_type"]:
        return False
    same_ids = one["vendor_id"] == other["vendor_id"] and one["device_id"] == other["device_id"]
    return bool(one["device"] == other["device"] or (same_ids and one["device_id"]))


def _adapters_of(cards: Iterable[list[Any]]) -> Iterator[Adapter]:
    seen: Counter[str] = Counter()
    for handles in cards:
        infos = [_describe(handle) for handle in handles]
        seen[infos[0].name] += 1
        number = seen[infos[0].name]
        adapters = []
        for info, handle in zip(infos, handles, strict=True):
            name = info.name if number == 1 else f"{info.name} #{number}"
            driver = info.driver or infos[0].driver or _system_version()
            adapters.append(Adapter(replace(info, name=name, driver=driver), handle))
        yield replace(adapters[0], other_apis=tuple(adapters[1:]))


def _system_version() -> str:
    """Stands for the version of a driver that reports none. Metal's comes with macOS."""
    if sys.platform == "darwin":
        return f"macOS {platform.mac_ver()[0]}"
    return f"unknown, on {platform.platform()}"


def _describe(handle: Any) -> AdapterInfo:
    info = handle.info
    features = tuple(feature for feature in USED_FEATURES if feature in handle.features)
    kind = _TYPES.get(info["adapter_type"], "unknown")
    return AdapterInfo(info["device"], kind, info["backend_type"], info["description"], features)


def matching_adapters(text: str | None) -> list[Adapter]:
    """The adapters whose type is `text`, or else whose description contains it, the best first."""
    adapters = list_adapters()
    if not adapters:
        raise DeviceError(f"No GPU adapter was found. {DRIVER_ADVICE} Or use --backend numpy.")
    wanted = (text or "").casefold()
    wanted = _API_ALIASES.get(wanted, wanted)
    if by_type := [adapter for adapter in adapters if adapter.info.type == wanted]:
        return by_type
    matches = []
    for card in adapters:
        named = [each for each in (card, *card.other_apis) if wanted in describe_adapter(each.info).casefold()]
        matches += named[:1]
    if not matches:
        known = "; ".join(describe_adapter(each.info) for card in adapters for each in (card, *card.other_apis))
        raise UsageError(f"No adapter matches '{text}'. The adapters are: {known}.")
    return matches


def choose_adapter(text: str | None) -> Adapter:
    return matching_adapters(text)[0]
