"""Compares two profiles, and tells real change from noise."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import median

from onnxscope.engine.profile.statistics import median_interval
from onnxscope.engine.records.captures import NamedProfile
from onnxscope.engine.records.comparisons import Change, Comparison, NodeChange, Trend
from onnxscope.engine.records.profile import KernelRecord, Profile
from onnxscope.engine.text.backends import describe_adapter
from onnxscope.engine.text.wording import format_shape, listed

# What two sessions of one model differ by, though each agrees with itself: run in turns, and at different times.
_BIAS_IN_TURNS, _BIAS_APART, _BIAS_OF_A_NODE = 0.02, 0.1, 0.15
_MIN_RUNS, _MIN_PAIRS, _MANY_RUNS, _LEAST_SHARE_OF_A_NODE = 3, 6, 10, 0.005


def exact_change(before: float, after: float) -> Change:
    relative = after / before - 1 if before else math.inf if after else 0.0
    return Change(before, after, _trend(relative, relative), relative, relative)


def paired_change(before: Sequence[float], after: Sequence[float]) -> Change:
    low, high = median_interval([new / old - 1 for old, new in zip(before, after, strict=True)])
    return _bounded(
        median(before), median(after), low - _BIAS_IN_TURNS, high + _BIAS_IN_TURNS, len(before) >= _MIN_PAIRS
    )


def _change_apart(before: Sequence[float], after: Sequence[float]) -> Change:
    """Other work on a machine only adds time, so the lower quartile is steadier than the median."""
    quick_before, quick_after = (sorted(each)[len(each) // 4] for each in (before, after))
    change, count = quick_after / quick_before - 1, min(len(before), len(after))
    # The quartile of a few runs is itself in doubt, by about as much as they scatter.
    doubt = _BIAS_APART + min(median(before) / quick_before - 1, median(after) / quick_after - 1) * (count < _MANY_RUNS)
    return _bounded(median(before), median(after), change - doubt, change + doubt, count >= _MIN_RUNS)


def _bounded(before: float, after: float, low: float, high: float, enough: bool) -> Change:
    if not enough:
        return Change(before, after, "same", -1.0, math.inf)
    relative = after / before - 1
    low, high = min(low, relative), max(high, relative)
    return Change(before, after, _trend(low, high), low, high)


def _trend(low: float, high: float) -> Trend:
    return "more" if low > 0 else "less" if high < 0 else "same"


def compare_profiles(
    before: Profile, after: Profile, *, interleaved: bool = False, renamed: Mapping[str, str] | None = None
) -> Comparison:
    """`renamed` gives the later model's name for each node of the earlier one. By default, names are the same."""
    latency = (paired_change if interleaved else _change_apart)(before.latency_ms.samples, after.latency_ms.samples)
    nodes = sorted(
        _node_changes(before, after, renamed),
        key=lambda each: (each.time_ms.verdict == "same", -abs(each.time_ms.after - each.time_ms.before)),
    )
    notes = []
    if software := "; ".join(_software_changes(before, after)):
        notes.append(f"The software differs: {software}.")
    if not interleaved and latency.verdict != "same":
        notes.append(
            "They were measured at different times, so the change may be in the machine's speed. "
            "Two models compared in turns rule that out."
        )
    return Comparison(
        latency_ms=latency,
        peak_bytes=exact_change(before.memory.peak_bytes, after.memory.peak_bytes),
        nodes=tuple(nodes),
        mismatches=tuple(_mismatches(before, after)),
        interleaved=interleaved,
        generated_inputs=any(each.generated for each in after.inputs),
        notes=tuple(notes),
        more_on_the_cpu=_fallback_bytes(after) > _fallback_bytes(before),
    )


def compare_named_profiles(before: NamedProfile, after: NamedProfile) -> Comparison:
    """Compares two profiles that were taken at different times."""
    comparison = compare_profiles(before.profile, after.profile)
    if before.profile.passes != after.profile.passes:
        # The files' sizes say nothing of what passes did to them.
        return comparison
    return replace(comparison, size_bytes=exact_change(before.size_bytes, after.size_bytes))


def _software_changes(before: Profile, after: Profile) -> Iterator[str]:
    for name, now in after.versions.items():
        if before.versions.get(name, now) != now:
            yield f"{name} {before.versions[name]} → {now}"
    if before.adapter and after.adapter and before.adapter.driver != after.adapter.driver:
        yield f"driver {before.adapter.driver} → {after.adapter.driver}"


def _fallback_bytes(profile: Profile) -> int:
    return max((kernel.bytes for kernel in profile.kernels if kernel.fallback_reason), default=0)


def _mismatches(before: Profile, after: Profile) -> Iterator[str]:
    def traits(profile: Profile) -> dict[str, str]:
        return {
            "backend": profile.runtime or profile.backend,
            "adapter": describe_adapter(profile.adapter) if profile.adapter else "none",
            "machine": profile.machine or "unknown",
            "input shapes": ", ".join(sorted(format_shape(each.shape) for each in profile.inputs)),
        }

    old, new = traits(before), traits(after)
    return (f"{name}: {old[name]} → {new[name]}" for name in old if old[name] != new[name] or old[name] == "unknown")


def _node_changes(before: Profile, after: Profile, renamed: Mapping[str, str] | None) -> Iterator[NodeChange]:
    leaders: dict[tuple[bool, str], tuple[bool, str]] = {}

    def leader(node: tuple[bool, str]) -> tuple[bool, str]:
        while (above := leaders.get(node, node)) != node:
            leaders[node], node = leaders.get(above, above), above
        return node

    def keys(side: int, kernel: KernelRecord) -> list[tuple[bool, str]]:
        """A node of the earlier model without a match stays apart from any that has its name now."""
        names = kernel.nodes or (kernel.name,)
        return [(True, n) if side or renamed is None else (n in renamed, renamed.get(n, n)) for n in names]

    kernels = [(side, kernel) for side, profile in enumerate((before, after)) for kernel in profile.kernels]
    for first, *others in (keys(*each) for each in kernels):
        for other in others:
            leaders[leader(other)] = leader(first)
    sets: dict[tuple[bool, str], tuple[list[KernelRecord], list[KernelRecord]]] = defaultdict(lambda: ([], []))
    for side, kernel in kernels:
        sets[leader(keys(side, kernel)[0])][side].append(kernel)
    least_ms = _LEAST_SHARE_OF_A_NODE * max(sum(k.time_ms for k in each.kernels) for each in (before, after))
    enough = min(len(each.latency_ms.samples) for each in (before, after)) >= _MIN_RUNS
    for old, new in sets.values():
        slowest = max(new or old, key=lambda kernel: kernel.time_ms)
        origins = tuple(dict.fromkeys(name for kernel in new or old for name in kernel.nodes))
        yield NodeChange(
            slowest.name, origins, _operators(old), _operators(new), _time_change(old, new, least_ms, enough)
        )


def _time_change(old: Sequence[KernelRecord], new: Sequence[KernelRecord], least_ms: float, enough: bool) -> Change:
    before, after = (sum(kernel.time_ms for kernel in side) for side in (old, new))
    if not before or not after:
        return exact_change(before, after)
    # Among hundreds of nodes some always stray, so a change must pass both sides' whole spread.
    spread = sum(kernel.p90_ms - kernel.p10_ms for kernel in (*old, *new))
    doubt = max(spread + _BIAS_OF_A_NODE * min(before, after), least_ms) / before
    return _bounded(before, after, after / before - 1 - doubt, after / before - 1 + doubt, enough)


def _operators(kernels: Sequence[KernelRecord]) -> str:
    counts = Counter({kernel.name: kernel.op for kernel in kernels}.values())
    return listed([op if count == 1 else f"{count} {op}" for op, count in counts.items()], 4)
