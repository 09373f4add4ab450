"""Finds the skipped rewrites that concern one node, in all steps."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from onnxscope.engine.records.graph import GraphIndex, NodeInfo
from onnxscope.engine.records.skipped import Relation, SkippedRewrite
from onnxscope.engine.records.steps import StepInfo


def skipped_rewrites(node: NodeInfo, steps: Sequence[tuple[StepInfo, GraphIndex]]) -> list[SkippedRewrite]:
    """The reasons that passes gave for a node of any step, which its origins lead to.

    A pass gives its reason for one node of a pattern. So where it has none for this node, and did not rewrite it, its
    reasons for the neighbours are listed.
    """
    found = []
    for number, ((_, before), (info, after)) in enumerate(pairwise(steps), 1):
        if not info.declined:
            continue
        concerning = list(_concerning(node, number, info, (before, after)))
        own = [each for each in concerning if each.relation == "itself"]
        names = {each.name for each in _counterparts(node, before)}
        was_rewritten = not (names.isdisjoint(info.diff.removed) and names.isdisjoint(info.diff.changed))
        found += own if own or was_rewritten else concerning
    return found


def _counterparts(node: NodeInfo, index: GraphIndex) -> list[NodeInfo]:
    """The nodes of another step that do some of this one's work."""
    matches = map(index.find, (node.name, *node.origins))
    return [match for match in matches if match is not None]


def _concerning(
    node: NodeInfo, number: int, info: StepInfo, graphs: tuple[GraphIndex, GraphIndex]
) -> Iterator[SkippedRewrite]:
    before, after = graphs
    counterparts = [*_counterparts(node, before), *_counterparts(node, after)]
    names = {each.name for each in counterparts}
    inputs = {name for each in counterparts for name in each.inputs if name}
    outputs = {name for each in counterparts for name in each.outputs if name}
    for declined in info.declined:
        # A pass can also skip a node that it has just made.
        other = before.by_name.get(declined.node) or after.by_name.get(declined.node)
        if other is None:
            continue
        relation: Relation
        if other.name in names:
            relation = "itself"
        elif not inputs.isdisjoint(other.outputs):
            relation = "producer"
        elif not outputs.isdisjoint(other.inputs):
            relation = "consumer"
        else:
            continue
        yield SkippedRewrite(number, info.name, other.name, other.op, relation, declined.reason)
