"""Puts vertices in rows, threads lanes through the rows between them, and orders each row."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

# A lane costs a placeholder in each row that it crosses. Beyond this budget, the longest are left as stubs.
_PLACEHOLDERS_PER_VERTEX, _FREE_PLACEHOLDERS = 4, 60_000
_LARGE = 40_000


class End(NamedTuple):
    vertex: int
    offset: int | None  # of a fixed port from the vertex's centre


class Net(NamedTuple):
    source: End
    targets: tuple[End, ...]


class Problem(NamedTuple):
    """Entries are points in a first row of their own, and exits in a last one."""

    sizes: tuple[tuple[int, int], ...]
    nets: tuple[Net, ...]
    entries: range
    exits: range


@dataclass
class Layers:
    """Placeholders are numbered after the problem's vertices. Neighbours lie in adjacent rows."""

    real: int
    row_of: list[int]
    above: list[list[int]]
    below: list[list[int]]
    rows: list[list[int]] = field(default_factory=list)
    position: list[int] = field(default_factory=list)
    lanes: list[range] = field(default_factory=list)  # each net's placeholders, from the top
    # How far right of the upper vertex's centre the lower one's must lie for their edge to be straight.
    skew: dict[tuple[int, int], int] = field(default_factory=dict)

    @property
    def is_large(self) -> bool:
        return len(self.row_of) > _LARGE


def layer(problem: Problem) -> Layers:
    count = len(problem.sizes)
    layers = Layers(count, _assign_rows(problem), [[] for _ in range(count)], [[] for _ in range(count)])
    _thread_lanes(problem, layers)
    layers.rows = [[] for _ in range(max(layers.row_of, default=0) + 1)]
    for vertex, row in enumerate(layers.row_of):
        layers.rows[row].append(vertex)
    _order(problem, layers)
    return layers


def _assign_rows(problem: Problem) -> list[int]:
    count = len(problem.sizes)
    consumers: list[list[int]] = [[] for _ in range(count)]
    waiting = [0] * count
    for (source, _), targets in problem.nets:
        for target, _ in targets:
            consumers[source].append(target)
            waiting[target] += 1
    fed = {vertex for vertex in range(count) if waiting[vertex]}
    rows = [int(bool(problem.entries) and vertex not in problem.entries) for vertex in range(count)]
    order = [vertex for vertex in range(count) if not waiting[vertex]]
    for vertex in order:
        for target in consumers[vertex]:
            rows[target] = max(rows[target], rows[vertex] + 1)
            waiting[target] -= 1
            if not waiting[target]:
                order.append(target)
    last = max((row for vertex, row in enumerate(rows) if vertex not in problem.exits), default=0) + 1
    for vertex in problem.exits:
        rows[vertex] = last
    # What stands alone may be a whole subgraph, which would stretch any other row.
    for vertex in (vertex for vertex in range(count) if not consumers[vertex] and vertex not in fed):
        rows[vertex] = last - 1
    # A side branch hangs just over the node that it feeds.
    for vertex in reversed(order):
        if consumers[vertex] and vertex not in problem.entries:
            rows[vertex] = min(map(rows.__getitem__, consumers[vertex])) - 1
    return rows


def _thread_lanes(problem: Problem, layers: Layers) -> None:
    row_of, above, below = layers.row_of, layers.above, layers.below
    gaps = [[row_of[end.vertex] - row_of[net.source.vertex] - 1 for end in net.targets] for net in problem.nets]
    longest = _longest_affordable([max(each) for each in gaps], layers.real)
    for ((source, out), targets), crossed in zip(problem.nets, gaps, strict=True):
        length = max((each for each in crossed if each <= longest), default=0)
        layers.lanes.append(lane := range(len(row_of), len(row_of) + length))
        if length:
            row_of += range(row_of[source] + 1, row_of[source] + 1 + length)
            above += [[source], *([each] for each in lane[:-1])]
            below += [*([each] for each in lane[1:]), []]
            below[source].append(lane[0])
            layers.skew[source, lane[0]] = out or 0
        for (target, into), rows in zip(targets, crossed, strict=True):
            if rows <= length:
                upper = lane[rows - 1] if rows else source
                below[upper].append(target)
                above[target].append(upper)
                if skew := (0 if rows else out or 0) - (into or 0):
                    layers.skew[upper, target] = skew


def _longest_affordable(lengths: Sequence[int], vertices: int) -> int:
    budget = _FREE_PLACEHOLDERS + _PLACEHOLDERS_PER_VERTEX * vertices
    longest = max(lengths, default=0)
    while sum(min(length, longest) for length in lengths) > budget:
        longest //= 2
    return longest


def _order(problem: Problem, layers: Layers) -> None:
    """Barycentre sweeps. The last goes down, where lanes cannot cross one another."""
    layers.position = position = [0] * len(layers.row_of)
    crowded = [row for row in layers.rows if len(row) > 1]
    for row in crowded:
        for at, vertex in enumerate(row):
            position[vertex] = at
    # Edges at the ports of one wide vertex have an order too.
    lean_down, lean_up = [0.0] * len(position), [0.0] * len(position)
    for (upper, lower), skew in layers.skew.items():
        width = max((problem.sizes[each][0] for each in (upper, lower) if each < layers.real), default=0) + 1
        lean_down[lower] += skew / width / 2
        lean_up[upper] -= skew / width / 2

    def sweep(rows: Sequence[list[int]], neighbours: list[list[int]], lean: list[float]) -> None:
        for row in rows:
            keys, key = {}, -1.0
            for vertex in row:
                # A vertex without neighbours stays beside the one before it.
                if len(near := neighbours[vertex]) == 1:
                    key = position[near[0]] + lean[vertex]
                elif near:
                    key = (sum(map(position.__getitem__, near)) + lean[vertex]) / len(near)
                keys[vertex] = key
            row.sort(key=keys.__getitem__)
            for at, vertex in enumerate(row):
                position[vertex] = at

    sweep(crowded, layers.above, lean_down)
    for _ in range(1 if layers.is_large else 3):
        sweep(crowded[::-1], layers.below, lean_up)
        sweep(crowded, layers.above, lean_down)
