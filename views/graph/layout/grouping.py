"""Nests nodes in groups by their scopes, so that folding any of the groups leaves the graph without a cycle."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from onnxscope.engine.records.graph import NodeInfo, Scope, shared_scope

_Run = tuple[str | None, list[int]]  # consecutive nodes, with the name of the scope that they share


@dataclass
class Group:
    """A set of nodes that is drawn in a frame: a module, a subgraph or a function's body."""

    key: str  # the same at every step
    label: str
    parent: int  # -1 for none
    nodes: int
    parent_node: int | None = None  # for a subgraph or a function's body, the node that holds it
    repeats: int = 1  # how many of its siblings have the same operators, itself included
    end: int = 0  # the groups inside it are those numbered after it, up to here
    scope: Scope = ()


@dataclass(frozen=True)
class GroupEdits:
    """The groups that the user has made or removed. They hold for every step."""

    made: tuple[tuple[str, frozenset[str]], ...] = ()  # each one's name, and the origins of its nodes
    removed: frozenset[str] = frozenset()  # keys

    def with_group(self, name: str, origins: frozenset[str]) -> "GroupEdits":
        return replace(self, made=(*self.made, (name, origins)))

    def without(self, group: Group) -> "GroupEdits":
        others = tuple(each for each in self.made if (each[0],) != group.scope[-1:])
        if others != self.made:
            return replace(self, made=others)
        return replace(self, removed=self.removed | {group.key})

    def applied_to(self, scopes: Sequence[Scope], nodes: Sequence[NodeInfo]) -> list[Scope]:
        """Returns the nodes' scopes with each made group as a level, under the innermost that its nodes share."""
        edited = list(scopes)
        for name, origins in self.made:
            members = [number for number, node in enumerate(nodes) if not origins.isdisjoint(node.origins)]
            # The nodes of a function's body have the origins of its call, which comes first.
            members = [number for number in members if nodes[number].parent == nodes[members[0]].parent]
            shared = shared_scope([edited[number] for number in members])
            for number in members:
                edited[number] = (*shared, name, *edited[number][len(shared) :])
        return edited


class Grouper:
    """Builds the tree of groups, in preorder, and records each vertex's innermost group."""

    def __init__(
        self,
        scopes: Sequence[Scope],
        sources: Sequence[Sequence[int]],
        operators: Sequence[str],
        removed: frozenset[str],
    ) -> None:
        """Takes, by vertex: its scope, the vertices that it reads, and its operator for comparing blocks.

        The groups whose keys are `removed` leave their contents to the group around them.
        """
        self._removed = removed
        self._scopes = scopes
        self._sources = sources
        self._operators = operators
        self.groups: list[Group] = []
        self.group_of = [-1] * len(sources)

    def add_body(self, key: str, label: str, parent_node: int, nodes: list[int], terminals: list[int]) -> None:
        """Adds the group of a subgraph or a function's body, and the groups within it."""
        number = self._add(Group(key, label, -1, len(nodes), parent_node), [*nodes, *terminals])
        self.nest(nodes, number, key)
        self.groups[number].end = len(self.groups)

    def nest(self, nodes: list[int], parent: int = -1, path: str = "") -> None:
        """Groups nodes, given in topological order, by the first level at which their scopes differ, and recurses."""
        depth = len(shared_scope([self._scopes[node] for node in nodes]))
        names: dict[int, str | None] = {}
        for node in nodes:
            scope = self._scopes[node]
            names[node] = scope[depth] if len(scope) > depth else None
        runs = [(name, members) for name, members in _runs(names, self._sources) if name and len(members) > 1]
        parts = Counter(name for name, _ in runs)
        seen: Counter[str] = Counter()
        repeated = defaultdict(list)
        for name, members in runs:
            seen[name] += 1
            scope = shared_scope([self._scopes[node] for node in members])
            label = "/".join(scope[depth:])
            if parts[name] > 1:
                label += f" (part {seen[name]})"
            module = "/".join(scope[: depth + 1])
            group = Group(f"{path}/{module}#{seen[name]}", label, parent, len(members), scope=scope)
            if group.key in self._removed:
                self.nest(members, parent, path)
                continue
            number = self._add(group, members)
            self.nest(members, number, path)
            group.end = len(self.groups)

            unnumbered_name = re.sub(r"[._]?\d+", "", name)
            operator_counts = Counter(filter(None, (self._operators[node] for node in members)))
            repeated[unnumbered_name, frozenset(operator_counts.items())].append(group)
        for siblings in repeated.values():
            for group in siblings:
                group.repeats = len(siblings)

    def _add(self, group: Group, members: list[int]) -> int:
        for vertex in members:
            self.group_of[vertex] = len(self.groups)
        self.groups.append(group)
        return len(self.groups) - 1


def _runs(names: Mapping[int, str | None], sources: Sequence[Sequence[int]]) -> list[_Run]:
    """Returns a topological order that keeps each name's nodes together, as far as their edges allow."""
    runs = [(name, list(members)) for name, members in groupby(names, names.__getitem__)]
    named = [name for name, _ in runs if name]
    if len(named) == len(set(named)):
        return runs
    return list(_scheduled(names, sources))


def _scheduled(names: Mapping[int, str | None], sources: Sequence[Sequence[int]]) -> Iterator[_Run]:
    """Reorders nodes whose scopes interleave, by list scheduling that prefers a scope which can run to its end."""
    consumers = defaultdict(list)
    in_degree: Counter[int] = Counter()
    outside_edges: Counter[str | None] = Counter()  # by name, the edges from other scopes that have yet to run
    ready: dict[str | None, list[int]] = {}
    for node, name in names.items():
        for source in sources[node]:
            if source not in names:
                continue
            consumers[source].append(node)
            in_degree[node] += 1
            if names[source] != name:
                outside_edges[name] += 1
        if not in_degree[node]:
            ready.setdefault(name, []).append(node)

    unblocked = [name for name in ready if name and not outside_edges[name]]
    while ready:
        if None in ready:
            name = None
        elif unblocked:
            name = unblocked.pop()
        else:
            # Every scope waits for another, so the earliest is split.
            name = min(ready, key=lambda each: min(ready[each]))
        members = ready[name]
        for node in members:  # The list grows as more of this scope's nodes become ready.
            for consumer in consumers[node]:
                other = names[consumer]
                in_degree[consumer] -= 1
                if not in_degree[consumer]:
                    ready.setdefault(other, []).append(consumer)
                if other != name:
                    outside_edges[other] -= 1
                    if other and not outside_edges[other]:
                        unblocked.append(other)
        del ready[name]
        yield name, sorted(members)
