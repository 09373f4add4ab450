"""A model's graph at one step, without its weights."""

from collections.abc import Mapping
from dataclasses import dataclass

# A size, the name of a dynamic size, or None where nothing is known.
Dim = int | str | None
Shape = tuple[Dim, ...]


@dataclass(frozen=True)
class TensorInfo:
    name: str
    dtype: str | None = None
    shape: Shape | None = None
    constant: bool = False
    preview: str = ""


@dataclass(frozen=True)
class NodeInfo:
    name: str
    op: str
    domain: str
    inputs: tuple[str, ...]  # "" stands for an optional input that is left out
    outputs: tuple[str, ...]
    attributes: tuple[tuple[str, str], ...]
    origins: tuple[str, ...]  # the nodes of the original model that this one does the work of
    captures: tuple[str, ...] = ()  # values that its subgraphs read from outside
    parent: str | None = None  # the node whose subgraph holds this one


@dataclass(frozen=True)
class GraphSnapshot:
    """Nodes in running order. Constant nodes appear as constant tensors, not as nodes."""

    nodes: tuple[NodeInfo, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    tensors: Mapping[str, TensorInfo]


@dataclass(frozen=True)
class ModelInfo:
    path: str
    sha256: str
    size_bytes: int  # with external data
    producer: str
    ir_version: int
    opsets: Mapping[str, int]
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    operators: Mapping[str, int]
    nodes: int
    parameters: int
    parameter_bytes: int
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class OutputSummary:
    name: str
    dtype: str
    shape: tuple[int, ...]
    minimum: float | None = None  # these three are of the finite values
    maximum: float | None = None
    mean: float | None = None
    non_finite: int = 0


class GraphIndex:
    """Finds a snapshot's nodes by name, or by the original nodes that they stand for."""

    def __init__(self, graph: GraphSnapshot) -> None:
        self.graph = graph
        self.by_name = {node.name: node for node in graph.nodes}
        self._by_origin = {origin: node for node in graph.nodes for origin in node.origins}

    def find(self, name: str, origins: tuple[str, ...] = ()) -> NodeInfo | None:
        heirs = (self._by_origin[origin] for origin in (name, *origins) if origin in self._by_origin)
        return self.by_name.get(name) or next(heirs, None)

    def outermost(self, name: str) -> str:
        """The node of the main graph that holds this one, or is it."""
        while name in self.by_name and (parent := self.by_name[name].parent) is not None:
            name = parent
        return name
