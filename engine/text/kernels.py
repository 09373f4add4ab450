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
    """Its times are the sums of its kernels' medians and percentiles."""

    calls: int = 1
    members: tuple[str, ...] = ()  # the nodes at the profiled step


def matching(kernels: Sequence[KernelRecord], text: str) -> Sequence[KernelRecord]:
    """Those that mention each word, in their own or an original name, operator, variant or reason for a fallback."""
    for word in text.casefold().split():
        kernels = [
            k
            for k in kernels
            if word in " ".join((k.name, k.op, k.variant, k.device, k.fallback_reason or "", *k.nodes)).casefold()
        ]
    return kernels


def grouped(kernels: Sequence[KernelRecord], by: Grouping) -> Sequence[KernelRecord]:
    """A scope counts the scopes within it, and is left out if it holds just one of them."""
    if by == "dispatch":
        return kernels
    groups = defaultdict(list)
    for kernel in kernels:
        groups[{"node": kernel.name, "operator": kernel.op, "scope": kernel.scope}[by]].append(kernel)
    if by == "scope":
        own, groups = groups, defaultdict(list)
        for scope, members in own.items():
            for outer in accumulate(scope.split("/"), "{}/{}".format):
                groups[outer or "(no scope)"] += members
        for name in [name for name in groups if "/" in name]:
            if len(groups.get(outer := name.rpartition("/")[0], ())) == len(groups[name]):
                del groups[outer]
    return [_total(name, members) for name, members in groups.items()]


def _total(name: str, kernels: Sequence[KernelRecord]) -> KernelGroup:
    def distinct(texts: Iterable[str | None]) -> str:
        found = list(dict.fromkeys(filter(None, texts)))
        return "; ".join(found[:3]) + "; …" * (len(found) > 3)

    slowest = max(kernels, key=lambda kernel: kernel.time_ms)
    return KernelGroup(
        name=name,
        op=distinct(k.op for k in sorted(kernels, key=lambda kernel: -kernel.time_ms)),
        nodes=tuple(dict.fromkeys(node for k in kernels for node in k.nodes)),
        kind=slowest.kind,
        device=slowest.device,
        clock=slowest.clock,
        time_ms=sum(k.time_ms for k in kernels),
        flops=sum(k.flops for k in kernels),
        bytes=sum(k.bytes for k in kernels),
        variant=distinct(k.variant for k in kernels),
        shapes=slowest.shapes if len({k.name for k in kernels}) == 1 else "",
        fallback_reason=distinct(k.fallback_reason for k in kernels) or None,
        p10_ms=sum(k.p10_ms for k in kernels),
        p90_ms=sum(k.p90_ms for k in kernels),
        number=min(k.number for k in kernels),
        calls=len(kernels),
        members=tuple(dict.fromkeys(k.name for k in kernels)),
    )


def format_spread(kernel: KernelRecord) -> str:
    """Half the range from p10 to p90."""
    return f"±{spread_of(kernel):.0%}" if kernel.p90_ms > kernel.p10_ms else ""


def spread_of(kernel: KernelRecord) -> float:
    return (kernel.p90_ms - kernel.p10_ms) / 2 / kernel.time_ms if kernel.time_ms else 0.0


def format_rate(rate: float) -> str:
    return "" if not rate else f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}" if rate >= 0.1 else "<0.1"
