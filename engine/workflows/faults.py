"""Whether a backend gives the reference's results, and which nodes it gets wrong if not."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import get_args

from onnxscope.engine.backends.base import Backend
from onnxscope.engine.passes.history import stages_of
from onnxscope.engine.records.backends import Level, RunOptions
from onnxscope.engine.records.errors import ModelError, OnnxscopeError, UnsupportedError, UsageError
from onnxscope.engine.records.faults import Reference
from onnxscope.engine.records.steps import Verification
from onnxscope.engine.text.wording import listed
from onnxscope.engine.verify.faults.runner import Runner, runner_under_test
from onnxscope.engine.verify.faults.search import ReproducedFault
from onnxscope.engine.verify.faults.verdict import Expectation, RuntimeCheck
from onnxscope.engine.verify.metrics import named_arrays
from onnxscope.engine.verify.steps import is_frozen
from onnxscope.engine.verify.verifier import Verifier, join_notes
from onnxscope.engine.workflows.run import backend_for
from onnxscope.engine.workflows.workspace import StepContext

# Each costs about three runs of the model on both sides, and one cause tends to show at many nodes.
MAX_FAULTS = 5

_REFERENCE_BACKENDS: dict[Reference, RunOptions] = {
    "numpy": RunOptions(backend="numpy"),
    "cpu": RunOptions(backend="onnxruntime", level="none"),
}
_REFERENCE_LEVELS: dict[str, Level] = {f"level-{level}": level for level in get_args(Level)}
_FAILS_ON_NUMPY = "on NumPy this step fails, so another runtime may get it wrong too"
_PASSES_AT_FAULT = "the step is off on the reference too, so its passes are at fault and not the backend"


@dataclass(frozen=True)
class BackendCheck:
    """A verdict on a backend, with the parts that show its faults."""

    verification: Verification
    reproduced_faults: tuple[ReproducedFault, ...] = ()  # worst first


def check_backend(
    context: StepContext,
    backend: Backend,
    options: RunOptions,
    reference: Reference,
    tolerance: float | None,
    seconds: float,
    max_faults: int = MAX_FAULTS,
) -> BackendCheck:
    """Compares the step on a backend with the original on the reference, and bisects it where they differ.

    `options` are those that the backend was made from.
    """
    if not seconds > 0:
        raise UsageError("There must be some time to search for the wrong nodes.")
    context.progress("Verifying")
    judge = _reference_backend(reference, backend, options)
    backend.require_supported(context.step.program)
    feeds = context.feeds()
    verifier = context.workspace.checker.verifier_of(context.history, tolerance)
    reference_runner = Runner(judge.open)
    try:
        expectations = _expectations(context, verifier, judge, reference_runner)
    except (ModelError, UnsupportedError) as error:
        note = f"the original cannot run on the reference: {error}"
        return BackendCheck(Verification("unverified", feeds.generated, note=note, reference_runtime=judge.description))
    reproduced_faults: list[ReproducedFault] = []
    with runner_under_test(backend, options) as under_test:
        check = RuntimeCheck(context.step, under_test, reference_runner, verifier.tolerance, tolerance is not None)
        result, failure = check.judge(expectations)
        if failure is None:
            result = _with_doubts(context, result, tolerance)
            result = replace(result, note=join_notes(result.note, _untested_note(verifier)))
        elif context.step is not context.step.reference and check.fails_on_the_reference(failure):
            result = _with_faulty_pass(context, result, tolerance)
        else:
            result, reproduced_faults = check.search(result, failure, seconds, max_faults, context.progress)
    return BackendCheck(
        replace(result, judges=(judge.name,), reference_runtime=judge.description), tuple(reproduced_faults)
    )


def _reference_backend(reference: Reference, backend: Backend, options: RunOptions) -> Backend:
    if reference in _REFERENCE_BACKENDS:
        judge = backend_for(_REFERENCE_BACKENDS[reference])
    elif reference not in _REFERENCE_LEVELS:
        raise UsageError(f"The reference is one of {', '.join(get_args(Reference))}, not '{reference}'.")
    elif "level" in backend.option_names:
        judge = backend_for(replace(options, level=_REFERENCE_LEVELS[reference]))
    else:
        raise UsageError(
            f"The backend {backend.name} has no optimization levels. Choose numpy or cpu as the reference."
        )
    if judge == backend:
        raise UsageError(f"This would compare {backend.description} with itself. Choose another backend or reference.")
    return judge


def _expectations(context: StepContext, verifier: Verifier, judge: Backend, runner: Runner) -> list[Expectation]:
    """The original's outputs on the reference, for the chosen inputs and for the other cases that NumPy finds."""
    original = verifier.original

    def computed(expectation: Expectation) -> Expectation:
        feeds = expectation.feeds
        outputs = runner.run(original, feeds.values, feeds.seed)
        return replace(expectation, outputs=named_arrays(original.outputs, outputs))

    if isinstance(verifier.cases, OnnxscopeError):
        return [computed(Expectation("", verifier.feeds, {}))]
    cases = verifier.cases.natural
    if is_frozen(stages_of(context.history)[-1]):
        cases = [case for case in cases if case.shapes == cases[0].shapes]
    on_numpy = [Expectation(case.description, case.feeds, case.expected) for case in cases]
    if judge.is_reference:
        return on_numpy
    expectations = [computed(on_numpy[0])]
    for other in on_numpy[1:]:
        with suppress(ModelError):
            expectations.append(computed(other))
    return expectations


def _untested_note(verifier: Verifier) -> str:
    """Names the subgraphs that no case reaches. Another runtime cannot be forced into them."""
    cases = verifier.cases
    if isinstance(cases, OnnxscopeError):
        return ""
    unreached = [each.describe() for each in cases.flow.bodies if not any(case.entered[each] for case in cases.natural)]
    return f"not tested, as no inputs reached it: {listed(unreached, 3)}" if unreached else ""


def _with_doubts(context: StepContext, result: Verification, tolerance: float | None) -> Verification:
    """Adds what matching outputs leave open: changed nodes that never ran, and NaN that the reference gives too."""
    own = context.workspace.checker.verify_on(None, context.history, tolerance, can_force=False)
    result = replace(result, first_non_finite=own.first_non_finite, reference_step=own.reference_step)
    if source := own.first_non_finite:
        result = replace(result, note=join_notes(result.note, f"on NumPy, '{source.node}' gives NaN or infinity"))
    if own.verdict == "failed" and not own.reference_step:
        # The CPU provider computes many float16 operators in float32, which hides an overflow.
        return replace(result, note=join_notes(result.note, _FAILS_ON_NUMPY))
    if own.verdict in ("passed", "unverified"):
        return result
    return replace(result, verdict=own.verdict, never_ran=own.never_ran, note=join_notes(result.note, own.note))


def _with_faulty_pass(context: StepContext, result: Verification, tolerance: float | None) -> Verification:
    """Adds the rewrite and the nodes that NumPy blames."""
    own = context.workspace.checker.verify_on(None, context.history, tolerance)
    return replace(
        result,
        note=join_notes(result.note, _PASSES_AT_FAULT),
        culprits=own.culprits,
        first_divergence=own.first_divergence,
        first_non_finite=own.first_non_finite,
        faulty_rewrite=own.faulty_rewrite,
    )
