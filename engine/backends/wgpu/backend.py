"""The wgpu backend: one adapter's device, and how its sessions use memory."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar

from onnxscope.engine.backends.base import Backend, Tuner
from onnxscope.engine.backends.decoding import Decoder, DecoderGraph
from onnxscope.engine.backends.peaks import cached_peaks
from onnxscope.engine.backends.wgpu.devices import NoWorkingAdapterError, avoid_wrong_kernels, open_device
from onnxscope.engine.backends.wgpu.session import WgpuSession
from onnxscope.engine.backends.wgpu.tuning import tune
from onnxscope.engine.gpu.adapters import Adapter, list_adapters
from onnxscope.engine.gpu.device import Device
from onnxscope.engine.gpu.peaks import ClockChanged, measure_peaks
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.ops.interpreter import require_supported
from onnxscope.engine.ops.program import Program
from onnxscope.engine.records.backends import (
    AdapterInfo,
    BackendInfo,
    MemoryStrategy,
    RunOptions,
    RuntimeName,
    Tuned,
)
from onnxscope.engine.records.measuring import ReportProgress
from onnxscope.engine.records.profile import DevicePeaks, KernelRecord
from onnxscope.engine.text.backends import describe_adapter, describe_device


@dataclass(frozen=True)
class WgpuBackend(Backend):
    name: ClassVar[RuntimeName] = "wgpu"
    has_own_kernels: ClassVar[bool] = True
    option_names: ClassVar[frozenset[str]] = frozenset({"adapter", "fallback", "memory", "kernels"})

    device: Device
    fallback: bool = True
    memory: MemoryStrategy = "plan"
    device_notes: tuple[str, ...] = field(default=(), compare=False)

    @classmethod
    def from_options(cls, options: RunOptions) -> "WgpuBackend":
        device, notes = open_device(options.adapter, options.kernels)
        return cls(device, options.fallback, options.memory, notes)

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
            for info in (adapter.info for adapter in _working_adapter_first())
        ]

    @property
    def description(self) -> str:
        return describe_device(self.adapter)

    @property
    def adapter(self) -> AdapterInfo:
        return self.device.info

    @property
    def notes(self) -> Sequence[str]:
        return self.device_notes

    @property
    def runtime_options(self) -> RunOptions | None:
        if self.device.family == self.device.adapter.family():
            return None
        return RunOptions(backend=self.name, fallback=self.fallback, memory=self.memory, kernels=self.device.family)

    @property
    def tuner(self) -> Tuner:
        return self

    def open(self, program: Program) -> WgpuSession:
        self.require_supported(program)
        return WgpuSession(program, self.device, self.fallback, self.memory)

    def open_decoder(self, graph: DecoderGraph) -> Decoder:
        # Few commands decode.
        from onnxscope.engine.backends.wgpu.decoding.decoder import WgpuDecoder

        for program in filter(None, (graph.first_program, graph.program)):
            self.require_supported(program)
        return WgpuDecoder(graph, self.device, self.fallback, self.memory)

    def require_supported(self, program: Program) -> None:
        require_supported(program)

    def peaks(self) -> DevicePeaks:
        # Peaks are timed as kernels are, so each clock has its own.
        clock = "host" if self.device.timestamps is None else "gpu"
        try:
            return cached_peaks((self.device.info, clock), partial(measure_peaks, self.device))
        except ClockChanged:
            return self.peaks()

    def caveats(self, kernels: Sequence[KernelRecord]) -> Sequence[str]:
        device = self.device
        caveats = []
        if device.timestamp_fault and any(each.device == "gpu" and each.clock == "host" for each in kernels):
            caveats.append(
                f"The adapter's timestamps {device.timestamp_fault}, so kernels were timed on the host, "
                "each with its submit and wait."
            )
        if device.family != device.adapter.family():
            caveats.append(f"These are the {device.family} kernels, which are not this adapter's default.")
        return caveats

    def tune(self, program: Program, feeds: Feeds, progress: ReportProgress) -> tuple[Tuned, ...]:
        # A variant that skips its work would win.
        progress("Checking the variants")
        avoid_wrong_kernels(self.device, thorough=True)
        return tune(self.open(program), feeds, progress)


def _working_adapter_first() -> Sequence[Adapter]:
    """The adapters, with those that are broken behind the first that works."""
    adapters = list_adapters()
    if len(adapters) < 2:
        return adapters
    try:
        working = open_device(None)[0].adapter
    except NoWorkingAdapterError:
        return adapters
    return sorted(adapters, key=lambda card: working not in (card, *card.other_apis))
