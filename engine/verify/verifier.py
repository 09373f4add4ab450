"""Checks a step, or a backend, against the plain NumPy run of the original."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import onnx_ir as ir

from onnxscope.engine.backends.numpy import NumpyBackend
from onnxscope.engine.graph.values import Array
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.ops.program import Program
from onnxscope.engine.records.errors import InternalError, ModelError, OnnxscopeError, UnsupportedError, UsageError
from onnxscope.engine.records.steps import OutputError, Verdict, Verification
from onnxscope.engine.text.wording import counted, listed
from onnxscope.engine.verify.cases import Case, Cases
from onnxscope.engine.verify.coverage import ControlFlow, Subgraph
from onnxscope.engine.verify.divergence import find_divergence, first_wrong_in_isolation
from onnxscope.engine.verify.metrics import FLOAT16_TOLERANCE, compare_all, default_tolerance, named_arrays, only_nan
from onnxscope.engine.verify.packing import Packing
from onnxscope.engine.verify.rounding import is_within_rounding
from onnxscope.engine.verify.streaming import RunProgram, run_reference

# Each is a run of both models.
_MAX_FORCED_CASES = 24
# How much these return depends on the data, and on noise it is often nothing.
_SELECTING_OPS = ("Compress", "NonMaxSuppression", "NonZero")


class Verifier:
    """Keeps the original's outputs, so that each further step costs one run for each case."""

    def __init__(
        self, model: ir.Model, original: Program, feeds: Feeds, tolerance: float | None = None, lossy: bool = False
    ) -> None:
        """`lossy` is for steps that turn to float16 on purpose."""
        if tolerance is None:
            tolerance = max(default_tolerance(original, feeds.values), FLOAT16_TOLERANCE if lossy else 0)
        elif not 0 <= tolerance < math.inf:
            raise UsageError(f"The tolerance must be a number of at least 0, not {tolerance}.")
        self.model = model
        self.original = original
        self.feeds = feeds
        self.tolerance = tolerance
        self.packing = Packing(original, feeds.values)

    @cached_property
    def cases(self) -> Cases | OnnxscopeError:
        """The cases, or the error that kept the original from running."""
        try:
            return Cases(self.model, self.original, self.feeds)
        except InternalError:
            raise
        except OnnxscopeError as error:
            # Its traceback would keep the failed run's tensors alive.
            error.__cause__ = error.__context__ = None
            return error.with_traceback(None)

    def check(
        self,
        candidate: Program,
        run: RunProgram | None = None,
        *,
        by_node: bool = False,
        frozen: bool = False,
        changed: Collection[str] = (),
        can_force: bool = True,
    ) -> Verification:
        """Runs the candidate on every case, through `run` or else on NumPy.

        With `by_node`, the nodes at fault are looked for too. A `frozen` candidate takes only the first shapes.
        `changed` names the nodes that passes touched, which must all have run for the verdict to be "passed".
        `can_force` is whether `run` takes a program whose conditions were replaced, which no model stands behind.
        """
        if isinstance(self.cases, OnnxscopeError):
            return Verification("unverified", self.feeds.generated, note=f"the original cannot run: {self.cases}")
        natural = self.cases.natural
        if frozen:
            natural = [case for case in natural if case.shapes == natural[0].shapes]
        trial = _Trial(self, self.cases, candidate, run, by_node)
        for case in natural:
            trial.add(case)
        if changed and can_force:
            trial.force_unreached(natural, changed)
        return trial.verdict(changed)


class _Trial:
    """One candidate's way through the cases. After a failure, further cases are ignored."""

    def __init__(
        self, verifier: Verifier, cases: Cases, candidate: Program, run: RunProgram | None, by_node: bool
    ) -> None:
        self._verifier = verifier
        self._cases = cases
        self._candidate = candidate
        self._flow = ControlFlow(candidate)
        self._run = run
        self._by_node = by_node
        self._tried: list[Case] = []
        self._reached: set[Subgraph] = set()
        self._result = Verification("passed", verifier.feeds.generated, judges=(NumpyBackend.name,))

    def add(self, case: Case) -> None:
        if self._result.verdict == "failed":
            return
        self._tried.append(case)
        try:
            errors = compare_all(self._outputs(case), case.expected, self._verifier.tolerance, self._verifier.packing)
        except (ModelError, UnsupportedError) as error:
            name = self._candidate.outputs[0]
            failure = OutputError(name, math.inf, math.inf, 0.0, self._verifier.tolerance, str(error))
            self._result = replace(self._result, outputs=(failure,))
            self._conclude("failed", case, str(error))
            return
        failing = [each for each in errors if not each.passed]
        is_worst = max((each.error for each in errors), default=0) > (self._result.error or 0)
        is_first = len(self._tried) == 1
        if is_first or failing or (is_worst and self._result.verdict == "passed"):
            self._result = replace(self._result, outputs=errors)
        if self._by_node and (is_first or failing) and not case.forced:
            verifier = self._verifier
            self._result = find_divergence(
                self._result, verifier.original, self._candidate, self._run, case.feeds, verifier.tolerance
            )
        if failing:
            self._judge(case, failing)

    def force_unreached(self, bases: Sequence[Case], changed: Collection[str]) -> None:
        """Forces the subgraphs that no inputs reached: first all at once, and then those that are left one by one."""
        unreached = [
            each for each in self._flow.bodies if each not in self._reached and each in self._cases.flow.bodies
        ]
        unreached.sort(key=lambda each: not self._changed_in(each, changed))
        attempts = [unreached[::-1], *([each] for each in unreached)]
        for subgraphs in attempts[:_MAX_FORCED_CASES]:
            if self._result.verdict == "failed" or self._reached.issuperset(subgraphs):
                continue
            if case := next(self._forced_cases(bases, subgraphs), None):
                self.add(case)

    def verdict(self, changed: Collection[str]) -> Verification:
        result = replace(
            self._result,
            shapes_checked=len({case.shapes for case in self._tried}),
            cases=tuple(case.description for case in self._tried[1:]),
        )
        if result.verdict == "failed":
            return result
        unreached = (each for each in self._flow.bodies if each not in self._reached)
        never_ran = tuple(dict.fromkeys(name for each in unreached for name in self._changed_in(each, changed)))
        doubts = []
        if never_ran:
            doubts.append(f"no inputs reached {counted(len(never_ran), 'changed node')}: {listed(never_ran)}")
        if changed and (blank := _only_nan(self._tried)):
            doubts.append(f"the original gives only NaN on these inputs, in {listed(blank, 3)}")
        if empty := _selected_nothing(self._candidate, self._tried, changed):
            doubts.append(f"the original selects nothing on these inputs, so that {listed(empty, 3)} stayed empty")
        if not doubts:
            return result
        return replace(result, verdict="inconclusive", never_ran=never_ran, note=join_notes(result.note, *doubts))

    def _outputs(self, case: Case) -> dict[str, Array]:
        if self._run is None:
            outputs, entered = self._flow.run(case.feeds, case.forced, case.tensors)
        else:
            # Another backend does not say what it entered, but with the same results it took the same way.
            outputs = self._run(self._flow.forcing(case.forced, case.tensors), case.feeds)
            entered = case.entered
        self._reached.update(entered)
        return named_arrays(case.tensors or self._candidate.outputs, outputs)

    def _forced_cases(self, bases: Sequence[Case], subgraphs: Sequence[Subgraph]) -> Iterator[Case]:
        """Cases that enter these subgraphs. One is checked alone if what follows cannot take its result."""
        choices: list[tuple[str, ...] | None] = [None]
        if len(subgraphs) == 1:
            own = self._flow.outermost_call(subgraphs[0]).outputs
            shared = tuple(name for name in self._cases.flow.outermost_call(subgraphs[0]).outputs if name in own)
            if any(shared):
                choices.append(tuple(filter(None, shared)))
        for tensors in choices:
            for base in bases:
                case = self._cases.forced(base, subgraphs, tensors)
                if case and any(case.entered[each] for each in subgraphs):
                    yield case

    def _changed_in(self, subgraph: Subgraph, changed: Collection[str]) -> list[str]:
        """The changed nodes of a subgraph, or if there are none, those that were removed from it."""
        for flow in (self._flow, self._cases.flow):
            body = flow.bodies.get(subgraph)
            names = [call.name for call in body.calls if call.name in changed] if body else []
            if names:
                return names
        return []

    def _judge(self, case: Case, failing: Sequence[OutputError]) -> None:
        """Excuses a difference only if rounding moves the original as far, and each node is right in itself."""
        original = self._verifier.original
        if not is_within_rounding(original, case, failing, self._verifier.packing):
            self._conclude(
                "failed", case, next((f"{each.name}: {each.problem}" for each in failing if each.problem), "")
            )
            return
        run = self._run or run_reference
        if wrong := first_wrong_in_isolation(original, self._candidate, run, case.feeds, self._verifier.tolerance):
            self._conclude("failed", case, f"{wrong} is off even when given the original's values")
            return
        note = "rounding alone moves the original this much, and each node is right on the original's values"
        self._conclude("inconclusive", case, note)

    def _conclude(self, verdict: Verdict, case: Case, note: str) -> None:
        where = f"this shows with {case.description}" if case.description else ""
        self._result = replace(
            self._result, verdict=verdict, generated_inputs=case.feeds.generated, note=join_notes(where, note)
        )


def join_notes(*notes: str) -> str:
    return "; ".join(filter(None, notes))


def _only_nan(cases: Sequence[Case]) -> list[str]:
    """The outputs that hold nothing but NaN in every case, where any rewrite would match."""
    first, *others = (only_nan(case.expected) for case in cases if case.tensors is None)
    return [name for name in first if all(name in each for each in others)]


def _selected_nothing(candidate: Program, cases: Sequence[Case], changed: Collection[str]) -> list[str]:
    """The outputs of changed nodes that a selection leaves empty in every case, as a detector does on noise."""

    def is_empty(array: Array | None) -> bool:
        return array is not None and array.size == 0

    whole = [case for case in cases if case.tensors is None]
    names = []
    for name in candidate.outputs:
        if all(is_empty(case.expected.get(name)) for case in whole):
            calls = list(candidate.computing([name]).all_calls())
            if any(call.op in _SELECTING_OPS for call in calls) and any(call.name in changed for call in calls):
                names.append(name)
    return names
