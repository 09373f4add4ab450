"""Places the main graph's nodes in rows from top to bottom, and routes its edges between them."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal

from onnxscope.engine.records.graph import GraphSnapshot

BOX_WIDTH, ROW_HEIGHT, ROW_PITCH = 184.0, 58.0, 108.0
_PLAIN_HEIGHT, _TERMINAL_HEIGHT = 42.0, 28.0
_BOX_PITCH, _EDGE_PITCH = BOX_WIDTH + 24, 16.0

# An edge costs a placeholder in each row that it crosses, so the longest are drawn as stubs instead.
_LONGEST_ROUTED_EDGE, _PLACEHOLDERS_PER_BOX, _FREE_PLACEHOLDERS = 48, 3, 5000
_STACK_BYTES = 512 * 2**20

Role = Literal["node", "input", "output"]
_Link = tuple[int, int]
# The positions and edges of a connected part, with placeholders numbered below zero.
_Part = tuple[dict[int, tuple[float, float]], list[_Link]]


@dataclass(frozen=True)
class Box:
    role: Role
    name: str  # of the node, or of the graph's input or output
    x: float  # the centre
    top: float
    height: float


@dataclass(frozen=True)
class Edge:
    source: int
    target: int
    lanes: tuple[float, ...] | None  # its x in each row that it crosses; None for a stub


@dataclass(frozen=True)
class Layout:
    boxes: tuple[Box, ...]
    edges: tuple[Edge, ...]


def lay_out(graph: GraphSnapshot) -> Layout:
    items, links = _items_and_links(graph)
    routed = _routable(len(items), links)
    places, lanes = _place(len(items), routed)
    boxes = tuple(
        Box(role, name, x, row * ROW_PITCH, height)
        for (role, name, height), (x, row) in zip(items, places, strict=True)
    )
    return Layout(boxes, tuple(Edge(*link, lanes.get(link)) for link in links))


def _items_and_links(graph: GraphSnapshot) -> tuple[list[tuple[Role, str, float]], list[_Link]]:
    items: list[tuple[Role, str, float]] = [("input", name, _TERMINAL_HEIGHT) for name in graph.inputs]
    producers = {name: index for index, name in enumerate(graph.inputs)}
    links: dict[_Link, None] = {}

    def add(role: Role, name: str, height: float, reads: Sequence[str]) -> None:
        links.update(((producers[each], len(items)), None) for each in reads if each in producers)
        items.append((role, name, height))

    for node in graph.nodes:
        if node.parent is None:
            has_constants = any(graph.tensors[name].constant for name in node.inputs if name)
            add("node", node.name, ROW_HEIGHT if has_constants else _PLAIN_HEIGHT, (*node.inputs, *node.captures))
            producers.update((name, len(items) - 1) for name in node.outputs if name)
    for name in dict.fromkeys(graph.outputs):
        add("output", name, _TERMINAL_HEIGHT, (name,))
    return items, list(links)


def _routable(count: int, links: Sequence[_Link]) -> list[_Link]:
    """The links are in their targets' running order."""
    rows, consumers = [0] * count, defaultdict(list)
    for source, target in links:
        rows[target] = max(rows[target], rows[source] + 1)
        consumers[source].append(target)
    # A side branch that nothing above holds up will hang just over its first consumer.
    fed = {target for _, target in links}
    for item in reversed(range(count)):
        if consumers[item] and (item not in fed or len(consumers[item]) == 1):
            rows[item] = min(rows[target] for target in consumers[item]) - 1
    budget, routed = _FREE_PLACEHOLDERS + _PLACEHOLDERS_PER_BOX * count, []
    for source, target in sorted(links, key=lambda link: rows[link[1]] - rows[link[0]]):
        crossed = rows[target] - rows[source] - 1
        budget -= crossed
        if crossed > _LONGEST_ROUTED_EDGE or budget < 0:
            break
        routed.append((source, target))
    return sorted(routed)


def _place(count: int, links: list[_Link]) -> tuple[list[tuple[float, int]], dict[_Link, tuple[float, ...]]]:
    """Each item's x and row, and each link's lanes. Unconnected parts stand side by side."""
    places: dict[int, tuple[float, int]] = {}
    lanes: dict[_Link, tuple[float, ...]] = {}
    left = 0.0
    for vertices, pieces in sorted(_sugiyama(links), key=lambda part: -len(part[0])):
        levels = {y: row for row, y in enumerate(sorted({y for _, y in vertices.values()}, reverse=True))}
        xs = _spaced({vertex: (x, levels[y]) for vertex, (x, y) in vertices.items()})
        shift = left - min(xs.values())
        places |= {v: (xs[v] + shift, levels[y]) for v, (_, y) in vertices.items() if v >= 0}
        onward = {source: target for source, target in pieces if source < 0}
        for source, target in (piece for piece in pieces if piece[0] >= 0):
            crossed = []
            while target < 0:
                crossed.append(xs[target] + shift)
                target = onward[target]
            lanes[source, target] = tuple(crossed)
        left = max(xs.values()) + shift + _BOX_PITCH
    for index, item in enumerate(item for item in range(count) if item not in places):
        places[item] = left + index % 8 * _BOX_PITCH, index // 8
    return [places[item] for item in range(count)], lanes


def _spaced(vertices: dict[int, tuple[float, int]]) -> dict[int, float]:
    """The library knows no sizes, so this makes sure that nothing in a row overlaps."""
    xs, free_from = {}, dict[int, float]()
    for vertex, (x, row) in sorted(vertices.items(), key=lambda item: item[1]):
        half = (_BOX_PITCH if vertex >= 0 else _EDGE_PITCH) / 2
        xs[vertex] = max(x, free_from.get(row, -float("inf")) + half)
        free_from[row] = xs[vertex] + half
    return xs


def _sugiyama(links: list[_Link]) -> list[_Part]:
    # The library recurses as deep as the graph is.
    usual = threading.stack_size(_STACK_BYTES)
    try:
        with ThreadPoolExecutor(1) as pool:
            return list(pool.map(_lay_out_part, _connected(links)))
    finally:
        threading.stack_size(usual)


def _connected(links: list[_Link]) -> list[list[_Link]]:
    leaders: dict[int, int] = {}

    def leader(item: int) -> int:
        while (above := leaders.get(item, item)) != item:
            leaders[item] = leaders.get(above, above)
            item = above
        return item

    for source, target in links:
        leaders[leader(target)] = leader(source)
    parts = defaultdict(list)
    for link in links:
        parts[leader(link[0])].append(link)
    return list(parts.values())


def _lay_out_part(links: list[_Link]) -> _Part:
    import fast_sugiyama

    # Its placeholders take the numbers that a part leaves free, so it gets one part at a time, without gaps.
    items = sorted({item for link in links for item in link})
    dense = {item: index for index, item in enumerate(items)}

    def number(vertex: int | str) -> int:
        return items[int(vertex)] if int(vertex) < len(items) else -int(vertex)

    ((places, _, _, pieces),) = fast_sugiyama.from_edges(
        [(dense[source], dense[target]) for source, target in links],
        vertex_spacing=_BOX_PITCH,
        dummy_vertices=True,
        dummy_size=2 * _EDGE_PITCH - _BOX_PITCH,
        transpose=False,
        check_layout=False,  # It aborts on overlaps, which `_spaced` removes.
    )
    return {number(vertex): place for vertex, place in places}, [(number(a), number(b)) for a, b in pieces or ()]
