"""Tracks which subgraphs a run reaches, and steers a program into those that it does not."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.ops.interpreter import Interpreter, require_supported
from onnxscope.engine.ops.program import Call, Program, Value
from onnxscope.engine.records.errors import ModelError


@dataclass(frozen=True)
class ControlNode:
    """Names a node with subgraphs alike in every step, since its own name may change."""

    op: str
    origins: tuple[str, ...]
    # Nodes that one function call expands to share their origins, and are told apart by their order.
    number: int
    among: int


@dataclass(frozen=True)
class Subgraph:
    node: ControlNode
    attribute: str  # such as then_branch

    def describe(self) -> str:
        return f"the {self.attribute} of '{self.node.origins[0]}'"


class TooManyIterations(ModelError):
    """A trial run went on for much longer than the run that it was derived from."""


class ControlFlow:
    """A program's subgraphs."""

    def __init__(self, program: Program) -> None:
        self._program = program
        groups: dict[tuple[str, tuple[str, ...]], list[Call]] = defaultdict(list)
        for call in program.all_calls():
            if call.bodies:
                groups[call.op, call.origins].append(call)
        self._nodes = {
            call: ControlNode(op, origins, number, len(calls))
            for (op, origins), calls in groups.items()
            for number, call in enumerate(calls)
        }
        self.bodies: dict[Subgraph, Program] = {}
        # For each subgraph, those that it lies in, outermost first, and then itself.
        self.paths: dict[Subgraph, tuple[Subgraph, ...]] = {}
        self._enter(program, ())

    def _enter(self, program: Program, path: tuple[Subgraph, ...]) -> None:
        for call in program.calls:
            for subgraph, body in self._bodies_of(call):
                self.bodies[subgraph] = body
                self.paths[subgraph] = (*path, subgraph)
                self._enter(body, self.paths[subgraph])

    def _bodies_of(self, call: Call) -> Iterator[tuple[Subgraph, Program]]:
        if call.bodies:
            for name, value in call.attributes.items():
                if isinstance(value, Program):
                    yield Subgraph(self._nodes[call], name), value

    def outermost_call(self, subgraph: Subgraph) -> Call:
        """The call of the main graph that a subgraph lies in."""
        node = self.paths[subgraph][0].node
        return next(call for call, each in self._nodes.items() if each == node)

    def deciding_inputs(self, subgraph: Subgraph) -> set[str]:
        """The model's inputs that can decide whether a subgraph runs."""
        call = self.outermost_call(subgraph)
        is_top_level_branch = call.op == "If" and len(self.paths[subgraph]) == 1
        read = call.inputs[:1] if is_top_level_branch else call.reads
        upstream = {name for each in self._program.computing(read).calls for name in each.reads}
        return (upstream | set(read)) & set(self._program.inputs)

    def run(
        self,
        feeds: Feeds,
        forced: Collection[Subgraph] = (),
        outputs: Sequence[str] | None = None,
        max_entries: float = math.inf,
    ) -> tuple[list[Value], Counter[Subgraph]]:
        """Runs on NumPy, and counts how often each subgraph is entered.

        `forced` subgraphs run whatever their conditions say. With `outputs`, only what those need is computed.
        """
        subgraphs = {body: subgraph for subgraph, body in self.bodies.items()}
        program = self._steered(self._program, forced, subgraphs) if forced else self._program
        if outputs is not None:
            program = program.computing(outputs)
        entered: Counter[Subgraph] = Counter()

        def run_body(body: Program, arguments: Sequence[Value], captured: Mapping[str, Value]) -> list[Value]:
            if body in subgraphs:
                entered[subgraphs[body]] += 1
                if entered[subgraphs[body]] > max_entries:
                    raise TooManyIterations("A loop does not end on these inputs.")
            return interpreter.run(body, arguments, captured)

        require_supported(program)
        interpreter = Interpreter(feeds.seed, run_body)
        return interpreter.run(program, feeds.values), entered

    def forcing(self, forced: Collection[Subgraph], outputs: Sequence[str] | None = None) -> Program:
        """The program that `run` runs for these arguments, for another backend."""
        program = self._steered(self._program, forced, {}) if forced else self._program
        return program if outputs is None else program.computing(outputs)

    def _steered(self, program: Program, forced: Collection[Subgraph], subgraphs: dict[Program, Subgraph]) -> Program:
        """A copy in which constants replace the conditions of the forced subgraphs. Its bodies join `subgraphs`."""
        constants = dict(program.constants)
        calls = []
        for call in program.calls:
            inputs = list(call.inputs)
            attributes = dict(call.attributes)
            for subgraph, body in self._bodies_of(call):
                steered = self._steered(body, forced, subgraphs)
                attributes[subgraph.attribute] = steered
                subgraphs[steered] = subgraph
                if subgraph in forced:
                    controls = {f"{call.name}::forced {at}": x for at, x in enumerate(_controls_to_enter(subgraph))}
                    constants |= controls
                    inputs[: len(controls)] = controls
            calls.append(replace(call, inputs=tuple(inputs), attributes=attributes) if call.bodies else call)
        return replace(program, calls=tuple(calls), constants=constants, model=None)


def can_force(subgraph: Subgraph) -> bool:
    """Whether a condition decides that it runs. The others run once for each item of their inputs."""
    return subgraph.node.op in ("If", "Loop")


def _controls_to_enter(subgraph: Subgraph) -> list[Array]:
    """The first inputs of an If or a Loop with which it runs this subgraph once."""
    if subgraph.node.op == "If":
        return [np.array(subgraph.attribute == "then_branch")]
    return [np.array(1, np.int64), np.array(True)]
