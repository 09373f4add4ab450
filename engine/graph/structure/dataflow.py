"""A graph reduced to the nodes that compute on activations, numbered in topological order."""

from collections.abc import Callable, Mapping
from itertools import accumulate

import onnx_ir as ir

from onnxscope.engine.graph.values import captures_of, is_op, subgraphs_of
from onnxscope.engine.records.operators import Kind

# Operators are declared in a layer above this one, so the caller tells their kinds.
KindOf = Callable[[ir.Node], Kind]

# A layer starts at one of these, and takes in the cheap nodes after it.
ANCHORS = frozenset({Kind.CONVOLUTION, Kind.MATMUL, Kind.ATTENTION, Kind.RECURRENT, Kind.POOLING, Kind.RESIZE})
_MIN_MASK_READERS = 3


class Dataflow:
    """Leaves out the nodes that only prepare weights, sizes or masks, whose edges would hide the structure."""

    def __init__(self, graph: ir.Graph, kind_of: KindOf) -> None:
        kinds = {node: kind_of(node) for node in graph if not is_op(node, "Constant")}
        sources = _activation_sources(graph, kinds)
        masks = _mask_nodes(sources, kinds)
        self.nodes = [node for node in _with_layers_together(sources, kinds) if node not in masks]
        numbers = {node: number for number, node in enumerate(self.nodes)}
        self.auxiliary = [node for node in kinds if node not in numbers]  # those that are left out, in order
        self.kinds = [kinds[node] for node in self.nodes]
        self.sources = [[numbers[each] for each in sources[node] if each in numbers] for node in self.nodes]
        self.input_readers = _input_readers(graph, numbers)
        self.ops = [node.op_type for node in self.nodes]
        self.resampling = [_resampling(node, kind) for node, kind in zip(self.nodes, self.kinds, strict=True)]
        self._anchors_before = list(accumulate((1 if kind in ANCHORS else 0 for kind in self.kinds), initial=0))

    def anchors_in(self, start: int, stop: int) -> int:
        """How many layers start among these nodes."""
        return self._anchors_before[stop] - self._anchors_before[start]


def _activation_sources(graph: ir.Graph, kinds: Mapping[ir.Node, Kind]) -> dict[ir.Node, list[ir.Node]]:
    """The nodes that depend on an input's values, each with those of them that it reads."""
    sources: dict[ir.Node, list[ir.Node]] = {}
    for node, kind in kinds.items():
        if kind is Kind.SHAPE:
            continue
        reads = [value for value in node.inputs if value is not None]
        if kind is Kind.CONTROL_FLOW:
            reads += captures_of(node)
        producers = (value.producer() for value in reads)
        own = [producer for producer in producers if producer is not None and producer in sources]
        if own or any(_comes_from_outside(value, graph) for value in reads):
            sources[node] = own
    return sources


def _mask_nodes(sources: Mapping[ir.Node, list[ir.Node]], kinds: Mapping[ir.Node, Kind]) -> set[ir.Node]:
    """The nodes that prepare, from the inputs alone, a value that several later layers each read, as a mask is."""
    after_a_layer: set[ir.Node] = set()
    readers: dict[ir.Node, list[ir.Node]] = {node: [] for node in sources}
    for node, own in sources.items():
        if kinds[node] in ANCHORS or not after_a_layer.isdisjoint(own):
            after_a_layer.add(node)
        for source in own:
            readers[source].append(node)

    masks: set[ir.Node] = set()
    for node in reversed(readers):
        if node in after_a_layer or not readers[node]:
            continue
        late = {reader for reader in readers[node] if reader in after_a_layer and kinds[reader] not in ANCHORS}
        if len(late) >= _MIN_MASK_READERS or masks.issuperset(readers[node]):
            masks.add(node)
    return masks


def _with_layers_together(sources: Mapping[ir.Node, list[ir.Node]], kinds: Mapping[ir.Node, Kind]) -> list[ir.Node]:
    """The nodes in their order, but with each layer in one piece, since some exporters interleave branches."""
    ordered: dict[ir.Node, None] = {}
    for start in sources:
        node: ir.Node | None = start
        while node is not None and node in sources and node not in ordered:
            ordered[node] = None
            node = _next_in_chain(node)
            if node is not None and kinds.get(node) in ANCHORS:
                break
    return list(ordered)


def _next_in_chain(node: ir.Node) -> ir.Node | None:
    """A node's only reader, if that reads nothing else but weights."""
    readers = {use.node for value in node.outputs for use in value.uses()}
    if len(readers) != 1:
        return None
    (reader,) = readers
    for value in reader.inputs:
        producer = None if value is None else value.producer()
        if producer is not None and producer is not node and not is_op(producer, "Constant"):
            return None
    return reader if next(subgraphs_of(reader), None) is None else None


def _input_readers(graph: ir.Graph, numbers: Mapping[ir.Node, int]) -> list[range]:
    """For each input, the nodes from its first reader to its last."""
    spans = []
    for value in graph.inputs:
        readers = [numbers[use.node] for use in value.uses() if use.node in numbers]
        if readers and not value.is_initializer():
            spans.append(range(min(readers), max(readers) + 1))
    return spans


def _comes_from_outside(value: ir.Value, graph: ir.Graph) -> bool:
    """Whether a value is an input of the graph, or an activation of a graph around it."""
    producer = value.producer()
    if producer is None:
        return not value.is_initializer()
    return producer.graph is not graph and not is_op(producer, "Constant")


def _resampling(node: ir.Node, kind: Kind) -> int:
    """1 for a node that lowers the resolution, −1 for one that raises it, and else 0."""
    if kind is Kind.RESIZE or node.op_type == "DepthToSpace":
        return -1
    if node.op_type == "SpaceToDepth":
        return 1
    if kind not in (Kind.CONVOLUTION, Kind.POOLING):
        return 0
    strides = node.attributes.get("strides")
    if strides is None or strides.type != ir.AttributeType.INTS or max(strides.value or (), default=1) <= 1:
        return 0
    return -1 if node.op_type.startswith("ConvTranspose") else 1
