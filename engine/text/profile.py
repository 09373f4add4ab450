"""Describes a profile's device, latency, memory and descriptors."""

from onnxscope.engine.records.profile import DescriptorUsage, Latency, MemoryMethod, MemoryUsage, Profile, RunKind
from onnxscope.engine.text.backends import describe_device
from onnxscope.engine.text.wording import counted, format_bytes, format_ms

CLOCK_NAMES = {"gpu": "GPU timestamps", "host": "the host's clock"}
MEMORY_METHODS: dict[MemoryMethod, str] = {"counted": "counted from sizes", "measured": "measured with temporaries"}
RUN_TITLES: dict[RunKind, str] = {
    "instrumented": "Steady state, kernel by kernel",
    "steady": "Steady state, undisturbed",
    "cold": "Cold start",
}


def describe_profile_device(profile: Profile) -> str:
    return profile.runtime or describe_device(profile.adapter)


def describe_latency(latency: Latency) -> str:
    noise = "" if latency.noise is None else f" ± {latency.noise:.1%}"
    spread = f"p10 {format_ms(latency.p10)}, p90 {format_ms(latency.p90)}, {counted(len(latency.samples), 'run')}"
    return f"{format_ms(latency.median)}{noise} on the host's clock ({spread})"


def describe_latency_parts(profile: Profile) -> str:
    """What the median run's time went to, the largest part first."""
    parts = sorted(profile.latency_parts_ms.items(), key=lambda part: -part[1])
    return ", ".join(f"{name} {format_ms(time)}" for name, time in parts if time > 0)


def describe_memory(memory: MemoryUsage) -> str:
    text = f"weights {format_bytes(memory.weight_bytes)}, activations {format_bytes(memory.activation_bytes)}"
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
