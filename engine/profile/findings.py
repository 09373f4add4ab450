"""What a profile suggests doing, with the measured time at stake."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby

from onnxscope.engine.records.operators import Kind
from onnxscope.engine.records.profile import DevicePeaks, FallbackCause, Finding, KernelRecord, Profile
from onnxscope.engine.records.steps import Rewrite
from onnxscope.engine.text.wording import counted, format_bytes, format_ms, listed

Kernels = Sequence[KernelRecord]

_NOTABLE_SHARE, _DOMINANT_SHARE, _HOST_SHARE = 0.01, 0.3, 0.2
_TINY, _SHORTEST_RUN, _FAR_UNDER, _MAX_UNDER_THE_ROOF, _WASTEFUL = 3, 4, 10, 3, 1.5


def findings_of(profile: Profile, trials: Mapping[str, Sequence[Rewrite]]) -> tuple[Finding, ...]:
    """`trials` holds what each pass that is still to come would do to this step."""
    total = _time(profile.kernels)
    absorbed = {name: _absorbed(profile.kernels, rewrites) for name, rewrites in trials.items()}

    def finding(kind: str, title: str, kernels: Kernels, advice: str, cost_ms: float | None = None) -> Finding:
        names = dict.fromkeys(kernel.name for kernel in kernels)
        help_of = {name: _time(k for k in gone if k.name in names) for name, gone in absorbed.items()}
        remedy = max(help_of, key=help_of.__getitem__, default=None)
        remedy = remedy if remedy and help_of[remedy] >= 0.2 * _time(kernels) > 0 else None
        advice = (
            f"Apply {remedy}, which rewrites some of them. Otherwise: {advice[0].lower()}{advice[1:]}"
            if remedy
            else advice
        )
        return Finding(kind, title, _time(kernels) if cost_ms is None else cost_ms, advice, tuple(names), remedy)

    found = [*_fallbacks(profile, finding), *_overheads(profile, finding), *_host_work(profile)]
    if profile.ceilings:
        found += [
            *_tiny_kernels(profile.kernels, profile.ceilings, finding),
            *_under_the_roof(profile, profile.ceilings),
        ]
    for name, gone in absorbed.items():
        if nodes := _names(gone):
            advice = "Apply it and measure. Work that moves into another kernel is not all saved."
            title = f"{name} would remove or absorb {counted(len(nodes), 'node')}"
            found.append(Finding("pass", title, _time(gone), advice, nodes, name))
    timed = [each for each in found if each.kind == "fallback" or (each.cost_ms or 0) >= _NOTABLE_SHARE * total]
    return (*sorted(timed, key=lambda each: -(each.cost_ms or 0)), *_portability(profile), *_waste(profile))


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


def _nodes(kernels: Kernels) -> str:
    names = {kernel.name: kernel.op for kernel in kernels}
    return f"{counted(len(names), 'node')} ({listed(list(dict.fromkeys(names.values())), 3)})"


def _absorbed(kernels: Kernels, rewrites: Sequence[Rewrite]) -> list[KernelRecord]:
    """The kernels that would go. Each node that a rewrite adds is taken to inherit the slowest that it removes."""
    by_node = _grouped(kernels, lambda kernel: [kernel.name])
    for rewrite in rewrites:
        slowest = sorted(rewrite.removed, key=lambda name: -_time(by_node.get(name, ())))
        for heir, name in zip(rewrite.added, slowest, strict=False):
            by_node[heir] = by_node.pop(name, [])
    added = {name for rewrite in rewrites for name in rewrite.added}
    gone = (by_node.get(name, ()) for rewrite in rewrites for name in rewrite.removed if name not in added)
    return [kernel for each in gone for kernel in each]


def _fallbacks(profile: Profile, finding: Callable[..., Finding]) -> Iterator[Finding]:
    for reason, kernels in _grouped(profile.kernels, lambda kernel: filter(None, [kernel.fallback_reason])).items():
        places = {("readback", k.number) for k in kernels} | {("upload", k.number + 1) for k in kernels}
        trips = [each for each in profile.transfers if (each.direction, each.before_kernel) in places]
        moved = f"{counted(len(trips), 'transfer')} of {format_bytes(sum(each.bytes for each in trips))}"
        title = f"{_nodes(kernels)} on the CPU, with {moved}: {reason}"
        cost = _time(kernels) + sum(each.time_ms for each in trips)
        if kernels[0].fallback_cause is FallbackCause.BINDING_SIZE:  # No pass shrinks a tensor.
            advice = "Run with smaller input shapes, or split that tensor in the source model."
            yield Finding("fallback", title, cost, advice, _names(kernels))
        else:
            advice = (
                "Replace them in the source model, or move them to its start or end, where they do not stall the GPU."
            )
            yield finding("fallback", title, kernels, advice, cost)


def _overheads(profile: Profile, finding: Callable[..., Finding]) -> Iterator[Finding]:
    if moving := [kernel for kernel in profile.kernels if kernel.kind is Kind.LAYOUT and kernel.bytes]:
        advice = "Keep one layout through the model, and join or split tensors less often."
        yield finding("layout", f"Moving data, in {_nodes(moving)}", moving, advice)
    if casts := [kernel for kernel in profile.kernels if kernel.kind is Kind.CAST]:
        advice = "Convert whole regions to one type, so that values change type only at their borders."
        yield finding("casts", f"Changing types, in {_nodes(casts)}", casts, advice)
    by_node, total = _grouped(profile.kernels, lambda kernel: [kernel.name]), _time(profile.kernels)
    for name, kernels in by_node.items() if len(by_node) > 3 else ():
        if _time(kernels) > _DOMINANT_SHARE * total:
            title = f"One {kernels[0].op} takes {_time(kernels) / total:.0%} of the kernels' time: {name}"
            yield Finding("hot spot", title, _time(kernels), f"Start here. It computes {kernels[0].shapes}.", (name,))


def _host_work(profile: Profile) -> Iterator[Finding]:
    advice = {
        "upload": "Feed smaller or narrower inputs, and convert them inside the model.",
        "readback": "Return less: drop unused outputs, or end the model with ArgMax or TopK.",
        "encode": "Fuse nodes, or run a larger batch, so that each dispatch does more.",
        "submit and copies": "Run a larger batch, and avoid shapes that depend on data: each costs a round trip.",
    }
    for part, time in profile.latency_parts_ms.items():
        if part in advice and time > _HOST_SHARE * profile.latency_ms.median:
            yield Finding(
                "host", f"{time / profile.latency_ms.median:.0%} of the latency is {part}", time, advice[part]
            )


def _tiny_kernels(kernels: Kernels, ceilings: DevicePeaks, finding: Callable[..., Finding]) -> Iterator[Finding]:
    runs = [list(run) for tiny, run in groupby(kernels, lambda k: k.time_ms < _TINY * ceilings.dispatch_ms) if tiny]
    if runs := [run for run in runs if len(run) >= _SHORTEST_RUN]:
        tiny = [kernel for run in runs for kernel in run]
        title = f"{len(tiny):,} tiny kernels, in {counted(len(runs), 'run')}"
        title += f", each near the {format_ms(ceilings.dispatch_ms)} of an empty one"
        yield finding("tiny kernels", title, tiny, "Fuse them, or run a larger batch, so that each does more.")


def _under_the_roof(profile: Profile, ceilings: DevicePeaks) -> Iterator[Finding]:
    slow = [
        k
        for k in profile.kernels
        if k.bytes and not k.fallback_reason and k.time_ms > _FAR_UNDER * ceilings.least_ms(k)
    ]
    families = _grouped(slow, lambda kernel: [kernel.op if profile.runtime else f"{kernel.op} ({kernel.variant})"])
    for family, kernels in sorted(families.items(), key=lambda item: -_time(item[1]))[:_MAX_UNDER_THE_ROOF]:
        least, nodes = sum(map(ceilings.least_ms, kernels)), _names(kernels)
        yield Finding(
            "under the roof",
            f"{family} reaches {least / _time(kernels):.0%} of the roof in {counted(len(nodes), 'node')}",
            _time(kernels) - least,
            "The kernel makes these slow, not the work. Check them on your own runtime before changing the model.",
            nodes,
        )


def _portability(profile: Profile) -> Iterator[Finding]:
    for need, kernels in _grouped(profile.kernels, lambda kernel: kernel.needs).items():
        advice = "A browser's default device lacks this. Request it there, or use smaller tensors or 32-bit types."
        yield Finding("default limits", f"{_nodes(kernels)} would need {need}", None, advice, _names(kernels))


def _waste(profile: Profile) -> Iterator[Finding]:
    memory = profile.memory
    if memory.activation_bytes > _WASTEFUL * memory.activation_lower_bound_bytes + 2**20:
        held, needed = format_bytes(memory.activation_bytes), format_bytes(memory.activation_lower_bound_bytes)
        title = f"Activations hold {held}, and need {needed}"
        yield Finding(
            "memory", title, None, "Reuse buffers by lifetime (--memory plan), with shapes that do not depend on data."
        )
