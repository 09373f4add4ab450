"""Nests nodes in groups by their scopes, so that folding any of the groups leaves the graph without a cycle."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from onnxscope.engine.records.graph import Scope, shared_scope

_Run = tuple[str | None, list[int]]


@dataclass
class Group:
    key: str  # the same at every step
    label: str
    parent: int  # -1 for none
    nodes: int
    parent_node: int | None = None  # for a subgraph or a function's body, the node that holds it
    repeats: int = 1  # how many of its siblings are built alike, itself included
    end: int = 0  # the groups inside it are those numbered after it, up to here


class Grouper:
    def __init__(self, scopes: Sequence[Scope], sources: Sequence[Sequence[int]], traits: Sequence[str]) -> None:
        """By vertex: its scope, the vertices that it reads, and what counts when blocks are compared."""
        self._scopes, self._sources, self._traits = scopes, sources, traits
        self.groups: list[Group] = []
        self.group_of = [-1] * len(sources)

    def add_body(self, key: str, label: str, parent_node: int, nodes: list[int], terminals: list[int]) -> None:
        number = self._add(Group(key, label, -1, len(nodes), parent_node), [*nodes, *terminals])
        self.nest(nodes, number, key)
        self.groups[number].end = len(self.groups)

    def nest(self, nodes: list[int], parent: int = -1, path: str = "") -> None:
        """The nodes are in running order. A scope that all of them share makes no group."""
        depth = len(shared_scope([self._scopes[node] for node in nodes]))
        names = {node: scope[depth] if len(scope := self._scopes[node]) > depth else None for node in nodes}
        runs = [(name, members) for name, members in _runs(names, self._sources) if name and len(members) > 1]
        parts, seen = Counter(name for name, _ in runs), Counter[str]()
        alike = defaultdict(list)
        for name, members in runs:
            seen[name] += 1
            scope = shared_scope([self._scopes[node] for node in members])
            label = "/".join(scope[depth:]) + (f" (part {seen[name]})" if parts[name] > 1 else "")
            group = Group(f"{path}/{'/'.join(scope[: depth + 1])}#{seen[name]}", label, parent, len(members))
            self.nest(members, self._add(group, members), path)
            group.end = len(self.groups)
            build = Counter(filter(None, (self._traits[node] for node in members)))
            alike[re.sub(r"[._]?\d+", "", name), frozenset(build.items())].append(group)
        for siblings in alike.values():
            for group in siblings:
                group.repeats = len(siblings)

    def _add(self, group: Group, members: list[int]) -> int:
        for vertex in members:
            self.group_of[vertex] = len(self.groups)
        self.groups.append(group)
        return len(self.groups) - 1


def _runs(names: Mapping[int, str | None], sources: Sequence[Sequence[int]]) -> list[_Run]:
    """An order to run the nodes in that keeps each name's nodes together, as far as their edges allow."""
    runs = [(name, list(members)) for name, members in groupby(names, names.__getitem__)]
    named = [name for name, _ in runs if name]
    return runs if len(named) == len(set(named)) else list(_scheduled(names, sources))


def _scheduled(names: Mapping[int, str | None], sources: Sequence[Sequence[int]]) -> Iterator[_Run]:
    consumers, waiting, from_outside = defaultdict(list), Counter[int](), Counter[str | None]()
    ready: dict[str | None, list[int]] = {}
    for node, name in names.items():
        for source in (each for each in sources[node] if each in names):
            consumers[source].append(node)
            waiting[node] += 1
            from_outside[name] += names[source] != name
        if not waiting[node]:
            ready.setdefault(name, []).append(node)
    whole = [name for name in ready if name and not from_outside[name]]
    while ready:
        # Only where every scope waits for another is one of them split.
        name = None if None in ready else whole.pop() if whole else min(ready, key=lambda each: min(ready[each]))
        members = ready[name]
        for node in members:
            for consumer in consumers[node]:
                other = names[consumer]
                waiting[consumer] -= 1
                from_outside[other] -= other != name
                if not waiting[consumer]:
                    ready.setdefault(other, []).append(consumer)
                if other and other != name and not from_outside[other]:
                    whole.append(other)
        del ready[name]
        yield name, sorted(members)
