"""`profile`: where a run's time and memory go."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from onnxscope.app.commands import options as o
from onnxscope.app.commands.opening import open_model
from onnxscope.app.commands.placement import show_partitions
from onnxscope.app.commands.terminal import say, show_facts, show_json, show_table, warn, working
from onnxscope.app.worker import workflows
from onnxscope.app.worker.process import Worker
from onnxscope.engine.profile.reports import schema
from onnxscope.engine.profile.reports.files import check_target
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.captures import NamedProfile, ReportFormat, check_capture_name, is_capture
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.engine.records.measuring import MeasureOptions
from onnxscope.engine.records.profile import KernelRecord, Profile, Sweep
from onnxscope.engine.records.recipe import Recipe
from onnxscope.engine.text.backends import describe_tuning
from onnxscope.engine.text.costs import describe_kernel_flops
from onnxscope.engine.text.generation import with_cache_grouped
from onnxscope.engine.text.inputs import describe_input
from onnxscope.engine.text.kernels import Grouping, format_rate, format_spread, grouped
from onnxscope.engine.text.parsing import parse_sweep
from onnxscope.engine.text.profile import (
    describe_descriptors,
    describe_latency,
    describe_latency_parts,
    describe_memory,
    describe_profile_device,
    describe_untimed,
)
from onnxscope.engine.text.providers import describe_partitions
from onnxscope.engine.text.wording import counted, format_bytes, format_ms, listed

_KERNELS_SHOWN = 15
_FINDINGS_SHOWN = 6
_FILES = "Files to write"


def profile(
    *,
    model: Annotated[Path, Argument(metavar="MODEL", help="An ONNX file, or a capture to show.", show_default=False)],
    by: Annotated[Grouping, Option(help="How to group the kernels in the table.")] = "dispatch",
    sweep: Annotated[
        str | None, Option(metavar="batch=1,2,4", help="Also measure at these sizes of a dimension.")
    ] = None,
    tune: Annotated[bool, Option("--tune", help="Autotune the kernels first, and keep the fastest variants.")] = False,
    from_ort: Annotated[
        Path | None,
        Option(
            metavar="PROFILE", help="Read ONNX Runtime's profile of MODEL, or a saved browser console, and run nothing."
        ),
    ] = None,
    output: Annotated[
        Path | None,
        Option("-o", "--output", metavar="F.oxs", help="A capture, for the window or compare.", rich_help_panel=_FILES),
    ] = None,
    trace: Annotated[
        Path | None, Option(metavar="F", help="A Chrome trace, for Perfetto.", rich_help_panel=_FILES)
    ] = None,
    csv: Annotated[Path | None, Option(metavar="F", help="A row for each kernel.", rich_help_panel=_FILES)] = None,
    html: Annotated[
        Path | None, Option(metavar="F", help="A report with the graph, the steps and plots.", rich_help_panel=_FILES)
    ] = None,
    inputs: o.Inputs,
    keep_inputs: o.KeepInputs = False,
    running: o.Running,
    passes: o.Passes = "none",
    settings: o.Settings = None,
    measuring: o.Measuring,
    as_json: o.Json = False,
    verbosity: o.Verbosity = 0,
) -> None:
    """Measure a model's latency, kernels, memory and descriptors."""
    wanted: dict[ReportFormat, Path | None] = {"trace": trace, "csv": csv, "html": html}
    reports = {kind: path for kind, path in wanted.items() if path}
    if output:
        check_capture_name(output)
    for path in filter(None, (output, *reports.values())):
        check_target(path, model)
    swept = None if sweep is None else parse_sweep(sweep)
    with working(verbosity) as worker:
        if is_capture(model):
            has_passes = bool(worker.run_function(workflows.choose_passes, passes, settings or ()))
            if swept or output or from_ort or tune or has_passes or inputs != InputOptions():
                raise UsageError(f"{model} is a capture, which can be shown and exported but not run.")
            result = worker.run_function(workflows.read_named_profile, model, with_step=html is not None)
        else:
            recipe = open_model(worker, model, inputs, keep_inputs, passes, settings)
            if tune:
                warn(describe_tuning(worker.run(recipe, workflows.tune_step, running)), "note")
            result = _measure(worker, recipe, running, measuring, swept, from_ort)
            if html:
                if not from_ort:
                    worker.run(recipe, workflows.measure_gains, running, measuring)
                result = replace(result, step=worker.run(recipe, workflows.find_profiled_step, result.profile))
            if output:
                worker.run(recipe, workflows.save_capture, output, [result.profile], result.sweep)
        for kind, path in reports.items():
            worker.run_function(workflows.write_report, result, kind, path)
    if as_json:
        show_json(schema.profile_fields(result.profile, result.sweep))
    else:
        _show_facts(result.profile)
        show_kernels(result.profile, by, len(result.profile.kernels) if verbosity else _KERNELS_SHOWN)
        if any(each.is_island for each in result.profile.placement):
            show_partitions(result.profile.placement, every_one=verbosity > 0)
        show_findings(result.profile, len(result.profile.findings) if verbosity else _FINDINGS_SHOWN)
        if result.sweep:
            _show_sweep(result.sweep)
    for note in result.profile.notes:
        warn(note, "note")


def _measure(
    worker: Worker,
    recipe: Recipe,
    running: RunOptions,
    measuring: MeasureOptions,
    swept: tuple[str, list[int]] | None,
    from_ort: Path | None,
) -> NamedProfile:
    if swept:
        worker.run(recipe, workflows.check_dimension, swept[0])
    # The profile comes before any sweep, so that its first run is a cold one.
    if from_ort:
        measured = worker.run(recipe, workflows.import_ort_profile, from_ort, running)
    else:
        measured = worker.run(recipe, workflows.profile_step, running, measuring)
    sweep = worker.run(recipe, workflows.sweep_step, *swept, running, measuring) if swept else None
    model = worker.run(recipe, workflows.model_info)
    return NamedProfile(recipe.path.name, measured, model.size_bytes, sweep)


def _show_facts(result: Profile) -> None:
    memory = result.memory
    kernels = result.kernels
    facts = [("Latency", describe_latency(result.latency_ms, result.latency_clock))]
    if result.ran_on_wgpu:
        facts += [("Made of", describe_latency_parts(result))]
    facts += [
        ("Memory", f"{format_bytes(memory.peak_bytes)} at the peak: {describe_memory(memory)}"),
        ("Backend", describe_profile_device(result)),
        ("Passes", ", ".join(result.passes) or "none"),
    ]
    facts += [("Input", describe_input(each)) for each in with_cache_grouped(result.inputs)]
    if result.gpu_span_ms is not None:
        facts += [("GPU span", f"{format_ms(result.gpu_span_ms)} by GPU timestamps")]
    if result.load_ms is not None:
        facts += [("Load", f"{format_ms(result.load_ms)}, to fetch the model and make its session")]
    facts += [
        ("First run", f"{format_ms(result.first_run_ms)}, with planning and compilation"),
        ("Work", f"{describe_kernel_flops(kernels)} in {counted(len(kernels), 'kernel')}"),
    ]
    if result.placement:
        facts += [("Placement", describe_partitions(result.placement))]
    if result.descriptors:
        facts += [("Descriptors", describe_descriptors(result.descriptors))]
    show_facts(facts)


def show_kernels(result: Profile, by: Grouping, max_rows: int) -> None:
    kernels = result.kernels
    total = sum(each.time_ms for each in kernels) or 1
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
        for each in slowest[:max_rows]
    ]
    if untimed := describe_untimed(kernels):
        say(f"\n{untimed}:", "yellow")
    first = "Node" if by == "dispatch" else by.capitalize()
    headers = (first, "Kernel", "Device / clock", "Time", "Share", "GFLOP/s", "GB/s")
    show_table(headers, rows, numbers=[3, 4, 5, 6], optional=[2, 6, 5])
    if len(slowest) > max_rows:
        say(f"and {counted(len(slowest) - max_rows, 'faster row')}; -v or --json lists all.", "dim")
    show_fallbacks(kernels)


def show_fallbacks(kernels: tuple[KernelRecord, ...]) -> None:
    for reason in dict.fromkeys(each.fallback_reason for each in kernels if each.fallback_reason):
        nodes = dict.fromkeys(each.name for each in kernels if each.fallback_reason == reason)
        say(f"On the CPU, because {reason}: {listed(list(nodes), 3)}", "yellow")


def show_findings(result: Profile, max_rows: int) -> None:
    rows = [
        ("" if finding.cost_ms is None else format_ms(finding.cost_ms), finding.title, finding.advice)
        for finding in result.findings[:max_rows]
    ]
    if rows:
        show_table(("Time affected", "Finding", "Next step"), rows, numbers=[0])
    if len(result.findings) > max_rows:
        say(f"and {len(result.findings) - max_rows:,} more; -v or --json lists all.", "dim")


def _show_sweep(sweep: Sweep) -> None:
    rows = [
        (
            f"{each.size:,}",
            describe_latency(each.latency_ms) if each.latency_ms else each.problem,
            format_bytes(each.memory.peak_bytes) if each.memory else "",
        )
        for each in sweep.points
    ]
    show_table((sweep.dimension, "Latency", "Peak memory"), rows, numbers=[0, 2])
