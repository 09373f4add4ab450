"""Fetches values from inside a program, which stays as it is."""

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from onnxscope.engine.graph.values import Array, constant_of, values_of
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.ops.interpreter import Interpreter, Observer, require_supported
from onnxscope.engine.ops.program import Call, Program, Value
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.verify.streaming import RunProgram


def weight_named(model: ir.Model, program: Program, name: str) -> Array | None:
    """The constant of this name, in any subgraph or function call. None if there is none."""
    for graph in model.graphs():
        for value in values_of(graph):
            if value.name == name:
                return constant_of(value)
    # Only the program names the constants of a function's body for each call.
    programs = (program, *(body for call in program.all_calls() for body in call.bodies))
    return next((each.constants[name] for each in programs if name in each.constants), None)


def probe(program: Program, names: Sequence[str], run: RunProgram, feeds: Feeds) -> list[Value]:
    """Computes the named values. Only the nodes that the values depend on run, so a model need not run to its end."""
    outermost = {*program.inputs, *program.constants, *(name for call in program.calls for name in call.outputs)}
    if outermost.issuperset(names):
        return run(program.computing(names), feeds)
    return [_from_a_body(program, name, feeds) for name in names]


def _from_a_body(program: Program, name: str, feeds: Feeds) -> Value:
    """Computes a value that may lie in a subgraph, on NumPy. In a loop, it is that of the last iteration."""
    parent_node = next((call for call in program.calls if _defines(call, name)), None)
    if parent_node is None:
        raise UsageError(f"This step has no tensor '{name}'.")
    needed = program.computing(parent_node.outputs)
    require_supported(needed)
    watcher = _WatchingInterpreter(name, feeds.seed)
    watcher.run(needed, feeds.values)
    if name not in watcher.seen:
        raise UsageError(
            f"'{name}' is not computed for these inputs: {parent_node.describe()} does not run its subgraph."
        )
    return watcher.seen[name]


def _defines(call: Call, name: str) -> bool:
    """Whether the value is an output of the call, or belongs to one of its bodies."""
    if name in call.outputs:
        return True
    return any(name in body.inputs or any(_defines(inner, name) for inner in body.calls) for body in call.bodies)


class _WatchingInterpreter(Interpreter):
    """An interpreter that keeps the latest value of one name, from whichever subgraph."""

    def __init__(self, name: str, seed: int) -> None:
        super().__init__(seed)
        self._name = name
        self.seen: dict[str, Value] = {}

    def run(
        self,
        program: Program,
        arguments: Sequence[Value],
        captured: Mapping[str, Value] | None = None,
        observer: Observer | None = None,
    ) -> list[Value]:
        self._see(program.inputs, list(arguments))
        return super().run(program, arguments, captured, lambda call, results: self._see(call.outputs, results))

    def _see(self, names: Sequence[str], values: list[Value]) -> list[Value]:
        for name, value in zip(names, values, strict=True):
            if name == self._name:
                self.seen[name] = value
        return values
