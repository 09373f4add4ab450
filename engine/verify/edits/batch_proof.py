"""Proves a dynamic batch: a batch of three different samples must equal three single runs of the step before.

All four run side by side, node by node, so the first node that mixes or fixes the samples can be named. Nothing is
taken from the edit's own account of where the batch lies.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from onnxscope.engine.backends.numpy import NumpyBackend
from onnxscope.engine.graph.values import Array, declared_shape, name_of
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.ops.common import is_float
from onnxscope.engine.ops.interpreter import is_random, require_supported
from onnxscope.engine.ops.operators import Trait
from onnxscope.engine.ops.program import Call, Program, Value
from onnxscope.engine.passes.edits.batch.edit import DEFAULT_NAME
from onnxscope.engine.records.errors import ModelError, UnsupportedError, UsageError
from onnxscope.engine.records.steps import Culprit, OutputError, Verification
from onnxscope.engine.text.wording import format_shape, listed
from onnxscope.engine.verify.cases import plain_inputs
from onnxscope.engine.verify.coverage import ControlFlow, Subgraph
from onnxscope.engine.verify.edits.batch_samples import (
    SAMPLE_COUNT,
    alike_inputs,
    first_sample,
    joined,
    sample_sets,
    switched,
)
from onnxscope.engine.verify.edits.trial import EditTrial
from onnxscope.engine.verify.metrics import compare, named_arrays
from onnxscope.engine.verify.streaming import ReferenceValues, results_on_numpy
from onnxscope.engine.verify.verifier import join_notes

_CASE = f"a batch of {SAMPLE_COUNT} different samples"


class _SingleRunFailed(Exception):
    """The step before does not take one of the samples."""


@dataclass
class _Outcome:
    outputs: list[OutputError]
    culprit: Culprit | None = None  # the first node whose result is not that of the single runs
    is_random: bool = False  # whether the culprit draws random numbers
    alike: Sequence[str] = ()  # the inputs that did not differ between the samples
    reached: set[Subgraph] = field(default_factory=set)  # the subgraphs that the batch ran


def prove_batch(trial: EditTrial, result: Verification) -> Verification:
    """Adds the proof to the verdict at a batch of 1, for the chosen inputs and for a second shape if there is one."""
    assert trial.step.choice is not None
    name = str(trial.step.choice.options.get("dimension", DEFAULT_NAME)).strip()
    shapes = {name_of(value): declared_shape(value) or () for value in trial.step.model.graph.inputs}
    axes = {each: shape.index(name) for each, shape in shapes.items() if name in shape}
    firsts: dict[object, Feeds] = {}
    for variation in plain_inputs(trial.step.model, trial.feeds):
        first = first_sample(variation.feeds, axes)
        firsts.setdefault(tuple(info.shape for info in first.infos), first)
    outcomes = []
    flow = ControlFlow(trial.step.program)
    trials = list(firsts.values())
    if flow.bodies:
        trials += switched(trials[0], axes)
    for first in trials:
        try:
            outcomes.append(_on_samples(trial, first, axes))
        except (_SingleRunFailed, UnsupportedError, UsageError) as error:
            # Many models declare a dimension dynamic, and run with one size only.
            if not outcomes:
                return replace(result, verdict="unverified", note=f"{_CASE} could not be tried: {error}")
    if result.verdict in ("changed", "unverified") and result.judges:
        # The edited step ran on a chosen batch that the step before does not take, which is the edit's purpose.
        result = replace(result, verdict="passed", note="")
    worst = max(outcomes, key=lambda each: (_fails(each), each.culprit is not None))
    result = _verdict(result, worst)
    reached = {subgraph for each in outcomes for subgraph in each.reached}
    if result.verdict == "passed" and (untried := _untried(flow, trial.step.program, set(axes), reached)):
        note = f"no batch reached {listed([each.describe() for each in untried], 3)}, which may mix or fix the samples"
        return replace(result, verdict="inconclusive", note=join_notes(result.note, note))
    return result


def _untried(flow: ControlFlow, program: Program, batched: set[str], reached: set[Subgraph]) -> list[Subgraph]:
    """The subgraphs that the batch did not run, though other input values could lead it there."""
    per_sample = _depending_on(program, batched)
    variable = _depending_on(program, set(program.inputs))
    untried = []
    for subgraph, (*around, _) in flow.paths.items():
        call = flow.outermost_call(subgraph)
        is_decided = call.op == "If" and not around and call.inputs[0] not in variable
        is_open = subgraph not in reached and reached.issuperset(around) and not is_decided
        if is_open and not per_sample.isdisjoint(call.reads):
            untried.append(subgraph)
    return untried


def _fails(outcome: _Outcome) -> bool:
    return not all(each.passed for each in outcome.outputs)


def _verdict(result: Verification, outcome: _Outcome) -> Verification:
    errors = tuple(outcome.outputs)
    if _fails(outcome) or max((each.error for each in errors), default=0) >= (result.error or 0):
        result = replace(result, outputs=errors)
    result = replace(result, cases=(*result.cases, _CASE), judges=(NumpyBackend.name,))
    culprit = outcome.culprit
    if culprit is not None:
        blame = f"node '{culprit.node}' ({culprit.op}) {culprit.problem}"
        result = replace(result, culprits=(culprit,), first_divergence=culprit)
        if outcome.is_random:
            return replace(result, verdict="inconclusive", note=f"{_CASE} cannot be compared, as {blame}")
        if _fails(outcome):
            return replace(result, verdict="failed", note=f"in {_CASE}, {blame}")
        return replace(result, verdict="inconclusive", note=f"in {_CASE} the outputs agree, but {blame}")
    if _fails(outcome):
        return replace(result, verdict="failed", note=f"{_CASE} differs from the single runs")
    if outcome.alike:
        note = f"a batch equals its single runs, but no samples were found that differ in {listed(outcome.alike)}"
        return replace(result, verdict="inconclusive", note=join_notes(note, result.note))
    return replace(result, note=join_notes(f"{_CASE} equals {SAMPLE_COUNT} single runs", result.note))


def _on_samples(trial: EditTrial, first: Feeds, axes: Mapping[str, int]) -> _Outcome:
    """Compares on the first set of samples that the step before takes."""
    require_supported(trial.step.program)
    *bolder, mildest = sample_sets(trial.step.model, first, axes)
    for samples in bolder:
        try:
            return _side_by_side(trial, samples, axes)
        except _SingleRunFailed:
            continue
    return _side_by_side(trial, mildest, axes)


def _side_by_side(trial: EditTrial, samples: Sequence[Feeds], axes: Mapping[str, int]) -> _Outcome:
    program = trial.step.program
    per_sample = _depending_on(program, set(axes))
    wanted = per_sample | set(program.outputs)
    singles = [ReferenceValues(trial.edit.before.program, sample, wanted) for sample in samples]
    outcome = _Outcome([], alike=alike_inputs(samples, axes))
    results = results_on_numpy(program, joined(samples, axes))
    for call in program.calls:
        expected = _take(singles, [name for name in call.outputs if name in wanted])
        try:
            _, got = next(results)
        except ModelError as error:
            # A sample that the step before refuses further on is no fair test.
            _take(singles, program.outputs)
            problem = f"fixes the batch, and cannot run: {str(error).removesuffix('.')}"
            outcome.culprit = outcome.culprit or _culprit(call, call.outputs[0], math.inf, problem)
            outcome.outputs = [OutputError(program.outputs[0], math.inf, math.inf, 0.0, trial.tolerance, "no result")]
            break
        for name, values in expected.items():
            is_output = name in program.outputs
            errors = list(_compared(name, got[name], values, name in per_sample, is_output, trial.tolerance))
            if is_output:
                outcome.outputs += errors
            wrong = next((each for each in errors if not each.passed), None)
            if wrong is not None and outcome.culprit is None:
                outcome.is_random = is_random(call)
                outcome.culprit = _culprit(call, name, wrong.error, _describe_fault(call, wrong))
    if outcome.culprit is None and (flow := ControlFlow(program)).bodies:
        outcome.reached = set(flow.run(joined(samples, axes))[1])
    return outcome


def _take(singles: Sequence[ReferenceValues], names: Sequence[str]) -> dict[str, list[Value]]:
    """Each of these tensors that the step before has, from all single runs."""
    try:
        taken = [each.take(names) for each in singles]
    except ModelError as error:
        raise _SingleRunFailed(str(error)) from error
    return {name: [each[name] for each in taken] for name in taken[0]}


def _depending_on(program: Program, inputs: set[str]) -> set[str]:
    """The tensors that are computed from these inputs' values, and not only from their shapes."""
    found = set(inputs)
    for call in program.calls:
        read = call.inputs[:-1] if call.operator.has(Trait.IGNORES_LAST_INPUT_VALUES) else call.reads
        if not found.isdisjoint(read):
            found.update(filter(None, call.outputs))
    return found


def _culprit(call: Call, tensor: str, error: float, problem: str) -> Culprit:
    return Culprit(call.name, call.op, call.origins, tensor, error, problem, source=True)


def _describe_fault(call: Call, wrong: OutputError) -> str:
    if is_random(call):
        return "draws random numbers"
    if wrong.wrong_shape:
        return f"mixes or fixes the samples: {wrong.problem}"
    return f"mixes the samples: {wrong.problem or f'its result is off by {wrong.error:.1e}'}"


def _compared(
    name: str, got: Value, singles: Sequence[Value], is_per_sample: bool, is_output: bool, tolerance: float
) -> Iterator[OutputError]:
    """Compares each array of a value with those of the single runs."""
    wanted = [named_arrays((name,), [single]) for single in singles]
    for key, array in named_arrays((name,), [got]).items():
        arrays = [each[key] for each in wanted if key in each]
        if key == f"{name}.keys" and len(arrays) == len(singles):
            yield compare(key, array, arrays[0], tolerance)
        elif len(arrays) < len(singles):
            yield compare(key, array, None, tolerance)
        elif is_output or not _may_be_offset(array, arrays):
            yield _closest(key, array, arrays, is_per_sample, is_output, tolerance)


def _may_be_offset(got: Array, singles: Sequence[Array]) -> bool:
    """Whether these may be indices into the whole batch, which rightly differ from those into one sample."""
    is_index = got.dtype.kind in "iu" and got.itemsize >= 4
    return is_index and all(got.size == SAMPLE_COUNT * each.size for each in singles)


def _closest(
    name: str, got: Array, singles: Sequence[Array], is_per_sample: bool, is_output: bool, tolerance: float
) -> OutputError:
    """The comparison with the arrangement of the single results that fits best."""
    errors = []
    for expected in _arrangements(got.shape, singles, is_output):
        errors.append(compare(name, got, expected, tolerance))
        if errors[-1].passed:
            break
    if not is_per_sample and got.shape == singles[0].shape:
        errors.append(compare(name, got, singles[0], tolerance))
    if errors:
        return min(errors, key=lambda each: each.error)
    problem = f"its result is {format_shape(got.shape)} for the batch, and {format_shape(singles[0].shape)} for one"
    return OutputError(name, math.inf, math.inf, 0.0, tolerance if is_float(got.dtype) else 0.0, problem, True)


def _arrangements(shape: tuple[int, ...], singles: Sequence[Array], is_output: bool) -> Iterator[Array]:
    """The ways in which single results make up a tensor of this shape. In an output, each must be one slice."""
    own = singles[0].shape
    if any(each.shape != own for each in singles):
        return
    if shape == (len(singles), *own):
        yield np.stack(singles)
    for axis, size in enumerate(own):
        if shape != (*own[:axis], len(singles) * size, *own[axis + 1 :]):
            continue
        outers = [1] if is_output or not size else [each for each in range(1, size + 1) if size % each == 0]
        # Sequence·batch is the commonest order after the plain one.
        for outer in dict.fromkeys([1, outers[-1], *outers]):
            parts = [each.reshape(*own[:axis], outer, size // outer, *own[axis + 1 :]) for each in singles]
            yield np.stack(parts, axis + 1).reshape(shape)
