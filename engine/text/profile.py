"""Describes a profile's device, latency, memory and descriptors."""

from collections.abc import Sequence

from onnxscope.engine.records.profile import (
    Clock,
    DescriptorUsage,
    KernelRecord,
    Latency,
    MemoryMethod,
    MemoryUsage,
    Profile,
    RunKind,
    has_kernel_times,
)
from onnxscope.engine.text.backends import describe_device
from onnxscope.engine.text.wording import counted, format_bytes, format_ms

CLOCK_NAMES: dict[Clock, str] = {
    "gpu": "GPU timestamps",
    "host": "the host's clock",
    "launch": "the time to launch, without the device's work",
    "simulated": "a simulator's clock",
}
CLOCK_LABELS: dict[Clock, str] = {"gpu": "GPU", "host": "host", "launch": "launch", "simulated": "simulated"}
MEMORY_METHODS: dict[MemoryMethod, str] = {
    "counted": "counted from sizes",
    "measured": "measured with temporaries",
    "process": "measured as the growth of a process",
}
RUN_TITLES: dict[RunKind, str] = {
    "instrumented": "Steady state, kernel by kernel",
    "steady": "Steady state, undisturbed",
    "cold": "Cold start",
}


def describe_profile_device(profile: Profile) -> str:
    return profile.runtime or describe_device(profile.adapter)


def describe_latency(latency: Latency, clock: Clock = "host") -> str:
    noise = "" if latency.noise is None else f" ± {latency.noise:.1%}"
    spread = f"p10 {format_ms(latency.p10)}, p90 {format_ms(latency.p90)}, {counted(len(latency.samples), 'run')}"
    return f"{format_ms(latency.median)}{noise} on {CLOCK_NAMES[clock]} ({spread})"


def describe_untimed(kernels: Sequence[KernelRecord]) -> str:
    """What the kernels' times are, where they are not those of their work."""
    if has_kernel_times(kernels):
        return ""
    if any(kernel.clock == "simulated" for kernel in kernels):
        return "Simulated times, not the device's"
    return "Launch times, not kernel times"


def describe_latency_parts(profile: Profile) -> str:
    """What the median run's time went to, the largest part first."""
    parts = sorted(profile.latency_parts_ms.items(), key=lambda part: -part[1])
    return ", ".join(f"{name} {format_ms(time)}" for name, time in parts if time > 0)


def describe_memory(memory: MemoryUsage) -> str:
    text = f"weights {format_bytes(memory.weight_bytes)}, activations {format_bytes(memory.activation_bytes)}"
    if memory.method == "process":
        loaded = f"the growth of a process, {format_bytes(memory.loaded_bytes)} of it from loading; it holds {text}"
        return f"{loaded}. Loading passes through {format_bytes(memory.load_peak_bytes)}"
    if memory.method == "measured":
        return f"{text}, temporaries {format_bytes(memory.temporary_bytes)} more"
    if not memory.staging_bytes:
        return text
    needed = format_bytes(memory.activation_lower_bound_bytes)
    other = f"staging {format_bytes(memory.staging_bytes)}, uniforms {format_bytes(memory.uniform_bytes)}"
    return f"{text} (at most {needed} alive at once), {other}"


def describe_descriptors(usage: DescriptorUsage) -> str:
    groups = f"{counted(usage.bind_groups, 'bind group')} with {counted(usage.bindings, 'binding')}"
    created = usage.created_per_run or "nothing"
    return f"{groups}, {counted(usage.pipelines, 'pipeline')}; a repeat run creates {created}"
