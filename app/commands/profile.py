"""`profile`: where a run's time and memory go."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from onnxscope.app.commands import options as o
from onnxscope.app.commands.terminal import say, show_facts, show_json, show_table, warn, working
from onnxscope.app.worker import jobs, profile_jobs
from onnxscope.app.worker.context import Recipe
from onnxscope.engine.profile.reports.exports import check_target, profile_fields
from onnxscope.engine.records.captures import check_capture_name
from onnxscope.engine.records.profile import Profile, Sweep
from onnxscope.engine.text.inputs import describe_input
from onnxscope.engine.text.kernels import Grouping, format_rate, format_spread, grouped
from onnxscope.engine.text.parsing import parse_sweep
from onnxscope.engine.text.profile import (
    describe_descriptors,
    describe_latency,
    describe_latency_parts,
    describe_memory,
    describe_profile_device,
)
from onnxscope.engine.text.wording import counted, format_bytes, format_flops, format_ms, listed, printable

_KERNELS_SHOWN, _FINDINGS_SHOWN, _FILES = 15, 6, "Files to write"


def profile(
    *,
    model: Annotated[Path, Argument(metavar="MODEL", help="An ONNX file, or a capture to show.", show_default=False)],
    by: Annotated[Grouping, Option(help="What each row of the table adds up.")] = "dispatch",
    sweep: Annotated[
        str | None, Option(metavar="batch=1,2,4", help="Also measure at these sizes of a dimension.")
    ] = None,
    tune: Annotated[bool, Option("--tune", help="First time the kernels' variants, and keep the winners.")] = False,
    from_ort: Annotated[
        Path | None, Option(metavar="PROFILE.json", help="Read ONNX Runtime's profile of MODEL, and run nothing.")
    ] = None,
    output: Annotated[
        Path | None,
        Option("-o", "--output", metavar="F.oxs", help="A capture, for the window or compare.", rich_help_panel=_FILES),
    ] = None,
    trace: Annotated[
        Path | None, Option(metavar="F", help="A Chrome trace, for Perfetto.", rich_help_panel=_FILES)
    ] = None,
    csv: Annotated[Path | None, Option(metavar="F", help="A row for each kernel.", rich_help_panel=_FILES)] = None,
    html: Annotated[Path | None, Option(metavar="F", help="A report with plots.", rich_help_panel=_FILES)] = None,
    inputs: o.Inputs,
    where: o.Where,
    passes: o.Passes = "none",
    settings: o.Settings = None,
    warmup: o.Warmup = 1,
    runs: o.Runs = None,
    seconds: o.Seconds = 4.0,
    as_json: o.Json = False,
    verbosity: o.Verbosity = 0,
) -> None:
    """Measure a model's latency, kernels, memory and descriptors."""
    how = jobs.Measuring(where, warmup, runs, seconds)
    wanted: dict[profile_jobs.ExportKind, Path | None] = {"trace": trace, "csv": csv, "html": html}
    exports = {kind: path for kind, path in wanted.items() if path}
    with working(verbosity) as worker:
        if output:
            check_capture_name(output)
        for path in filter(None, (output, *exports.values())):
            check_target(path, model)
        choices = worker.call(jobs.parse_passes, passes, settings or [])
        recipe = Recipe(model, inputs, choices)
        if tune:
            warn(worker.call(profile_jobs.tune, recipe, how.options), "note")
        result = worker.call(
            profile_jobs.profile_and_keep, recipe, how, None if sweep is None else parse_sweep(sweep), output, from_ort
        )
        if exports:
            worker.call(profile_jobs.export, result, exports)
    if as_json:
        show_json(profile_fields(result.profile, result.sweep))
    else:
        _show_facts(result.profile)
        _show_kernels(result.profile, by, len(result.profile.kernels) if verbosity else _KERNELS_SHOWN)
        _show_findings(result.profile, len(result.profile.findings) if verbosity else _FINDINGS_SHOWN)
        if result.sweep:
            _show_sweep(result.sweep)
    for note in result.profile.notes:
        warn(note, "note")


def _show_facts(result: Profile) -> None:
    memory, kernels = result.memory, result.kernels
    facts = [("Backend", describe_profile_device(result)), ("Passes", ", ".join(result.passes) or "none")]
    facts += [("Input", describe_input(each)) for each in result.inputs]
    facts += [("Latency", describe_latency(result.latency_ms))]
    if result.adapter:
        facts += [("Made of", describe_latency_parts(result))]
    if result.gpu_span_ms is not None:
        facts += [("GPU span", f"{format_ms(result.gpu_span_ms)} by GPU timestamps")]
    facts += [
        ("First run", f"{format_ms(result.first_run_ms)}, with planning and compilation"),
        ("Work", f"{format_flops(sum(each.flops for each in kernels))} in {counted(len(kernels), 'kernel')}"),
        ("Memory", f"{format_bytes(memory.peak_bytes)} at the peak: {describe_memory(memory)}"),
    ]
    if result.descriptors:
        facts += [("Descriptors", describe_descriptors(result.descriptors))]
    show_facts(facts)


def _show_kernels(result: Profile, by: Grouping, most: int) -> None:
    kernels, total = result.kernels, sum(each.time_ms for each in result.kernels) or 1
    slowest = sorted(grouped(kernels, by), key=lambda each: -each.time_ms)
    rows = [
        (
            each.name,
            each.variant if each.name == each.op else f"{each.op}: {each.variant}",
            f"{each.device} / {each.clock}",
            f"{format_ms(each.time_ms)} {format_spread(each):>5}",
            f"{each.time_ms / total:.1%}",
            format_rate(each.gflops),
            format_rate(each.gbps),
        )
        for each in slowest[:most]
    ]
    first = "Node" if by == "dispatch" else by.capitalize()
    show_table((first, "Kernel", "Device / clock", "Time", "Share", "GFLOP/s", "GB/s"), rows, numbers=[3, 4, 5, 6])
    if len(slowest) > most:
        say(f"and {counted(len(slowest) - most, 'faster row')}; -v or --json lists all.", "dim")
    for reason in dict.fromkeys(each.fallback_reason for each in kernels if each.fallback_reason):
        nodes = dict.fromkeys(each.name for each in kernels if each.fallback_reason == reason)
        say(f"On the CPU, because {reason}: {listed(list(nodes), 3)}", "yellow")


def _show_findings(result: Profile, most: int) -> None:
    if rows := [("" if f.cost_ms is None else format_ms(f.cost_ms), f.title, f.advice) for f in result.findings[:most]]:
        show_table(("At stake", "Finding", "Next step"), rows, numbers=[0])
    if len(result.findings) > most:
        say(f"and {len(result.findings) - most:,} more; -v or --json lists all.", "dim")


def _show_sweep(sweep: Sweep) -> None:
    rows = [
        (
            f"{each.size:,}",
            describe_latency(each.latency_ms) if each.latency_ms else each.problem,
            format_bytes(each.memory.peak_bytes) if each.memory else "",
        )
        for each in sweep.points
    ]
    show_table((printable(sweep.dimension), "Latency", "Peak memory"), rows, numbers=[0, 2])
