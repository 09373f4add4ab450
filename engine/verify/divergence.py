"""Compares two programs value by value. Values are paired by name, which passes preserve."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.ops.common import is_float
from onnxscope.engine.ops.interpreter import Interpreter
from onnxscope.engine.ops.program import Call, Program, Value
from onnxscope.engine.records.errors import ModelError, UnsupportedError
from onnxscope.engine.records.steps import Culprit, OutputError, Verification
from onnxscope.engine.verify.metrics import compare, compare_between_models
from onnxscope.engine.verify.sensitivity.pairing import pair_tensors

RunProgram = Callable[[Program, Feeds], list[Value]]


def _exposing_all(program: Program) -> Program:
    """The same calls, so nothing is fused or unfused, with every result as an output."""
    return replace(program, outputs=tuple(name for call in program.calls for name in call.outputs if name))


def _all_values(program: Program, run: RunProgram, feeds: Feeds) -> dict[str, Value]:
    exposed = _exposing_all(program)
    results = zip(exposed.outputs, run(exposed, feeds), strict=True)
    return {**program.constants, **dict(zip(program.inputs, feeds.values, strict=True)), **dict(results)}


def reference_values(program: Program, feeds: Feeds) -> dict[str, Value]:
    """Every value of the program by name, as the NumPy interpreter computes it."""
    return _all_values(program, lambda exposed, _: Interpreter(feeds.seed).run(exposed, feeds.values), feeds)


def _worst(call: Call, got: dict[str, Value], want: dict[str, Value], tolerance: float) -> OutputError | None:
    """The call's most wrong result, if any is wrong."""
    paired = (name for name in call.outputs if _is_array(got.get(name)) and _is_array(want.get(name)))
    errors = (_compare_inner(name, got[name], want[name], tolerance) for name in paired)
    return max((error for error in errors if not error.passed), key=lambda error: error.error, default=None)


def _compare_inner(name: str, got: Array, want: Array, tolerance: float) -> OutputError:
    error = compare(name, got, want, tolerance)
    # Quantized values are roundings of floats, and differ by a step where those lie on a boundary.
    return replace(error, tolerance=tolerance) if want.dtype.kind in "iu" and want.itemsize == 1 else error


def _is_array(value: Value) -> bool:
    return isinstance(value, np.ndarray)


def _is_finite(value: Value) -> bool:
    return not isinstance(value, np.ndarray) or not is_float(value.dtype) or bool(np.isfinite(value).all())


def find_divergence(
    result: Verification, reference: Program, candidate: Program, run: RunProgram, feeds: Feeds, tolerance: float
) -> Verification:
    """`result` with the nodes that differ, and the first that turns finite inputs into NaN or infinity."""
    want = reference_values(reference, feeds)
    got = _all_values(candidate, run, feeds)
    tainted: set[str] = set()  # the values that are wrong, or follow from a wrong one and cannot be compared
    culprits: list[Culprit] = []
    non_finite = None
    for call in candidate.calls:
        clean = tainted.isdisjoint(call.reads)
        error = _worst(call, got, want, tolerance)
        if error:
            culprits.append(Culprit(call.name, call.op, call.origins, error.name, error.error, error.problem, clean))
        comparable = any(_is_array(want.get(name)) for name in call.outputs)
        if error or (not clean and not comparable):
            tainted.update(filter(None, call.outputs))
        if non_finite is None:
            non_finite = _turns_non_finite(call, got, want, error)
    ranked = sorted(culprits, key=lambda each: (not each.source, -each.error))
    first = culprits[0] if culprits else None
    return replace(result, culprits=tuple(ranked), first_divergence=first, first_non_finite=non_finite)


def _turns_non_finite(
    call: Call, got: dict[str, Value], want: dict[str, Value], error: OutputError | None
) -> Culprit | None:
    """The call as a culprit, if it makes NaN or infinity out of finite inputs."""
    broken = next((name for name in call.outputs if not _is_finite(got.get(name))), None)
    if not broken or not all(_is_finite(got[name]) for name in call.reads):
        return None
    problem = "it turns finite values into NaN or infinity"
    if not _is_finite(want.get(broken)):
        problem += ", in the reference too"
    return Culprit(call.name, call.op, call.origins, broken, error.error if error else 0.0, problem, True)


def errors_by_node(reference: Program, candidate: Program, run: RunProgram, feeds: Feeds) -> dict[str, float]:
    """How far each node's results lie from the reference's, for the nodes whose results it has too."""
    want = reference_values(reference, feeds)
    got = _all_values(candidate, run, feeds)
    # Conversions between types rename tensors.
    ends = {name: name for name in (*candidate.inputs, *candidate.outputs)}
    pairs = pair_tensors(reference, candidate, want, got, ends)
    errors: dict[str, float] = {}
    for call in candidate.calls:
        counterparts = {name: want.get(pairs.get(name, name)) for name in call.outputs if _is_array(got.get(name))}
        right = {name: value for name, value in counterparts.items() if isinstance(value, np.ndarray)}
        if found := compare_between_models({name: got[name] for name in right}, right, 0):
            errors[call.name] = max(each.error for each in found)
    return errors


def first_wrong_in_isolation(
    reference: Program, candidate: Program, run: RunProgram, feeds: Feeds, tolerance: float
) -> str | None:
    """Describes the first of the candidate's nodes that is wrong by itself, if any is.

    Each runs on the reference's values, so that no error carries over from another.
    """
    want = reference_values(reference, feeds)
    scope = {**want, **candidate.constants}
    for call in candidate.calls:
        variables = tuple(name for name in call.reads if name not in candidate.constants)
        constants = {name: scope[name] for name in call.reads if name in candidate.constants}
        alone = Program(variables, tuple(filter(None, call.outputs)), (call,), constants)
        try:
            results = run(alone, replace(feeds, values=tuple(scope[name] for name in variables)))
        except UnsupportedError:
            return None
        except ModelError:
            return call.describe()
        got = dict(zip(alone.outputs, results, strict=True))
        if _worst(call, got, want, tolerance):
            return call.describe()
        scope.update((name, value) for name, value in got.items() if name not in want)
    return None
