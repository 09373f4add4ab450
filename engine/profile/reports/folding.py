"""Folds a step's graph into a few dozen boxes, each with its measured time, for a page that cannot unfold them."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from onnxscope.engine.records.graph import GraphIndex, GraphSnapshot, NodeInfo, shared_scope
from onnxscope.engine.records.profile import KernelRecord

MAX_BOXES = 60
_SHARE_TO_OPEN = 0.1  # of the time; in a large graph, a quicker module stays folded
_MAX_TERMINALS = 6  # inputs, and outputs; more share one box


@dataclass(frozen=True)
class Box:
    """A node, a folded module, a run of those, or inputs or outputs."""

    role: Literal["node", "module", "run", "input", "output"]
    name: str
    nodes: Sequence[NodeInfo] = ()
    time_ms: float = 0.0


@dataclass(frozen=True)
class FoldedGraph:
    """Boxes in running order, and the edges between them by number. An edge may lead back to an earlier box."""

    boxes: Sequence[Box]
    edges: Sequence[tuple[int, int]]
    unplaced_ms: float  # of the kernels that belong to no node


def fold_graph(graph: GraphSnapshot, kernels: Sequence[KernelRecord]) -> FoldedGraph:
    """Opens the slowest modules first, for as long as the boxes stay few. A subgraph counts for its node."""
    index = GraphIndex(graph)
    times: dict[str, float] = defaultdict(float)
    unplaced_ms = 0.0
    for kernel in kernels:
        if node := index.find(kernel.name, kernel.nodes):
            times[index.outermost(node.name)] += kernel.time_ms
        else:
            unplaced_ms += kernel.time_ms

    nodes = [node for node in graph.nodes if node.parent is None]
    time_to_open = _SHARE_TO_OPEN * sum(times.values()) if len(nodes) > MAX_BOXES else 0
    boxes = _in_runs(_split(nodes, times))
    pending = [box for box in boxes if box.role == "module"]
    while pending:
        pending.sort(key=lambda box: box.time_ms)
        slowest = pending.pop()
        inner = _split(slowest.nodes, times)
        if slowest.time_ms >= time_to_open and len(boxes) + len(inner) - 1 <= MAX_BOXES:
            boxes = [box for box in boxes if box is not slowest] + inner
            pending += [box for box in inner if box.role == "module"]
    # A box has run when its last node has, so this order leaves the fewest edges that lead back.
    boxes.sort(key=lambda box: index.numbers[box.nodes[-1].name])
    return _connected(graph, boxes, unplaced_ms)


def _split(nodes: Sequence[NodeInfo], times: Mapping[str, float]) -> list[Box]:
    """A box for each module and each loose node, at the first level at which the scopes differ."""
    depth = len(shared_scope([node.scope for node in nodes]))
    members: dict[tuple[str, str], list[NodeInfo]] = defaultdict(list)
    for node in nodes:
        key = ("module", node.scope[depth]) if len(node.scope) > depth else ("node", node.name)
        members[key].append(node)
    boxes = []
    for inside in members.values():
        time_ms = sum(times.get(node.name, 0.0) for node in inside)
        if len(inside) == 1:
            boxes.append(Box("node", inside[0].name, inside, time_ms))
        else:
            boxes.append(Box("module", "/".join(shared_scope([node.scope for node in inside])), inside, time_ms))
    return boxes


def _in_runs(boxes: list[Box]) -> list[Box]:
    """Joins consecutive boxes where even the outermost level has too many."""
    size = math.ceil(len(boxes) / MAX_BOXES)
    if size <= 1:
        return boxes
    runs = []
    for start in range(0, len(boxes), size):
        run = boxes[start : start + size]
        nodes = [node for box in run for node in box.nodes]
        joined = Box("run", f"{run[0].name} … {run[-1].name}", nodes, sum(box.time_ms for box in run))
        runs.append(joined if len(run) > 1 else run[0])
    return runs


def _connected(graph: GraphSnapshot, inner: Sequence[Box], unplaced_ms: float) -> FoldedGraph:
    """Adds the inputs and outputs, and finds the edges."""
    boxes: list[Box] = []
    producers: dict[str, int] = {}
    reads: list[tuple[str, int]] = []
    for name, tensors in _terminals(graph.inputs, "inputs"):
        producers |= dict.fromkeys(tensors, len(boxes))
        boxes.append(Box("input", name))
    for box in inner:
        for node in box.nodes:
            producers |= dict.fromkeys(filter(None, node.outputs), len(boxes))
            reads += [(tensor, len(boxes)) for tensor in (*node.inputs, *node.captures)]
        boxes.append(box)
    for name, tensors in _terminals(graph.outputs, "outputs"):
        reads += [(tensor, len(boxes)) for tensor in tensors]
        boxes.append(Box("output", name))
    edges = {(producers[tensor], reader) for tensor, reader in reads if producers.get(tensor, reader) != reader}
    return FoldedGraph(boxes, sorted(edges), unplaced_ms)


def _terminals(tensors: Sequence[str], plural: str) -> list[tuple[str, Sequence[str]]]:
    """The names of the boxes for these inputs or outputs, each with its tensors."""
    if len(tensors) > _MAX_TERMINALS:
        return [(f"{len(tensors):,} {plural}", tensors)]
    return [(tensor, [tensor]) for tensor in tensors]
