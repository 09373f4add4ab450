"""Assigns x coordinates by the method of Brandes and Köpf: align vertices into blocks, pack those, and average."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from onnxscope.views.graph.layout.layered.rows import Layers, Problem

_BOX_MARGIN = 13
_LANE_MARGIN = 7
_BRANCHES_OF_A_TRUNK = 3
# The two horizontal directions, as steps through a row.
_RIGHTWARD = 1
_LEFTWARD = -1


def place(problem: Problem, layers: Layers) -> list[int]:
    """Returns the x of each vertex's centre. The leftmost edge lies at 0."""
    dummies = len(layers.row_of) - layers.real
    half_widths = [width // 2 for width, _ in problem.sizes] + [0] * dummies
    clearances = [half + (_BOX_MARGIN if half else _LANE_MARGIN) for half in half_widths]
    above, below = _alignable(layers)
    # Two boxes meet by their centres, or a chain of frames with unequal ports would drift sideways.
    downward_skew = {
        (upper, lower): shift
        for (upper, lower), shift in layers.skew.items()
        if shift and not (half_widths[upper] and half_widths[lower])
    }
    sweeps = [(layers.rows, above, downward_skew)]
    if not layers.is_large:
        upward_skew = {(lower, upper): -shift for (upper, lower), shift in downward_skew.items()}
        sweeps.append((layers.rows[::-1], below, upward_skew))

    placements = []
    is_rightward = []
    for rows, neighbours, skew in sweeps:
        for direction in (_RIGHTWARD, _LEFTWARD):
            block, offset = _align(layers, rows, neighbours, skew, direction)
            placements.append(_pack(layers.rows, clearances, direction, block, offset))
            is_rightward.append(direction == _RIGHTWARD)

    # Line the placements up with the narrowest, and take their median.
    candidates = np.array(placements)
    lefts = (candidates - half_widths).min(axis=1)
    rights = (candidates + half_widths).max(axis=1)
    narrowest = int(np.argmin(rights - lefts))
    shifts = np.where(is_rightward, lefts[narrowest] - lefts, rights[narrowest] - rights)
    xs = np.floor(np.median(candidates + shifts[:, None], axis=0)).astype(int)
    xs -= (xs - half_widths).min()
    return list(xs.tolist())


def _alignable(layers: Layers) -> tuple[list[list[int]], list[list[int]]]:
    """Returns the neighbours above and below that each vertex may align with, in order.

    Those whose edge crosses or touches a lane are left out, so that lanes stay straight.
    """
    real = layers.real
    position = layers.position
    trunk_ends = _trunk_ends(layers)
    above: list[list[int]] = [[] for _ in position]
    below: list[list[int]] = [[] for _ in position]
    for row in layers.rows:
        # Where the lanes into this row leave the row above, rightmost first.
        lane_positions = [
            position[layers.above[vertex][0]]
            for vertex in reversed(row)
            if vertex >= real and layers.above[vertex][0] >= real
        ]
        left = -1
        for vertex in row:
            uppers = layers.above[vertex]
            if vertex >= real and uppers[0] >= real:
                left = lane_positions.pop()
            else:
                right = lane_positions[-1] if lane_positions else len(position)
                uppers = sorted((upper for upper in uppers if left < position[upper] < right), key=position.__getitem__)
                if vertex in trunk_ends:
                    source = layers.above[vertex][0]
                    if min(layers.below[source]) < real:
                        uppers = []  # The source aligns with a real vertex instead.
                elif len(uppers) > 1:
                    uppers = [upper for upper in uppers if upper not in trunk_ends] or uppers
            above[vertex] = uppers
            for upper in uppers:
                below[upper].append(vertex)
    return above, below


def _trunk_ends(layers: Layers) -> set[int]:
    """Returns the first and last dummy vertex of each trunk, which is a lane that branches in several rows.

    A skip connection holds the main path in line, but a trunk may have to go far round, and would drag its ends along.
    """
    ends: set[int] = set()
    for lane in layers.lanes:
        forks = [dummy for dummy in lane if len(layers.below[dummy]) > 1]
        if len(forks) >= _BRANCHES_OF_A_TRUNK:
            ends.update((lane[0], lane[-1]))
    return ends


def _align(
    layers: Layers,
    rows: Sequence[list[int]],
    neighbours: list[list[int]],
    skew: dict[tuple[int, int], int],
    direction: int,
) -> tuple[list[int], list[int]]:
    """Aligns each vertex with a median neighbour, and returns each vertex's block and its offset within it."""
    position = layers.position
    block = list(range(len(position)))
    offset = [0] * len(position)
    for row in rows:
        last_aligned = -len(position) - 1
        for vertex in row[::direction]:
            medians = neighbours[vertex]
            count = len(medians)
            if count > 1:
                medians = [medians[(count - 1) // 2], medians[count // 2]][::direction]
            for median in medians:
                if direction * position[median] > last_aligned:
                    last_aligned = direction * position[median]
                    block[vertex] = block[median]
                    if skew:
                        offset[vertex] = offset[median] + skew.get((median, vertex), 0)
                    break
    return block, offset


def _pack(
    rows: Sequence[list[int]], clearances: list[int], direction: int, block: list[int], offset: list[int]
) -> list[int]:
    """Pushes the blocks together in one direction, and returns each vertex's x."""
    # By block, the least distance to each block that follows it in some row.
    followers: dict[int, dict[int, int]] = {root: {} for root in block}
    in_degree = dict.fromkeys(followers, 0)
    for row in rows:
        for first, second in pairwise(row[::direction]):
            distance = clearances[first] + clearances[second] + direction * (offset[first] - offset[second])
            distances = followers[block[first]]
            follower = block[second]
            if follower not in distances:
                in_degree[follower] += 1
                distances[follower] = distance
            elif distance > distances[follower]:
                distances[follower] = distance

    xs = dict.fromkeys(followers, 0)
    order = [root for root, count in in_degree.items() if not count]
    for root in order:  # The list grows into a topological order.
        for follower, distance in followers[root].items():
            xs[follower] = max(xs[follower], xs[root] + distance)
            in_degree[follower] -= 1
            if not in_degree[follower]:
                order.append(follower)
    # Close the gaps, by moving each block up to those that follow it.
    for root in reversed(order):
        if followers[root]:
            xs[root] = min(xs[follower] - distance for follower, distance in followers[root].items())
    return [direction * xs[root] + shift for root, shift in zip(block, offset, strict=True)]
