"""Reads ONNX Runtime's record of which provider got each node, and finds the model's own nodes in it.

The record is made after its basic rewrites, which fuse nodes, fold them, and rename those whose layout they change.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from onnxscope.engine.backends.onnxruntime.kernel_names import NAME_TOKEN
from onnxscope.engine.backends.onnxruntime.matching import OrtNode
from onnxscope.engine.backends.onnxruntime.providers import short_name
from onnxscope.engine.ops.program import Call, Program


@dataclass(frozen=True)
class AssignedNode:
    """A node in the record."""

    name: str
    op: str
    provider: str
    row: int  # A provider that compiles has one row for each partition, and any other one for each node.


def read_assignment(session: Any) -> list[AssignedNode]:
    return [
        AssignedNode(node.name, node.op_type, short_name(subgraph.ep_name), row)
        for row, subgraph in enumerate(session.get_provider_graph_assignment_info())
        for node in subgraph.get_nodes()
    ]


class NodeFinder:
    """Finds the calls whose work each assigned node does. `rewritten` is the graph after the basic rewrites."""

    def __init__(self, program: Program, assigned: Sequence[AssignedNode], rewritten: Sequence[OrtNode] = ()) -> None:
        calls = list(program.all_calls())
        self._by_name = {call.name: call for call in calls}
        self._producer = {name: call for call in calls for name in call.outputs if name}
        self._rewritten = {node.name: node for node in all_nodes(rewritten) if node.name}
        self._kept = {call for node in assigned if (call := self.named_by(node.name, node.op))}

    def named_by(self, name: str, op: str) -> Call | None:
        """The call that ONNX Runtime kept under this name, or with its layout changed under a longer one."""
        calls = (self._by_name.get(each) for each in _spellings(name))
        return next((call for call in calls if call is not None and call.op == op), None)

    def calls_of(self, node: AssignedNode) -> list[Call]:
        """Its own call first, and then those that were fused into it. Empty for one that ONNX Runtime inserted."""
        own = self.named_by(node.name, node.op)
        rewritten = next((self._rewritten[name] for name in _spellings(node.name) if name in self._rewritten), None)
        fused = self._between(rewritten) if rewritten is not None and rewritten.op == node.op else []
        # Fusions and copies are named like NODE/MatMulAddFusion and NODE/duplicated.
        stem = self._by_name.get(node.name.rstrip("/").rpartition("/")[0])
        first = own or (stem if stem is not None and (stem not in self._kept or stem.op == node.op) else None)
        return list(dict.fromkeys(filter(None, (first, *fused))))

    def _between(self, node: OrtNode) -> list[Call]:
        """The calls without a node of their own, on the way from this node's inputs to its outputs."""
        pending = [self._producer[name] for name in node.outputs if name in self._producer]
        upstream = dict.fromkeys(pending)
        for call in pending:
            if call in self._kept:
                continue
            for name in call.reads:
                source = self._producer.get(name)
                if source is not None and name not in node.inputs and source not in upstream:
                    upstream[source] = None
                    pending.append(source)
        # The rest were folded, or merged with a duplicate elsewhere.
        reached = set(node.inputs)
        own = self.named_by(node.name, node.op)
        reached.update(own.outputs if own else ())
        waiting = [call for call in upstream if call not in self._kept]
        found: list[Call] = []
        while ready := [call for call in waiting if not reached.isdisjoint(call.reads)]:
            found += ready
            reached.update(name for call in ready for name in call.outputs if name)
            waiting = [call for call in waiting if call not in ready]
        return found


def _spellings(name: str) -> Iterator[str]:
    """The name, and then without each of the tokens that made it unique."""
    yield name
    while NAME_TOKEN.search(name):
        name = NAME_TOKEN.sub("", name)
        yield name


def all_nodes(nodes: Sequence[OrtNode]) -> Iterator[OrtNode]:
    """The nodes, each followed by those of its subgraphs."""
    for node in nodes:
        yield node
        for body in node.bodies.values():
            yield from all_nodes(body)


def compiled_partitions(program: Program, assigned: Sequence[AssignedNode], provider: str) -> list[list[Call]]:
    """The calls in each row of a provider that compiles, as far as their names tell."""
    finder = NodeFinder(program, assigned)
    rows: Mapping[int, list[Call]] = {node.row: [] for node in assigned if node.provider == provider}
    for node in assigned:
        if node.provider == provider:
            rows[node.row].extend(finder.calls_of(node))
    return [list(dict.fromkeys(calls)) for calls in rows.values()]
