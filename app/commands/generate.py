"""`generate`: a language model's text, with its time to the first token and its tokens per second."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from onnxscope.app.commands import options as o
from onnxscope.app.commands.opening import open_model
from onnxscope.app.commands.profile import show_fallbacks, show_findings, show_kernels
from onnxscope.app.commands.terminal import say, show_facts, show_json, show_table, show_text, warn, working
from onnxscope.app.worker import generation_jobs, workflows
from onnxscope.engine.profile.reports import schema
from onnxscope.engine.profile.reports.files import check_target
from onnxscope.engine.records.captures import check_capture_name, is_capture
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.generation import DEFAULT_TOKENS, Generation, GenerationRequest
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.engine.records.profile import Profile
from onnxscope.engine.text.backends import describe_tuning
from onnxscope.engine.text.generation import PHASE_TITLES, generation_facts, generation_notes
from onnxscope.engine.text.kernels import Grouping, format_rate, grouped
from onnxscope.engine.text.profile import describe_untimed
from onnxscope.engine.text.wording import counted, format_ms

_KERNELS_SHOWN = 6
_FINDINGS_SHOWN = 3


def generate(
    *,
    model: Annotated[
        Path,
        Argument(
            metavar="FOLDER|MODEL",
            help="A language model's folder, one of its ONNX files, or a capture to show.",
            show_default=False,
        ),
    ],
    prompt: o.Prompt = None,
    chat: o.Chat = None,
    context: o.Context = None,
    tokens: o.Tokens = DEFAULT_TOKENS,
    by: Annotated[Grouping, Option(help="How to group the kernels in the tables.")] = "operator",
    tune: Annotated[bool, Option("--tune", help="Autotune the kernels of each phase first.")] = False,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="F.oxs", help="A capture, with the prompt and the tokens.")
    ] = None,
    inputs: o.Inputs,
    running: o.Running,
    passes: o.Passes = "none",
    settings: o.Settings = None,
    measuring: o.TimingFirstToken,
    as_json: o.Json = False,
    verbosity: o.Verbosity = 0,
) -> None:
    """Generate text greedily, and measure the time to the first token, tokens per second and the KV cache."""
    request = GenerationRequest(prompt=prompt, chat=chat, context=context, tokens=tokens, inputs=inputs)
    if output:
        check_capture_name(output)
        check_target(output, model)
    with working(verbosity, streams_tokens=not as_json) as worker:
        if is_capture(model):
            has_passes = bool(worker.run_function(workflows.choose_passes, passes, settings or ()))
            if request != GenerationRequest() or output or tune or has_passes:
                raise UsageError(f"{model} is a capture, which can be shown but not run.")
            result = worker.run_function(workflows.read_generation, model)
        else:
            recipe = open_model(worker, model, InputOptions(), False, passes, settings)
            if recipe.path != model:
                warn(f"The folder's decoder is {recipe.path}.", "note")
            if tune:
                warn(describe_tuning(worker.run(recipe, workflows.tune_generation, request, running)), "note")
            result = worker.call(generation_jobs.generate, recipe, request, running, measuring)
            if output:
                worker.run(recipe, workflows.save_capture, output, generations=[result])
    if as_json:
        show_json(schema.generation_fields(result))
    else:
        if is_capture(model):
            show_text(f"{result.text}\n")
        _show(result, by, is_verbose=verbosity > 0)
    for note in generation_notes(result):
        warn(note, "note")


def _show(result: Generation, by: Grouping, *, is_verbose: bool) -> None:
    if not result.text:
        say(f"Token ids: {' '.join(map(str, result.token_ids))}")
    say()
    show_facts(generation_facts(result))
    for phase, profile in result.phases.items():
        kernels = counted(len(profile.kernels), "kernel")
        say(f"\n{PHASE_TITLES[phase]}: {format_ms(profile.latency_ms.median)} in {kernels}", "bold")
        if is_verbose:
            show_kernels(profile, by, len(profile.kernels))
        else:
            _show_slowest(profile, by)
    profile = result.main_profile
    show_findings(profile, len(profile.findings) if is_verbose else _FINDINGS_SHOWN)


def _show_slowest(profile: Profile, by: Grouping) -> None:
    """A narrower table than a profile's, since there is one for each phase."""
    total_ms = sum(each.time_ms for each in profile.kernels) or 1
    slowest = sorted(grouped(profile.kernels, by), key=lambda each: -each.time_ms)
    rows = [
        (
            each.name,
            format_ms(each.time_ms),
            f"{each.time_ms / total_ms:.1%}",
            *map(format_rate, (each.gflops, each.gbps)),
        )
        for each in slowest[:_KERNELS_SHOWN]
    ]
    if untimed := describe_untimed(profile.kernels):
        say(f"{untimed}:", "yellow")
    first = "Node" if by == "dispatch" else by.capitalize()
    show_table((first, "Time", "Share", "GFLOP/s", "GB/s"), rows, numbers=[1, 2, 3, 4])
    if len(slowest) > len(rows):
        say(f"and {counted(len(slowest) - len(rows), 'faster row')}; -v or --json lists all.", "dim")
    show_fallbacks(profile.kernels)
