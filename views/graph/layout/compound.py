"""Lays out what is shown of a graph. Each open group is drawn alone, and is one large box in the group around it."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np

from onnxscope.views.graph.layout.folding import Folding
from onnxscope.views.graph.layout.layered.rows import End, Net, Problem
from onnxscope.views.graph.layout.layered.wiring import WIRE_SOURCE, Drawing, Ints, Tip, draw
from onnxscope.views.graph.layout.topology import Flags, Floats, Topology

# Values of `parent_node` that name no node.
MAIN_GRAPH = -1
EVERYWHERE = -2

_Ports = dict[tuple[int, int], int]  # by source and target, where their edge arrives, from the target's centre

_ROOT = -1  # the invisible frame around everything

FRAME_HEADER = 20
_FRAME_PADDING = 12
_OPERAND_SPACING = 36


@dataclass(frozen=True, eq=False)
class Layout:
    """The coordinates of a graph's boxes and wires, for one folding.

    Boxes are nodes, terminals, folded groups and frames. A frame comes before the boxes inside it.
    """

    items: Ints  # by box
    rects: Ints  # by box: left, top, right, bottom
    is_frame: Flags
    box_of: Ints  # by item, the box that shows or holds it, or -1
    links: Ints  # source box, target box
    wires: Ints  # per segment: x and y of both ends, its source box, its tip
    has_groups: bool

    def __post_init__(self) -> None:
        _ = self.box_sides, self.wire_sides  # Fill the caches in the worker, and not in the window.

    @cached_property
    def box_sides(self) -> Floats:
        """The boxes' sides, as a row each for left, top, right and bottom, which is the quickest to search."""
        return np.ascontiguousarray(self.rects.T, np.float64)

    @cached_property
    def wire_sides(self) -> Floats:
        """The wires' bounding boxes, in the same form."""
        x1, y1, x2, y2 = self.wires.T[:4]
        return np.array([np.minimum(x1, x2), y1, np.maximum(x1, x2), y2], np.float64)


@dataclass
class _Frame:
    """An open group while it is laid out.

    Its nets are named by the item that they start at, which may lie outside it or deep within.
    """

    children: list[int] = field(default_factory=list)
    starts: dict[int, int | None] = field(default_factory=dict)  # the child, or None for an entry
    ends: dict[int, dict[int | None, None]] = field(default_factory=lambda: defaultdict(dict))  # None for an exit
    drawing: Drawing | None = None
    ports: dict[int, int] = field(default_factory=dict)  # by net, the x at which it crosses, from the frame's centre
    size: tuple[int, int] = (0, 0)
    inset: tuple[int, int] = (0, 0)  # of the drawing from the frame's top left corner


def lay_out(topology: Topology, folding: Folding, parent_node: int = MAIN_GRAPH) -> Layout:
    """Lays out the main graph, the bodies of the node `parent_node`, or all of them."""
    shown_as, parents = _choose_items(topology, folding, parent_node)
    pairs = shown_as[topology.links]
    is_drawn = (pairs >= 0).all(axis=1) & (pairs[:, 0] != pairs[:, 1])
    links = list(dict.fromkeys(map(tuple, pairs[is_drawn].tolist())))
    frames = _gather_nets(parents, links)
    sizes = topology.sizes.copy()
    if not folding.frames:
        sizes[: topology.nodes, 0] = topology.unframed_widths
    box_sizes = sizes.tolist()
    operand_ports = _operand_ports(links, box_sizes, topology.nodes)
    draw_once = cache(draw)  # Repeated blocks share a drawing.
    for item in sorted(frames, reverse=True):  # innermost first
        if frames[item].children:
            problem = _problem(frames[item], frames, box_sizes, operand_ports)
            label_width = 0 if item == _ROOT else box_sizes[item][0]
            _fit_around(frames[item], problem, draw_once(problem), label_width, padded=item != _ROOT)

    items, rects, wires = _flatten(frames)
    box_of = np.full(len(shown_as) + 1, -1)  # The last entry answers for -1.
    box_of[items] = np.arange(len(items))
    wires[:, WIRE_SOURCE] = box_of[wires[:, WIRE_SOURCE]]
    return Layout(
        items=np.array(items, np.int64),
        rects=rects,
        is_frame=np.array([item in frames for item in items], np.bool_),
        box_of=box_of[_with_parent_nodes(shown_as, topology)],
        links=box_of[np.array(links, np.int64).reshape(-1, 2)],
        wires=wires,
        has_groups=folding.frames and bool(topology.groups),
    )


def _flatten(frames: dict[int, _Frame]) -> tuple[list[int], Ints, Ints]:
    """Returns the items, rectangles and wires of all frames in the root's coordinates, outermost first."""
    items: list[int] = []
    rects = [np.empty((0, 4), np.int64)]
    wires = [np.empty((0, 6), np.int64)]
    queue = [(frames[_ROOT], 0, 0)]
    for frame, left, top in queue:
        if frame.drawing is None:
            continue
        corner = np.tile(np.add((left, top), frame.inset), 2)
        child_rects = frame.drawing.rects[: len(frame.children)] + corner
        items.extend(frame.children)
        rects.append(child_rects)
        wires.append(_wires_of(frame, frame.drawing, corner))
        for child, rect in zip(frame.children, child_rects, strict=True):
            if child in frames:
                queue.append((frames[child], rect[0], rect[1]))
    return items, np.concatenate(rects), np.concatenate(wires)


def _choose_items(topology: Topology, folding: Folding, parent_node: int) -> tuple[Ints, dict[int, int]]:
    """Returns by item the item that shows it, or -1; and for each that is shown, the frame that it lies in."""
    vertices = topology.vertices
    # By group, with a last entry for none: the folded group that hides it, and the innermost frame within it.
    hidden_in = [-1] * (len(topology.groups) + 1)
    frame_of = [_ROOT] * (len(topology.groups) + 1)
    for number, group in enumerate(topology.groups):
        hidden_in[number] = hidden_in[group.parent]
        frame_of[number] = frame_of[group.parent]
        if hidden_in[number] >= 0:
            continue
        if folding.is_folded(group):
            hidden_in[number] = vertices + number
        elif folding.frames or group.parent_node is not None:
            frame_of[number] = vertices + number

    present = (topology.parent_node_of == parent_node) | (parent_node == EVERYWHERE)
    if folding.hide_shapes:
        present &= ~topology.is_shape
    covers = np.array(hidden_in)[topology.group_of]
    vertex_shown_as = np.where(covers < 0, np.arange(vertices), covers)
    vertex_shown_as[~present] = -1

    innermost_frames = np.array(frame_of)[topology.group_of[present]]
    parents = dict(zip(vertex_shown_as[present].tolist(), innermost_frames.tolist(), strict=True))
    for frame in set(parents.values()):
        while frame != _ROOT and frame not in parents:
            parents[frame] = frame_of[topology.groups[frame - vertices].parent]
            frame = parents[frame]

    shown_as = vertex_shown_as.tolist()
    for number, cover in enumerate(hidden_in[:-1]):
        item = cover if cover >= 0 else vertices + number
        shown_as.append(item if item in parents else -1)
    return np.array(shown_as, np.int64), parents


def _with_parent_nodes(shown_as: Ints, topology: Topology) -> Ints:
    """Returns a copy of `shown_as` in which a parent node stands for the vertices of its hidden bodies."""
    shown_as = shown_as.copy()
    in_hidden_body = (shown_as[: topology.vertices] < 0) & (topology.parent_node_of >= 0)
    for vertex in np.flatnonzero(in_hidden_body).tolist():
        shown_as[vertex] = shown_as[topology.parent_node_of[vertex]]
    return shown_as


def _gather_nets(parents: dict[int, int], links: list[tuple[int, ...]]) -> dict[int, _Frame]:
    """Makes the frames, and enters each link in every frame that it leaves, crosses or enters."""
    frames = {item: _Frame() for item in (_ROOT, *parents.values())}
    depths = {_ROOT: 0}
    for item in sorted(frames)[1:]:
        depths[item] = depths[parents[item]] + 1
    for item, parent in parents.items():
        frames[parent].children.append(item)

    def connect(frame: _Frame, net: int, start: int | None, end: int | None) -> None:
        frame.starts[net] = start
        frame.ends[net][end] = None  # The keys are an ordered set.

    for source, target in links:
        # Climb from the deeper end, until both ends lie in one frame.
        upper = source
        lower = target
        while parents[upper] != parents[lower]:
            source_frame = parents[upper]
            target_frame = parents[lower]
            if depths[source_frame] >= depths[target_frame]:
                connect(frames[source_frame], source, upper, None)
                upper = source_frame
            else:
                connect(frames[target_frame], source, None, lower)
                lower = target_frame
        connect(frames[parents[upper]], source, upper, lower)
    return frames


def _operand_ports(links: list[tuple[int, ...]], sizes: list[list[int]], nodes: int) -> _Ports:
    """Spreads the edges into each node along its top edge, from its first operand on the left to its last."""
    sources_of = defaultdict(list)
    for source, target in links:
        if target < nodes:
            sources_of[target].append(source)
    ports = {}
    for target, sources in sources_of.items():
        if len(sources) > 1:
            width, _ = sizes[target]
            spacing = min(_OPERAND_SPACING, (width - _OPERAND_SPACING) / (len(sources) - 1))
            for position, source in enumerate(sources):
                ports[source, target] = round((position - (len(sources) - 1) / 2) * spacing)
    return ports


def _problem(frame: _Frame, frames: dict[int, _Frame], box_sizes: list[list[int]], operand_ports: _Ports) -> Problem:
    """States a frame's contents as a graph to draw. The frames inside it must have their sizes already."""

    def size(item: int) -> tuple[int, int]:
        width, height = frames[item].size if item in frames else box_sizes[item]
        return width, height

    numbers = {item: number for number, item in enumerate(frame.children)}
    entering = [net for net, start in frame.starts.items() if start is None]
    leaving = [net for net in frame.starts if None in frame.ends[net]]
    ports = {net: number for number, net in enumerate((*entering, *leaving), len(numbers))}

    def end(net: int, child: int | None) -> End:
        if child is None:
            return End(ports[net], 0)
        return End(numbers[child], frames[child].ports[net] if child in frames else operand_ports.get((net, child)))

    sizes = [size(child) for child in frame.children] + [(0, 0)] * len(ports)
    nets = []
    for net, start in frame.starts.items():
        targets = tuple(end(net, child) for child in frame.ends[net])
        nets.append(Net(end(net, start), targets))
    entries = range(len(numbers), len(numbers) + len(entering))
    exits = range(entries.stop, entries.stop + len(leaving))
    inner_frames = frozenset(number for item, number in numbers.items() if item in frames)
    return Problem(tuple(sizes), tuple(nets), entries, exits, inner_frames)


def _fit_around(frame: _Frame, problem: Problem, drawing: Drawing, min_width: int, *, padded: bool) -> None:
    """Gives a frame its drawing, its size, and the ports where nets cross its border. `min_width` is for its label."""
    padding = 0
    header = 0
    if padded:
        padding = _FRAME_PADDING
        header = FRAME_HEADER if problem.entries else FRAME_HEADER + 6
    even_width = (drawing.width + 1) // 2 * 2
    width = even_width + 2 * padding
    if padded and width < min_width:
        padding += (min_width - width) // 2
        width = even_width + 2 * padding
    frame.drawing = drawing
    frame.inset = (padding, header)
    frame.size = (width, header + drawing.height)
    for name, net in zip(frame.starts, problem.nets, strict=True):
        for vertex, _ in (net.source, *net.targets):
            if vertex >= len(frame.children):
                frame.ports[name] = int(drawing.rects[vertex, 0]) + padding - width // 2


def _wires_of(frame: _Frame, drawing: Drawing, corner: Ints) -> Ints:
    """Returns a frame's wires moved to `corner`, with those that lead through its header."""
    wires = drawing.wires + np.array([*corner, 0, 0])
    wires[:, WIRE_SOURCE] = np.array(list(frame.starts), np.int64)[wires[:, WIRE_SOURCE]]
    padding, header = frame.inset
    centre = corner[0] - padding + frame.size[0] // 2
    top = corner[1]
    through_header = [
        (centre + frame.ports[net], top - header, centre + frame.ports[net], top, net, Tip.NONE)
        for net, start in frame.starts.items()
        if start is None
    ]
    return np.concatenate([wires, np.array(through_header, np.int64).reshape(-1, 6)])
