"""Finds the nodes that no sample runs, about which a measured accuracy says nothing."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.inputs.samples import Sample
from onnxscope.engine.ops.program import Program
from onnxscope.engine.records.errors import ModelError, UnsupportedError
from onnxscope.engine.verify.coverage import ControlFlow, Subgraph


def unreached_nodes(program: Program, names: Collection[str], samples: Sequence[Sample]) -> dict[Subgraph, list[str]]:
    """Those of the named nodes that no sample was seen to run, by the branch or loop body that they lie in."""
    flow = ControlFlow(program)
    unreached = {
        subgraph: inside
        for subgraph, body in flow.bodies.items()
        if (inside := [call.name for call in body.calls if call.name in names])
    }
    for _, feeds in samples:
        if not unreached:
            break
        # A sample that NumPy cannot follow shows nothing.
        with suppress(ModelError, UnsupportedError):
            entered = _entered(flow, unreached, feeds)
            unreached = {subgraph: inside for subgraph, inside in unreached.items() if subgraph not in entered}
    return unreached


def _entered(flow: ControlFlow, wanted: Collection[Subgraph], feeds: Feeds) -> set[Subgraph]:
    """Subgraphs that the feeds enter. It runs only as much as it takes to tell for the wanted ones."""
    calls = {flow.paths[each][0]: flow.outermost_call(each) for each in wanted}
    conditions = {branch: call.inputs[0] for branch, call in calls.items() if call.op == "If"}
    values, _ = flow.run(feeds, outputs=list(conditions.values()))
    entered = {
        branch
        for branch, value in zip(conditions, values, strict=True)
        if bool(value.all()) == (branch.attribute == "then_branch")
    }
    outputs: list[str] = []
    for subgraph in wanted:
        outermost = flow.paths[subgraph][0]
        if outermost not in conditions or (outermost in entered and subgraph != outermost):
            outputs += filter(None, calls[outermost].outputs)
    _, counts = flow.run(feeds, outputs=outputs)
    return entered | set(counts)
