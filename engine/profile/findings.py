"""What a profile suggests doing, with the measured time that each finding affects."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from onnxscope.engine.profile import timeline
from onnxscope.engine.records.inputs import dynamic_axes
from onnxscope.engine.records.operators import Kind
from onnxscope.engine.records.profile import (
    DevicePeaks,
    FallbackCause,
    Finding,
    FindingAction,
    FindingKind,
    KernelRecord,
    Profile,
    has_kernel_times,
)
from onnxscope.engine.records.steps import Rewrite
from onnxscope.engine.text.wording import counted, format_bytes, format_ms, listed

Kernels = Sequence[KernelRecord]
# For each pass that is still to come, the kernels that it would remove, absorb or replace.
Absorbed = Mapping[str, Kernels]

_NOTABLE_SHARE = 0.01  # of the kernels' time, below which a finding is left out
_HOT_SPOT_SHARE = 0.3  # of the kernels' time
_MIN_NODES_FOR_A_HOT_SPOT = 4
_HOST_SHARE = 0.2  # of the latency
_REMEDY_SHARE = 0.2  # of a finding's time, which a pass must remove to be offered for it
_TINY_FACTOR = 3  # times an empty kernel's time
_MIN_TINY_RUN = 4  # consecutive kernels
_ROOFLINE_FACTOR = 10  # times the time that the roofline allows
_MAX_ROOFLINE_FINDINGS = 3
_WASTE_FACTOR = 1.5  # times the activations' lower bound
_WASTE_SLACK_BYTES = 2**20
_TUNED_KINDS = (Kind.MATMUL, Kind.CONVOLUTION, Kind.ATTENTION)


class Advice(NamedTuple):
    """What to do where no pass helps, and the action that goes with it."""

    text: str
    action: FindingAction = FindingAction.SELECT


def findings_of(
    profile: Profile,
    trials: Mapping[str, Sequence[Rewrite]],
    replacing: Collection[str] = (),
    unfused: Sequence[Finding] = (),
) -> tuple[Finding, ...]:
    """A profile's findings, by the time affected.

    `trials` holds what each pass that is still to come would do to this step. `replacing` names those among them
    that put another GPU kernel in a node's place, where the others only remove kernels. `unfused` are the
    findings about quantization, which need the graph.
    """
    if not has_kernel_times(profile.kernels):
        return ()
    # The times of a runtime's own copies may be those of their launches.
    profile = replace(profile, kernels=tuple(kernel for kernel in profile.kernels if kernel.is_timed))
    absorbed = {name: _absorbed(profile.kernels, rewrites) for name, rewrites in trials.items()}
    replaced = {name: _replaced(profile, trials[name]) for name in trials if name in replacing}
    affected = absorbed | {name: kernels for name, kernels in replaced.items() if kernels}
    found = [*_useful_passes(affected, replaced), *_fallbacks(profile, affected), *unfused]
    found += _overheads(profile, affected, explained={name for each in unfused for name in each.nodes})
    found += [*_hot_spots(profile, affected), *_host_work(profile, absorbed)]
    if profile.ceilings:
        found += _tiny_kernels(profile, profile.ceilings, affected)
        found += _below_roofline(profile, profile.ceilings, affected)
    notable_ms = _NOTABLE_SHARE * _time(profile.kernels)
    notable = [each for each in found if each.kind == "fallback" or (each.cost_ms or 0) >= notable_ms]
    notable.sort(key=lambda each: -(each.cost_ms or 0))
    return (*notable, *_portability(profile), *_waste(profile))


def _finding_with_remedy(
    absorbed: Absorbed, kind: FindingKind, title: str, kernels: Kernels, advice: Advice, cost_ms: float | None = None
) -> Finding:
    """A finding about these kernels, which offers a pass if one would help, and else what the advice says."""
    if cost_ms is None:
        cost_ms = _time(kernels)
    remedy = _best_remedy(absorbed, kernels)
    if remedy is None:
        return Finding(kind, title, cost_ms, advice.text, _names(kernels), action=advice.action)
    rewritten = set(_names(absorbed[remedy])).intersection(_names(kernels))
    text = f"Apply {remedy}, which rewrites {counted(len(rewritten), 'node')} here, and measure."
    if len(rewritten) < len(_names(kernels)):
        text += f" For the rest: {advice.text[0].lower()}{advice.text[1:]}"
    return Finding(kind, title, cost_ms, text, _names(kernels), remedy, FindingAction.APPLY)


def _advice_for_slow(profile: Profile, kernels: Kernels) -> Advice:
    """What to do about slow kernels that no pass rewrites."""
    if profile.has_own_kernels and any(each.device == "gpu" and each.kind in _TUNED_KINDS for each in kernels):
        return Advice("Autotune, which times each variant of a kernel at these shapes.", FindingAction.TUNE)
    if profile.has_own_kernels:
        return Advice("Profile on ONNX Runtime too. If it is slow there as well, use smaller or other operators here.")
    return Advice("Try other threads or another provider, or use smaller or other operators here.")


def _advice_for_overhead(profile: Profile) -> Advice:
    """What to do where each kernel or submission has too little work."""
    if dynamic_axes(profile.inputs):
        return Advice("Sweep a size, such as the batch, to see how much more a run can do.", FindingAction.SWEEP)
    return Advice("Export with a larger batch, so that each kernel does more.", FindingAction.TIMELINE)


def _best_remedy(absorbed: Absorbed, kernels: Kernels) -> str | None:
    """The pass that would remove the most of these kernels' time, if that is a fair share of it."""
    if not absorbed or _time(kernels) <= 0:
        return None
    names = set(_names(kernels))
    removed_ms = {name: _time(each for each in removed if each.name in names) for name, removed in absorbed.items()}
    best = max(removed_ms, key=lambda name: removed_ms[name])
    return best if removed_ms[best] >= _REMEDY_SHARE * _time(kernels) else None


def _useful_passes(affected: Absorbed, replaced: Absorbed) -> Iterator[Finding]:
    for name, kernels in affected.items():
        nodes = _names(kernels)
        if not nodes:
            continue
        if replaced.get(name):
            title = f"{name} would replace the kernels of {_describe_nodes(kernels)}"
            advice = "Apply it and measure. The new kernels take some of this time, or on some devices more."
        else:
            title = f"{name} would remove or absorb {counted(len(nodes), 'node')}"
            advice = "Apply it and measure. Work that moves into another kernel is not all saved."
        yield Finding("pass", title, _time(kernels), advice, nodes, name, FindingAction.APPLY)


def _time(kernels: Iterable[KernelRecord]) -> float:
    return sum(kernel.time_ms for kernel in kernels)


def _grouped(
    kernels: Iterable[KernelRecord], key: Callable[[KernelRecord], Iterable[str]]
) -> dict[str, list[KernelRecord]]:
    groups = defaultdict(list)
    for kernel in kernels:
        for name in key(kernel):
            groups[name].append(kernel)
    return groups


def _names(kernels: Kernels) -> tuple[str, ...]:
    return tuple(dict.fromkeys(kernel.name for kernel in kernels))


def _describe_nodes(kernels: Kernels) -> str:
    op_by_node = {kernel.name: kernel.op for kernel in kernels}
    ops = list(dict.fromkeys(op_by_node.values()))
    return f"{counted(len(op_by_node), 'node')} ({listed(ops, 3)})"


def _absorbed(kernels: Kernels, rewrites: Sequence[Rewrite]) -> list[KernelRecord]:
    """The kernels that these rewrites would remove.

    Each node that a rewrite adds is taken to inherit the time of the slowest that it removes.
    """
    by_node = _grouped(kernels, lambda kernel: [kernel.name])
    for rewrite in rewrites:
        slowest = sorted(rewrite.removed, key=lambda name: -_time(by_node.get(name, ())))
        for heir, name in zip(rewrite.added, slowest, strict=False):
            by_node[heir] = by_node.pop(name, [])
    added = {name for rewrite in rewrites for name in rewrite.added}
    removed = [name for rewrite in rewrites for name in rewrite.removed if name not in added]
    return [kernel for name in removed for kernel in by_node.get(name, ())]


def _replaced(profile: Profile, rewrites: Sequence[Rewrite]) -> list[KernelRecord]:
    """The GPU kernels of all the nodes that these rewrites would take out."""
    removed = {name for rewrite in rewrites for name in rewrite.removed}
    return [kernel for kernel in profile.kernels if kernel.device == "gpu" and kernel.name in removed]


def _fallbacks(profile: Profile, absorbed: Absorbed) -> Iterator[Finding]:
    by_reason = _grouped(profile.kernels, lambda kernel: [kernel.fallback_reason] if kernel.fallback_reason else [])
    for reason, kernels in by_reason.items():
        # A fallback reads its operands back before it runs, and uploads its results afterwards.
        places = {("readback", kernel.number) for kernel in kernels}
        places |= {("upload", kernel.number + 1) for kernel in kernels}
        transfers = [each for each in profile.transfers if (each.direction, each.before_kernel) in places]
        moved = f"{counted(len(transfers), 'transfer')} of {format_bytes(sum(each.bytes for each in transfers))}"
        title = f"{_describe_nodes(kernels)} on the CPU, with {moved}: {reason}"
        cost = _time(kernels) + sum(each.time_ms for each in transfers)
        if kernels[0].fallback_cause is FallbackCause.BINDING_SIZE:  # No pass shrinks a tensor.
            advice = "Run with smaller input shapes, or split that tensor in the source model."
            yield Finding("fallback", title, cost, advice, _names(kernels), action=FindingAction.SELECT)
        else:
            advice = (
                "Replace them in the source model, or move them to its start or end, where they do not stall the GPU."
            )
            yield _finding_with_remedy(absorbed, "fallback", title, kernels, Advice(advice), cost)


def _overheads(profile: Profile, absorbed: Absorbed, explained: Collection[str]) -> Iterator[Finding]:
    if moving := [kernel for kernel in profile.kernels if kernel.kind is Kind.LAYOUT and kernel.bytes]:
        advice = Advice("In the source model, keep one layout, and join or split tensors less often.")
        yield _finding_with_remedy(absorbed, "layout", f"Moving data, in {_describe_nodes(moving)}", moving, advice)
    if casts := [kernel for kernel in profile.kernels if kernel.kind is Kind.CAST and kernel.name not in explained]:
        advice = Advice("Convert whole regions to one type, so that values change type only at their borders.")
        yield _finding_with_remedy(absorbed, "casts", f"Changing types, in {_describe_nodes(casts)}", casts, advice)


def _hot_spots(profile: Profile, absorbed: Absorbed) -> Iterator[Finding]:
    by_node = _grouped(profile.kernels, lambda kernel: [kernel.name])
    if len(by_node) < _MIN_NODES_FOR_A_HOT_SPOT:
        return
    total = _time(profile.kernels)
    for name, kernels in by_node.items():
        if _time(kernels) > _HOT_SPOT_SHARE * total:
            title = f"One {kernels[0].op} takes {_time(kernels) / total:.0%} of the kernels' time: {name}"
            yield _finding_with_remedy(absorbed, "hot spot", title, kernels, _advice_for_slow(profile, kernels))


def _host_work(profile: Profile, absorbed: Absorbed) -> Iterator[Finding]:
    advice = {
        timeline.UPLOAD: Advice(
            "Feed smaller or narrower inputs, and convert them inside the model.", FindingAction.TIMELINE
        ),
        timeline.READBACK: Advice(
            "Return less: drop unused outputs, or end the model with ArgMax or TopK.", FindingAction.TIMELINE
        ),
        timeline.ENCODE: _advice_for_overhead(profile),
        timeline.SUBMIT_AND_COPIES: Advice(
            "Run a larger batch, and avoid shapes that depend on data: each costs a round trip.", FindingAction.TIMELINE
        ),
    }
    for part, time in profile.latency_parts_ms.items():
        if part in advice and time > _HOST_SHARE * profile.latency_ms.median:
            title = f"{time / profile.latency_ms.median:.0%} of the latency is {part}"
            # Encoding takes as long for a quick kernel as for a slow one, so the number removed is what counts.
            remedy = max(absorbed, key=lambda name: len(absorbed[name]), default=None)
            if part == timeline.ENCODE and remedy and len(absorbed[remedy]) >= _REMEDY_SHARE * len(profile.kernels):
                text = f"Apply {remedy}, which leaves fewer dispatches to encode, and measure."
                yield Finding("host", title, time, text, remedy=remedy, action=FindingAction.APPLY)
            else:
                yield Finding("host", title, time, advice[part].text, action=advice[part].action)


def _tiny_kernels(profile: Profile, peaks: DevicePeaks, absorbed: Absorbed) -> Iterator[Finding]:
    runs = []
    for is_tiny, group in groupby(profile.kernels, lambda kernel: kernel.time_ms < _TINY_FACTOR * peaks.dispatch_ms):
        run = list(group)
        if is_tiny and len(run) >= _MIN_TINY_RUN:
            runs.append(run)
    if not runs:
        return
    tiny = [kernel for run in runs for kernel in run]
    title = f"{len(tiny):,} tiny kernels, in {counted(len(runs), 'run')}"
    title += f", each near the {format_ms(peaks.dispatch_ms)} of an empty one"
    yield _finding_with_remedy(absorbed, "tiny kernels", title, tiny, _advice_for_overhead(profile))


def _below_roofline(profile: Profile, peaks: DevicePeaks, absorbed: Absorbed) -> Iterator[Finding]:
    def is_slow(kernel: KernelRecord) -> bool:
        if not kernel.bytes or kernel.fallback_reason:
            return False
        return kernel.time_ms > _ROOFLINE_FACTOR * peaks.least_ms(kernel)

    def family_of(kernel: KernelRecord) -> list[str]:
        # Another runtime's variants name single kernels, so they form no families.
        if not profile.has_own_kernels:
            return [kernel.op]
        return [f"{kernel.op} ({kernel.variant})"]

    families = _grouped(filter(is_slow, profile.kernels), family_of)
    slowest_first = sorted(families.items(), key=lambda item: -_time(item[1]))
    for family, kernels in slowest_first[:_MAX_ROOFLINE_FINDINGS]:
        roofline_ms = sum(peaks.least_ms(kernel) for kernel in kernels)
        nodes = _names(kernels)
        title = f"{family} reaches {roofline_ms / _time(kernels):.0%} of the roofline in {counted(len(nodes), 'node')}"
        advice = _advice_for_slow(profile, kernels)
        yield _finding_with_remedy(absorbed, "under the roof", title, kernels, advice, _time(kernels) - roofline_ms)


def _portability(profile: Profile) -> Iterator[Finding]:
    for need, kernels in _grouped(profile.kernels, lambda kernel: kernel.needs).items():
        advice = "A browser's default device lacks this. Request it there, or use smaller tensors or 32-bit types."
        title = f"{_describe_nodes(kernels)} would need {need}"
        yield Finding("default limits", title, None, advice, _names(kernels), action=FindingAction.SELECT)


def _waste(profile: Profile) -> Iterator[Finding]:
    memory = profile.memory
    if (
        profile.has_own_kernels
        and memory.activation_bytes > _WASTE_FACTOR * memory.activation_lower_bound_bytes + _WASTE_SLACK_BYTES
    ):
        held = format_bytes(memory.activation_bytes)
        needed = format_bytes(memory.activation_lower_bound_bytes)
        title = f"Activations hold {held}, and need {needed}"
        advice = "Reuse buffers by lifetime (--memory plan), with shapes that do not depend on data."
        yield Finding("memory", title, None, advice, action=FindingAction.BUFFERS)
