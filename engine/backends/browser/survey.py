"""Finds which nodes fall back to WASM, from what onnxruntime-web logs while it makes a session."""

import re
from collections.abc import Iterator, Sequence

from onnxscope.engine.backends.browser.messages import Printed
from onnxscope.engine.backends.browser.session import ServedModel
from onnxscope.engine.backends.browser.tab import Tab
from onnxscope.engine.backends.onnxruntime.assignment import AssignedNode, NodeFinder
from onnxscope.engine.backends.onnxruntime.partitions import partitions_of
from onnxscope.engine.backends.onnxruntime.refusals import Refusals, Verdict
from onnxscope.engine.backends.onnxruntime.survey import Survey, with_functions_inlined
from onnxscope.engine.graph.shapes import Facts, infer_shapes
from onnxscope.engine.ops.flatten import flatten
from onnxscope.engine.ops.program import Call, Program
from onnxscope.engine.ops.shape_arithmetic import shape_arithmetic
from onnxscope.engine.ops.standard_bodies import has_function_body
from onnxscope.engine.records.backends import Level
from onnxscope.engine.records.errors import UnsupportedError
from onnxscope.engine.records.placement import CPU, Partitions, RefusalCause

_PLACEMENT = re.compile(r"VerifyEachNodeIsAssignedToAnEp\] +(.*)")
_HEADING = re.compile(r"(All nodes|Node\(s\)) placed on \[(\w+)\]")
_NODE = re.compile(r"(\w+) \((.*)\)")
_NO_KERNEL = re.compile(r"kernel not found in registries for Op type: (\w+) node name: (.*)")


class _WebRefusals(Refusals):
    """A page cannot list its kernels, but the log names each node for which it found none."""

    def __init__(self, provider: str, log: str, facts: Facts) -> None:
        super().__init__(provider, (), log, facts)
        self.without_kernel = {(name, op) for op, name in _NO_KERNEL.findall(log)}

    def why(self, name: str, op: str, call: Call | None) -> Verdict:
        names = (name, call.name) if call else (name,)
        if self.without_kernel.isdisjoint((each, op) for each in names):
            return super().why(name, op, call)
        operands = self._describe_operands(call)
        # The log does not tell a missing operator from a missing type.
        return RefusalCause.REJECTED, f"{self._title} has no kernel for {op}{operands}, which falls back to WASM"


def find_web_partitions(source: Program, tab: Tab, level: Level) -> Partitions:
    assert source.model is not None
    provider = tab.settings.provider
    model = with_functions_inlined(source.model)
    program = flatten(model)
    session_id = tab.new_session_id()
    served = ServedModel(program, level)
    try:
        printed, _ = tab.call(served.command("survey", tab, session_id), Printed)
    finally:
        tab.drop(session_id)
    facts = infer_shapes(model)
    log = "\n".join(printed.lines)
    refusals = _WebRefusals(provider, log, facts)
    listed, only_provider = _read_placement(log, provider)
    unlisted = _place_unlisted(program, facts, listed, only_provider, provider, refusals)
    return partitions_of(source, Survey(program, facts, [*listed, *unlisted], log, ()), refusals, compiles=False)


def _read_placement(log: str, provider: str) -> tuple[list[AssignedNode], str | None]:
    """The nodes that the log lists. It lists none where one provider has all, and then that one is given."""
    nodes: list[AssignedNode] = []
    current = None
    for line in _PLACEMENT.findall(log):
        if heading := _HEADING.match(line):
            current = CPU if heading[2] == "CPUExecutionProvider" else provider
            if heading[1] == "All nodes":
                return [], current
        elif current and (node := _NODE.fullmatch(line)):
            nodes.append(AssignedNode(node[2], node[1], current, len(nodes)))
    if current is None and "Node placements" not in log:
        raise UnsupportedError("This build of onnxruntime-web does not log where it puts the nodes.")
    return nodes, None


def _place_unlisted(
    program: Program,
    facts: Facts,
    listed: Sequence[AssignedNode],
    only_provider: str | None,
    provider: str,
    refusals: _WebRefusals,
) -> Iterator[AssignedNode]:
    """Gives a provider to the calls that were fused, decomposed or compiled, and so are not listed by name."""
    finder = NodeFinder(program, listed)
    known = {call: node.provider for node in listed for call in finder.calls_of(node)}
    on_shapes = shape_arithmetic(program, facts)
    has_parts_on_cpu = any(node.provider == CPU and not node.name for node in listed)
    bodies = [body for call in program.all_calls() for body in call.bodies]
    # For each tensor that depends on the inputs, its provider.
    sources = {name: provider for each in (program, *bodies) for name in each.inputs}
    for row, call in enumerate(program.all_calls(), start=len(listed)):
        before = {sources[name] for name in call.reads if name in sources}
        place = known.get(call)
        if place is None and before and call.name not in on_shapes:
            is_refused = (call.name, call.op) in refusals.without_kernel
            is_on_cpu = is_refused and (has_parts_on_cpu or not has_function_body(call))
            # What follows only the CPU's nodes was most likely fused into one. WebNN lists none of its own nodes.
            is_in_doubt = before == {CPU} and provider != "webnn" and not (only_provider or is_on_cpu)
            place = only_provider or (CPU if is_on_cpu or is_in_doubt else provider)
            if not is_in_doubt:
                yield AssignedNode(call.name, call.op, place, row)
        if place is not None:
            sources.update(dict.fromkeys(call.outputs, place))
