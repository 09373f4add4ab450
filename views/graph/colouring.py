"""The ways to colour a graph: by operator kind, change, time, FLOPs, memory, error, placement and precision."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from onnxscope.engine.records.backends import CostEstimate, NodeCost
from onnxscope.engine.records.operators import Kind
from onnxscope.engine.records.placement import Partitions
from onnxscope.engine.records.profile import Profile, has_kernel_times
from onnxscope.engine.records.quantization import Precision
from onnxscope.engine.records.steps import GraphDiff
from onnxscope.engine.text.backends import RUNTIME_TITLES
from onnxscope.engine.text.profile import describe_untimed
from onnxscope.engine.text.providers import count_partitions
from onnxscope.engine.text.quantization import PRECISION_TITLES
from onnxscope.engine.text.wording import counted, format_bytes, format_flops, format_ms
from onnxscope.views.graph.layout.layered.wiring import Ints
from onnxscope.views.graph.layout.topology import Figure, Flags, Floats, Topology
from onnxscope.views.graph.precision import node_precisions
from onnxscope.views.style.colours import AMBER, BLUE, GREEN, GREY, HEAT, KIND_COLOURS, PINK, RED, SKY
from onnxscope.views.style.kinds import KINDS

_SHARES_OF_LARGEST = (0.03, 0.1, 0.3, 0.6)
_ERROR_LEVELS = (1e-5, 1e-4, 1e-3, 1e-2)

UNCOLOURED = -1  # the colour class of an item without a value


class _Change(IntEnum):
    """The categories of `by_change`."""

    CHANGED = 0
    ADDED_OR_REMOVED = 1


class _Placement(IntEnum):
    """The categories of `by_placement`. A group takes the highest among its nodes."""

    NO_WORK = 0
    GPU = 1
    CPU = 2
    UNSUPPORTED = 3


_PLACEMENT_CATEGORIES = {
    _Placement.NO_WORK: ("No work", GREY),
    _Placement.GPU: ("GPU", BLUE),
    _Placement.CPU: ("CPU", RED),
    _Placement.UNSUPPORTED: ("Cannot run", PINK),
}

# A group takes the last of these that it has.
_PRECISION_COLOURS = {
    Precision.FLOAT32: GREY,
    Precision.FLOAT16: SKY,
    Precision.WEIGHTS_8: AMBER,
    Precision.WEIGHTS_4: PINK,
    Precision.DYNAMIC_INT8: GREEN,
    Precision.STATIC_INT8: BLUE,
}


@dataclass(frozen=True, eq=False)
class Tint:
    """A colouring applied to one layout: each box's colour class, and the legend."""

    title: str
    classes: Ints  # by box, an index into the palette, or UNCOLOURED
    palette: tuple[str, ...]
    legend: tuple[tuple[str, str], ...]
    graded: bool  # whether later classes are stronger


@dataclass(frozen=True, eq=False)
class Colouring:
    """A value for each item of a graph, with the way to turn values into colours and text."""

    title: str
    values: Floats  # by item, NaN where there is none
    badge: Callable[[int], str] | None = None  # the text in the corner of an item's box
    categories: Mapping[str, str] | None = None  # labels with their colours; the values are indices into them
    format_value: Callable[[float], str] = str
    # Where the heat scale steps up. By default, at shares of the largest value in view.
    levels: Sequence[float] | None = None
    shows_kinds: bool = False  # whether a folded group has a bar of its operator kinds
    untaken: tuple[int, ...] = ()  # the groups of the branches that the profiled run did not take

    def picklable(self) -> "Colouring":
        """Returns a copy whose badges are a list and not a closure, so that it can be sent to a worker."""
        if self.badge is None:
            return self
        badges = [self.badge(item) for item in range(len(self.values))]
        return replace(self, badge=badges.__getitem__)

    def largest(self, items: Ints, is_frame: Flags) -> float:
        """Returns the value that the levels are shares of, or 0 where they are not shares."""
        if self.categories is not None or self.levels:
            return 0.0
        return float(np.fmax.reduce(self.values[items[~is_frame]], initial=0))

    def tint(self, items: Ints, is_frame: Flags, largest_beside: float = 0.0) -> Tint:
        """Assigns colours to the boxes that show these items. Frames get none."""
        values = np.where(is_frame, np.nan, self.values[items])
        known = ~np.isnan(values)
        if self.categories is not None:
            classes = np.where(known, values, UNCOLOURED).astype(np.int64)
            all_classes = self.values[~np.isnan(self.values)].astype(np.int64)
            present = np.flatnonzero(np.bincount(all_classes))
            legend = tuple(pair for number, pair in enumerate(self.categories.items()) if number in present)
            return Tint(self.title, classes, tuple(self.categories.values()), legend, graded=False)
        if not known.any():
            return Tint(self.title, np.full(len(items), UNCOLOURED), (), (), graded=False)
        largest = max(self.largest(items, is_frame), largest_beside) or 1
        levels = self.levels or [share * largest for share in _SHARES_OF_LARGEST]
        classes = np.where(known, np.digitize(values, levels), UNCOLOURED)
        labels = ["less", *(f"≥ {self.format_value(level)}" for level in levels)]
        return Tint(self.title, classes, HEAT, tuple(zip(labels, HEAT, strict=True)), graded=True)


def uncoloured(figure: Figure, advice: str) -> Colouring:
    """Colours nothing, and shows advice in the legend's place."""
    return Colouring(advice, np.full(figure.topology.vertices + len(figure.topology.groups), np.nan))


def by_kind(figure: Figure, profile: Profile | None = None) -> Colouring:
    """Colours nodes by operator kind. With a profile, their badges give their times."""
    plain = uncoloured(figure, "")
    plain.values[: figure.topology.nodes] = figure.topology.kinds
    badge = by_time(figure, profile).badge if profile and has_kernel_times(profile.kernels) else None
    return Colouring("", plain.values, badge, {kind: KIND_COLOURS[kind] for kind in KINDS}, shows_kinds=True)


def by_change(figure: Figure, diff: GraphDiff, *, before: bool) -> Colouring:
    """Colours what a step changed, with what it removed in the graph before it, or what it added in the one after."""
    topology = figure.topology
    if before:
        names = diff.removed
        verb = "removed"
        sign = "−"
        colour = RED
    else:
        names = diff.added
        verb = "added"
        sign = "+"
        colour = BLUE
    unmatched = _by_node(figure, ((name, 1) for name in names))
    changed = _by_node(figure, ((name, 1) for name in diff.changed))
    unmatched_counts = np.nan_to_num(_totals(topology, unmatched, np.add))
    changed_counts = np.nan_to_num(_totals(topology, changed, np.add))

    values = np.where(unmatched_counts + changed_counts > 0, float(_Change.CHANGED), np.nan)
    values[np.flatnonzero(unmatched > 0)] = _Change.ADDED_OR_REMOVED
    groups_with_unmatched = topology.vertices + np.flatnonzero(unmatched_counts[topology.vertices :])
    values[groups_with_unmatched] = _Change.ADDED_OR_REMOVED

    def badge(item: int) -> str:
        if np.isnan(values[item]):
            return ""
        if item < topology.nodes:
            return "changed" if values[item] == _Change.CHANGED else verb
        counts = ((sign, unmatched_counts[item]), ("~", changed_counts[item]))
        return " ".join(f"{mark}{count:,.0f}" for mark, count in counts if count)

    title = "" if names or diff.changed else f"Nothing {verb} or changed"
    categories = {f"{len(diff.changed):,} changed": HEAT[1], f"{len(names):,} {verb}": colour}
    return Colouring(title, values, badge, categories)


def by_time(figure: Figure, profile: Profile) -> Colouring:
    """Colours by measured time. A badge also says where a node fell back to the CPU."""
    node_times = _by_node(figure, ((kernel.name, kernel.time_ms) for kernel in profile.kernels))
    times = _totals(figure.topology, node_times, np.add)
    fallbacks = _by_node(figure, ((kernel.name, 1) for kernel in profile.kernels if kernel.fallback_reason))
    on_cpu = _totals(figure.topology, fallbacks, np.maximum) > 0
    time_badge = _badge(times, format_ms)

    def badge(item: int) -> str:
        return f"CPU {time_badge(item)}" if on_cpu[item] else time_badge(item)

    if untimed := describe_untimed(profile.kernels):
        title = untimed
    elif not profile.has_own_kernels:
        adapter = f", {profile.adapter.type} adapter" if profile.adapter else ""
        title = f"Time on {RUNTIME_TITLES[profile.backend]}{adapter}"
    elif profile.adapter:
        title = f"Time, {profile.adapter.type} adapter"
    else:
        title = "Time on the CPU"
    return Colouring(title, times, badge, format_value=format_ms)


def with_untaken_branches(colouring: Colouring, figure: Figure, profile: Profile) -> Colouring:
    """Marks each branch of an If in which no kernel ran, while some did in the other branch."""
    topology = figure.topology
    nodes = figure.index.graph.nodes
    branches: dict[int, list[int]] = {}
    for number, group in enumerate(topology.groups):
        if group.parent_node is not None and nodes[group.parent_node].op == "If":
            branches.setdefault(group.parent_node, []).append(number)
    if not branches:
        return colouring
    kernels = _totals(topology, _by_node(figure, ((kernel.name, 1) for kernel in profile.kernels)), np.add)
    ran = kernels[topology.vertices :] > 0
    untaken = [branch for pair in branches.values() if ran[pair].any() for branch in pair if not ran[branch]]
    return replace(colouring, untaken=tuple(untaken))


def by_flops(figure: Figure, estimate: CostEstimate | None, profile: Profile | None) -> Colouring:
    """Colours by FLOPs. A profile is preferred, since it also knows the nodes whose shapes only a run can tell."""
    if profile is None:
        return _estimated("FLOPs", figure, estimate, lambda cost: cost.flops, 0, format_flops)
    flops = _by_node(figure, ((kernel.name, kernel.flops) for kernel in profile.kernels))
    partial = _by_node(figure, ((kernel.name, float(kernel.flops_partial)) for kernel in profile.kernels)) > 0
    title = "FLOPs (some could not be counted)" if any(each.flops_partial for each in profile.kernels) else "FLOPs"
    return _with_lower_bounds(title, figure, _totals(figure.topology, flops, np.add), partial, format_flops)


def by_memory(figure: Figure, estimate: CostEstimate | None, profile: Profile | None) -> Colouring:
    """Colours by the size of the weights that a node reads and the activations that it writes."""
    title = "Weights and activations"
    weights = figure.topology.weight_bytes
    if profile is None:
        return _estimated(title, figure, estimate, lambda cost: cost.result_bytes, weights, format_bytes)
    uncounted = {allocation.tensor: allocation.bytes for allocation in profile.allocations}
    output_bytes = []
    # From the last node, so that a function's output counts for the node inside that makes it, and only once.
    for node in reversed(figure.index.graph.nodes):
        output_bytes.append(sum([uncounted.pop(name, 0) for name in node.outputs]))
    activations = _totals(figure.topology, np.array(output_bytes[::-1], np.float64), np.add)
    return _measured(title, activations + weights, format_bytes)


def _estimated(
    title: str,
    figure: Figure,
    estimate: CostEstimate | None,
    amount: Callable[[NodeCost], int],
    extra: Ints | int,
    format_value: Callable[[float], str],
) -> Colouring:
    """Colours by a cost estimate plus `extra`."""
    costs = estimate.costs if estimate else {}
    amounts = _by_node(figure, ((name, amount(cost)) for name, cost in costs.items()))
    unknown = np.isnan(amounts)
    parent_nodes = [figure.index.numbers[name] for name in figure.index.graph.bodies]
    unknown[parent_nodes] = False  # They cost what their bodies do.
    unknown |= _by_node(figure, ((name, float(cost.partial)) for name, cost in costs.items())) > 0
    totals = _totals(figure.topology, amounts, np.add) + extra
    return _with_lower_bounds(_with_caveat(title, estimate), figure, totals, unknown, format_value)


def _with_lower_bounds(
    title: str, figure: Figure, totals: Floats, unknown: NDArray[np.bool_], format_value: Callable[[float], str]
) -> Colouring:
    """Colours by `totals`. One that holds any of the `unknown` nodes is marked as a lower bound."""
    is_lower_bound = _totals(figure.topology, unknown.astype(np.float64), np.maximum) > 0
    totals[is_lower_bound & (totals == 0)] = np.nan
    total_badge = _badge(totals, format_value)

    def badge(item: int) -> str:
        text = total_badge(item)
        return f"≥ {text}" if text and is_lower_bound[item] else text

    return Colouring(title, totals, badge, format_value=format_value)


def by_error(figure: Figure, errors: Mapping[str, float], title: str) -> Colouring:
    """Colours by numerical error. A group takes the largest among its nodes."""
    totals = _totals(figure.topology, _by_node(figure, errors.items()), np.maximum)
    badge = _badge(totals, lambda error: f"{error:.1e}" if error else "exact")
    return Colouring(title, totals, badge, format_value="{:.0e}".format, levels=_ERROR_LEVELS)


def by_placement(figure: Figure, estimate: CostEstimate | None, profile: Profile | None) -> Colouring:
    """Colours by the device that each node ran on, or would run on."""
    placements: dict[str, _Placement] = {}
    if profile is not None:
        placements = dict.fromkeys(figure.index.numbers, _Placement.NO_WORK)
        placements |= {kernel.name: _Placement.GPU for kernel in profile.kernels}
        placements |= {kernel.name: _Placement.CPU for kernel in profile.kernels if kernel.device == "cpu"}
    elif estimate is not None:
        for name, cost in estimate.costs.items():
            placements[name] = _Placement.GPU if cost.dispatches else _Placement.NO_WORK
        placements |= {problem.node: _Placement.CPU for problem in estimate.fallbacks}
        placements |= {problem.node: _Placement.UNSUPPORTED for problem in estimate.unsupported}
    values = _totals(figure.topology, _by_node(figure, placements.items()), np.maximum)

    def badge(item: int) -> str:
        if np.isnan(values[item]) or values[item] == _Placement.NO_WORK:
            return ""
        label, _ = _PLACEMENT_CATEGORIES[_Placement(int(values[item]))]
        return label

    title = "As it ran" if profile else _with_caveat("As it would run on wgpu", estimate)
    return Colouring(title, values, badge, dict(_PLACEMENT_CATEGORIES.values()))


def by_partition(figure: Figure, partitions: Partitions) -> Colouring:
    """Colours by execution provider. A badge gives the provider with the partition's number."""
    providers = list(
        dict.fromkeys(each.provider for each in partitions if not each.is_island and not each.is_shape_arithmetic)
    )
    # A group takes the last of these that it has.
    categories = {"Folded or removed": GREY, "Shape arithmetic, on the CPU": GREEN}
    categories |= dict.fromkeys(providers, BLUE)
    categories["Left to the CPU"] = RED
    classes = dict.fromkeys(figure.index.numbers, 0)
    numbers: dict[str, int] = {}
    for number, partition in enumerate(partitions, 1):
        if partition.is_island:
            category = len(categories) - 1
        elif partition.is_shape_arithmetic:
            category = 1
        else:
            category = list(categories).index(partition.provider)
        for name in partition.step_nodes:
            if category > classes.get(name, 0):
                classes[name] = category
                numbers[name] = number
    values = _totals(figure.topology, _by_node(figure, classes.items()), np.maximum)
    nodes = figure.index.graph.nodes

    def badge(item: int) -> str:
        if item >= len(nodes):
            return "has CPU nodes" if values[item] == len(categories) - 1 else ""
        number = numbers.get(nodes[item].name)
        return "" if number is None else f"{partitions[number - 1].provider} #{number}"

    return Colouring(counted(count_partitions(partitions), "partition"), values, badge, categories)


def by_precision(figure: Figure) -> Colouring:
    """Colours by the precision that each node works at. A group's badge counts the layers that stay float32."""
    order = list(_PRECISION_COLOURS)
    graph = figure.index.graph
    precisions = node_precisions(graph)
    classes = _by_node(figure, ((name, order.index(precision)) for name, precision in precisions.items()))
    values = _totals(figure.topology, classes, np.maximum)
    layers = [node.name for node in graph.nodes if node.kind in (Kind.CONVOLUTION, Kind.MATMUL)]
    in_float = _by_node(figure, ((name, 1) for name in layers if precisions.get(name) is Precision.FLOAT32))
    float_layers = np.nan_to_num(_totals(figure.topology, in_float, np.add))

    def badge(item: int) -> str:
        if np.isnan(values[item]):
            return ""
        precision = order[int(values[item])]
        if item < len(graph.nodes):
            return PRECISION_TITLES[precision] if graph.nodes[item].kind in (Kind.CONVOLUTION, Kind.MATMUL) else ""
        return f"{float_layers[item]:,.0f} in float32" if float_layers[item] and values[item] else ""

    return Colouring("", values, badge, {PRECISION_TITLES[each]: colour for each, colour in _PRECISION_COLOURS.items()})


def _with_caveat(title: str, estimate: CostEstimate | None) -> str:
    return f"{title} (uncoloured nodes need a profile)" if estimate and estimate.unsized_nodes else title


def _measured(title: str, values: Floats, format_value: Callable[[float], str]) -> Colouring:
    return Colouring(title, values, _badge(values, format_value), format_value=format_value)


def _badge(values: Floats, format_value: Callable[[float], str]) -> Callable[[int], str]:
    """Returns the badge function that shows each item's value."""

    def badge(item: int) -> str:
        value = float(values[item])
        return "" if math.isnan(value) else format_value(value)

    return badge


def _by_node(figure: Figure, amounts: Iterable[tuple[str, float]]) -> Floats:
    """Sums amounts by the node that they name. A node without any gets NaN."""
    numbers = figure.index.numbers
    count = figure.topology.nodes
    nodes = []
    values = []
    for name, amount in amounts:
        nodes.append(numbers.get(name, count))  # Unknown names go to an extra bin.
        values.append(amount)
    bins = np.array(nodes, np.int64)
    has_amount = np.bincount(bins, minlength=count) > 0
    sums = np.bincount(bins, values, minlength=count)
    return np.where(has_amount, sums, np.nan)[:count]


def _totals(topology: Topology, by_node: Floats, combine: np.ufunc) -> Floats:
    """Rolls values up from nodes to all items, so that a node includes its bodies, and a group its nodes."""
    size = topology.vertices + len(topology.groups)
    known = np.zeros(size, np.bool_)
    totals = np.zeros(size)
    items = np.flatnonzero(~np.isnan(by_node))
    amounts = by_node[items]
    while items.size:
        known[items] = True
        combine.at(totals, items, amounts)
        outer = topology.outer[items]
        items = outer[outer >= 0]
        amounts = amounts[outer >= 0]
    return np.where(known, totals, np.nan)
