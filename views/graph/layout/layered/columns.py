"""Horizontal places by the method of Brandes and Köpf: align vertices into blocks, pack those, and average."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from onnxscope.views.graph.layout.layered.rows import Layers, Problem

_BOX_MARGIN, _LANE_MARGIN, _BRANCHES_OF_A_TRUNK = 13, 7, 3


def place(problem: Problem, layers: Layers) -> list[int]:
    """The x of each vertex's centre. The leftmost edge lies at 0."""
    count = len(layers.row_of)
    halves = [width // 2 for width, _ in problem.sizes] + [0] * (count - layers.real)
    reach = [half + (_BOX_MARGIN if half else _LANE_MARGIN) for half in halves]
    above, below = _alignable(layers)
    # Two boxes meet by their centres, or a chain of frames with unequal ports would drift sideways.
    skew = {pair: shift for pair, shift in layers.skew.items() if shift and not (halves[pair[0]] and halves[pair[1]])}
    upward_skew = {(lower, upper): -shift for (upper, lower), shift in skew.items()}
    down, up = (layers.rows, above, skew), (layers.rows[::-1], below, upward_skew)
    ways = [(down, 1), (down, -1)] if layers.is_large else [(down, 1), (down, -1), (up, 1), (up, -1)]
    tries = np.array([_pack(layers.rows, reach, side, *_align(layers, *way, side)) for way, side in ways])
    lefts, rights = (tries - halves).min(axis=1), (tries + halves).max(axis=1)
    narrowest = int(np.argmin(rights - lefts))
    shifts = np.where([side > 0 for _, side in ways], lefts[narrowest] - lefts, rights[narrowest] - rights)
    xs = np.floor(np.median(tries + shifts[:, None], axis=0)).astype(int)
    return list((xs - (xs - halves).min()).tolist())


def _alignable(layers: Layers) -> tuple[list[list[int]], list[list[int]]]:
    """Each vertex's neighbours in order, without those whose edge crosses or touches a lane, which stays straight."""
    real, position, loose = layers.real, layers.position, _trunk_ends(layers)
    above: list[list[int]] = [[] for _ in position]
    below: list[list[int]] = [[] for _ in position]
    for row in layers.rows:
        bounds = [position[layers.above[v][0]] for v in reversed(row) if v >= real and layers.above[v][0] >= real]
        left = -1
        for vertex in row:
            uppers = layers.above[vertex]
            if vertex >= real and uppers[0] >= real:
                left = bounds.pop()
            else:
                right = bounds[-1] if bounds else len(position)
                uppers = sorted((u for u in uppers if left < position[u] < right), key=position.__getitem__)
                if vertex in loose:
                    uppers = uppers if min(layers.below[layers.above[vertex][0]]) >= real else []
                elif len(uppers) > 1:
                    uppers = [upper for upper in uppers if upper not in loose] or uppers
            above[vertex] = uppers
            for upper in uppers:
                below[upper].append(vertex)
    return above, below


def _trunk_ends(layers: Layers) -> set[int]:
    """A skip holds the main path in line. A lane that serves several rows may have to go far round, and would drag its
    ends along."""
    trunks = (
        lane for lane in layers.lanes if sum(len(layers.below[each]) > 1 for each in lane) >= _BRANCHES_OF_A_TRUNK
    )
    return {end for lane in trunks for end in (lane[0], lane[-1])}


def _align(
    layers: Layers,
    rows: Sequence[list[int]],
    neighbours: list[list[int]],
    skew: dict[tuple[int, int], int],
    side: int,
) -> tuple[list[int], list[int]]:
    """Each vertex's block, and its offset within it."""
    position = layers.position
    block, offset = list(range(len(position))), [0] * len(position)
    for row in rows:
        taken = -len(position) - 1
        for vertex in row[::side]:
            near = neighbours[vertex]
            for other in near if len(near) < 2 else (near[(len(near) - 1) // 2], near[len(near) // 2])[::side]:
                if side * position[other] > taken:
                    taken, block[vertex] = side * position[other], block[other]
                    if skew:
                        offset[vertex] = offset[other] + skew.get((other, vertex), 0)
                    break
    return block, offset


def _pack(rows: Sequence[list[int]], reach: list[int], side: int, block: list[int], offset: list[int]) -> list[int]:
    after: dict[int, dict[int, int]] = {each: {} for each in block}
    waiting = dict.fromkeys(after, 0)
    for row in rows:
        for first, second in pairwise(row[::side]):
            distance = reach[first] + reach[second] + side * (offset[first] - offset[second])
            known, later = after[block[first]], block[second]
            if later not in known:
                waiting[later] += 1
                known[later] = distance
            elif distance > known[later]:
                known[later] = distance
    xs, order = dict.fromkeys(after, 0), [each for each, count in waiting.items() if not count]
    for each in order:
        for later, distance in after[each].items():
            xs[later] = max(xs[later], xs[each] + distance)
            waiting[later] -= 1
            if not waiting[later]:
                order.append(later)
    for each in reversed(order):
        if after[each]:
            xs[each] = min(xs[later] - distance for later, distance in after[each].items())
    return [side * xs[each] + shift for each, shift in zip(block, offset, strict=True)]
