"""The wgpu backend: one adapter's device, and how its sessions use memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import ClassVar

from onnxscope.engine.backends.base import Backend, Tuner
from onnxscope.engine.backends.peaks import cached_peaks
from onnxscope.engine.backends.wgpu.session import WgpuSession
from onnxscope.engine.backends.wgpu.tuning import tune
from onnxscope.engine.gpu.adapters import choose_adapter, list_adapters
from onnxscope.engine.gpu.device import Device
from onnxscope.engine.gpu.peaks import measure_peaks
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.ops.interpreter import require_supported
from onnxscope.engine.ops.program import Program
from onnxscope.engine.records.backends import (
    AdapterInfo,
    BackendInfo,
    KernelFamily,
    MemoryStrategy,
    RunOptions,
    RuntimeName,
    Tuned,
)
from onnxscope.engine.records.measuring import ReportProgress
from onnxscope.engine.records.profile import DevicePeaks
from onnxscope.engine.text.backends import describe_adapter, describe_device


@dataclass(frozen=True)
class WgpuBackend(Backend):
    name: ClassVar[RuntimeName] = "wgpu"
    has_own_kernels: ClassVar[bool] = True
    option_names: ClassVar[frozenset[str]] = frozenset({"adapter", "fallback", "memory", "kernels"})

    device: Device
    fallback: bool = True
    memory: MemoryStrategy = "plan"

    @classmethod
    def from_options(cls, options: RunOptions) -> "WgpuBackend":
        adapter = choose_adapter(options.adapter)
        index = list_adapters().index(adapter)
        family = adapter.family(options.kernels)
        if _device_of(index, family).has_failed:
            _device_of.cache_clear()
        return cls(_device_of(index, family), options.fallback, options.memory)

    @classmethod
    def choices(cls) -> Sequence[BackendInfo]:
        return [
            BackendInfo(
                # The type goes first, so that a long name cannot hide that it is software.
                title=f"{info.type.capitalize()}: {info.name}, {info.api}",
                options=RunOptions(backend=cls.name, adapter=describe_adapter(info)),
                adapter=info,
                can_tune=True,
            )
            for info in (adapter.info for adapter in list_adapters())
        ]

    @property
    def description(self) -> str:
        return describe_device(self.adapter)

    @property
    def adapter(self) -> AdapterInfo:
        return self.device.info

    @property
    def tuner(self) -> Tuner:
        return self

    def open(self, program: Program) -> WgpuSession:
        self.require_supported(program)
        return WgpuSession(program, self.device, self.fallback, self.memory)

    def require_supported(self, program: Program) -> None:
        require_supported(program)

    def peaks(self) -> DevicePeaks:
        return cached_peaks(self.device.info, partial(measure_peaks, self.device))

    def tune(self, program: Program, feeds: Feeds, progress: ReportProgress) -> tuple[Tuned, ...]:
        return tune(self.open(program), feeds, progress)


@cache
def _device_of(index: int, family: KernelFamily) -> Device:
    """The one device of an adapter in this process, so that steps and models share its compiled pipelines."""
    return Device(list_adapters()[index], family)
