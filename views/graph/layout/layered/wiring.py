"""Heights of the rows, and the wires. A wire runs straight down through rows, and bends only between them."""

from dataclasses import dataclass
from enum import IntEnum
from itertools import accumulate

import numpy as np
import numpy.typing as npt

from onnxscope.views.graph.layout.layered.columns import place
from onnxscope.views.graph.layout.layered.rows import Layers, Problem, layer

Ints = npt.NDArray[np.int64]

LABEL_ROOM = 20  # under each row of boxes, for shapes
_BEND, _PORT_BEND, _MAX_EXTRA_BEND, _STUB = 24, 10, 160, 14


class Tip(IntEnum):
    NONE = 0
    ARROW = 1
    STUB_OUT = 2  # these two stand for an edge that is too long to draw
    STUB_IN = 3


@dataclass(frozen=True, eq=False)
class Drawing:
    width: int
    height: int
    rects: Ints  # per vertex: left, top, right, bottom
    wires: Ints  # per piece: x and y of both ends, its net, its tip


def draw(problem: Problem) -> Drawing:
    layers = layer(problem)
    xs = place(problem, layers)
    tops, bottoms = _row_extents(problem, layers, xs)
    rects = [
        (xs[vertex] - width // 2, top := tops[layers.row_of[vertex]], xs[vertex] + width // 2, top + height)
        for vertex, (width, height) in enumerate(problem.sizes)
    ]
    wires: list[tuple[int, ...]] = []
    for number, ((source, out), targets) in enumerate(problem.nets):
        first, lane = layers.row_of[source], layers.lanes[number]
        branches: dict[int, list[tuple[int, int | None]]] = {}
        for target, into in targets:
            branches.setdefault(layers.row_of[target] - 1, []).append((target, into))
        x, y = xs[source] + (out or 0), rects[source][3]
        for row in range(first, first + len(lane) + 1):
            onward = xs[lane[row - first]] if row - first < len(lane) else None
            if onward == x and row not in branches:
                continue
            if y < bottoms[row]:
                wires.append((x, y, x, y := bottoms[row], number, Tip.NONE))
            for target, into in branches.pop(row, ()):
                # Edges arrive on the side that they come from, which keeps their arrows apart.
                reach = max(problem.sizes[target][0] // 2 - 24, 0)
                arrival = max(-reach, min(reach, (x - xs[target]) // 4)) if into is None else into
                wires.append((x, y, xs[target] + arrival, tops[row + 1], number, Tip(into is None)))
            if onward is not None and onward != x:
                wires.append((x, y, x := onward, y := tops[row + 1], number, Tip.NONE))
        if branches:
            wires.append((x, y, x + _STUB, y + _STUB, number, Tip.STUB_OUT))
        for target, into in (end for ends in branches.values() for end in ends):
            end, top = rects[target][2] - _STUB if into is None else xs[target] + into, rects[target][1]
            wires.append((end, top - _STUB, end, top, number, Tip.STUB_IN))
    width = max(max(xs), *(rect[2] for rect in rects))
    return Drawing(width, bottoms[-1], np.array(rects, np.int64), np.array(wires, np.int64).reshape(-1, 6))


def _row_extents(problem: Problem, layers: Layers, xs: list[int]) -> tuple[list[int], list[int]]:
    """Where each row begins, and where its wires may start to bend."""
    heights, spans = [0] * len(layers.rows), [0] * len(layers.rows)
    for (_, height), row in zip(problem.sizes, layers.row_of, strict=False):
        if height and height + LABEL_ROOM > heights[row]:
            heights[row] = height + LABEL_ROOM
    for vertex, lowers in enumerate(layers.below):
        for lower in lowers:
            if span := abs(xs[vertex] + layers.skew.get((vertex, lower), 0) - xs[lower]):
                spans[layers.row_of[vertex]] = max(spans[layers.row_of[vertex]], span)
    # Wires that travel far get more room to bend in, or they would lie on top of one another.
    gaps = [
        (_BEND if span or (height and following) else _PORT_BEND) + min(span // 14, _MAX_EXTRA_BEND)
        for height, following, span in zip(heights, [*heights[1:], 0], spans, strict=True)
    ]
    tops = list(accumulate((height + gap for height, gap in zip(heights[:-1], gaps, strict=False)), initial=0))
    return tops, [top + height for top, height in zip(tops, heights, strict=True)]
