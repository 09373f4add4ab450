"""The ONNX Runtime backend, for those who deploy there. Nothing else in the engine computes with it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from onnxscope.engine.backends.base import Reproducer
from onnxscope.engine.backends.onnxruntime.caveats import ort_caveats
from onnxscope.engine.backends.onnxruntime.library import OPTIMIZATION_LEVELS, load_onnxruntime
from onnxscope.engine.backends.onnxruntime.partitions import find_partitions
from onnxscope.engine.backends.onnxruntime.provider_backend import ProviderBackend
from onnxscope.engine.backends.onnxruntime.providers import Provider, find_provider, plug_in_version
from onnxscope.engine.backends.onnxruntime.reproducer import ort_reproducer
from onnxscope.engine.backends.onnxruntime.session import OrtSession
from onnxscope.engine.backends.peaks import cpu_peaks
from onnxscope.engine.ops.program import Program
from onnxscope.engine.records.backends import BackendInfo, RunOptions, RuntimeName
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.placement import Partitions, ProviderDevice
from onnxscope.engine.records.profile import Clock, DevicePeaks, KernelRecord
from onnxscope.engine.text.providers import describe_provider
from onnxscope.engine.text.wording import counted


@dataclass(frozen=True)
class OrtBackend(ProviderBackend):
    name: ClassVar[RuntimeName] = "onnxruntime"
    has_own_kernels: ClassVar[bool] = False
    can_crash: ClassVar[bool] = True
    option_names: ClassVar[frozenset[str]] = frozenset(
        {"provider", "provider_options", "threads", "level", "memory", "fallback"}
    )

    options: RunOptions
    provider: Provider

    @classmethod
    def from_options(cls, options: RunOptions) -> "OrtBackend":
        provider = find_provider(options.provider, options.provider_options)
        if options.level not in OPTIMIZATION_LEVELS or options.threads < 0:
            levels = ", ".join(OPTIMIZATION_LEVELS)
            raise UsageError(f"The level is one of {levels}, and the threads cannot be negative.")
        if provider.is_cpu and not options.fallback:
            raise UsageError("The CPU provider runs every node on the CPU. --no-fallback needs another --provider.")
        return cls(replace(options, backend=cls.name), provider)

    @classmethod
    def choices(cls) -> Sequence[BackendInfo]:
        return [
            BackendInfo(
                "ONNX Runtime",
                RunOptions(backend=cls.name),
                has_settings=True,
                imports_profiles=True,
                has_providers=True,
            )
        ]

    @property
    def description(self) -> str:
        threads = counted(self.options.threads, "thread") if self.options.threads else "default threads"
        provider = describe_provider(self.provider.title, self.provider.device, self.options.provider_options)
        return f"ONNX Runtime, {provider}, {threads}, level {self.options.level}"

    @property
    def runtime_options(self) -> RunOptions:
        return self.options

    @property
    def versions(self) -> Mapping[str, str]:
        return {"onnxruntime": str(load_onnxruntime().__version__), **plug_in_version(self.provider)}

    @property
    def reproducer(self) -> Reproducer:
        return ort_reproducer(self.provider, self.options)

    def open(self, program: Program) -> OrtSession:
        self.require_supported(program)
        return OrtSession(program, self.options, self.provider)

    def partitions(self, program: Program) -> Partitions:
        return find_partitions(program, self.provider, self.options)

    @property
    def latency_clock(self) -> Clock:
        return "simulated" if self.provider.device is ProviderDevice.SIMULATOR else "host"

    def caveats(self, kernels: Sequence[KernelRecord]) -> Sequence[str]:
        notes = ort_caveats(kernels)
        if self.provider.device is ProviderDevice.SOFTWARE:
            notes.append("ONNX Runtime found no GPU. A software adapter's times do not predict a real GPU's.")
        return notes

    def peaks(self) -> DevicePeaks | None:
        # NumPy's figures say nothing of another provider's device.
        return cpu_peaks() if self.provider.is_cpu else None
