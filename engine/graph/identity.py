"""Unique, stable names for nodes and values, and each node's link to the original model."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import onnx_ir as ir

from onnxscope.engine.graph.values import all_graphs, all_nodes, is_op, is_used, name_of, values_of

_ORIGINS = "onnxscope.origins"
_STORED = "onnxscope.stored"
_NAME_IN_FILE = "onnxscope.name_in_file"


@dataclass(frozen=True)
class StoredNode:
    """A node's name and place in a file. Constant nodes are not counted, as in ONNX Runtime."""

    name: str
    index: int  # within its own graph
    graph_size: int


class NameScope:
    """Hands out names that are not yet taken."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)
        self._suffixes: Counter[str] = Counter()

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._suffixes[wanted] += 1
            name = f"{wanted}_{self._suffixes[wanted]}"
        self._taken.add(name)
        return name


def assign_identities(model: ir.Model) -> list[str]:
    """Makes node names, and value names, unique over all subgraphs. Returns the node names that were shared."""
    for node, stored in _numbered(model):
        node.meta[_STORED] = stored
    nodes = all_nodes(model.graph)
    scope = NameScope(map(name_of, nodes))
    seen = {""}
    shared: dict[str, None] = {}
    for index, node in enumerate(nodes):
        if name_of(node) in seen:
            shared[name_of(node)] = None
            node.meta[_NAME_IN_FILE] = name_of(node)
            node.name = scope.fresh(node.name or f"{node.op_type}_{index}")
        seen.add(name_of(node))
        node.meta[_ORIGINS] = (name_of(node),)

    _make_value_names_unique(model)
    return [name for name in shared if name]


def stored_nodes(model: ir.Model, *, as_loaded: bool) -> dict[str, StoredNode]:
    """By each node's name: how the model's file has it, or without `as_loaded`, how saving it now would."""
    return {name_of(node): node.meta.get(_STORED, now) if as_loaded else now for node, now in _numbered(model)}


def _numbered(model: ir.Model) -> Iterator[tuple[ir.Node, StoredNode]]:
    for graph in all_graphs(model.graph):
        nodes = [node for node in graph if not is_op(node, "Constant")]
        for index, node in enumerate(nodes):
            yield node, StoredNode(name_of(node), index, len(nodes))


def _make_value_names_unique(model: ir.Model) -> None:
    values = [value for graph in all_graphs(model.graph) for value in dict.fromkeys(values_of(graph))]
    names = list(map(name_of, values))
    if len(set(names)) == len(names):
        return
    scope = NameScope(names)
    seen: set[str] = set()
    for value in values:
        if value.name in seen and (value.name or is_used(value)):
            value.meta[_NAME_IN_FILE] = name_of(value)
            value.name = scope.fresh(value.name or "value")
        seen.add(name_of(value))


def name_in_file(item: ir.Node | ir.Value) -> str:
    """What the file calls a node or a value that was renamed to be unique. Empty for any other."""
    return str(item.meta.data.get(_NAME_IN_FILE, ""))


def forget_name_in_file(item: ir.Node | ir.Value) -> None:
    """For a node or a value that the user has given a name."""
    item.meta[_NAME_IN_FILE] = ""


def origins_of(node: ir.Node) -> tuple[str, ...]:
    """The names of the original model's nodes whose work this node does."""
    return tuple(node.meta.data.get(_ORIGINS, (name_of(node),)))


def set_origins(node: ir.Node, origins: Iterable[str]) -> None:
    node.meta[_ORIGINS] = tuple(dict.fromkeys(origins))


def copy_origins(source: ir.Model, target: ir.Model) -> None:
    """Gives the nodes of a model that was saved and loaded again their origins, which no file holds."""
    origins = {name_of(node): origins_of(node) for node in source.graph.all_nodes()}
    for node in target.graph.all_nodes():
        set_origins(node, origins.get(name_of(node), origins_of(node)))


def count_nodes(model: ir.Model) -> int:
    """Counts the nodes of all subgraphs, leaving out Constant nodes, which are weights by another name."""
    return sum(1 for node in all_nodes(model.graph) if not is_op(node, "Constant"))
