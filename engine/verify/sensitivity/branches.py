"""Replaces each If by the branch that it takes, so that the nodes in that branch are ranked one by one."""

from collections.abc import Mapping
from dataclasses import replace

from onnxscope.engine.graph.values import Array
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.ops.interpreter import Interpreter
from onnxscope.engine.ops.program import Call, Program, Value


def with_taken_branches(program: Program, feeds: Feeds) -> Program:
    """A program that computes the same on these feeds. An If in a loop stays, since it may take both branches."""
    if not any(map(_is_if, program.calls)):
        return program
    watcher = _BranchWatcher(feeds.seed)
    watcher.run(program, feeds.values)
    calls: list[Call] = []
    constants: dict[str, Array] = {}

    def add(graph: Program) -> None:
        constants.update(graph.constants)
        for call in graph.calls:
            if not _is_if(call):
                calls.append(call)
                continue
            branch = watcher.taken[call]
            add(branch)
            for source, target in zip(branch.outputs, call.outputs, strict=False):
                if target:
                    calls.append(replace(call, op="Identity", inputs=(source,), outputs=(target,), attributes={}))

    add(program)
    return replace(program, calls=tuple(calls), constants=constants)


def _is_if(call: Call) -> bool:
    return call.op == "If" and not call.domain


class _BranchWatcher(Interpreter):
    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.taken: dict[Call, Program] = {}

    def evaluate(self, call: Call, scope: Mapping[str, Value]) -> list[Value]:
        results = super().evaluate(call, scope)
        if _is_if(call):
            self.taken[call] = call.attributes["then_branch" if scope[call.inputs[0]].item() else "else_branch"]
        return results
