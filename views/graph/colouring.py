"""What the colours on the graph mean."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from onnxscope.engine.records.backends import CostEstimate, NodeCost
from onnxscope.engine.records.profile import Profile
from onnxscope.engine.records.steps import GraphDiff
from onnxscope.engine.text.wording import format_bytes, format_flops, format_ms
from onnxscope.views.graph.layout.layered.wiring import Ints
from onnxscope.views.graph.layout.topology import Figure, Flags, Floats, Topology
from onnxscope.views.style.colours import BLUE, GREY, HEAT, KIND_COLOURS, PINK, RED
from onnxscope.views.style.kinds import KINDS

_SHARES_OF_LARGEST = (0.03, 0.1, 0.3, 0.6)
_ERROR_LEVELS = (1e-5, 1e-4, 1e-3, 1e-2)
_PLACES = {"No work": GREY, "GPU": BLUE, "CPU": RED, "Cannot run": PINK}


@dataclass(frozen=True, eq=False)
class Tint:
    """A colouring as it falls on the items in view. Those of class -1 are drawn plainly."""

    title: str
    classes: Ints
    palette: tuple[str, ...]
    legend: tuple[tuple[str, str], ...]
    graded: bool  # whether later classes are stronger


@dataclass(frozen=True, eq=False)
class Colouring:
    title: str
    values: Floats  # by item, NaN where there is none
    badge: Callable[[int], str] | None = None
    categories: Mapping[str, str] | None = None  # labels with their colours; the values count them
    word: Callable[[float], str] = str
    levels: Sequence[float] | None = None  # by default, shares of the largest value in view
    shows_kinds: bool = False

    def picklable(self) -> "Colouring":
        """With its badges spelled out, so that it can be sent to a worker."""
        return replace(self, badge=self.badge and [*map(self.badge, range(len(self.values)))].__getitem__)

    def largest(self, items: Ints, is_frame: Flags) -> float:
        """What the levels are shares of, or 0 where they are not shares."""
        if self.categories is not None or self.levels:
            return 0.0
        return float(np.fmax.reduce(self.values[items[~is_frame]], initial=0))

    def tint(self, items: Ints, is_frame: Flags, largest_beside: float = 0.0) -> Tint:
        values = np.where(is_frame, np.nan, self.values[items])
        known = ~np.isnan(values)
        if (categories := self.categories) is not None:
            classes = np.where(known, values, -1).astype(np.int64)
            present = np.flatnonzero(np.bincount(self.values[~np.isnan(self.values)].astype(np.int64)))
            legend = tuple(pair for number, pair in enumerate(categories.items()) if number in present)
            return Tint(self.title, classes, tuple(categories.values()), legend, graded=False)
        if not known.any():
            return Tint(self.title, np.full(len(items), -1), (), (), graded=False)
        largest = max(self.largest(items, is_frame), largest_beside) or 1
        levels = self.levels or [share * largest for share in _SHARES_OF_LARGEST]
        labels = ["less", *(f"≥ {self.word(level)}" for level in levels)]
        legend = tuple(zip(labels, HEAT, strict=True))
        return Tint(self.title, np.where(known, np.digitize(values, levels), -1), HEAT, legend, graded=True)


def uncoloured(figure: Figure, advice: str) -> Colouring:
    return Colouring(advice, np.full(figure.topology.vertices + len(figure.topology.groups), np.nan))


def by_kind(figure: Figure, profile: Profile | None = None) -> Colouring:
    plain = uncoloured(figure, "")
    plain.values[: figure.topology.nodes] = figure.topology.kinds
    badge = by_time(figure, profile).badge if profile else None
    return Colouring("", plain.values, badge, {kind: KIND_COLOURS[kind] for kind in KINDS}, shows_kinds=True)


def by_change(figure: Figure, diff: GraphDiff, *, before: bool) -> Colouring:
    """The graph before a change shows what goes, and the graph after it what came."""
    word, names = ("removed", diff.removed) if before else ("added", diff.added)
    own = _by_node(figure, ((name, 1) for name in names))
    changed = _by_node(figure, ((name, 1) for name in diff.changed))
    lone, altered = (np.nan_to_num(_totals(figure.topology, each, "sum")) for each in (own, changed))
    values = np.where(lone + altered > 0, 0.0, np.nan)
    values[np.flatnonzero(own > 0)] = 1
    values[figure.topology.vertices + np.flatnonzero(lone[figure.topology.vertices :])] = 1

    def badge(item: int) -> str:
        if item < figure.topology.nodes:
            return "" if np.isnan(values[item]) else word if values[item] else "changed"
        marks = ((lone[item], "−" if before else "+"), (altered[item], "~"))
        return " ".join(f"{sign}{count:,.0f}" for count, sign in marks if count)

    categories = {f"{len(diff.changed):,} changed": HEAT[1], f"{len(names):,} {word}": RED if before else BLUE}
    return Colouring("" if names or diff.changed else f"Nothing {word} or changed", values, badge, categories)


def by_time(figure: Figure, profile: Profile) -> Colouring:
    times = _totals(figure.topology, _by_node(figure, ((k.name, k.time_ms) for k in profile.kernels)), "sum")
    fallen = ((kernel.name, 1) for kernel in profile.kernels if kernel.fallback_reason)
    on_cpu = _totals(figure.topology, _by_node(figure, fallen), "max") > 0
    title = "Time on ONNX Runtime" if profile.runtime else "Time on the CPU"
    if profile.adapter:
        title = f"Time, {profile.adapter.type} adapter"
    badge = _badge(times, format_ms)
    return Colouring(title, times, lambda item: "CPU " * bool(on_cpu[item]) + badge(item), word=format_ms)


def by_flops(figure: Figure, estimate: CostEstimate | None, profile: Profile | None) -> Colouring:
    """A profile also knows the nodes whose shapes only a run can tell."""
    if profile is not None:
        flops = _by_node(figure, ((kernel.name, kernel.flops) for kernel in profile.kernels))
        return _measure("Work", _totals(figure.topology, flops, "sum"), format_flops)
    return _estimated("Work", figure, estimate, lambda cost: cost.flops, 0, format_flops)


def by_memory(figure: Figure, estimate: CostEstimate | None, profile: Profile | None) -> Colouring:
    title, weights = "Weights and results", figure.topology.weight_bytes
    if profile is None:
        return _estimated(title, figure, estimate, lambda cost: cost.result_bytes, weights, format_bytes)
    # From the last node, so that a function's result counts for the node inside that makes it, and only once.
    sizes = {each.tensor: each.bytes for each in profile.allocations}
    results = [sum([sizes.pop(name, 0) for name in node.outputs]) for node in reversed(figure.index.graph.nodes)]
    return _measure(title, _totals(figure.topology, np.array(results[::-1], np.float64), "sum") + weights, format_bytes)


def _estimated(
    title: str,
    figure: Figure,
    estimate: CostEstimate | None,
    amount: Callable[[NodeCost], int],
    extra: Ints | int,
    word: Callable[[float], str],
) -> Colouring:
    """A total that lacks some of its nodes says that it is only a lower bound."""
    own = _by_node(figure, ((name, amount(cost)) for name, cost in (estimate.costs if estimate else {}).items()))
    unknown = np.isnan(own)
    unknown[[figure.index.numbers[name] for name in figure.index.graph.bodies]] = False
    totals, lacking = _totals(figure.topology, own, "sum") + extra, _totals(figure.topology, unknown * 1.0, "max") > 0
    totals[lacking & (totals == 0)] = np.nan
    plain = _badge(totals, word)
    return Colouring(
        _partial(title, estimate),
        totals,
        lambda item: plain(item) and "≥ " * bool(lacking[item]) + plain(item),
        word=word,
    )


def by_error(figure: Figure, errors: Mapping[str, float], title: str) -> Colouring:
    totals = _totals(figure.topology, _by_node(figure, errors.items()), "max")
    badge = _badge(totals, lambda error: f"{error:.1e}" if error else "exact")
    return Colouring(title, totals, badge, word="{:.0e}".format, levels=_ERROR_LEVELS)


def by_placement(figure: Figure, estimate: CostEstimate | None, profile: Profile | None) -> Colouring:
    places: dict[str, float] = {}
    if profile is not None:
        places = dict.fromkeys(figure.index.numbers, 0) | {each.name: 1 for each in profile.kernels}
        places |= {each.name: 2 for each in profile.kernels if each.device == "cpu"}
    elif estimate is not None:
        places = {name: bool(cost.dispatches) for name, cost in estimate.costs.items()}
        places |= {each.node: 2 for each in estimate.fallbacks} | {each.node: 3 for each in estimate.unsupported}
    values, labels = _totals(figure.topology, _by_node(figure, places.items()), "max"), list(_PLACES)
    title = "As it ran" if profile else _partial("As it would run on wgpu", estimate)
    return Colouring(title, values, lambda item: labels[int(values[item])] if values[item] > 0 else "", _PLACES)


def _partial(title: str, estimate: CostEstimate | None) -> str:
    return f"{title} (plain nodes need a profile)" if estimate and estimate.unsized_nodes else title


def _measure(title: str, values: Floats, word: Callable[[float], str]) -> Colouring:
    return Colouring(title, values, _badge(values, word), word=word)


def _badge(values: Floats, word: Callable[[float], str]) -> Callable[[int], str]:
    return lambda item: "" if math.isnan(value := float(values[item])) else word(value)


def _by_node(figure: Figure, amounts: Iterable[tuple[str, float]]) -> Floats:
    """The sum for each node."""
    numbers, count = figure.index.numbers, figure.topology.nodes
    nodes, values = [], []
    for name, amount in amounts:
        nodes.append(numbers.get(name, count))
        values.append(amount)
    at = np.array(nodes, np.int64)
    sums = np.where(np.bincount(at, minlength=count) > 0, np.bincount(at, values, minlength=count), np.nan)
    return sums[:count]


def _totals(topology: Topology, by_node: Floats, how: Literal["sum", "max"]) -> Floats:
    """By item. A node counts its bodies, and a group its nodes."""
    combine = np.add if how == "sum" else np.maximum
    size = topology.vertices + len(topology.groups)
    known, totals = np.zeros(size, np.bool_), np.zeros(size)
    carriers = np.flatnonzero(~np.isnan(by_node))
    amounts = by_node[carriers]
    while carriers.size:
        known[carriers] = True
        combine.at(totals, carriers, amounts)
        carriers = topology.outer[carriers]
        carriers, amounts = carriers[carriers >= 0], amounts[carriers >= 0]
    return np.where(known, totals, np.nan)
