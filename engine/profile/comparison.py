"""Compares two profiles, and tells real change from noise."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import median

from onnxscope.engine.ops.operators import Trait, find_operator_in_any_domain
from onnxscope.engine.profile.statistics import sequential_median_interval
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.comparisons import Change, Comparison, NodeChange, NodePairs, Trend, relative_change
from onnxscope.engine.records.language import is_cache
from onnxscope.engine.records.operators import Kind
from onnxscope.engine.records.profile import (
    Finding,
    FindingAction,
    KernelRecord,
    MemoryUsage,
    Profile,
    has_kernel_times,
)
from onnxscope.engine.text.backends import describe_adapter
from onnxscope.engine.text.profile import MEMORY_METHODS
from onnxscope.engine.text.wording import counted, format_ms, format_shape, listed

# The shares by which two measurements of the same model can differ, even when each is steady.
_INTERLEAVED_BIAS = 0.02
_UNPAIRED_BIAS = 0.1
_NODE_BIAS = 0.15
_MIN_RUNS = 3
_MANY_RUNS = 10
_MIN_NODE_SHARE = 0.005  # of the total kernel time; a node's change below it is noise
# Measured temporaries include Python's own objects, which vary a little from one process to the next.
_MEMORY_NOISE_BYTES = 2**16
_MEMORY_NOISE_SHARE = 0.01
# A process's size also depends on where its allocator and its threads happen to put things.
_PROCESS_NOISE_BYTES = 2**21
_PROCESS_NOISE_SHARE = 0.03

# Whether a node's name is valid in the later model, and that name.
_NodeKey = tuple[bool, str]
# The kernels that do the same work in the earlier profile and in the later one.
_Group = tuple[list[KernelRecord], list[KernelRecord]]


def exact_change(before: float, after: float) -> Change:
    """The change in a figure that has no noise, such as a size."""
    relative = relative_change(before, after)
    return Change(before, after, _trend(relative, relative), relative, relative)


def paired_change(before: Sequence[float], after: Sequence[float]) -> Change:
    """The change in latency between interleaved runs, from the ratio within each pair.

    Equal models are called different at most 1% of the time, even by a caller that stops at the first difference.
    """
    low, high = sequential_median_interval([new / old - 1 for old, new in zip(before, after, strict=True)])
    enough_runs = math.isfinite(high)
    return _bounded(median(before), median(after), low - _INTERLEAVED_BIAS, high + _INTERLEAVED_BIAS, enough_runs)


def _memory_change(before: MemoryUsage, after: MemoryUsage) -> Change:
    noise = max(_memory_noise(before), _memory_noise(after))
    if not noise or not before.peak_bytes:
        return exact_change(before.peak_bytes, after.peak_bytes)
    margin = noise / before.peak_bytes
    relative = relative_change(before.peak_bytes, after.peak_bytes)
    return _bounded(before.peak_bytes, after.peak_bytes, relative - margin, relative + margin, enough_runs=True)


def _memory_noise(memory: MemoryUsage) -> float:
    """By how many bytes a peak can differ between two measurements. Only what is measured has noise."""
    if memory.method == "process":
        return _PROCESS_NOISE_BYTES + _PROCESS_NOISE_SHARE * memory.peak_bytes
    return min(memory.temporary_bytes, _MEMORY_NOISE_BYTES + _MEMORY_NOISE_SHARE * memory.temporary_bytes)


def unpaired_change(before: Sequence[float], after: Sequence[float]) -> Change:
    """The change in latency between runs made at different times.

    Other work on a machine only adds time, so the lower quartile is steadier than the median.
    """
    quartile_before = _lower_quartile(before)
    quartile_after = _lower_quartile(after)
    relative = quartile_after / quartile_before - 1
    runs = min(len(before), len(after))
    margin = _UNPAIRED_BIAS
    if runs < _MANY_RUNS:
        # The quartile of a few runs is itself in doubt, by about as much as they scatter.
        margin += min(median(before) / quartile_before - 1, median(after) / quartile_after - 1)
    return _bounded(median(before), median(after), relative - margin, relative + margin, runs >= _MIN_RUNS)


def _lower_quartile(samples: Sequence[float]) -> float:
    return sorted(samples)[len(samples) // 4]


def _bounded(before: float, after: float, low: float, high: float, enough_runs: bool) -> Change:
    """A change whose interval includes the observed ratio. Too few runs leave it unbounded."""
    if not enough_runs:
        return Change(before, after, "same", -1.0, math.inf)
    relative = after / before - 1
    low = min(low, relative)
    high = max(high, relative)
    return Change(before, after, _trend(low, high), low, high)


def _trend(low: float, high: float) -> Trend:
    if low > 0:
        return "more"
    if high < 0:
        return "less"
    return "same"


def compare_profiles(
    before: Profile, after: Profile, *, interleaved: bool = False, pairs: NodePairs | None = None
) -> Comparison:
    """Compares the latency, memory and nodes of two profiles.

    `pairs` tells which nodes of the two models correspond. By default, those of the same name do.
    """
    latency_change = paired_change if interleaved else unpaired_change
    latency = latency_change(before.latency_ms.samples, after.latency_ms.samples)
    simulated = "simulated" in (before.latency_clock, after.latency_clock)
    if simulated:
        latency = _bounded(latency.before, latency.after, 0, 0, enough_runs=False)
    has_node_times = has_kernel_times(before.kernels) and has_kernel_times(after.kernels)
    groups = _corresponding_kernels(before, after, pairs) if has_node_times else []
    changes = list(_node_changes(before, after, groups))
    nodes = sorted(
        changes, key=lambda each: (each.time_ms.verdict == "same", -abs(each.time_ms.after - each.time_ms.before))
    )
    findings = [each for each in after.findings if each.kind == "unfused"]
    findings += _slower_than_float(groups, changes)
    notes = []
    if simulated:
        notes.append("A simulator's times say nothing of the real device, so no change in them counts.")
    elif not has_node_times:
        notes.append("The provider times only the launches of its kernels, so nodes are not compared.")
    if any(is_cache(each.name, each.shape) for each in after.inputs):
        notes.append("One run at one shape is not decoding. With --prompt or --context, generations are compared.")
    if software := "; ".join(_software_changes(before, after)):
        notes.append(f"The software differs: {software}.")
    if not interleaved and latency.verdict != "same":
        notes.append(
            "They were measured at different times, so the change may be in the machine's speed. "
            "Comparing two models in interleaved runs rules that out."
        )
    mismatches = list(_mismatches(before, after))
    conditions_match = not mismatches
    if before.memory.method != after.memory.method:
        mismatches.append(
            f"peak memory: {MEMORY_METHODS[before.memory.method]} → {MEMORY_METHODS[after.memory.method]}"
        )
    return Comparison(
        latency_ms=latency,
        peak_bytes=_memory_change(before.memory, after.memory),
        nodes=tuple(nodes),
        mismatches=tuple(mismatches),
        only_memory_mismatched=conditions_match and bool(mismatches),
        interleaved=interleaved,
        generated_inputs=any(each.generated for each in after.inputs),
        notes=tuple(notes),
        more_on_the_cpu=_fallback_bytes(after) > _fallback_bytes(before),
        simulated=simulated,
        omits_device_memory=before.memory.omits_device or after.memory.omits_device,
        findings=tuple(findings),
    )


def _software_changes(before: Profile, after: Profile) -> Iterator[str]:
    for name, now in after.versions.items():
        if before.versions.get(name, now) != now:
            yield f"{name} {before.versions[name]} → {now}"
    if before.adapter and after.adapter and before.adapter.driver != after.adapter.driver:
        yield f"driver {before.adapter.driver} → {after.adapter.driver}"


def _fallback_bytes(profile: Profile) -> int:
    if profile.memory.method == "process":  # It holds what runs on the CPU too.
        return 0
    return max((kernel.bytes for kernel in profile.kernels if kernel.fallback_reason), default=0)


def _mismatches(before: Profile, after: Profile) -> Iterator[str]:
    """Describes each condition that differs between two measurements."""
    conditions_after = _conditions(after)
    for name, old in _conditions(before).items():
        new = conditions_after[name]
        # Two unknown conditions need not be the same.
        if old is None or old != new:
            yield f"{name}: {_describe_condition(old)} → {_describe_condition(new)}"


def _conditions(profile: Profile) -> dict[str, str | None]:
    """The conditions of a measurement, with None for one that is unknown."""
    return {
        "backend": profile.runtime or profile.backend,
        "adapter": describe_adapter(profile.adapter) if profile.adapter else "none",
        "kernels": (profile.runtime_options or RunOptions()).kernels,
        "machine": profile.machine or None,
        "input shapes": ", ".join(sorted(format_shape(each.shape) for each in profile.inputs)),
    }


def _describe_condition(condition: str | None) -> str:
    return "unknown" if condition is None else condition


def _node_changes(before: Profile, after: Profile, groups: Sequence[_Group]) -> Iterator[NodeChange]:
    min_change_ms = _MIN_NODE_SHARE * max(_total_ms(before.kernels), _total_ms(after.kernels))
    enough_runs = min(len(before.latency_ms.samples), len(after.latency_ms.samples)) >= _MIN_RUNS
    for old, new in groups:
        latest = new or old
        origins = tuple(dict.fromkeys(name for kernel in latest for name in kernel.nodes))
        change = _time_change(old, new, min_change_ms, enough_runs)
        name_before = _main_name(old) if old else ""
        yield NodeChange(_main_name(latest), origins, _operators(old), _operators(new), change, name_before)


def _main_name(kernels: Sequence[KernelRecord]) -> str:
    """The name of the slowest convolution or matmul, or else of the slowest kernel that does more than convert."""
    layers = [kernel for kernel in kernels if kernel.kind in (Kind.CONVOLUTION, Kind.MATMUL)]
    working = [kernel for kernel in kernels if kernel.kind is not Kind.CAST]
    return max(layers or working or kernels, key=lambda kernel: kernel.time_ms).name


def _slower_than_float(groups: Sequence[_Group], changes: Sequence[NodeChange]) -> list[Finding]:
    """The finding about the nodes that quantization made slower beyond noise, if there are any."""
    slower = [
        change
        for (old, new), change in zip(groups, changes, strict=True)
        if old and change.time_ms.verdict == "more" and _has_quantized(new) and not _has_quantized(old)
    ]
    if not slower:
        return []
    slower.sort(key=lambda each: each.time_ms.before - each.time_ms.after)
    float_ms = sum(each.time_ms.before for each in slower)
    quantized_ms = sum(each.time_ms.after for each in slower)
    title = f"Quantization slows {counted(len(slower), 'node')} from {format_ms(float_ms)} to {format_ms(quantized_ms)}"
    advice = (
        f"That includes their conversions. Leave them in float: {listed([each.name_before for each in slower], 3)}. "
        "`onnxscope quantize` makes this choice for each layer, by its measured time."
    )
    names = tuple(each.name for each in slower)
    return [Finding("slower than float", title, quantized_ms - float_ms, advice, names, action=FindingAction.SELECT)]


def _has_quantized(kernels: Sequence[KernelRecord]) -> bool:
    operators = {kernel.op for kernel in kernels}
    return any(op == "DequantizeLinear" or find_operator_in_any_domain(op).has(Trait.QUANTIZED) for op in operators)


def _corresponding_kernels(before: Profile, after: Profile, pairs: NodePairs | None) -> list[_Group]:
    """Pairs the kernels that do the same nodes' work, by union-find over the nodes that either side fuses."""
    parents: dict[_NodeKey, _NodeKey] = {}

    def root(node: _NodeKey) -> _NodeKey:
        while parents.get(node, node) != node:
            parent = parents[node]
            parents[node] = parents.get(parent, parent)
            node = parent
        return node

    renamed, served_before, served_after = pairs or (None, {}, {})
    old = [(kernel, _node_keys(kernel, renamed, served_before)) for kernel in before.kernels]
    new = [(kernel, _node_keys(kernel, None, served_after)) for kernel in after.kernels]
    for _, keys in old + new:
        for key in keys[1:]:
            parents[root(key)] = root(keys[0])
    old_groups = defaultdict(list)
    for kernel, keys in old:
        old_groups[root(keys[0])].append(kernel)
    new_groups = defaultdict(list)
    for kernel, keys in new:
        new_groups[root(keys[0])].append(kernel)
    return [(old_groups[key], new_groups[key]) for key in old_groups | new_groups]


def _node_keys(kernel: KernelRecord, renamed: Mapping[str, str] | None, served: Mapping[str, str]) -> list[_NodeKey]:
    """Identifies a kernel's nodes. One without a match stays apart from any later node that has its name."""
    if not kernel.nodes and kernel.name not in served:
        # A runtime made this kernel itself, so only its name can pair it.
        return [(True, kernel.name)]
    own = kernel.nodes or (kernel.name,)
    # A conversion lies between two nodes, so it must not tie its kernel to the other one's.
    names = [name for name in own if name not in served] or [served[own[0]]]
    if renamed is None:
        return [(True, name) for name in names]
    return [(name in renamed, renamed.get(name, name)) for name in names]


def _time_change(
    old: Sequence[KernelRecord], new: Sequence[KernelRecord], min_change_ms: float, enough_runs: bool
) -> Change:
    before = _total_ms(old)
    after = _total_ms(new)
    if not before or not after:
        change = exact_change(before, after)
        return change if before + after >= min_change_ms else replace(change, verdict="same")
    # Among hundreds of nodes some always stray, so a change must pass both sides' whole spread.
    spread = sum(kernel.p90_ms - kernel.p10_ms for kernel in (*old, *new))
    margin = max(spread + _NODE_BIAS * min(before, after), min_change_ms) / before
    relative = after / before - 1
    return _bounded(before, after, relative - margin, relative + margin, enough_runs)


def _total_ms(kernels: Sequence[KernelRecord]) -> float:
    return sum(kernel.time_ms for kernel in kernels)


def _operators(kernels: Sequence[KernelRecord]) -> str:
    counts = Counter({kernel.name: kernel.op for kernel in kernels}.values())
    return listed([op if count == 1 else f"{count} {op}" for op, count in counts.items()], 4)
