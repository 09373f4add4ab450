"""Bisects a graph down to the fewest nodes that fail, and goes on inside If, Loop and Scan.

A part is a run of nodes whose inputs are the reference's values, so no error comes into it from outside. Its outputs
are only those that the rest of the model reads, so the runtime fuses it as it does the whole. A cut through a fused
group makes the fault vanish on both sides, and the search then keeps that group together.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir

from onnxscope.engine.graph.values import name_of, stored_tensor, subgraphs_of
from onnxscope.engine.records.faults import Fault
from onnxscope.engine.records.measuring import ReportProgress
from onnxscope.engine.text.wording import counted
from onnxscope.engine.verify.faults.causes import explain
from onnxscope.engine.verify.faults.parts import Nodes, Scope
from onnxscope.engine.verify.faults.subgraphs import worst_subgraph_run
from onnxscope.engine.verify.faults.trials import Outcome, Tester, Trial

# Up to this many nodes are tried one by one, each alone and each left out.
_MAX_ONE_BY_ONE = 48


@dataclass(frozen=True)
class ReproducedFault:
    """A fault with the run that shows it."""

    fault: Fault
    trial: Trial


class Search:
    """The search in one run of one graph."""

    def __init__(self, scope: Scope, tester: Tester, progress: ReportProgress) -> None:
        self._scope = scope
        self._cutter = scope.cutter
        self._tester = tester
        self._progress = progress
        self._blamed: set[ir.Node] = set()  # whose results now come from the reference
        self._outcomes: dict[Nodes, Outcome] = {}

    def faults(self) -> Iterator[ReproducedFault]:
        """One fault after another, until the rest of the graph is right when it gets the reference's values."""
        has_fault = False
        while (nodes := self._bisect()) is not None:
            if has_fault and len(nodes) > _MAX_ONE_BY_ONE:
                return  # An error that no small part shows has built up from rounding, and is slow to narrow down.
            nodes = self._minimize(nodes)
            for reproduced in self._explained(nodes):
                has_fault = has_fault or reproduced.fault.is_runtime_fault
                yield reproduced
            self._blamed.update(nodes)
            if not self._outcome(self._span(0, len(self._cutter.searched))).fails:
                return

    def _bisect(self) -> Nodes | None:
        """The smallest span that fails on the way down through the worse halves.

        The way goes on through spans that pass: a part's outputs can dilute an error that stands out at its source.
        """
        start = 0
        end = len(self._cutter.searched)
        failing = None
        while end - start > 1:
            middle = (start + end) // 2
            spans = [(start, middle), (middle, end)]
            if end - start > 3 and not any(self._outcome(self._span(*span)).fails for span in spans):
                spans.append(((start + middle) // 2, (middle + end + 1) // 2))
            start, end = max(spans, key=lambda span: self._severity(self._span(*span)))
            outcome = self._outcome(self._span(start, end))
            if outcome.fails:
                failing = self._span(start, end)
            elif outcome.is_negligible or self._tester.symptom is not None:
                break
        if failing is not None:
            return failing
        everything = self._span(0, len(self._cutter.searched))
        return everything if self._outcome(everything).fails else None

    def _minimize(self, nodes: Nodes) -> Nodes:
        """Drops nodes from a failing span for as long as it fails."""
        nodes = self._with_weights(self._trimmed(nodes))
        if len(nodes) == 1:
            return nodes
        alone = max(((node,) for node in nodes[:_MAX_ONE_BY_ONE]), key=lambda each: self._outcome(each).severity)
        if self._outcome(alone).fails:
            nodes = self._with_weights(alone)
        count = 0
        while count != len(nodes) and len(nodes) <= _MAX_ONE_BY_ONE:
            count = len(nodes)
            for dropped in reversed(nodes):
                rest = tuple(node for node in nodes if node is not dropped)
                if not self._dequantizes_weights(dropped, rest) and self._exactly(rest).fails:
                    nodes = rest
        return nodes

    def _dequantizes_weights(self, node: ir.Node, readers: Nodes) -> bool:
        """Such a node stays with its readers. A runtime may quantize float weights itself, which hides the cause."""
        if node.op_type != "DequantizeLinear" or node.outputs[0] not in self._cutter.inputs_of(readers):
            return False
        weights = node.inputs[0]
        stored = None if weights is None else stored_tensor(weights)
        return stored is not None and len(stored.shape) > 1

    def _trimmed(self, nodes: Nodes) -> Nodes:
        """The span without what it does not need at its end, at its start, and beside the way to its worst output."""
        length = 1 + bisect_left(range(1, len(nodes)), True, key=lambda count: self._outcome(nodes[:count]).fails)
        head = nodes[:length]
        length = 1 + bisect_left(range(1, len(head)), True, key=lambda count: self._outcome(head[-count:]).fails)
        span = head[-length:]
        worst = self._outcome(span).worst
        if worst is None:
            return span
        inside = set(span)
        wrong = [value for node in span for value in node.outputs if value.name == worst.name]
        needed = self._cutter.ancestors(wrong, lambda value: value.producer() in inside)
        return needed if self._outcome(needed).fails else span

    def _explained(self, nodes: Nodes) -> Iterator[ReproducedFault]:
        """The faults inside the nodes' subgraphs if there are any, and otherwise their own."""
        is_inside = False
        for node in nodes:
            if any(True for _ in subgraphs_of(node)):
                self._progress(f"Looking inside {name_of(node)}")
                if (body := worst_subgraph_run(self._scope, node, self._tester)) is not None:
                    for reproduced in Search(body, self._tester, self._progress).faults():
                        is_inside = True
                        yield reproduced
        if not is_inside:
            # The nodes that were found are worth one more run, however late it is.
            trial = self._tester.without_deadline().trial(self._scope, nodes)
            if trial.outcome.fails:
                alone = {node: self._exactly((node,)) for node in nodes[:_MAX_ONE_BY_ONE]}
                yield ReproducedFault(explain(self._scope, trial, alone, self._tester), trial)

    def _span(self, start: int, end: int) -> Nodes:
        """Spans are counted among all the searched nodes, so that a later round meets the same ones again."""
        return tuple(node for node in self._cutter.searched[start:end] if node not in self._blamed)

    def _severity(self, nodes: Nodes) -> tuple[bool, float]:
        return self._outcome(nodes).severity if nodes else (False, -1.0)

    def _outcome(self, nodes: Nodes) -> Outcome:
        """How the nodes do together with those that compute their weights."""
        return self._exactly(self._with_weights(nodes))

    def _with_weights(self, nodes: Nodes) -> Nodes:
        return tuple(node for node in self._cutter.with_weights(nodes) if node not in self._blamed)

    def _exactly(self, nodes: Nodes) -> Outcome:
        if not nodes:
            return Outcome()
        if nodes not in self._outcomes:
            self._progress(f"Testing {counted(len(nodes), 'node')}")
            self._outcomes[nodes] = self._tester.trial(self._scope, nodes).outcome
        return self._outcomes[nodes]
