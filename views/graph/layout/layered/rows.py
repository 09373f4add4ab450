"""Layer assignment and crossing reduction: puts vertices in rows, adds dummy vertices, and orders each row."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

# A lane costs a dummy vertex in each row that it crosses. Beyond this budget, the longest are left as stubs.
_DUMMIES_PER_VERTEX = 4
_FREE_DUMMIES = 60_000
_LARGE = 40_000  # vertices, beyond which the layout makes fewer sweeps


class End(NamedTuple):
    """One end of an edge."""

    vertex: int
    offset: int | None  # of a fixed port from the vertex's centre


class Net(NamedTuple):
    """All the edges that leave one vertex."""

    source: End
    targets: tuple[End, ...]


class Problem(NamedTuple):
    """A graph to draw: each vertex's width and height, and the nets between them.

    Entries and exits are the points where edges cross the drawing's border. Entries get a first row of their own, and
    exits a last one.
    """

    sizes: tuple[tuple[int, int], ...]
    nets: tuple[Net, ...]
    entries: range
    exits: range
    frames: frozenset[int]  # the vertices that edges pass into, with no arrow and no label under them


@dataclass
class Layers:
    """A graph in rows, in which every edge joins adjacent rows.

    A longer edge passes through a lane of dummy vertices, which are numbered after the problem's own.
    """

    real: int  # the number of vertices that are not dummies
    row_of: list[int]  # by vertex
    above: list[list[int]]  # by vertex, its neighbours in the row above
    below: list[list[int]]
    rows: list[list[int]] = field(default_factory=list)
    position: list[int] = field(default_factory=list)  # by vertex, its index in its row
    lanes: list[range] = field(default_factory=list)  # each net's dummy vertices, from the top
    # How far right of the upper vertex's centre the lower one's must lie for their edge to be straight.
    skew: dict[tuple[int, int], int] = field(default_factory=dict)

    @property
    def is_large(self) -> bool:
        return len(self.row_of) > _LARGE


def layer(problem: Problem) -> Layers:
    """Puts a graph's vertices in ordered rows."""
    count = len(problem.sizes)
    layers = Layers(count, _assign_rows(problem), [[] for _ in range(count)], [[] for _ in range(count)])
    _thread_lanes(problem, layers)
    layers.rows = [[] for _ in range(max(layers.row_of, default=0) + 1)]
    for vertex, row in enumerate(layers.row_of):
        layers.rows[row].append(vertex)
    _order(problem, layers)
    return layers


def _assign_rows(problem: Problem) -> list[int]:
    """Returns each vertex's row, by longest path from the sources."""
    count = len(problem.sizes)
    consumers: list[list[int]] = [[] for _ in range(count)]
    in_degree = [0] * count
    for (source, _), targets in problem.nets:
        for target, _ in targets:
            consumers[source].append(target)
            in_degree[target] += 1
    order = [vertex for vertex in range(count) if not in_degree[vertex]]
    isolated = [vertex for vertex in order if not consumers[vertex]]

    first_row = 1 if problem.entries else 0
    rows = [first_row] * count
    for vertex in problem.entries:
        rows[vertex] = 0
    for vertex in order:  # The list grows into a topological order.
        for target in consumers[vertex]:
            rows[target] = max(rows[target], rows[vertex] + 1)
            in_degree[target] -= 1
            if not in_degree[target]:
                order.append(target)

    exit_row = max((row for vertex, row in enumerate(rows) if vertex not in problem.exits), default=0) + 1
    for vertex in problem.exits:
        rows[vertex] = exit_row
    # An isolated vertex may be a whole subgraph, which would stretch any other row.
    for vertex in isolated:
        rows[vertex] = exit_row - 1
    # A side branch hangs just over the node that it feeds.
    for vertex in reversed(order):
        if consumers[vertex] and vertex not in problem.entries:
            rows[vertex] = min(map(rows.__getitem__, consumers[vertex])) - 1
    return rows


def _thread_lanes(problem: Problem, layers: Layers) -> None:
    """Enters the edges in `layers`, with a lane of dummy vertices for each net that skips rows."""
    row_of = layers.row_of
    above = layers.above
    below = layers.below
    skips_by_net = [[row_of[end.vertex] - row_of[net.source.vertex] - 1 for end in net.targets] for net in problem.nets]
    longest = _longest_affordable([max(skips) for skips in skips_by_net], layers.real)
    for ((source, source_port), targets), skips in zip(problem.nets, skips_by_net, strict=True):
        length = max((skipped for skipped in skips if skipped <= longest), default=0)
        lane = range(len(row_of), len(row_of) + length)
        layers.lanes.append(lane)
        if lane:
            row_of.extend(range(row_of[source] + 1, row_of[source] + 1 + length))
            above.extend([upper] for upper in (source, *lane[:-1]))
            below.extend([lower] for lower in lane[1:])
            below.append([])
            below[source].append(lane[0])
            layers.skew[source, lane[0]] = source_port or 0
        for (target, target_port), skipped in zip(targets, skips, strict=True):
            if skipped > length:
                continue  # This edge is drawn as a pair of stubs.
            if skipped:
                upper = lane[skipped - 1]
                upper_port = 0
            else:
                upper = source
                upper_port = source_port or 0
            below[upper].append(target)
            above[target].append(upper)
            if skew := upper_port - (target_port or 0):
                layers.skew[upper, target] = skew


def _longest_affordable(lengths: Sequence[int], vertices: int) -> int:
    """Returns the length of lane that keeps the dummy vertices within their budget."""
    budget = _FREE_DUMMIES + _DUMMIES_PER_VERTEX * vertices
    longest = max(lengths, default=0)
    while sum(min(length, longest) for length in lengths) > budget:
        longest //= 2
    return longest


def _order(problem: Problem, layers: Layers) -> None:
    """Reduces crossings by barycentre sweeps. The last goes down, where lanes cannot cross one another."""
    position = [0] * len(layers.row_of)
    layers.position = position
    crowded = [row for row in layers.rows if len(row) > 1]
    for row in crowded:
        for index, vertex in enumerate(row):
            position[vertex] = index
    # Edges at the ports of one wide vertex have an order too.
    bias_down = [0.0] * len(position)
    bias_up = [0.0] * len(position)
    for (upper, lower), skew in layers.skew.items():
        width = max((problem.sizes[end][0] for end in (upper, lower) if end < layers.real), default=0) + 1
        bias_down[lower] += skew / width / 2
        bias_up[upper] -= skew / width / 2

    def sweep(rows: Sequence[list[int]], neighbours: list[list[int]], bias: list[float]) -> None:
        for row in rows:
            barycentres = {}
            barycentre = -1.0
            for vertex in row:
                adjacent = neighbours[vertex]
                if len(adjacent) == 1:
                    barycentre = position[adjacent[0]] + bias[vertex]
                elif adjacent:
                    barycentre = (sum(map(position.__getitem__, adjacent)) + bias[vertex]) / len(adjacent)
                # A vertex without neighbours stays beside the one before it.
                barycentres[vertex] = barycentre
            row.sort(key=barycentres.__getitem__)
            for index, vertex in enumerate(row):
                position[vertex] = index

    sweep(crowded, layers.above, bias_down)
    rounds = 1 if layers.is_large else 3
    for _ in range(rounds):
        sweep(crowded[::-1], layers.below, bias_up)
        sweep(crowded, layers.above, bias_down)
