"""A graph's structure in arrays: all that laying it out and colouring it need, and quick to send."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import numpy.typing as npt

from onnxscope.engine.records.graph import Body, GraphIndex, GraphSnapshot, Scope, shared_scope
from onnxscope.engine.records.operators import Kind
from onnxscope.views.graph.layout.grouping import Group, Grouper
from onnxscope.views.graph.layout.layered.wiring import Ints
from onnxscope.views.style.kinds import KIND_PLACES

Flags = npt.NDArray[np.bool_]
Floats = npt.NDArray[np.float64]

# These turn sizes into real tensors, so shape arithmetic ends at them.
_KINDS_THAT_MAKE_TENSORS = (Kind.CREATION, Kind.RANDOM, Kind.CONTROL_FLOW)
_OPS_THAT_MAKE_TENSORS = ("Expand", "Tile")
_LARGEST_SHAPE_CONSTANT, _MANY_CONSTANT_NODES = 512, 12


class Terminal(NamedTuple):
    role: Literal["input", "output"]
    name: str


@dataclass(frozen=True, eq=False)
class Topology:
    """The vertices are the snapshot's nodes, then the terminals. An item is a vertex, or after those a group."""

    nodes: int
    terminals: tuple[Terminal, ...]
    groups: tuple[Group, ...]
    links: Ints  # source and target; all links into a vertex come before those out of it
    group_of: Ints  # by vertex, the innermost, or -1
    parent_node_of: Ints  # by vertex, the node whose body holds it, or -1
    is_shape: Flags  # by vertex: whether it is shape arithmetic
    outer: Ints  # by item: the group around it, or for a body the node that holds it, or -1
    kinds: Ints  # by node, a place in KINDS
    operators: tuple[tuple[str, int], ...]  # with their counts, the commonest first
    has_constants: Flags  # by node
    weight_bytes: Ints  # by item; each counts the distinct weights that are read in it

    @property
    def vertices(self) -> int:
        return len(self.group_of)

    def members(self, group: int) -> Ints:
        """The nodes in a group, at any depth."""
        inside = self.group_of[: self.nodes]
        return np.flatnonzero((inside >= group) & (inside < self.groups[group].end))

    def around(self, item: int) -> list[int]:
        """The groups that hold an item, innermost first."""
        group = int(self.group_of[item]) if item < self.vertices else self.groups[item - self.vertices].parent
        return [] if group < 0 else [group, *self.around(self.vertices + group)]

    def reached(self, starts: Sequence[int], *, downstream: bool) -> Flags:
        """By vertex, whether it depends on these vertices, or they on it."""
        reached = bytearray(self.vertices)
        for start in starts:
            reached[start] = True
        origins, ends = (self.links if downstream else self.links[::-1, ::-1]).T.tolist()
        for origin, end in zip(origins, ends, strict=True):
            if reached[origin]:
                reached[end] = True
        return np.frombuffer(reached, np.bool_)


@dataclass(frozen=True, eq=False)
class Figure:
    index: GraphIndex
    topology: Topology

    @staticmethod
    def of(graph: GraphSnapshot) -> "Figure":
        index = GraphIndex(graph)
        return Figure(index, _topology(index))


def _topology(index: GraphIndex) -> Topology:
    graph, nodes = index.graph, index.graph.nodes
    members = defaultdict(list)
    for number, node in enumerate(nodes):
        members[node.parent, node.body].append(number)
    places: list[tuple[str | None, Body]] = [(None, Body("", graph.inputs, graph.outputs))]
    places += [(parent_node, body) for parent_node, bodies in graph.bodies.items() for body in bodies]

    terminals: list[Terminal] = []
    sources: list[list[int]] = [[] for _ in nodes]
    ends = [_connect(graph, body, members[parent_node, body.name], terminals, sources) for parent_node, body in places]
    links = np.array([(source, target) for target, reads in enumerate(sources) for source in reads], np.int64).reshape(
        -1, 2
    )
    consumers: list[list[int]] = [[] for _ in sources]
    for source, target in links.tolist():
        consumers[source].append(target)

    is_shape = _shape_arithmetic(graph, sources, consumers)
    traits = ["" if shape else node.op for node, shape in zip(nodes, is_shape, strict=False)]
    grouper, parent_node_of = Grouper(_adopted_scopes(graph, consumers), sources, traits), np.full(len(sources), -1)
    grouper.nest(members[None, ""])
    for (parent_node, body), own in zip(places, ends, strict=True):
        if parent_node is not None:
            inside = members[parent_node, body.name]
            grouper.add_body(
                f"{parent_node}\n{body.name}", f"{body.name} of {parent_node}", index.numbers[parent_node], inside, own
            )
            parent_node_of[[*inside, *own]] = index.numbers[parent_node]

    weights = {name for name, tensor in graph.tensors.items() if tensor.constant}
    return Topology(
        nodes=len(nodes),
        terminals=tuple(terminals),
        groups=tuple(grouper.groups),
        links=links,
        group_of=np.array(grouper.group_of, np.int64),
        parent_node_of=parent_node_of,
        is_shape=np.array(is_shape, np.bool_),
        outer=np.array(
            [_next_outer(i, grouper.group_of, grouper.groups) for i in range(len(sources) + len(grouper.groups))],
            np.int64,
        ),
        kinds=np.array([KIND_PLACES[node.kind] for node in nodes], np.int64),
        operators=tuple(Counter(node.op for node in nodes).most_common()),
        has_constants=np.array([not weights.isdisjoint(node.inputs) for node in nodes], np.bool_),
        weight_bytes=_weight_bytes(graph, weights, grouper),
    )


def _connect(
    graph: GraphSnapshot, body: Body, members: list[int], terminals: list[Terminal], sources: list[list[int]]
) -> list[int]:
    """Enters what each of a body's nodes reads, and returns its terminals. Captured values count as inputs."""
    first, producers = len(sources), dict[str, int]()

    def add(terminal: Terminal, reads: list[int]) -> int:
        terminals.append(terminal)
        sources.append(reads)
        return len(sources) - 1

    def producers_of(names: Sequence[str]) -> list[int]:
        variables = [name for name in names if name in producers or (name and not graph.tensors[name].constant)]
        for name in variables:
            if name not in producers:
                producers[name] = add(Terminal("input", name), [])
        return list(dict.fromkeys(producers[name] for name in variables))

    producers_of(body.inputs)
    for number in members:
        node = graph.nodes[number]
        sources[number] = producers_of((*node.inputs, *node.captures))
        producers.update((name, number) for name in node.outputs if name)
    for name in dict.fromkeys(filter(None, body.outputs)):
        add(Terminal("output", name), producers_of([name]))
    return list(range(first, len(sources)))


def _weight_bytes(graph: GraphSnapshot, weights: set[str], grouper: Grouper) -> Ints:
    vertices, groups = len(grouper.group_of), grouper.groups
    totals, counted = [0] * (vertices + len(groups)), set[tuple[int, str]]()
    for number, node in enumerate(graph.nodes):
        for name in weights.intersection(node.inputs):
            item = number
            while item >= 0 and (item, name) not in counted:
                counted.add((item, name))
                totals[item] += graph.tensors[name].bytes
                item = _next_outer(item, grouper.group_of, groups)
    return np.array(totals, np.int64)


def _next_outer(item: int, group_of: Sequence[int], groups: Sequence[Group]) -> int:
    vertices = len(group_of)
    if item >= vertices and (parent_node := groups[item - vertices].parent_node) is not None:
        return parent_node
    group = group_of[item] if item < vertices else groups[item - vertices].parent
    return vertices + group if group >= 0 else -1


def _shape_arithmetic(graph: GraphSnapshot, sources: list[list[int]], consumers: list[list[int]]) -> list[bool]:
    """The nodes that work on sizes alone, and those that prepare constants only for such nodes."""
    sizes, fixed = [False] * len(sources), [False] * len(sources)
    for number, node in enumerate(graph.nodes):
        reads = sources[number]
        makes_tensors = node.kind in _KINDS_THAT_MAKE_TENSORS or node.op in _OPS_THAT_MAKE_TENSORS
        if all(sizes[each] or fixed[each] for each in reads) and not makes_tensors:
            small = all(graph.tensors[name].bytes <= _LARGEST_SHAPE_CONSTANT for name in node.inputs if name)
            sizes[number] = small and any(sizes[each] for each in reads)
            fixed[number] = small and not sizes[number]
        sizes[number] |= node.kind is Kind.SHAPE
    for number in reversed(range(len(graph.nodes))):
        if fixed[number] and consumers[number]:
            sizes[number] = all(sizes[each] for each in consumers[number])
    return sizes


def _adopted_scopes(graph: GraphSnapshot, consumers: list[list[int]]) -> list[Scope]:
    """A node that a converter added has no scope. It joins its consumers, whose groups it would otherwise split."""
    scopes = [node.scope for node in graph.nodes]
    for number in reversed(range(len(scopes))) if any(scopes) else ():
        if not scopes[number] and "/" not in graph.nodes[number].name and not graph.nodes[number].metadata:
            scopes[number] = shared_scope([scopes[each] if each < len(scopes) else () for each in consumers[number]])
    return _with_constants_apart(graph, scopes, consumers) if any(scopes) else scopes


def _with_constants_apart(graph: GraphSnapshot, scopes: list[Scope], consumers: list[list[int]]) -> list[Scope]:
    """Many nodes that depend on no input, such as those that build a fixed mask, would bury the module's real work."""
    varies = [node.kind is Kind.RANDOM for node in graph.nodes] + [True] * (len(consumers) - len(scopes))
    for vertex in (*range(len(scopes), len(consumers)), *range(len(scopes))):
        for consumer in consumers[vertex] if varies[vertex] else ():
            varies[consumer] = True
    fixed = [not each for each in varies[: len(scopes)]]
    counts = Counter(scope for scope, is_fixed in zip(scopes, fixed, strict=True) if is_fixed)
    return [
        (*s, "(constant)") if is_fixed and counts[s] >= _MANY_CONSTANT_NODES else s
        for s, is_fixed in zip(scopes, fixed, strict=True)
    ]
