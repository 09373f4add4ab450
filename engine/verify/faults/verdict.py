"""Holds a whole model on one runtime against a reference, and searches for the faults where it fails."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from onnxscope.engine.graph.identity import origins_of
from onnxscope.engine.graph.values import Array, name_of
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.ops.common import is_float
from onnxscope.engine.passes.history import Step
from onnxscope.engine.records.faults import Fault
from onnxscope.engine.records.measuring import ReportProgress
from onnxscope.engine.records.steps import Culprit, OutputError, Verification
from onnxscope.engine.text.faults import describe_evidence
from onnxscope.engine.text.wording import listed
from onnxscope.engine.verify.faults.parts import Cutter, Scope
from onnxscope.engine.verify.faults.runner import Breakdown, Runner
from onnxscope.engine.verify.faults.search import ReproducedFault, Search
from onnxscope.engine.verify.faults.trials import Tester
from onnxscope.engine.verify.metrics import FLOAT16_TOLERANCE, compare_all, named_arrays, only_nan
from onnxscope.engine.verify.packing import Packing
from onnxscope.engine.verify.random_values import random_outputs, random_outputs_note
from onnxscope.engine.verify.verifier import join_notes

_IN_FLOAT16 = "this runtime computes float32 models in float16"
_ONLY_ROUNDING = "no node is wrong on the reference's values, and rounding alone moves the reference as far"
_ONLY_WHOLE = "no part of the model fails when it is cut out, so no node is named"
_OUT_OF_TIME = "time ran out in the search for the wrong nodes"
_MORE_FAULTS = "the search ended at these nodes, and others may be wrong too"


@dataclass(frozen=True)
class Expectation:
    """One set of inputs, with the outputs that the reference makes of it."""

    description: str  # empty for the inputs that were chosen
    feeds: Feeds
    outputs: Mapping[str, Array]


@dataclass(frozen=True)
class Failure:
    """The first inputs on which the runtime fails."""

    expectation: Expectation
    breakdown: Breakdown | None  # None where it gave wrong results


class RuntimeCheck:
    """Checks one step on the runtime under test."""

    def __init__(self, step: Step, under_test: Runner, reference: Runner, tolerance: float, is_given: bool) -> None:
        """`is_given` is whether the user set the tolerance. Otherwise it follows the tested runtime's precision."""
        self._step = step
        self._under_test = under_test
        self._reference = reference
        self._tolerance = tolerance
        self._is_tolerance_given = is_given
        self._random = random_outputs(step.program)
        self._packing: Packing | None = None
        self._in_float16 = under_test.computes_in_float16()
        if self._in_float16 and not is_given:
            self._tolerance = max(tolerance, FLOAT16_TOLERANCE)

    def judge(self, expectations: Sequence[Expectation]) -> tuple[Verification, Failure | None]:
        """Runs the whole model as its users would, with no further outputs, until a set of inputs fails."""
        notes = [_IN_FLOAT16 if self._in_float16 else "", random_outputs_note(self._random)]
        result = Verification("passed", expectations[0].feeds.generated)
        failure = None
        tried = []
        for expectation in expectations:
            tried.append(expectation)
            errors, breakdown = self._errors(self._under_test, expectation)
            if not all(each.passed for each in errors):
                failure = Failure(expectation, breakdown)
                result = Verification("failed", expectation.feeds.generated, errors)
                notes.append(f"this shows with {expectation.description}" if expectation.description else "")
                notes.append(breakdown.message.rstrip(".") if breakdown else "")
                break
            if max((each.error for each in errors), default=0) >= (result.error or 0):
                result = replace(result, outputs=errors)
        if failure is None and (blank := only_nan(expectations[0].outputs)):
            result = replace(result, verdict="inconclusive")
            notes.append(f"the reference too gives only NaN on these inputs, in {listed(blank, 3)}")
        shapes = {tuple(info.shape for info in each.feeds.infos) for each in tried}
        cases = tuple(each.description for each in tried[1:])
        return replace(result, shapes_checked=len(shapes), cases=cases, note=join_notes(*notes)), failure

    def fails_on_the_reference(self, failure: Failure) -> bool:
        """Whether the step is off without the runtime under test too, so that its passes are to blame."""
        errors, _ = self._errors(self._reference, failure.expectation)
        return not all(each.passed for each in errors)

    def search(
        self, result: Verification, failure: Failure, seconds: float, max_faults: int, progress: ReportProgress
    ) -> tuple[Verification, list[ReproducedFault]]:
        """The verdict with the nodes at fault, and the runs that show them, worst first."""
        symptom = failure.breakdown.cause if failure.breakdown else None
        deadline = time.monotonic() + seconds
        tester = Tester(
            self._under_test, symptom, self._tolerance, self._is_tolerance_given, self._in_float16, deadline
        )
        reproduced_faults: list[ReproducedFault] = []
        # A runtime may fuse differently where it does not know the sizes, so that only such parts show the fault.
        for fixed_shapes in (True, False):
            reproduced_faults = reproduced_faults or self._reproduce_faults(
                failure.expectation.feeds, tester, fixed_shapes, max_faults, progress
            )
        real = [each for each in reproduced_faults if each.fault.is_runtime_fault]
        ranked = sorted(real or reproduced_faults, key=lambda each: -each.fault.error)
        result = self._with_faults(result, ranked)
        if tester.ran_out_of_time:
            note = _OUT_OF_TIME
        elif not reproduced_faults:
            note = _ONLY_WHOLE
        elif not real:
            result = replace(result, verdict="inconclusive")
            note = _ONLY_ROUNDING
        else:
            note = _MORE_FAULTS if len(real) == max_faults > 1 else ""
        return replace(result, note=join_notes(result.note, note)), ranked

    def _reproduce_faults(
        self, feeds: Feeds, tester: Tester, fixed_shapes: bool, max_faults: int, progress: ReportProgress
    ) -> list[ReproducedFault]:
        step = self._step
        cutter = Cutter(step.program, step.model.graph, lambda: step.facts, fixed_shapes)
        given = dict(zip(step.program.inputs, feeds.values, strict=True))
        search = Search(Scope(cutter, given, self._reference, feeds.seed, ()), tester, progress)
        reproduced_faults = []
        count = 0
        # Nodes that only amplify rounding do not end the search until it has a fault, since one may lie behind them.
        for reproduced in search.faults():
            reproduced_faults.append(reproduced)
            if reproduced.fault.is_runtime_fault:
                count += 1
            if count == max_faults or (count and not reproduced.fault.is_runtime_fault):
                break
        return reproduced_faults

    def _with_faults(self, result: Verification, reproduced_faults: Sequence[ReproducedFault]) -> Verification:
        nodes = {name_of(node): node for node in self._step.model.graph.all_nodes()}
        position = {name: index for index, name in enumerate(nodes)}

        def as_culprit(fault: Fault) -> Culprit:
            origins = tuple(dict.fromkeys(origin for name in fault.nodes for origin in origins_of(nodes[name])))
            evidence = describe_evidence(fault)
            return Culprit(fault.node, fault.op, origins, fault.tensor, fault.error, evidence, source=True)

        real = [each for each in reproduced_faults if each.fault.is_runtime_fault]
        in_order = sorted(real, key=lambda each: position[each.fault.node])
        return replace(
            result,
            faults=tuple(each.fault for each in reproduced_faults),
            culprits=tuple(as_culprit(each.fault) for each in real),
            first_divergence=next((as_culprit(each.fault) for each in in_order), None),
            first_non_finite=next((as_culprit(each.fault) for each in in_order if _turns_non_finite(each)), None),
        )

    def _errors(self, runner: Runner, expectation: Expectation) -> tuple[tuple[OutputError, ...], Breakdown | None]:
        program = self._step.program
        results = runner.attempt(program, expectation.feeds.values, expectation.feeds.seed)
        if isinstance(results, Breakdown):
            missing = OutputError(program.outputs[0], math.inf, math.inf, 0.0, self._tolerance, "it was not computed")
            return (missing,), results
        got = named_arrays(program.outputs, results)
        # Each runtime draws its own random numbers, so that only their type and rank can be checked.
        drawn = [value if name in self._random else None for name, value in zip(program.outputs, results, strict=True)]
        for name, array in named_arrays(program.outputs, drawn).items():
            right = expectation.outputs.get(name)
            if right is not None and right.dtype == array.dtype and right.ndim == array.ndim:
                got[name] = right
        self._packing = self._packing or Packing(program, expectation.feeds.values)
        return compare_all(got, dict(expectation.outputs), self._tolerance, self._packing), None


def _is_finite(arrays: Mapping[str, Array]) -> bool:
    return all(np.isfinite(array).all() for array in arrays.values() if is_float(array.dtype))


def _turns_non_finite(reproduced: ReproducedFault) -> bool:
    return _is_finite(reproduced.trial.expected) and not _is_finite(reproduced.trial.got)
