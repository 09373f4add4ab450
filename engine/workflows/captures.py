"""Saves a model's steps and measurements as a capture."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from onnxscope.engine.profile.reports.capture import write_capture
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.captures import (
    CapturedStep,
    ProfiledStep,
    build_capture,
    check_capture_name,
    profiled_step,
)
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.generation import Generation
from onnxscope.engine.records.measuring import MeasureOptions
from onnxscope.engine.records.profile import Profile, Sweep
from onnxscope.engine.text.pass_options import flat_options
from onnxscope.engine.text.profile import describe_profile_device
from onnxscope.engine.workflows.info import step_graph
from onnxscope.engine.workflows.profile import measure_gain
from onnxscope.engine.workflows.verify import verify_step
from onnxscope.engine.workflows.workspace import StepContext, workflow


@workflow
def save_capture(
    context: StepContext,
    path: Path,
    profiles: Sequence[Profile] = (),
    sweep: Sweep | None = None,
    generations: Sequence[Generation] = (),
) -> None:
    """Saves every step up to this one, with its verdict, graph, gains and profiles. The sweep is this step's."""
    check_capture_name(path)
    model = context.workspace.info
    for profile in (*profiles, *(each.prefill for each in generations)):
        if profile.model_sha256 != model.sha256 or profile.passes != context.passes[: len(profile.passes)]:
            raise UsageError("A capture takes only profiles of this document's own steps.")
    steps = []
    for number in range(len(context.history)):
        own_profiles = tuple(profile for profile in profiles if len(profile.passes) == number)
        sweeps = (sweep,) if sweep and number == context.number else ()
        own_generations = tuple(each for each in generations if len(each.prefill.passes) == number)
        step = _captured(context.earlier(number))
        steps.append(replace(step, profiles=own_profiles, sweeps=sweeps, generations=own_generations))
    write_capture(build_capture(model, context.earlier(0).inputs, steps), path)


@workflow
def find_profiled_step(context: StepContext, profile: Profile) -> ProfiledStep | None:
    """The graph and the verified steps for a profile's report, or None if it is of no step up to this one."""
    count = len(profile.passes)
    if profile.model_sha256 != context.workspace.info.sha256 or profile.passes != context.passes[:count]:
        return None
    steps = [_captured(context.earlier(number), with_graph=False) for number in range(count + 1)]
    steps[-1] = replace(steps[-1], graph=step_graph(context.earlier(count), shapes=False))
    return profiled_step(steps, describe_profile_device(profile))


@workflow
def measure_gains(context: StepContext, options: RunOptions, measuring: MeasureOptions) -> None:
    """Measures each step up to this one that changed something. Captures and reports then hold their gains."""
    for number, step in enumerate(context.history):
        if step.info.rewrites:
            measure_gain(context.earlier(number), options, measuring)


def _captured(context: StepContext, *, with_graph: bool = True) -> CapturedStep:
    step = context.step
    if step.choice is None:
        return CapturedStep(step.info, step_graph(context) if with_graph else None)
    verification = context.workspace.checker.known_verdict(step) or verify_step(context)
    graph = step_graph(context) if with_graph and step.info.rewrites else None
    gains = tuple(context.workspace.gains.get(step, {}).values())
    info = replace(step.info, verification=verification)
    return CapturedStep(info, graph, flat_options(step.choice.options), gains=gains)
