"""The reference interpreter: one NumPy call per node, in order. Everything else is checked against it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal
from weakref import WeakKeyDictionary

import numpy as np

from onnxscope.engine.ops.common import HALF_TYPES, widened
from onnxscope.engine.ops.context import BodyRunner, Context, RandomStreams
from onnxscope.engine.ops.node_errors import node_error_context
from onnxscope.engine.ops.operators import Trait
from onnxscope.engine.ops.program import Call, Program, Value
from onnxscope.engine.ops.registry import OPERATORS, Entry
from onnxscope.engine.ops.standard_bodies import (
    function_body,
    has_function_body,
    has_reference,
    is_newest_version,
    run_reference,
)
from onnxscope.engine.records.backends import NodeProblem
from onnxscope.engine.records.errors import UnsupportedError
from onnxscope.engine.text.wording import counted

Implementation = Literal["numpy", "onnx.reference", "function body"]
# Sees each call with its results, and returns the results to go on with.
Observer = Callable[[Call, list[Value]], list[Value]]


_resolved: WeakKeyDictionary[Call, tuple[Implementation | None, Entry | None]] = WeakKeyDictionary()


def implementation_of(call: Call) -> Implementation | None:
    """Whose code runs the call on the CPU, or None if nothing can."""
    return _resolve(call)[0]


def _resolve(call: Call) -> tuple[Implementation | None, Entry | None]:
    """The call's implementation and entry, cached, since looking them up takes longer than most small operators do."""
    known = _resolved.get(call)
    if known is None:
        entry = OPERATORS.find(call)
        known = (_implementation(call, entry), entry)
        _resolved[call] = known
    return known


def _implementation(call: Call, entry: Entry | None) -> Implementation | None:
    if entry is not None and entry.unknown_attribute(call) is None:
        return "numpy"
    # onnx.reference often gives an old version of an operator the newest one's meaning.
    if has_function_body(call) and not (is_newest_version(call) and has_reference(call)):
        return "function body"
    return "onnx.reference" if has_reference(call) else None


def is_random(call: Call) -> bool:
    """Whether the call, or one in its subgraphs, draws random numbers."""
    # Dropout draws only when given its training flag.
    is_inference_dropout = call.op == "Dropout" and len(call.inputs) <= 2
    if call.operator.has(Trait.RANDOM) and not is_inference_dropout:
        return True
    return any(is_random(inner) for body in call.bodies for inner in body.calls)


def unsupported_nodes(program: Program) -> list[NodeProblem]:
    return [
        NodeProblem(call.name, call.op, _why_unsupported(call))
        for call in program.all_calls()
        if implementation_of(call) is None
    ]


def _why_unsupported(call: Call) -> str:
    if (entry := OPERATORS.find(call)) is not None:
        name = entry.unknown_attribute(call)
        if name is not None and name in entry.only_default:
            return f"the attribute '{name}' is supported only at its default, {entry.only_default[name]}"
        return f"the attribute '{name}' is unknown in opset {call.version}"
    return f"there is no operator {call.op} in {call.domain or 'ai.onnx'} version {call.version}"


def require_supported(program: Program) -> None:
    """Raises an error that lists every node that cannot run."""
    if problems := unsupported_nodes(program):
        lines = "".join(f"\n  '{problem.node}': {problem.reason}" for problem in problems)
        advice = "The model can still be viewed and optimized. To run it, export it with standard operators."
        raise UnsupportedError(f"{counted(len(problems), 'node')} cannot run:{lines}\n{advice}")


class Interpreter:
    """Runs programs on NumPy. It holds the state of one run: its random streams and its loop counts."""

    def __init__(self, seed: int = 0, body_runner: BodyRunner | None = None) -> None:
        self._random = RandomStreams(seed)
        self._iterations: Counter[Call] = Counter()
        self._body_runner = body_runner or self.run

    def run(
        self,
        program: Program,
        arguments: Sequence[Value],
        captured: Mapping[str, Value] | None = None,
        observer: Observer | None = None,
    ) -> list[Value]:
        """The program's outputs. `captured` holds what a subgraph reads from the graphs around it."""
        scope = {**program.constants, **(captured or {}), **dict(zip(program.inputs, arguments, strict=True))}
        for call, expiring in zip(program.calls, program.expiring, strict=True):
            results = self.evaluate(call, scope)
            if observer is not None:
                results = observer(call, results)
            scope.update(zip(call.outputs, results, strict=True))
            for name in expiring:
                del scope[name]
        return [scope.get(name) for name in program.outputs]

    def evaluate(self, call: Call, scope: Mapping[str, Value]) -> list[Value]:
        """Computes one call, and returns a result for each of its outputs."""
        arguments = [scope[name] if name else None for name in call.inputs]
        with node_error_context(call, arguments), np.errstate(all="ignore"):
            results = self._dispatch(call, arguments, scope)
            if len(results) < len(call.outputs):
                raise UnsupportedError(f"{call.describe()}: only {counted(len(results), 'output')} can be computed.")
        return [_without_scalars(result) for result in results[: len(call.outputs)]]

    def _dispatch(
        self, call: Call, arguments: list[Value], scope: Mapping[str, Value] | None = None
    ) -> Sequence[Value]:
        implementation, entry = _resolve(call)
        if implementation == "numpy" and entry is not None:
            if "context" not in entry.parameters:
                return _apply(entry, arguments, call.attributes)
            context = Context(call, scope or {}, self._random, self._iterations, self._body_runner, self._dispatch)
            return _apply(entry, arguments, {**call.attributes, "context": context})
        body = function_body(call, arguments) if implementation == "function body" else None
        if body is not None:
            given = [x for name, x in zip(call.inputs, arguments, strict=True) if name]
            return Interpreter().run(body, given)
        if not has_reference(call):
            raise UnsupportedError(f"{call.describe()}: {_why_unsupported(call)}.")
        return run_reference(call, arguments)


def _without_scalars(value: Value) -> Value:
    """Turns the scalar that NumPy returns for an operation on rank 0 back into an array."""
    if type(value) is np.ndarray or not np.isscalar(value):
        return value
    return np.asarray(value)


def _apply(entry: Entry, arguments: list[Value], keywords: Mapping[str, Any]) -> Sequence[Value]:
    """Calls an operator's function, in float32 if it asks to be widened."""
    half_type = arguments[0].dtype if entry.widen and arguments[0].dtype in HALF_TYPES else None
    if entry.widen:
        arguments = [None if x is None else widened(x) for x in arguments]
    returned = entry.function(*arguments, **keywords)
    results = returned if isinstance(returned, tuple) else (returned,)
    if half_type is None:
        return results
    return [x.astype(half_type) if x is not None and x.dtype == np.float32 else x for x in results]
