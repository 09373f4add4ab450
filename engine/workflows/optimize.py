"""Applies passes, and verifies each step that they make."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from onnxscope.engine.passes.catalog import find_pass, parse_pipeline
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.steps import PassChoice, StepInfo, Target
from onnxscope.engine.workflows.verify import verify_step
from onnxscope.engine.workflows.workspace import StepContext, workflow


def choose_passes(text: str, settings: Sequence[str] = (), target: Target = "engine") -> tuple[PassChoice, ...]:
    """Reads a pipeline such as "default,to-float16", with options of the form PASS.KEY=VALUE.

    For the standard target, an engine pass may come in with "default", but not by name.
    """
    choices = parse_pipeline(text, settings)
    named = {name.strip() for name in text.split(",")}
    for name in (choice.name for choice in choices if choice.name in named):
        if target == "standard" and find_pass(name).kind == "engine":
            raise UsageError(f"{name} makes nodes that are not standard ONNX. Add --target engine, or leave it out.")
    return choices


@workflow
def optimize_step(
    context: StepContext, passes: Sequence[PassChoice], verify: bool = True, tolerance: float | None = None
) -> tuple[StepInfo, ...]:
    """Adds a step for each pass after this one, in place of any that followed. It stops after one that fails."""
    workspace = context.workspace
    workspace.keep_steps(len(context.history))
    steps = (workspace.apply(choice, context.progress) for choice in passes)
    if not verify:
        return tuple(each.step.info for each in steps)
    return tuple(verify_in_order(steps, tolerance))


def verify_in_order(steps: Iterable[StepContext], tolerance: float | None = None) -> Iterator[StepInfo]:
    """Each step with its verdict, up to the first that fails. A step is asked for only once the one before passed."""
    for context in steps:
        verification = verify_step(context, None, tolerance)
        yield replace(context.step.info, verification=verification)
        if verification.verdict == "failed":
            return
