"""Compares two programs value by value. Values are paired by name, which passes preserve."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.ops.common import is_float
from onnxscope.engine.ops.program import Call, Program, Value
from onnxscope.engine.records.errors import ModelError, UnsupportedError
from onnxscope.engine.records.steps import Culprit, OutputError, Verification
from onnxscope.engine.verify.metrics import compare, compare_between_models
from onnxscope.engine.verify.sensitivity.pairing import pair_tensors
from onnxscope.engine.verify.streaming import (
    ReferenceValues,
    RunProgram,
    given_values,
    results_on_backend,
    results_on_numpy,
)


def _exposing_all(program: Program) -> Program:
    """The same calls, so nothing is fused or unfused, with every result as an output."""
    return replace(program, outputs=tuple(name for call in program.calls for name in call.outputs if name))


def _all_values(program: Program, run: RunProgram, feeds: Feeds) -> dict[str, Value]:
    exposed = _exposing_all(program)
    results = zip(exposed.outputs, run(exposed, feeds), strict=True)
    return given_values(program, feeds) | dict(results)


def reference_values(program: Program, feeds: Feeds, check_time: Callable[[], None] = lambda: None) -> dict[str, Value]:
    """Every value of the program by name, as the NumPy interpreter computes it. `check_time` may raise to stop it."""
    values = given_values(program, feeds)
    for _, results in results_on_numpy(program, feeds):
        check_time()
        values.update(results)
    return values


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


def _made_by(program: Program) -> set[str]:
    return {name for call in program.calls for name in call.outputs if name}


def find_divergence(
    result: Verification,
    reference: Program,
    candidate: Program,
    run: RunProgram | None,
    feeds: Feeds,
    tolerance: float,
) -> Verification:
    """`result` with the nodes that differ, and the first that turns finite inputs into NaN or infinity.

    The candidate runs through `run`, or without it on NumPy.
    """
    expected = ReferenceValues(reference, feeds, _made_by(candidate))
    results = results_on_numpy(candidate, feeds) if run is None else results_on_backend(candidate, feeds, run)
    tainted: set[str] = set()  # the values that are wrong, or follow from a wrong one and cannot be compared
    not_finite = {name for name, value in given_values(candidate, feeds).items() if not _is_finite(value)}
    culprits: list[Culprit] = []
    first_non_finite = None
    for call, got in results:
        want = expected.take(got)
        clean = tainted.isdisjoint(call.reads)
        error = _worst(call, got, want, tolerance)
        if error:
            culprits.append(Culprit(call.name, call.op, call.origins, error.name, error.error, error.problem, clean))
        comparable = any(map(_is_array, want.values()))
        if error or (not clean and not comparable):
            tainted.update(got)
        if first_non_finite is None:
            broken = [name for name, value in got.items() if not _is_finite(value)]
            if broken and not_finite.isdisjoint(call.reads):
                first_non_finite = _non_finite_culprit(call, broken[0], want, error)
            not_finite.update(broken)
    ranked = sorted(culprits, key=lambda each: (not each.source, -each.error))
    first = culprits[0] if culprits else None
    return replace(result, culprits=tuple(ranked), first_divergence=first, first_non_finite=first_non_finite)


def _non_finite_culprit(call: Call, tensor: str, want: dict[str, Value], error: OutputError | None) -> Culprit:
    problem = "it turns finite values into NaN or infinity"
    if not _is_finite(want.get(tensor)):
        problem += ", in the reference too"
    return Culprit(call.name, call.op, call.origins, tensor, error.error if error else 0.0, problem, True)


def first_wrong_in_isolation(
    reference: Program, candidate: Program, run: RunProgram, feeds: Feeds, tolerance: float
) -> str | None:
    """Describes the first of the candidate's nodes that is wrong by itself, if any is.

    Each runs on the reference's values, so that no error carries over from another.
    """
    expected = ReferenceValues(reference, feeds, _made_by(candidate))
    scope = given_values(candidate, feeds)
    for call, expiring in zip(candidate.calls, candidate.expiring, strict=True):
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
        want = expected.take(got)
        if _worst(call, got, want, tolerance):
            return call.describe()
        scope |= got | want
        for name in expiring:
            scope.pop(name, None)
    return None


def errors_by_node(reference: Program, candidate: Program, run: RunProgram, feeds: Feeds) -> dict[str, float]:
    """How far each node's results lie from the reference's, for the nodes whose results it has too."""
    want = reference_values(reference, feeds)
    got = _all_values(candidate, run, feeds)
    # Conversions between types rename tensors.
    ends = {name: name for name in (*candidate.inputs, *candidate.outputs)}
    results = ((call, {name: got[name] for name in call.outputs if name in got}) for call in candidate.calls)
    pairs, _ = pair_tensors(reference, candidate, want, results, ends)
    errors: dict[str, float] = {}
    for call in candidate.calls:
        counterparts = {name: want.get(pairs.get(name, name)) for name in call.outputs if _is_array(got.get(name))}
        right = {name: value for name, value in counterparts.items() if isinstance(value, np.ndarray)}
        if found := compare_between_models({name: got[name] for name in right}, right, 0):
            errors[call.name] = max(each.error for each in found)
    return errors
