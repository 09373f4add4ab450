"""Nests a graph's units in stages and repeated patterns, and gives each node the scope that results."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from onnxscope.engine.graph.structure.dataflow import Dataflow, KindOf
from onnxscope.engine.graph.structure.naming import name_of_unit
from onnxscope.engine.graph.structure.regions import Unit, units_in
from onnxscope.engine.graph.structure.stages import stages_of
from onnxscope.engine.records.graph import Scope

_MAX_PERIOD = 12  # in units
_MAX_NESTED_BLOCKS = 4
_MAX_NAMES_IN_PATTERN = 2


@dataclass(frozen=True)
class _Part:
    """A named run of nodes, with the parts inside it."""

    name: str
    nodes: range
    children: "Sequence[_Part]" = ()


def structural_scopes(graph: ir.Graph, kind_of: KindOf) -> dict[ir.Node, Scope]:
    """The groups that each node lies in, outermost first. Constant nodes get none."""
    flow = Dataflow(graph, kind_of)
    by_number: list[Scope] = [()] * len(flow.nodes)
    _assign(_Nesting(flow).whole(), (), by_number)
    scopes = dict(zip(flow.nodes, by_number, strict=True))

    # A node that prepares a weight or a size goes where it is first needed.
    first_use = {node: number for number, node in enumerate(flow.nodes)}
    for node in reversed(flow.auxiliary):
        uses = [first_use[use.node] for value in node.outputs for use in value.uses() if use.node in first_use]
        if uses:
            first_use[node] = min(uses)
            scopes[node] = by_number[min(uses)]
    return scopes


def _assign(parts: Sequence[_Part], outer: Scope, scopes: list[Scope]) -> None:
    """Writes the parts' scopes. Siblings with one name are numbered."""
    totals = Counter(part.name for part in parts)
    seen: Counter[str] = Counter()
    for part in parts:
        seen[part.name] += 1
        name = f"{part.name} #{seen[part.name]}" if totals[part.name] > 1 else part.name
        scope = (*outer, name)
        scopes[part.nodes.start : part.nodes.stop] = [scope] * len(part.nodes)
        children = part.children
        # A part that fills its parent adds no level.
        while len(children) == 1 and children[0].nodes == part.nodes:
            children = children[0].children
        _assign(children, scope, scopes)


class _Nesting:
    def __init__(self, flow: Dataflow) -> None:
        self._flow = flow
        self._pattern_numbers: dict[tuple[str, ...], int] = {}

    def whole(self) -> list[_Part]:
        units = units_in(self._flow, range(len(self._flow.nodes)))
        stages = stages_of(self._flow, units, self._patterns(units))
        if not stages:
            return self._with_repeats(units, depth=0)
        return [_Part(name, _span(units[own]), self._with_repeats(units[own], depth=0)) for name, own in stages]

    def _patterns(self, units: Sequence[Unit]) -> list[int]:
        """Numbers the units, so that those with the same operators have the same number."""
        numbers = self._pattern_numbers
        operators = (tuple(self._flow.ops[unit.nodes.start : unit.nodes.stop]) for unit in units)
        return [numbers.setdefault(each, len(numbers)) for each in operators]

    def _with_repeats(self, units: Sequence[Unit], depth: int) -> list[_Part]:
        """The parts of these units, with each run that repeats a pattern as one part."""
        patterns = self._patterns(units)
        parts = []
        at = 0
        while at < len(units):
            period, count = _longest_repeat(patterns, at)
            run = units[at : at + period * count]
            is_single_operator = len(_span(run)) == count
            is_pair_of_layers = len(run) == 2 and len(run[0].core) == 1
            if count > 1 and not is_single_operator and not is_pair_of_layers:
                parts.append(self._repeat(run, period, depth))
            else:
                parts += self._parts(run, depth)
            at += len(run)
        return parts

    def _repeat(self, run: Sequence[Unit], period: int, depth: int) -> _Part:
        significant = sorted(run[:period], key=lambda unit: -len(unit.nodes))[:_MAX_NAMES_IN_PATTERN]
        significant.sort(key=lambda unit: unit.core.start)
        names = dict.fromkeys(name_of_unit(self._flow, unit) for unit in significant)
        pattern = " + ".join(names)
        count = len(run) // period
        name = f"({pattern}) ×{count}" if len(names) > 1 else f"{pattern} ×{count}"
        if period == 1:
            return _Part(name, _span(run), self._parts(run, depth))
        periods = [run[start : start + period] for start in range(0, len(run), period)]
        return _Part(name, _span(run), [_Part("Block", _span(each), self._parts(each, depth)) for each in periods])

    def _parts(self, units: Sequence[Unit], depth: int) -> list[_Part]:
        parts = []
        for unit in units:
            if len(unit.nodes) == 1:
                continue
            children: list[_Part] = []
            if depth < _MAX_NESTED_BLOCKS and self._flow.anchors_in(unit.core.start, unit.core.stop) > 1:
                # Without the node that joins them, the branches come apart.
                children = self._with_repeats(units_in(self._flow, unit.core[:-1]), depth + 1)
            parts.append(_Part(name_of_unit(self._flow, unit), unit.nodes, children))
        return parts


def _span(units: Sequence[Unit]) -> range:
    return range(units[0].nodes.start, units[-1].nodes.stop)


def _longest_repeat(patterns: Sequence[int], start: int) -> tuple[int, int]:
    """The period and the count of the repeat that covers the most units from `start`, or (1, 1) if there is none."""
    best_period = 1
    best_count = 1
    for period in range(1, _MAX_PERIOD + 1):
        end = start + period
        while end < len(patterns) and patterns[end] == patterns[end - period]:
            end += 1
        count = (end - start) // period
        if count > 1 and period * count > best_period * best_count:
            best_period = period
            best_count = count
    return best_period, best_count
