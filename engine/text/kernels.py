"""Kernels added up by node, operator or scope."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

from onnxscope.engine.records.profile import KernelRecord

Grouping = Literal["dispatch", "node", "operator", "scope"]


@dataclass(frozen=True)
class KernelGroup(KernelRecord):
    """Several kernels as one record. Its times are the sums of their medians and percentiles."""

    calls: int = 1
    members: tuple[str, ...] = ()  # the nodes at the profiled step


def matching(kernels: Sequence[KernelRecord], text: str) -> Sequence[KernelRecord]:
    """The kernels that mention each word, in a name, an operator, a variant or the reason for a fallback."""
    for word in text.casefold().split():
        kernels = [kernel for kernel in kernels if word in _searchable_text(kernel)]
    return kernels


def _searchable_text(kernel: KernelRecord) -> str:
    fields = (kernel.name, kernel.op, kernel.variant, kernel.device, kernel.fallback_reason or "", *kernel.nodes)
    return " ".join(fields).casefold()


def grouped(kernels: Sequence[KernelRecord], by: Grouping) -> Sequence[KernelRecord]:
    """Adds kernels up, into one record for each node, operator or scope."""
    if by == "dispatch":
        return kernels
    groups: dict[str, list[KernelRecord]] = defaultdict(list)
    for kernel in kernels:
        keys = {"node": kernel.name, "operator": kernel.op, "scope": kernel.scope}
        groups[keys[by]].append(kernel)
    if by == "scope":
        groups = _with_inner_scopes(groups)
    return [_total(name, members) for name, members in groups.items()]


def _with_inner_scopes(by_scope: dict[str, list[KernelRecord]]) -> dict[str, list[KernelRecord]]:
    """Makes each scope count the scopes within it. One that holds nothing but one of them is left out."""
    groups: dict[str, list[KernelRecord]] = defaultdict(list)
    for scope, members in by_scope.items():
        for outer in accumulate(scope.split("/"), "{}/{}".format):
            groups[outer or "(no scope)"] += members
    inner_scopes = [name for name in groups if "/" in name]
    for name in inner_scopes:
        outer = name.rpartition("/")[0]
        if len(groups.get(outer, ())) == len(groups[name]):
            del groups[outer]
    return groups


def _total(name: str, kernels: Sequence[KernelRecord]) -> KernelGroup:
    def distinct(texts: Iterable[str | None]) -> str:
        found = list(dict.fromkeys(filter(None, texts)))
        if len(found) > 3:
            found = [*found[:3], "…"]
        return "; ".join(found)

    slowest = max(kernels, key=lambda kernel: kernel.time_ms)
    return KernelGroup(
        name=name,
        op=distinct(each.op for each in sorted(kernels, key=lambda kernel: -kernel.time_ms)),
        nodes=tuple(dict.fromkeys(node for each in kernels for node in each.nodes)),
        kind=slowest.kind,
        device=slowest.device,
        clock=next((each.clock for each in kernels if not each.is_timed), slowest.clock),
        time_ms=sum(each.time_ms for each in kernels),
        flops=sum(each.flops for each in kernels),
        flops_partial=any(each.flops_partial for each in kernels),
        bytes=sum(each.bytes for each in kernels),
        variant=distinct(each.variant for each in kernels),
        shapes=slowest.shapes if len({each.name for each in kernels}) == 1 else "",
        fallback_reason=distinct(each.fallback_reason for each in kernels) or None,
        p10_ms=sum(each.p10_ms for each in kernels),
        p90_ms=sum(each.p90_ms for each in kernels),
        number=min(each.number for each in kernels),
        calls=len(kernels),
        members=tuple(dict.fromkeys(each.name for each in kernels)),
    )


def format_spread(kernel: KernelRecord) -> str:
    """A kernel's spread as a percentage, or nothing if it has none."""
    return f"±{spread_of(kernel):.0%}" if kernel.p90_ms > kernel.p10_ms else ""


def spread_of(kernel: KernelRecord) -> float:
    """Half the range from p10 to p90, as a share of the median."""
    return (kernel.p90_ms - kernel.p10_ms) / 2 / kernel.time_ms if kernel.time_ms else 0.0


def format_rate(rate: float) -> str:
    """A throughput or a bandwidth, without its unit."""
    if not rate:
        return ""
    if rate >= 100:
        return f"{rate:,.0f}"
    if rate >= 0.1:
        return f"{rate:.3g}"
    return "<0.1"
