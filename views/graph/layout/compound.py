"""Lays out what is shown of a graph. Each open group is drawn alone, and is one large box in the group around it."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np

from onnxscope.views.graph.layout.folding import Folding
from onnxscope.views.graph.layout.layered.rows import End, Net, Problem
from onnxscope.views.graph.layout.layered.wiring import Drawing, Ints, Tip, draw
from onnxscope.views.graph.layout.topology import Flags, Floats, Topology

MAIN_GRAPH, EVERYWHERE = -1, -2
BOX_WIDTH, FRAME_HEADER = 184, 26
_PLAIN_HEIGHT, _FULL_HEIGHT, _TERMINAL_HEIGHT = 42, 58, 28
_GROUP_SIZE, _FRAME_PADDING = (216, 62), 14


@dataclass(frozen=True, eq=False)
class Layout:
    """Boxes are nodes, terminals, folded groups and frames. A frame comes before the boxes inside it."""

    items: Ints  # by box
    rects: Ints  # by box: left, top, right, bottom
    is_frame: Flags
    box_of: Ints  # by item, the box that shows or holds it, or -1
    links: Ints  # source box, target box
    wires: Ints  # per piece: x and y of both ends, its source box, its tip
    has_groups: bool

    def __post_init__(self) -> None:
        _ = self.box_sides, self.wire_sides  # Here in the worker, and not in the window.

    @cached_property
    def box_sides(self) -> Floats:
        """A row each for left, top, right and bottom, which is the quickest to search."""
        return np.ascontiguousarray(self.rects.T, np.float64)

    @cached_property
    def wire_sides(self) -> Floats:
        x1, y1, x2, y2 = self.wires.T[:4]
        return np.array([np.minimum(x1, x2), y1, np.maximum(x1, x2), y2], np.float64)


@dataclass
class _Frame:
    """Its nets are named by the item that they start at, which may lie outside it or deep within."""

    children: list[int] = field(default_factory=list)
    starts: dict[int, int | None] = field(default_factory=dict)  # the child, or None for an entry
    ends: dict[int, dict[int | None, None]] = field(default_factory=lambda: defaultdict(dict))  # None for an exit
    drawing: Drawing | None = None
    ports: dict[int, int] = field(default_factory=dict)  # from its centre
    size: tuple[int, int] = (0, 0)
    inset: tuple[int, int] = (0, 0)


def lay_out(topology: Topology, folding: Folding, parent_node: int = MAIN_GRAPH) -> Layout:
    """The main graph, the bodies of the node `parent_node`, or all of them."""
    shown_as, parents = _choose_items(topology, folding, parent_node)
    pairs = shown_as[topology.links]
    links = list(dict.fromkeys(map(tuple, pairs[(pairs >= 0).all(axis=1) & (pairs[:, 0] != pairs[:, 1])].tolist())))
    frames = _gather_nets(parents, links)
    drawn = cache(draw)  # Repeated blocks are drawn once.
    for item in sorted(frames, reverse=True):
        if frames[item].children:
            problem = _problem(frames[item], frames, topology)
            _fit_around(frames[item], problem, drawn(problem), padded=item >= 0)

    items: list[int] = []
    rects, wires = [np.empty((0, 4), np.int64)], [np.empty((0, 6), np.int64)]
    pending = [(frames[-1], 0, 0)]
    for frame, left, top in pending:
        if frame.drawing is None:
            continue
        corner = np.tile(np.add((left, top), frame.inset), 2)
        items += frame.children
        rects.append(frame.drawing.rects[: len(frame.children)] + corner)
        wires.append(_wires_of(frame, frame.drawing, corner))
        pending += [(frames[i], r[0], r[1]) for i, r in zip(frame.children, rects[-1], strict=True) if i in frames]

    box_of = np.full(len(shown_as) + 1, -1)  # The last entry answers for -1.
    box_of[items] = np.arange(len(items))
    pieces = np.concatenate(wires)
    pieces[:, 4] = box_of[pieces[:, 4]]
    return Layout(
        items=np.array(items, np.int64),
        rects=np.concatenate(rects),
        is_frame=np.array([item in frames for item in items], np.bool_),
        box_of=box_of[_with_parent_nodes(shown_as, topology)],
        links=box_of[np.array(links, np.int64).reshape(-1, 2)],
        wires=pieces,
        has_groups=folding.frames and bool(topology.groups),
    )


def _choose_items(topology: Topology, folding: Folding, parent_node: int) -> tuple[Ints, dict[int, int]]:
    """By item, the item that shows it, or -1; and for each that is shown, the frame that it lies in."""
    count = topology.vertices
    # By group, with a last entry for none: the folded group that hides it, and the innermost frame within it.
    hidden_in, frame_of = [-1] * (len(topology.groups) + 1), [-1] * (len(topology.groups) + 1)
    for number, group in enumerate(topology.groups):
        hidden_in[number], frame_of[number] = hidden_in[group.parent], frame_of[group.parent]
        if hidden_in[number] < 0 and folding.is_folded(group):
            hidden_in[number] = count + number
        elif hidden_in[number] < 0 and (folding.frames or group.parent_node is not None):
            frame_of[number] = count + number
    present = (topology.parent_node_of == parent_node) | (parent_node == EVERYWHERE)
    present &= ~(topology.is_shape & folding.hide_shapes)
    covers = np.array(hidden_in)[topology.group_of]
    shown_as = np.where(present, np.where(covers < 0, np.arange(count), covers), -1)

    parents = dict(
        zip(shown_as[present].tolist(), np.array(frame_of)[topology.group_of[present]].tolist(), strict=True)
    )
    for frame in set(parents.values()):
        while frame >= 0 and frame not in parents:
            parents[frame] = frame_of[topology.groups[frame - count].parent]
            frame = parents[frame]
    groups = (cover if cover >= 0 else count + number for number, cover in enumerate(hidden_in[:-1]))
    return np.array([*shown_as.tolist(), *(item if item in parents else -1 for item in groups)], np.int64), parents


def _with_parent_nodes(shown_as: Ints, topology: Topology) -> Ints:
    """A node inside a body that is not shown is stood for by the node that holds it."""
    shown_as = shown_as.copy()
    for vertex in np.flatnonzero((shown_as[: topology.vertices] < 0) & (topology.parent_node_of >= 0)).tolist():
        shown_as[vertex] = shown_as[topology.parent_node_of[vertex]]
    return shown_as


def _gather_nets(parents: dict[int, int], links: list[tuple[int, ...]]) -> dict[int, _Frame]:
    frames = {item: _Frame() for item in (-1, *parents.values())}
    depths = {-1: 0}
    for item in sorted(frames)[1:]:
        depths[item] = depths[parents[item]] + 1
    for item, parent in parents.items():
        frames[parent].children.append(item)
    for source, target in links:
        upper, lower = source, target
        while (outer := parents[upper]) != (inner := parents[lower]):
            if depths[outer] >= depths[inner]:
                frames[outer].starts[source], frames[outer].ends[source][None] = upper, None
                upper = outer
            else:
                frames[inner].starts[source], frames[inner].ends[source][lower] = None, None
                lower = inner
        frames[outer].starts[source], frames[outer].ends[source][lower] = upper, None
    return frames


def _problem(frame: _Frame, frames: dict[int, _Frame], topology: Topology) -> Problem:
    nodes, vertices, has_constants = topology.nodes, topology.vertices, topology.has_constants

    def size(item: int) -> tuple[int, int]:
        if item >= vertices:
            return frames[item].size if item in frames else _GROUP_SIZE
        return BOX_WIDTH, _TERMINAL_HEIGHT if item >= nodes else _FULL_HEIGHT if has_constants[item] else _PLAIN_HEIGHT

    numbers = {item: number for number, item in enumerate(frame.children)}
    entering = [net for net, start in frame.starts.items() if start is None]
    leaving = [net for net in frame.starts if None in frame.ends[net]]
    ports = {net: number for number, net in enumerate((*entering, *leaving), len(numbers))}

    def end(net: int, child: int | None) -> End:
        if child is None:
            return End(ports[net], 0)
        return End(numbers[child], frames[child].ports[net] if child in frames else None)

    first_exit = len(numbers) + len(entering)
    return Problem(
        (*map(size, frame.children), *[(0, 0)] * len(ports)),
        tuple(Net(end(net, start), tuple(end(net, c) for c in frame.ends[net])) for net, start in frame.starts.items()),
        range(len(numbers), first_exit),
        range(first_exit, first_exit + len(leaving)),
    )


def _fit_around(frame: _Frame, problem: Problem, drawing: Drawing, *, padded: bool) -> None:
    width = (drawing.width + 1) // 2 * 2 + 2 * _FRAME_PADDING * padded
    frame.drawing, frame.inset = drawing, (_FRAME_PADDING * padded, (FRAME_HEADER + 8 * (not problem.entries)) * padded)
    frame.size = width, frame.inset[1] + drawing.height
    for name, net in zip(frame.starts, problem.nets, strict=True):
        for vertex, _ in (net.source, *net.targets):
            if vertex >= len(frame.children):
                frame.ports[name] = int(drawing.rects[vertex, 0]) + frame.inset[0] - width // 2


def _wires_of(frame: _Frame, drawing: Drawing, corner: Ints) -> Ints:
    wires = drawing.wires + np.array([*corner, 0, 0])
    wires[:, 4] = np.array(list(frame.starts), np.int64)[wires[:, 4]]
    centre, top = corner[0] - frame.inset[0] + frame.size[0] // 2, corner[1]
    through_header = [
        (centre + frame.ports[net], top - frame.inset[1], centre + frame.ports[net], top, net, Tip.NONE)
        for net, start in frame.starts.items()
        if start is None
    ]
    return np.concatenate([wires, np.array(through_header, np.int64).reshape(-1, 6)])
