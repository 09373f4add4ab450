"""A model's graph at one step, without its weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import final

from onnxscope.engine.records.language import ModelFolder
from onnxscope.engine.records.operators import Kind

# A size, the name of a dynamic size, or None where nothing is known.
Dim = int | str | None
Shape = tuple[Dim, ...]
# The modules that a node lies in, outermost first.
Scope = tuple[str, ...]


@dataclass(frozen=True)
class TensorInfo:
    """A tensor's type and shape, as far as they are known."""

    name: str
    dtype: str | None = None
    shape: Shape | None = None
    constant: bool = False
    preview: str = ""
    bytes: int = 0  # of a constant
    name_in_file: str = ""  # where that name is another value's too, and so could not be kept


@final
@dataclass(frozen=True)
class NodeInfo:
    """One node of a graph, with its attributes as text."""

    name: str
    op: str
    domain: str
    inputs: tuple[str, ...]  # "" stands for an optional input that is left out
    outputs: tuple[str, ...]
    attributes: tuple[tuple[str, str], ...]
    origins: tuple[str, ...]  # the nodes of the original model that this one does the work of
    captures: tuple[str, ...] = ()  # values that its subgraphs read from outside
    parent: str | None = None  # the node whose subgraph or function holds this one
    body: str = ""  # which of the parent's bodies that is
    scope: Scope = ()
    metadata: tuple[tuple[str, str], ...] = ()
    kind: Kind = Kind.OTHER
    has_subgraphs: bool = False  # its bodies are subgraphs, as an If's or a Loop's are, and not a function's
    essentials: str = ""  # its formula or constant operands, and its key attributes
    name_in_file: str = ""  # where that name is another node's too, and so could not be kept


@dataclass(frozen=True)
class Body:
    """A subgraph, or a function as one node calls it."""

    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    is_function: bool = False


@dataclass(frozen=True)
class Signature:
    """What an operator calls its inputs and outputs, at the graph's opset."""

    op: str
    domain: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    has_variadic_input: bool = False  # the last name stands for any number of them
    has_variadic_output: bool = False


@dataclass(frozen=True)
class GraphSnapshot:
    """A graph's structure, without its weights.

    Nodes are in running order, each followed by those of its bodies. Constant nodes appear as constant tensors.
    """

    nodes: tuple[NodeInfo, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    tensors: Mapping[str, TensorInfo]
    bodies: Mapping[str, tuple[Body, ...]] = field(default_factory=dict)  # by the node that holds them
    opsets: Mapping[str, int] = field(default_factory=dict)
    signatures: tuple[Signature, ...] = ()  # of those of its operators that have a known one


@dataclass(frozen=True)
class DataFile:
    """A file of external data, as it was when the model was opened."""

    path: str
    size_bytes: int
    modified_ns: int


@dataclass(frozen=True)
class ModelInfo:
    """The facts about a model's file and its interface."""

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
    metadata: Mapping[str, str] = field(default_factory=dict)
    data_files: tuple[DataFile, ...] = ()
    folder: ModelFolder | None = None  # of a language model


@dataclass(frozen=True)
class OutputSummary:
    """The shape and the range of one output of a run."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    minimum: float | None = None  # these three are of the finite values
    maximum: float | None = None
    mean: float | None = None
    non_finite: int = 0


def shared_scope(scopes: Sequence[Scope]) -> Scope:
    """The longest scope that all of these lie in."""
    # What the first and the last in sorted order share, all between them share too.
    first = min(scopes, default=())
    last = max(scopes, default=())
    for depth, (one, other) in enumerate(zip(first, last, strict=False)):
        if one != other:
            return first[:depth]
    return first


class GraphIndex:
    """Finds a snapshot's nodes by name, or by the original nodes that they stand for."""

    def __init__(self, graph: GraphSnapshot) -> None:
        self.graph = graph
        self.by_name = {node.name: node for node in graph.nodes}
        self.numbers = {node.name: number for number, node in enumerate(graph.nodes)}
        # The nodes of a function's body have the origins of its call, which stands for them.
        own = (n for n in graph.nodes if n.parent is None or n.origins != self.by_name[n.parent].origins)
        self._by_origin = {origin: node for node in own for origin in node.origins}

    def find(self, name: str, origins: tuple[str, ...] = ()) -> NodeInfo | None:
        if name in self.by_name:
            return self.by_name[name]
        return next((self._by_origin[origin] for origin in (name, *origins) if origin in self._by_origin), None)

    def outermost(self, name: str) -> str:
        """The node of the main graph that holds this one, or is it."""
        while name in self.by_name and (parent := self.by_name[name].parent) is not None:
            name = parent
        return name
