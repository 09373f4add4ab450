"""Whether a step still gives the right results, and which nodes are at fault if not."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from onnxscope.engine.backends.sessions import run_once
from onnxscope.engine.ops.interpreter import require_supported
from onnxscope.engine.records.accuracy import Diagnosis
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.faults import Reference
from onnxscope.engine.records.inputs import ARRAY_SUFFIXES
from onnxscope.engine.records.measuring import DIAGNOSIS_SECONDS
from onnxscope.engine.records.recipe import Recipe
from onnxscope.engine.records.requirements import Requirement
from onnxscope.engine.records.steps import Verification
from onnxscope.engine.verify.divergence import errors_by_node
from onnxscope.engine.verify.sensitivity.diagnosis import Diagnoser
from onnxscope.engine.workflows.faults import check_backend
from onnxscope.engine.workflows.replay import open_step
from onnxscope.engine.workflows.run import backend_for
from onnxscope.engine.workflows.samples import samples_of
from onnxscope.engine.workflows.workspace import StepContext, workflow

_log = logging.getLogger("onnxscope")


@workflow
def verify_step(
    context: StepContext,
    options: RunOptions | None = None,
    tolerance: float | None = None,
    reference: Reference = "numpy",
    seconds: float = DIAGNOSIS_SECONDS,
) -> Verification:
    """Compares the outputs with the original's. With `options`, the step runs on that backend, node by node.

    The original runs on the `reference`. The search for the nodes that a backend gets wrong ends after `seconds`.
    """
    context.progress("Verifying")
    context.require_consistent_sizes()
    checker = context.workspace.checker
    if options is None:
        if reference != "numpy":
            raise UsageError("A reference is for checking a backend. Choose one with the options.")
        return checker.verify(context.history, tolerance)
    backend = backend_for(options)
    if reference != "numpy" or not backend.has_own_kernels:
        return check_backend(context, backend, options, reference, tolerance, seconds).verification
    # A backend that cannot run, or inputs that do not fit, are errors here and not verdicts.
    backend.require_supported(context.step.program)
    context.feeds()
    if backend.is_reference:
        if context.step is context.step.reference:
            _log.warning("This compares NumPy with itself, and can find only NaN. Choose the wgpu backend, or passes.")
        return checker.verify_on(None, context.history, tolerance)
    # The engine computes any value that is asked for, so all can be compared. That tells no cause, and sees into no If.
    result = checker.verify_on(partial(run_once, backend), context.history, tolerance)
    if result.verdict != "failed" or result.faulty_rewrite is not None:
        return result
    found = check_backend(context, backend, options, reference, tolerance, seconds).verification
    if any(fault.inside for fault in found.faults):
        result = replace(result, culprits=found.culprits, first_divergence=found.first_divergence)
    return replace(result, faults=found.faults)


@workflow
def node_errors(context: StepContext, options: RunOptions) -> dict[str, float]:
    """By node, how far its results on this backend lie from those of the original on NumPy."""
    context.progress("Comparing each node with the original")
    original = context.step.reference.program
    require_supported(original)
    return errors_by_node(original, context.step.program, partial(run_once, backend_for(options)), context.feeds())


@workflow
def diagnose_step(
    context: StepContext,
    reference: StepContext | Path,
    options: RunOptions | None = None,
    samples: Path | None = None,
    tolerance: float | None = None,
    seconds: float = DIAGNOSIS_SECONDS,
    resume: Diagnosis | None = None,
    requirements: Sequence[Requirement] = (),
    on_verdict: Callable[[Diagnosis], None] = lambda _: None,
) -> Diagnosis:
    """Ranks the nodes that cost accuracy against another step. Against saved outputs, it gives only the verdict.

    `on_verdict` gets the verdict before the ranking starts, from when `seconds` count.
    """
    if not 0 <= (tolerance or 0) < math.inf or not seconds > 0:
        raise UsageError("The tolerance must be a number of at least 0, and there must be some time.")

    program = context.step.program
    against = reference if isinstance(reference, Path) else reference.step.program
    diagnoser = Diagnoser(program, against, partial(samples_of, context, samples), context.progress)
    session = None if options is None else backend_for(options).open(program)
    verdict = diagnoser.judge(session, tolerance, tuple(requirements))
    del session  # The ranking needs its memory.
    on_verdict(verdict)
    return diagnoser.rank(verdict, seconds, resume)


@workflow
def diagnose_against_file(
    context: StepContext,
    path: Path | None,
    options: RunOptions | None = None,
    samples: Path | None = None,
    tolerance: float | None = None,
    seconds: float = DIAGNOSIS_SECONDS,
    resume: Diagnosis | None = None,
    requirements: Sequence[Requirement] = (),
    on_verdict: Callable[[Diagnosis], None] = lambda _: None,
) -> Diagnosis:
    """`diagnose_step` against a model or saved outputs, told apart by name, or without a path against the original."""
    reference: StepContext | Path
    if path is None:
        reference = context.reference
    elif path.is_dir() or path.suffix.lower() in ARRAY_SUFFIXES:
        reference = path
    else:
        recipe = Recipe(path, keep_initializer_inputs=context.workspace.keep_initializer_inputs)
        reference = open_step(recipe, context.progress)
    return diagnose_step(context, reference, options, samples, tolerance, seconds, resume, requirements, on_verdict)
