"""Unique, stable names for nodes and values, and each node's link to the original model."""

from collections import Counter
from collections.abc import Iterable

import onnx_ir as ir

from onnxscope.engine.graph.values import is_op, is_used, name_of, values_of

_ORIGINS = "onnxscope.origins"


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


def node_names(model: ir.Model) -> NameScope:
    return NameScope(name_of(node) for node in model.graph.all_nodes())


def value_names(model: ir.Model) -> NameScope:
    return NameScope(name_of(value) for graph in model.graphs() for value in values_of(graph))


def assign_identities(model: ir.Model) -> list[str]:
    """Makes node names, and value names, unique over all subgraphs. Returns the node names that were shared."""
    scope = node_names(model)
    seen = {""}
    shared: dict[str, None] = {}
    for index, node in enumerate(model.graph.all_nodes()):
        if name_of(node) in seen:
            shared[name_of(node)] = None
            node.name = scope.fresh(node.name or f"{node.op_type}_{index}")
        seen.add(name_of(node))
        set_origins(node, [name_of(node)])

    _make_value_names_unique(model)
    return [name for name in shared if name]


def _make_value_names_unique(model: ir.Model) -> None:
    scope = value_names(model)
    seen: set[str] = set()
    for graph in model.graphs():
        for value in dict.fromkeys(values_of(graph)):
            if value.name in seen and (value.name or is_used(value)):
                value.name = scope.fresh(value.name or "value")
            seen.add(name_of(value))


def origins_of(node: ir.Node) -> tuple[str, ...]:
    """The names of the original model's nodes whose work this node does."""
    return tuple(node.meta.get(_ORIGINS, (name_of(node),)))


def set_origins(node: ir.Node, origins: Iterable[str]) -> None:
    node.meta[_ORIGINS] = tuple(dict.fromkeys(origins))


def count_nodes(model: ir.Model) -> int:
    """Counts the nodes of all subgraphs, leaving out Constant nodes, which are weights by another name."""
    return sum(1 for node in model.graph.all_nodes() if not is_op(node, "Constant"))
