"""A graph's structure as arrays: all that layout and colouring need, and quick to send to a worker."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import numpy.typing as npt

from onnxscope.engine.records.graph import Body, GraphIndex, GraphSnapshot, Scope, shared_scope
from onnxscope.engine.records.language import cache_kind
from onnxscope.engine.records.operators import Kind
from onnxscope.engine.text.generation import name_cache_group
from onnxscope.views.graph.layout.boxes import Size, detail_of, group_size, name_within, node_size, terminal_size
from onnxscope.views.graph.layout.grouping import Group, GroupEdits, Grouper
from onnxscope.views.graph.layout.layered.wiring import Ints
from onnxscope.views.style.kinds import KIND_PLACES

Flags = npt.NDArray[np.bool_]
Floats = npt.NDArray[np.float64]

# These turn sizes into real tensors, so shape arithmetic ends at them.
_KINDS_THAT_MAKE_TENSORS = (Kind.CREATION, Kind.RANDOM, Kind.CONTROL_FLOW)
_OPS_THAT_MAKE_TENSORS = ("Expand", "Tile")

_MAX_SHAPE_CONSTANT_BYTES = 512
_MANY_CONSTANT_NODES = 12
_NO_EDITS = GroupEdits()


class Terminal(NamedTuple):
    """An input or output of a graph, a subgraph or a function's body. A cache's tensors share one."""

    role: Literal["input", "output"]
    names: tuple[str, ...]

    @property
    def label(self) -> str:
        return name_cache_group(self.names)


@dataclass(frozen=True, eq=False)
class Topology:
    """A graph's vertices, edges and groups, by number.

    The vertices are the snapshot's nodes, then the terminals. An item is a vertex or, numbered after those, a group.
    """

    nodes: int  # how many
    terminals: tuple[Terminal, ...]
    groups: tuple[Group, ...]
    links: Ints  # source and target; all links into a vertex come before those out of it, in operand order
    group_of: Ints  # by vertex, the innermost, or -1
    parent_node_of: Ints  # by vertex, the node whose body holds it, or -1
    is_shape: Flags  # by vertex: whether it is shape arithmetic
    outer: Ints  # by item: the group around it, or for a body the node that holds it, or -1
    kinds: Ints  # by node, a place in KINDS
    operators: tuple[tuple[str, int], ...]  # with their counts, the commonest first
    sizes: Ints  # by item: the width and the height of its box
    unframed_widths: Ints  # by node, for when no frame says the first part of its name
    node_counts: Ints  # by item: the nodes in it, with those of their bodies
    weight_bytes: Ints  # by item; each counts the distinct weights that are read in it

    @property
    def vertices(self) -> int:
        """The number of vertices, which is also the item number of the first group."""
        return len(self.group_of)

    def members(self, group: int) -> Ints:
        """Returns the nodes in a group, at any depth."""
        inside = self.group_of[: self.nodes]
        return np.flatnonzero((inside >= group) & (inside < self.groups[group].end))

    def around(self, item: int) -> list[int]:
        """Returns the groups that hold an item, innermost first."""
        group = int(self.group_of[item]) if item < self.vertices else self.groups[item - self.vertices].parent
        enclosing = []
        while group >= 0:
            enclosing.append(group)
            group = self.groups[group].parent
        return enclosing

    def reached(self, starts: Sequence[int], *, downstream: bool) -> Flags:
        """Returns by vertex whether it depends on `starts` (downstream), or they on it."""
        reached = bytearray(self.vertices)
        for start in starts:
            reached[start] = True
        # The links are in topological order, so one sweep is enough. Upstream, both they and their order are reversed.
        links = self.links if downstream else self.links[::-1, ::-1]
        origins, ends = links.T.tolist()
        for origin, end in zip(origins, ends, strict=True):
            if reached[origin]:
                reached[end] = True
        return np.frombuffer(reached, np.bool_)


@dataclass(frozen=True, eq=False)
class Figure:
    """A graph as the views hold it: its records, indexed by name, and its topology."""

    index: GraphIndex
    topology: Topology

    @staticmethod
    def of(graph: GraphSnapshot, edits: GroupEdits = _NO_EDITS) -> "Figure":
        index = GraphIndex(graph)
        return Figure(index, _topology(index, edits))


def _topology(index: GraphIndex, edits: GroupEdits) -> Topology:
    """Numbers a graph's vertices, and finds its edges and groups."""
    graph = index.graph
    nodes = index.graph.nodes
    members = defaultdict(list)
    for number, node in enumerate(nodes):
        members[node.parent, node.body].append(number)
    bodies: list[tuple[str | None, Body]] = [(None, Body("", graph.inputs, graph.outputs))]
    for name, own_bodies in graph.bodies.items():
        bodies.extend((name, body) for body in own_bodies)

    terminals: list[Terminal] = []
    sources: list[list[int]] = [[] for _ in nodes]
    terminals_by_body = []
    for parent_node, body in bodies:
        terminals_by_body.append(_connect(graph, body, members[parent_node, body.name], terminals, sources))
    links = [(source, target) for target, reads in enumerate(sources) for source in reads]
    consumers: list[list[int]] = [[] for _ in sources]
    for source, target in links:
        consumers[source].append(target)

    is_shape = _shape_arithmetic(graph, sources, consumers)
    operators = ["" if shape else node.op for node, shape in zip(nodes, is_shape, strict=False)]
    scopes = edits.applied_to(_adopted_scopes(graph, consumers), nodes)
    grouper = Grouper(scopes, sources, operators, edits.removed)
    parent_node_of = np.full(len(sources), -1)
    grouper.nest(members[None, ""])
    for (parent_node, body), body_terminals in zip(bodies, terminals_by_body, strict=True):
        if parent_node is not None:
            body_nodes = members[parent_node, body.name]
            key = f"{parent_node}\n{body.name}"
            label = f"{body.name} of {parent_node}"
            grouper.add_body(key, label, index.numbers[parent_node], body_nodes, body_terminals)
            parent_node_of[[*body_nodes, *body_terminals]] = index.numbers[parent_node]

    items = range(len(sources) + len(grouper.groups))
    weights = {name for name, tensor in graph.tensors.items() if tensor.constant}
    outer = np.array([_next_outer(item, grouper.group_of, grouper.groups) for item in items], np.int64)
    sizes, unframed_widths = _node_sizes(graph, grouper)
    sizes += [terminal_size(terminal.label) for terminal in terminals]
    sizes += [group_size(group.label) for group in grouper.groups]
    return Topology(
        nodes=len(nodes),
        terminals=tuple(terminals),
        groups=tuple(grouper.groups),
        links=np.array(links, np.int64).reshape(-1, 2),
        group_of=np.array(grouper.group_of, np.int64),
        parent_node_of=parent_node_of,
        is_shape=np.array(is_shape, np.bool_),
        outer=outer,
        kinds=np.array([KIND_PLACES[node.kind] for node in nodes], np.int64),
        operators=tuple(Counter(node.op for node in nodes).most_common()),
        sizes=np.array(sizes, np.int64).reshape(-1, 2),
        unframed_widths=np.array(unframed_widths, np.int64),
        node_counts=_node_counts(len(nodes), outer),
        weight_bytes=_weight_bytes(graph, weights, grouper),
    )


def _connect(
    graph: GraphSnapshot, body: Body, members: list[int], terminals: list[Terminal], sources: list[list[int]]
) -> list[int]:
    """Appends a body's terminals and fills in its nodes' sources. Returns the vertices of those terminals.

    Values that the body captures from outside count as its inputs.
    """
    first = len(sources)
    producers: dict[str, int] = {}
    caches: dict[tuple[str, str], int] = {}  # the vertex for each role and kind of cache

    def add(role: Literal["input", "output"], name: str, reads: list[int]) -> int:
        vertex = len(sources)
        if (kind := cache_kind(name, graph.tensors[name].shape)) is not None:
            vertex = caches.setdefault((role, kind), vertex)
        if vertex == len(sources):
            terminals.append(Terminal(role, (name,)))
            sources.append(reads)
        else:
            place = vertex - len(graph.nodes)
            terminals[place] = Terminal(role, (*terminals[place].names, name))
            sources[vertex] = list(dict.fromkeys((*sources[vertex], *reads)))
        return vertex

    def producers_of(names: Sequence[str]) -> list[int]:
        variables = [name for name in names if name in producers or (name and not graph.tensors[name].constant)]
        for name in variables:
            if name not in producers:
                producers[name] = add("input", name, [])
        return list(dict.fromkeys(producers[name] for name in variables))

    producers_of(body.inputs)
    for number in members:
        node = graph.nodes[number]
        sources[number] = producers_of((*node.inputs, *node.captures))
        producers.update((name, number) for name in node.outputs if name)
    for name in dict.fromkeys(filter(None, body.outputs)):
        add("output", name, producers_of([name]))
    return list(range(first, len(sources)))


def _node_sizes(graph: GraphSnapshot, grouper: Grouper) -> tuple[list[Size], list[int]]:
    """Returns by node the size of its box in its frame, and its width without frames."""
    sizes = []
    unframed_widths = []
    for node, group in zip(graph.nodes, grouper.group_of, strict=False):
        frame_scope = grouper.groups[group].scope if group >= 0 else ()
        detail = detail_of(node, graph.tensors)
        has_bodies = node.name in graph.bodies
        sizes.append(node_size(node.op, name_within(node, frame_scope), detail, has_bodies=has_bodies))
        width, _ = node_size(node.op, node.name, detail, has_bodies=has_bodies)
        unframed_widths.append(width)
    return sizes, unframed_widths


def _node_counts(nodes: int, outer: Ints) -> Ints:
    counts = np.zeros(len(outer), np.int64)
    items = np.arange(nodes)
    while items.size:
        counts += np.bincount(items, minlength=len(outer))
        items = outer[items]
        items = items[items >= 0]
    return counts


def _weight_bytes(graph: GraphSnapshot, weights: set[str], grouper: Grouper) -> Ints:
    """Returns by item the size of the distinct weights that are read in it."""
    vertices = len(grouper.group_of)
    groups = grouper.groups
    totals = [0] * (vertices + len(groups))
    counted: set[tuple[int, str]] = set()
    for number, node in enumerate(graph.nodes):
        for name in weights.intersection(node.inputs):
            item = number
            while item >= 0 and (item, name) not in counted:
                counted.add((item, name))
                totals[item] += graph.tensors[name].bytes
                item = _next_outer(item, grouper.group_of, groups)
    return np.array(totals, np.int64)


def _next_outer(item: int, group_of: Sequence[int], groups: Sequence[Group]) -> int:
    """Returns the item that directly contains this one, or -1. A body is contained in its parent node."""
    vertices = len(group_of)
    if item < vertices:
        outer = group_of[item]
    else:
        group = groups[item - vertices]
        if group.parent_node is not None:
            return group.parent_node
        outer = group.parent
    return vertices + outer if outer >= 0 else -1


def _shape_arithmetic(graph: GraphSnapshot, sources: list[list[int]], consumers: list[list[int]]) -> list[bool]:
    """Marks by vertex the nodes that compute on shapes alone, and those that make constants only for them."""
    is_shape = [False] * len(sources)
    is_constant = [False] * len(sources)
    for number, node in enumerate(graph.nodes):
        reads = sources[number]
        makes_tensors = node.kind in _KINDS_THAT_MAKE_TENSORS or node.op in _OPS_THAT_MAKE_TENSORS
        if all(is_shape[each] or is_constant[each] for each in reads) and not makes_tensors:
            small = all(graph.tensors[name].bytes <= _MAX_SHAPE_CONSTANT_BYTES for name in node.inputs if name)
            is_shape[number] = small and any(is_shape[each] for each in reads)
            is_constant[number] = small and not is_shape[number]
        if node.kind is Kind.SHAPE:
            is_shape[number] = True
    for number in reversed(range(len(graph.nodes))):
        if is_constant[number] and consumers[number]:
            is_shape[number] = all(is_shape[each] for each in consumers[number])
    return is_shape


def _adopted_scopes(graph: GraphSnapshot, consumers: list[list[int]]) -> list[Scope]:
    """Returns the scope to group each node by.

    A node that a converter added has none. It joins its consumers, whose groups it would otherwise split.
    """
    scopes = [node.scope for node in graph.nodes]
    if not any(scopes):
        return scopes
    for number in reversed(range(len(scopes))):
        node = graph.nodes[number]
        if not node.scope and "/" not in node.name and not node.metadata:
            consumer_scopes = [scopes[vertex] if vertex < len(scopes) else () for vertex in consumers[number]]
            scopes[number] = shared_scope(consumer_scopes)
    return _with_constants_apart(graph, scopes, consumers)


def _with_constants_apart(graph: GraphSnapshot, scopes: list[Scope], consumers: list[list[int]]) -> list[Scope]:
    """Moves a scope's constant nodes into a scope of their own, where there are many.

    Those that build a fixed mask, for example, would bury the module's real work.
    """
    nodes = range(len(scopes))
    terminals = range(len(scopes), len(consumers))
    varies = [node.kind is Kind.RANDOM for node in graph.nodes] + [True] * len(terminals)
    for vertex in (*terminals, *nodes):
        if varies[vertex]:
            for consumer in consumers[vertex]:
                varies[consumer] = True
    constant_nodes = [number for number in nodes if not varies[number]]
    counts = Counter(scopes[number] for number in constant_nodes)
    result = list(scopes)
    for number in constant_nodes:
        if counts[scopes[number]] >= _MANY_CONSTANT_NODES:
            result[number] = (*scopes[number], "(constant)")
    return result
