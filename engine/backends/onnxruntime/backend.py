"""The ONNX Runtime backend, for those who deploy there. Nothing else in the engine computes with it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from onnxscope.engine.backends.base import Backend
from onnxscope.engine.backends.onnxruntime.caveats import ort_caveats
from onnxscope.engine.backends.onnxruntime.library import load_onnxruntime, short_provider_name
from onnxscope.engine.backends.onnxruntime.session import OPTIMIZATION_LEVELS, OrtSession
from onnxscope.engine.backends.peaks import cpu_peaks
from onnxscope.engine.ops.program import Program
from onnxscope.engine.records.backends import BackendInfo, RunOptions, RuntimeName
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.profile import DevicePeaks, KernelRecord


@dataclass(frozen=True)
class OrtBackend(Backend):
    name: ClassVar[RuntimeName] = "onnxruntime"
    has_own_kernels: ClassVar[bool] = False
    option_names: ClassVar[frozenset[str]] = frozenset({"provider", "threads", "level", "memory"})

    options: RunOptions
    provider: str  # the execution provider's full name

    @classmethod
    def from_options(cls, options: RunOptions) -> "OrtBackend":
        available = load_onnxruntime().get_available_providers()
        providers = {short_provider_name(name).lower(): name for name in available}
        provider = providers.get(options.provider.lower().removesuffix("executionprovider"))
        if provider is None:
            raise UsageError(f"This ONNX Runtime has no provider '{options.provider}'. It has: {', '.join(providers)}.")
        if options.level not in OPTIMIZATION_LEVELS or options.threads < 0:
            levels = ", ".join(OPTIMIZATION_LEVELS)
            raise UsageError(f"The level is one of {levels}, and the threads cannot be negative.")
        return cls(options, provider)

    @classmethod
    def choices(cls) -> Sequence[BackendInfo]:
        return [BackendInfo("ONNX Runtime", RunOptions(backend=cls.name), has_settings=True, imports_profiles=True)]

    @property
    def description(self) -> str:
        threads = f"{self.options.threads} threads" if self.options.threads else "default threads"
        return f"ONNX Runtime, {short_provider_name(self.provider)}, {threads}, level {self.options.level}"

    @property
    def runtime_options(self) -> RunOptions:
        return self.options

    @property
    def versions(self) -> Mapping[str, str]:
        return {"onnxruntime": str(load_onnxruntime().__version__)}

    def open(self, program: Program) -> OrtSession:
        return OrtSession(program, self.options, self.provider)

    def caveats(self, kernels: Sequence[KernelRecord]) -> Sequence[str]:
        return ort_caveats(kernels)

    def peaks(self) -> DevicePeaks | None:
        # NumPy's figures say nothing of another provider's device.
        return cpu_peaks() if self.provider == "CPUExecutionProvider" else None
