"""Which execution provider runs each node, and which verified rewrites would leave less to the CPU."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from onnxscope.engine.backends.base import Backend, Partitioner
from onnxscope.engine.backends.selection import choose_backend
from onnxscope.engine.graph.identity import origins_of
from onnxscope.engine.graph.shapes import Facts
from onnxscope.engine.graph.values import name_of
from onnxscope.engine.passes.decompose import can_decompose
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.errors import UsageError, suppress_expected_errors
from onnxscope.engine.records.placement import Copy, Partitions, Refusal, RefusalCause
from onnxscope.engine.records.profile import Finding, FindingAction, PlacementReport
from onnxscope.engine.records.steps import PassChoice
from onnxscope.engine.text.pass_options import flat_options
from onnxscope.engine.text.providers import count_partitions, count_refused, describe_refusal
from onnxscope.engine.text.wording import counted, listed
from onnxscope.engine.workflows.info import facts_at
from onnxscope.engine.workflows.verify import verify_step
from onnxscope.engine.workflows.workspace import StepContext, workflow

_BY_HAND = "Replace them in the source model, or move them to its start or end, where they interrupt nothing."


@dataclass(frozen=True)
class _Remedy:
    """A standard pass, with the refusals that it may cure."""

    name: str
    options: dict[str, str | tuple[str, ...]]
    refusals: Sequence[Refusal]


@dataclass(frozen=True)
class _Trial:
    partitions: Partitions
    notes: Sequence[str]  # the pass's own caveats


@workflow
def place_step(context: StepContext, options: RunOptions) -> PlacementReport:
    """Finds the step's partitions on the provider that the options name, without running it there."""
    backend, _ = choose_backend(options, measuring=False)
    report = placement_on(context, backend)
    if report is None:
        raise UsageError("Only ONNX Runtime has execution providers. Choose it, or the browser, as the backend.")
    return report


def placement_on(context: StepContext, backend: Backend) -> PlacementReport | None:
    """None on a backend that has no execution providers."""
    partitioner = backend.partitioner
    if partitioner is None:
        return None
    context.progress("Finding each node's provider")
    partitions = _with_sizes(context, partitioner.partitions(context.step.program))
    findings = tuple(_findings(context, partitioner, partitions))
    return PlacementReport(backend.description, partitions, findings)


def _with_sizes(context: StepContext, partitions: Partitions) -> Partitions:
    if not any(each.copies for each in partitions):
        return partitions
    facts = context.step.facts
    with suppress_expected_errors():  # Some models' inputs cannot be generated.
        facts = facts_at(context, {info.name: info.shape for info in context.inputs})
    return tuple(replace(each, copies=tuple(_sized(copy, facts) for copy in each.copies)) for each in partitions)


def _sized(copy: Copy, facts: Facts) -> Copy:
    fact = facts.get(copy.tensor)
    if fact is None or fact.dtype is None or fact.likely_shape is None:
        return copy
    sizes = [dim for dim in fact.likely_shape if isinstance(dim, int)]
    return replace(copy, bytes=math.prod(sizes) * fact.dtype.itemsize) if len(sizes) == len(fact.likely_shape) else copy


def _findings(context: StepContext, partitioner: Partitioner, partitions: Partitions) -> Iterator[Finding]:
    """One for each remedy that works, and then one for each reason that is left."""
    refusals = [refusal for each in partitions for refusal in each.refusals]
    origins = {name_of(node): origins_of(node) for node in context.step.model.graph.all_nodes()}
    left = refusals
    for remedy in _remedies(context, refusals):
        trial = _try_remedy(context, partitioner, remedy, partitions) if remedy.refusals else None
        if trial is None:
            continue
        still_refused = {name for each in trial.partitions if each.is_island for name in each.nodes}
        cured = {name for name in _nodes(refusals) if still_refused.isdisjoint(origins[name])}
        # A node may stay on the CPU in part, as a cast of its input.
        cured = cured or set(_nodes(remedy.refusals))
        yield _offer(remedy, _only(refusals, cured), partitions, trial)
        left = _only(left, set(_nodes(left)) - cured) + [each for each in left if not each.nodes]
    by_reason = defaultdict(list)
    for refusal in left:
        by_reason[_reason_key(refusal)].append(refusal)
    for alike in sorted(by_reason.values(), key=lambda each: -len(_nodes(each))):
        yield Finding("placement", _title(alike), None, _BY_HAND, _nodes(alike), action=FindingAction.SELECT)


def _reason_key(refusal: Refusal) -> tuple[RefusalCause, str]:
    """What the refusals of one finding share. Those of an unknown cause are told apart by their operator."""
    return refusal.cause, refusal.op if refusal.cause is RefusalCause.UNKNOWN else refusal.reason


def _only(refusals: Sequence[Refusal], nodes: set[str]) -> list[Refusal]:
    """The refusals of these nodes alone."""
    narrowed = (replace(each, nodes=tuple(name for name in each.nodes if name in nodes)) for each in refusals)
    return [each for each in narrowed if each.nodes]


def _remedies(context: StepContext, refusals: Sequence[Refusal]) -> Iterator[_Remedy]:
    """The passes that are worth a try. A provider that gives no reason gets each that could apply."""
    vague = (RefusalCause.REJECTED, RefusalCause.UNKNOWN)
    program = context.step.program
    facts = context.step.facts
    calls = {call.name: call for call in program.all_calls()}

    def of_cause(*causes: RefusalCause) -> list[Refusal]:
        return [each for each in refusals if each.cause in causes]

    def reads(refusal: Refusal, dtype: str) -> bool:
        operands = (name for node in refusal.nodes if node in calls for name in calls[node].inputs)
        return any(name in facts and str(facts[name].type) == dtype for name in operands)

    # Whatever its reason, a node may be folded once the shapes are known.
    yield _Remedy("freeze-shapes", {}, refusals)

    decomposable = {call.op for call in calls.values() if can_decompose(call)}
    lacking = [each for each in of_cause(RefusalCause.NO_KERNEL, RefusalCause.OPSET, *vague) if each.op in decomposable]
    yield _Remedy("decompose", {"ops": tuple(sorted({each.op for each in lacking}))}, lacking)

    mistyped = of_cause(RefusalCause.TYPE, *vague)
    wide = [dtype for dtype in ("int64", "float64") if any(reads(each, dtype) for each in mistyped)]
    too_wide = [each for each in mistyped if any(reads(each, dtype) for dtype in wide)]
    yield _Remedy("narrow-types", {"types": wide[0] if len(wide) == 1 else "both"}, too_wide)


def _try_remedy(context: StepContext, partitioner: Partitioner, remedy: _Remedy, before: Partitions) -> _Trial | None:
    """What the pass does, if its partitions are better and its step passes verification."""
    with suppress_expected_errors():
        trial = context.then(PassChoice(remedy.name, remedy.options))
        if not trial.step.info.rewrites:
            return None
        context.progress(f"Trying {remedy.name} on the provider")
        after = partitioner.partitions(trial.step.program)
        if _is_better(before, after) and verify_step(trial).verdict == "passed":
            return _Trial(after, trial.step.info.notes)
    return None


def _is_better(before: Partitions, after: Partitions) -> bool:
    """Fewer partitions are better. So are fewer nodes on the CPU, and half as many even with more partitions."""
    more_partitions = count_partitions(after) - count_partitions(before)
    if more_partitions < 0:
        return count_refused(after) <= count_refused(before)
    if more_partitions == 0:
        return count_refused(after) < count_refused(before)
    return 2 * count_refused(after) <= count_refused(before)


def _offer(remedy: _Remedy, helped: Sequence[Refusal], before: Partitions, trial: _Trial) -> Finding:
    after = trial.partitions
    settings = "".join(f" with {key}={value}" for key, value in flat_options(remedy.options).items())
    advice = (
        f"Apply {remedy.name}{settings}, which passes verification. "
        f"Partitions: {count_partitions(before):,} → {count_partitions(after):,}. "
        f"Nodes on the CPU: {count_refused(before):,} → {count_refused(after):,}."
    )
    return Finding(
        "placement",
        _title(helped),
        None,
        " ".join([advice, *trial.notes]),
        _nodes(helped),
        remedy.name,
        FindingAction.REWRITE,
        remedy_options=remedy.options,
        partitions_after=count_partitions(after),
    )


def _nodes(refusals: Sequence[Refusal]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for each in refusals for name in each.nodes))


def _title(refusals: Sequence[Refusal]) -> str:
    reasons = listed(list(dict.fromkeys(map(describe_refusal, refusals))), 2)
    return f"{counted(len(_nodes(refusals)) or len(refusals), 'node')} on the CPU: {reasons}"
