"""Assigns y coordinates and routes the edges. A wire runs straight through rows, and bends only between them."""

from dataclasses import dataclass
from enum import IntEnum
from itertools import accumulate, chain

import numpy as np
import numpy.typing as npt

from onnxscope.views.graph.layout.layered.columns import place
from onnxscope.views.graph.layout.layered.rows import End, Layers, Problem, layer

Ints = npt.NDArray[np.int64]

# A wire is one segment of an edge, as a row of six integers: x1, y1, x2, y2, and these two.
WIRE_SOURCE = 4
WIRE_TIP = 5
_Wire = tuple[int, int, int, int, int, int]
_Rect = tuple[int, int, int, int]

LABEL_ROOM = 14  # under each row of boxes, for shapes
_BEND = 14  # between rows, for wires to bend in
_STRAIGHT = 6  # the same, where no wire bends
_MAX_EXTRA_BEND = 140
_STUB = 14


class Tip(IntEnum):
    """How a wire ends."""

    NONE = 0
    ARROW = 1
    STUB_OUT = 2  # these two stand for an edge that is too long to draw
    STUB_IN = 3


@dataclass(frozen=True, eq=False)
class Drawing:
    """The coordinates of a problem's vertices and edges."""

    width: int
    height: int
    rects: Ints  # per vertex: left, top, right, bottom
    wires: Ints  # per segment: x and y of both ends, its net, its tip


def draw(problem: Problem) -> Drawing:
    """Lays out a graph from top to bottom."""
    layers = layer(problem)
    xs = place(problem, layers)
    tops, bottoms = _row_extents(problem, layers, xs)
    rects: list[_Rect] = []
    for vertex, (width, height) in enumerate(problem.sizes):
        top = tops[layers.row_of[vertex]]
        rects.append((xs[vertex] - width // 2, top, xs[vertex] + width // 2, top + height))
    wires = _route(problem, layers, xs, rects, tops, bottoms)
    width = max(max(xs), *(rect[2] for rect in rects))
    return Drawing(width, bottoms[-1], np.array(rects, np.int64), np.array(wires, np.int64).reshape(-1, 6))


def _route(
    problem: Problem, layers: Layers, xs: list[int], rects: list[_Rect], tops: list[int], bottoms: list[int]
) -> list[_Wire]:
    """Follows each net down its lane, and branches off to its targets on the way."""
    wires: list[_Wire] = []
    for net, ((source, source_port), targets) in enumerate(problem.nets):
        first_row = layers.row_of[source]
        lane = layers.lanes[net]
        branches: dict[int, list[End]] = {}  # by the row above their targets
        for end in targets:
            branches.setdefault(layers.row_of[end.vertex] - 1, []).append(end)

        x, y = xs[source] + (source_port or 0), rects[source][3]
        for row in range(first_row, first_row + len(lane) + 1):
            next_x = xs[lane[row - first_row]] if row - first_row < len(lane) else None
            if next_x == x and row not in branches:
                continue
            if y < bottoms[row]:
                wires.append((x, y, x, bottoms[row], net, Tip.NONE))
                y = bottoms[row]
            for target, port in branches.pop(row, ()):
                if port is None:
                    # Edges arrive on the side that they come from, which keeps their arrows apart.
                    limit = max(problem.sizes[target][0] // 2 - 24, 0)
                    arrival = max(-limit, min(limit, (x - xs[target]) // 4))
                    wires.append((x, y, xs[target] + arrival, tops[row + 1], net, Tip.ARROW))
                else:
                    passes_through = target in problem.frames or target in problem.exits
                    tip = Tip.NONE if passes_through else Tip.ARROW
                    wires.append((x, y, xs[target] + port, tops[row + 1], net, tip))
            if next_x is not None and next_x != x:
                wires.append((x, y, next_x, tops[row + 1], net, Tip.NONE))
                x, y = next_x, tops[row + 1]

        # The targets that are left lie beyond the end of the lane.
        if branches:
            wires.append((x, y, x + _STUB, y + _STUB, net, Tip.STUB_OUT))
        for target, port in chain.from_iterable(branches.values()):
            _, top, right, _ = rects[target]
            stub_x = right - _STUB if port is None else xs[target] + port
            wires.append((stub_x, top - _STUB, stub_x, top, net, Tip.STUB_IN))
    return wires


def _row_extents(problem: Problem, layers: Layers, xs: list[int]) -> tuple[list[int], list[int]]:
    """Returns the y at which each row begins, and that at which its wires may start to bend."""
    heights = [0] * len(layers.rows)
    spans = [0] * len(layers.rows)
    for vertex, (_, height) in enumerate(problem.sizes):
        row = layers.row_of[vertex]
        if height:
            below = _STRAIGHT if vertex in problem.frames else LABEL_ROOM
            heights[row] = max(heights[row], height + below)
    for vertex, lowers in enumerate(layers.below):
        for lower in lowers:
            if span := abs(xs[vertex] + layers.skew.get((vertex, lower), 0) - xs[lower]):
                spans[layers.row_of[vertex]] = max(spans[layers.row_of[vertex]], span)
    # Wires that travel far get more room to bend in, or they would lie on top of one another.
    gaps = [_BEND + min(span // 14, _MAX_EXTRA_BEND) if span else _STRAIGHT for span in spans]
    tops = list(accumulate((height + gap for height, gap in zip(heights[:-1], gaps, strict=False)), initial=0))
    return tops, [top + height for top, height in zip(tops, heights, strict=True)]
