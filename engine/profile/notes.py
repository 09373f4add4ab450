"""The caveats that go with a profile's figures."""

from collections.abc import Iterator, Sequence

from onnxscope.engine.records.profile import KernelRecord, Latency, Profile, has_kernel_times
from onnxscope.engine.text.wording import counted

_NOTABLE_OVERHEAD = 1.25
_NOTABLE_SHORTFALL = 0.8
_NOTABLE_SPREAD = 1.5
_NOTABLE_NOISE = 0.05


def notes_on(profile: Profile) -> Iterator[str]:
    adapter = profile.adapter
    if adapter and adapter.type == "software":
        yield "This is a software adapter, which runs on the CPU. Its times do not predict a real GPU's."
    if adapter and profile.has_own_kernels and "timestamp-query" not in adapter.features:
        yield "The adapter has no timestamp queries, so kernels were timed on the host, each with its submit and wait."
    yield from clock_notes(profile.kernels)
    yield from _memory_notes(profile)
    overhead = sum(kernel.time_ms for kernel in profile.kernels if kernel.is_timed) / profile.latency_ms.median
    if overhead > _NOTABLE_OVERHEAD:
        yield f"Timed one by one, the kernels sum to {overhead:.1f}× the latency, so short ones are overstated."
    yield from _shortfall_notes(profile)
    yield from _noise_notes(profile.latency_ms)
    if profile.descriptors and profile.descriptors.created_per_run:
        yield "The model needs more plans than are kept, so the latency includes planning some of them again."
    if fallbacks := {kernel.name for kernel in profile.kernels if kernel.fallback_reason}:
        yield f"{counted(len(fallbacks), 'node')} fell back to the CPU. Peak memory counts only GPU buffers."
    if borrowed := {kernel.name for kernel in profile.kernels if kernel.variant == "onnx.reference"}:
        yield f"{counted(len(borrowed), 'node')} ran on onnx.reference, which is not written for speed."


def clock_notes(kernels: Sequence[KernelRecord]) -> Iterator[str]:
    """Warns of times that are not those of a kernel's work."""
    if any(kernel.clock == "simulated" for kernel in kernels):
        yield "This is a simulator. Its placement and values hold, but its times say nothing of the real device."
    elif not has_kernel_times(kernels):
        yield (
            "This provider reports no device times. Its kernels' times are those of their launches, "
            "which say nothing of their work, so no hot spots are sought."
        )


def _memory_notes(profile: Profile) -> Iterator[str]:
    if not profile.has_own_kernels and profile.memory.method == "counted":
        yield "The runtime's memory was not measured, so the peak is only the sum of weights and live tensors."
    elif profile.memory.omits_device:
        yield "Peak memory is that of the process, without what the real device would hold."


def _shortfall_notes(profile: Profile) -> Iterator[str]:
    if not profile.gpu_span_ms:
        return
    share = sum(kernel.time_ms for kernel in profile.kernels if kernel.clock == "gpu") / profile.gpu_span_ms
    if share < _NOTABLE_SHORTFALL:
        yield (
            f"The kernels sum to only {share:.0%} of the GPU span, so their times understate a run. "
            "The rest lies between them, or something else was using the device."
        )


def _noise_notes(latency: Latency) -> Iterator[str]:
    if latency.p90 > _NOTABLE_SPREAD * latency.p10:
        yield "The latency varied widely between runs. Something else may be using the machine."
    elif latency.noise is None:
        yield f"With {counted(len(latency.samples), 'run')}, the median's noise is unknown. Allow more time or runs."
    elif latency.noise > _NOTABLE_NOISE:
        yield "The median did not settle. Allow more time or runs."
