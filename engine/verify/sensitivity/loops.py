"""Unrolls each Loop that has a fixed trip count, so that the nodes in its body are ranked one by one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.ops.control_flow import as_declared, can_stop
from onnxscope.engine.ops.interpreter import is_random
from onnxscope.engine.ops.program import Call, Program
from onnxscope.engine.verify.streaming import run_reference

# The most calls that one loop may become.
MAX_UNROLLED_CALLS = 5_000


def with_unrolled_loops(program: Program, feeds: Feeds) -> Program:
    """A program that computes the same on these feeds. A loop that errors might stop early stays a loop."""
    loops = [call for call in program.calls if _can_unroll(call)]
    if not loops:
        return program
    controls = list(dict.fromkeys(name for call in loops for name in call.inputs[:2] if name))
    known = dict(zip(controls, run_reference(program.computing(controls), feeds), strict=True))
    counts = {call: _trip_count(call, known) for call in loops}
    unroller = _Unroller(program.constants)
    for call in program.calls:
        if call in counts and 0 < counts[call] * len(call.attributes["body"].calls) <= MAX_UNROLLED_CALLS:
            unroller.unroll(call, counts[call])
        else:
            unroller.calls.append(call)
    return replace(program, calls=tuple(unroller.calls), constants=unroller.constants)


def _can_unroll(call: Call) -> bool:
    if call.op != "Loop" or call.domain or len(call.inputs) < 2 or not call.inputs[0]:
        return False
    body = call.attributes["body"]
    return not can_stop(body) and not any(inner.bodies or is_random(inner) for inner in body.calls)


def _trip_count(loop: Call, known: Mapping[str, Array]) -> int:
    count, condition = loop.inputs[:2]
    return 0 if condition and not known[condition].item() else int(np.ceil(known[count].item()))


class _Unroller:
    def __init__(self, constants: Mapping[str, Array]) -> None:
        self.calls: list[Call] = []
        self.constants = dict(constants)

    def unroll(self, loop: Call, count: int) -> None:
        """Appends the body's calls for each iteration. They keep their names, and their results are numbered."""
        body: Program = loop.attributes["body"]
        self.constants |= body.constants
        counter_type, condition_type = body.input_types[:2]
        condition = self._constant(f"{loop.name}::condition", as_declared(np.array(True), condition_type))
        state = list(loop.inputs[2:])
        first_scan = 1 + len(state)
        scans: list[list[str]] = [[] for _ in body.outputs[first_scan:]]
        for iteration in range(count):
            number = as_declared(np.array(iteration, np.int64), counter_type)
            counter = self._constant(f"{loop.name}::counter::{iteration}", number)
            names = dict(zip(body.inputs, (counter, condition, *state), strict=True))
            for call in body.calls:
                inputs = tuple(names.get(name, name) for name in call.inputs)
                names |= {name: f"{name}::{iteration}" for name in call.outputs if name}
                self.calls.append(replace(call, inputs=inputs, outputs=tuple(names.get(x, x) for x in call.outputs)))
            results = [names.get(name, name) for name in body.outputs]
            state = results[1:first_scan]
            for items, item in zip(scans, results[first_scan:], strict=True):
                items.append(item)

        makers = {name: call for call in body.calls for name in call.outputs}
        for inner, source, target in zip(body.outputs[1:], state, loop.outputs, strict=False):
            # The last iteration's result still counts as the work of the node that makes it.
            self._add(makers.get(inner, loop), "Identity", [source], target)
        for items, target in zip(scans, loop.outputs[len(state) :], strict=False):
            rows = [f"{target}::row::{iteration}" for iteration in range(count)]
            for item, row in zip(items, rows, strict=True):
                self._add(loop, "Unsqueeze", [item], row, axes=[0])
            self._add(loop, "Concat", rows, target, axis=0)

    def _add(self, owner: Call, op: str, inputs: Sequence[str], output: str, **attributes: object) -> None:
        if output:
            self.calls.append(Call(owner.name, op, "", {"": 11}, tuple(inputs), (output,), attributes, owner.origins))

    def _constant(self, name: str, array: Array) -> str:
        self.constants[name] = array
        return name
