"""Views of a profile's memory that the window and the report share."""

from itertools import accumulate
from typing import Literal

from onnxscope.engine.records.profile import AllocationRecord, Profile, live_bytes
from onnxscope.engine.text.wording import counted, format_bytes

MemoryKind = Literal["weights", "activations", "temporaries", "staging", "uniforms", "runtime"]


def live_by_kind(profile: Profile) -> dict[MemoryKind, tuple[list[int], int]]:
    """For each kind: the bytes in use during each kernel, and the bytes reserved for the whole run."""
    count = len(profile.kernels)
    memory = profile.memory
    kinds: dict[MemoryKind, tuple[list[int], int]] = {
        "weights": ([memory.weight_bytes] * count, memory.weight_bytes),
        "activations": (_activations(profile), memory.activation_bytes),
    }
    if memory.method != "counted":
        kinds["temporaries"] = [kernel.temporary_bytes for kernel in profile.kernels], memory.temporary_bytes
    if memory.method == "process":
        # Its own structures, packed copies of weights, its arena's spare room, and what it freed but kept.
        rest = max(memory.peak_bytes - sum(reserved for _, reserved in kinds.values()), 0)
        kinds["runtime"] = [rest] * count, rest
    if profile.descriptors is not None and count:
        staged = [0] * count
        for each in profile.transfers:
            # An upload belongs to the kernel after it, and a readback to the one before.
            kernel = each.before_kernel - 1 if each.direction == "readback" else each.before_kernel
            staged[min(max(kernel, 0), count - 1)] += each.bytes
        kinds["staging"] = staged, memory.staging_bytes
        kinds["uniforms"] = [profile.descriptors.parameter_bytes] * count, memory.uniform_bytes
    return kinds


def _activations(profile: Profile) -> list[int]:
    """The bytes of activations during each kernel: by the runtime's counters, or else the sum of their sizes."""
    summed = live_bytes(profile.allocations, len(profile.kernels))
    pairs = zip(profile.kernels, summed, strict=True)
    return [size if kernel.allocated_bytes is None else kernel.allocated_bytes for kernel, size in pairs]


def live_with_temporaries(profile: Profile) -> list[int]:
    """The bytes of activations and temporaries during each kernel."""
    tensors = _activations(profile)
    return [size + kernel.temporary_bytes for size, kernel in zip(tensors, profile.kernels, strict=True)]


def at_the_peak(profile: Profile) -> tuple[int, list[AllocationRecord]]:
    """The first kernel during which most memory is in use, and the tensors alive then, largest first."""
    live = live_with_temporaries(profile)
    peak = live.index(max(live)) if live else 0
    alive = (each for each in profile.allocations if each.first_kernel <= peak <= each.last_kernel)
    return peak, sorted(alive, key=lambda each: -each.bytes)


def addresses(profile: Profile) -> list[int]:
    """Where each activation starts, with the buffers laid end to end."""
    starts = list(accumulate(profile.memory.activation_buffers, initial=0))
    return [starts[each.buffer or 0] + each.offset for each in profile.allocations]


def describe_reuse(profile: Profile) -> str:
    """Says how well the activations share their buffers."""
    memory = profile.memory
    total = sum(each.bytes for each in profile.allocations)
    tensors = f"{counted(len(profile.allocations), 'tensor')} of {format_bytes(total)} in all"
    if memory.temporary_bytes:
        peak, _ = at_the_peak(profile)
        kernel = profile.kernels[peak]
        return f"{tensors}. At the peak, {kernel.name} holds {format_bytes(kernel.temporary_bytes)} of temporaries"
    if memory.method != "counted":
        return tensors
    if not memory.activation_buffers:
        return f"{tensors}, without temporaries"
    waste = max(memory.activation_bytes - memory.activation_lower_bound_bytes, 0)
    return (
        f"{tensors} share {counted(len(memory.activation_buffers), 'buffer')}, which reuses each byte "
        f"{total / (memory.activation_bytes or 1):.1f} times and leaves {format_bytes(waste)} idle at the peak"
    )


def descriptor_rows(profile: Profile) -> list[tuple[str, str]]:
    """The use of WebGPU objects and transfers, as titles and values."""
    usage = profile.descriptors
    if usage is None:
        return []
    dispatches = len([kernel for kernel in profile.kernels if kernel.device == "gpu"])

    def objects(kind: str, count: int, uses: int) -> str:
        created = usage.created_by_first_run.get(kind, 0)
        return f"{count:,}: {created:,} created, {counted(max(uses - created, 0), 'reuse')}"

    rows = [
        ("Bind groups", objects("bind group", usage.bind_groups, dispatches)),
        ("Pipelines", objects("pipeline", usage.pipelines, dispatches)),
        ("Layouts", objects("layout", usage.layouts, usage.pipelines)),
        ("Buffers", f"{usage.buffers:,}"),
        ("Submits", f"{usage.submits:,} in each run"),
    ]
    for direction in ("upload", "readback"):
        sizes = [each.bytes for each in profile.transfers if each.direction == direction]
        rows.append((f"{direction.capitalize()}s", f"{len(sizes):,}, of {format_bytes(sum(sizes))}"))
    rows.append(
        ("Parameters", f"{format_bytes(usage.parameter_bytes)} of {format_bytes(usage.parameter_capacity_bytes)}")
    )
    for growth in usage.growths:
        rows.append((f"Growth of {growth.storage}", f"{growth.capacity_before:,} → {growth.capacity_after:,} slots"))
    return rows
