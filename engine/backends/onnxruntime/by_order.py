"""Guesses the nodes of unnamed kernels from the running order, where ONNX Runtime's optimized graph cannot be had."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from onnxscope.engine.backends.onnxruntime.matching import Match
from onnxscope.engine.ops.program import Call
from onnxscope.engine.ops.standard_bodies import has_function_body, schema_of


def operators_in(call: Call) -> Counter[str]:
    """The operators that the standard decomposes the call into, where that does not depend on its inputs."""
    schema: Any = schema_of(call)
    return Counter(node.op_type for node in schema.function_body.node) if schema and schema.has_function else Counter()


def place_by_order(
    calls: Sequence[Call], matches: Sequence[Match], claimed: Mapping[Match, Sequence[Call]], unnamed: set[Match]
) -> Iterator[tuple[Match, Call]]:
    """Gives unnamed kernels the call that each is, or is a part of. `claimed` has the calls that are known.

    A kernel can only belong to a call whose inputs are ready. Of those it takes the one whose inputs came last,
    since ONNX Runtime runs a graph depth first. Where that leaves two that could run in either order, it gets none.
    """
    ran_at = {call: position for position, match in enumerate(matches) for call in claimed[match]}
    # For each call without a kernel, the operators that may still come for it.
    to_come = {call: operators_in(call) + Counter([call.op]) for call in calls if call not in ran_at}
    # The standard builds these bodies for each node, from its inputs and attributes.
    open_ended = {call for call in to_come if has_function_body(call) and not operators_in(call)}
    started: set[Call] = set()
    for position, match in enumerate(matches):
        if match not in unnamed:
            continue
        ready_at = _readiness(calls, ran_at)
        ready = [call for call in to_come if ready_at[call] < position]
        candidates = [call for call in ready if to_come[call][match.op]]
        candidates = candidates or [call for call in ready if call in open_ended]
        if not candidates:
            continue
        ranks = {call: (max(ready_at[call], ran_at.get(call, -1)), call in started) for call in candidates}
        top = max(ranks.values())
        best, *rivals = (call for call in candidates if ranks[call] == top)
        if rivals and not _downstream_of(best, calls).issuperset(rivals):
            continue
        to_come[best][match.op] -= bool(to_come[best][match.op])
        if best.op == match.op:
            del to_come[best]
        started.add(best)
        ran_at[best] = position
        yield match, best


def _downstream_of(source: Call, calls: Sequence[Call]) -> set[Call]:
    tensors = set(source.outputs)
    found = set()
    for call in calls:
        if not tensors.isdisjoint(call.reads):
            found.add(call)
            tensors.update(filter(None, call.outputs))
    return found


def _readiness(calls: Sequence[Call], ran_at: Mapping[Call, int]) -> dict[Call, int]:
    """For each call, the position of the last kernel that it waits for, or -1. Calls without one pass that on."""
    written_at: dict[str, int] = {}
    ready_at = {}
    for call in calls:
        ready_at[call] = max((written_at.get(name, -1) for name in call.reads), default=-1)
        written_at.update(dict.fromkeys(call.outputs, ran_at.get(call, ready_at[call])))
    return ready_at
