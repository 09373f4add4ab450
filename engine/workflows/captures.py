"""Saves a model's steps and measurements as a capture."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from onnxscope.engine.profile.reports.capture import write_capture
from onnxscope.engine.records.captures import CapturedStep, build_capture, check_capture_name
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.profile import Profile, Sweep
from onnxscope.engine.text.pass_options import flat_options
from onnxscope.engine.workflows.info import step_graph
from onnxscope.engine.workflows.verify import verify_step
from onnxscope.engine.workflows.workspace import StepContext, workflow


@workflow
def save_capture(
    context: StepContext, path: Path, profiles: Sequence[Profile] = (), sweep: Sweep | None = None
) -> None:
    """Saves every step up to this one, with its verdict, graph, gains and profiles. The sweep is this step's."""
    check_capture_name(path)
    model = context.workspace.info
    for profile in profiles:
        if profile.model_sha256 != model.sha256 or profile.passes != context.passes[: len(profile.passes)]:
            raise UsageError("A capture takes only profiles of this document's own steps.")
    steps = []
    for number in range(len(context.history)):
        own_profiles = tuple(profile for profile in profiles if len(profile.passes) == number)
        sweeps = (sweep,) if sweep and number == context.number else ()
        steps.append(replace(_captured(context.earlier(number)), profiles=own_profiles, sweeps=sweeps))
    write_capture(build_capture(model, context.inputs, steps), path)


def _captured(context: StepContext) -> CapturedStep:
    step = context.step
    if step.choice is None:
        return CapturedStep(step.info, step_graph(context))
    verification = context.workspace.checker.known_verdict(step) or verify_step(context)
    graph = step_graph(context) if step.info.rewrites else None
    gains = tuple(context.workspace.gains.get(step, {}).values())
    info = replace(step.info, verification=verification)
    return CapturedStep(info, graph, flat_options(step.choice.options), gains=gains)
