"""`optimize`: apply passes and write the model."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from onnxscope.app.commands import options as o
from onnxscope.app.commands.opening import open_model
from onnxscope.app.commands.terminal import say, show_json, show_table, warn, working
from onnxscope.app.worker import workflows
from onnxscope.engine.profile.reports import schema
from onnxscope.engine.records.steps import ExportReport, StepInfo, Target
from onnxscope.engine.text.steps import describe_gain, describe_verification, describe_written_files
from onnxscope.engine.text.wording import format_bytes, format_ms


def optimize(
    *,
    model: o.Model,
    output: Annotated[
        Path, Option("-o", "--output", metavar="OUT.onnx", help="The file to write.", show_default=False)
    ],
    target: Annotated[
        Target, Option(help="The target 'engine' keeps fused nodes, written as local functions.")
    ] = "standard",
    opset: Annotated[int | None, Option(metavar="N", help="Convert to this opset first.")] = None,
    freeze: Annotated[bool, Option("--freeze", help="Fix dynamic dimensions at the inputs' sizes.")] = False,
    measure: Annotated[bool, Option("--measure", help="Measure what each step gains.")] = False,
    no_verify: Annotated[bool, Option("--no-verify", help="Do not compare results with the original's.")] = False,
    tolerance: o.Tolerance = None,
    inputs: o.Inputs,
    keep_inputs: o.KeepInputs = False,
    running: o.Running,
    passes: o.Passes = "default",
    settings: o.Settings = None,
    measuring: o.Measuring,
    as_json: o.Json = False,
    verbosity: o.Verbosity = 0,
) -> None:
    """Apply passes, verify each step, and write the result."""
    settings = settings or []
    if opset is not None:
        passes = f"set-opset,{passes}"
        settings = [f"set-opset.version={opset}", *settings]
    if freeze:
        passes = f"freeze-shapes,{passes}"
    with working(verbosity) as worker:
        choices = worker.run_function(workflows.choose_passes, passes, settings, target)
        report = worker.run(
            open_model(worker, model, inputs, keep_inputs),
            workflows.export_step,
            output,
            target,
            verify=not no_verify,
            tolerance=tolerance,
            passes=choices,
            gains=(running, measuring) if measure else None,
        )
        lossy = {info.name for info in worker.run_function(workflows.list_passes) if info.lossy}
    if as_json:
        show_json(schema.export_fields(report, target))
    else:
        _show(report)
    if report.left_out:
        left_out = ", ".join(report.left_out)
        warn(f"Left out, as they are not standard ONNX: {left_out}. --target engine keeps them.", "note")
    if report.verification and not report.written:
        warn(f"Nothing was written. Verification {describe_verification(report.verification)}", "error", "bold red")
        if names := ",".join(step.name for step in report.steps if step.name in lossy):
            warn(f"To find the nodes to keep in float32: verify {model} --against {model} --passes {names}", "note")
        raise Exit(1)
    if report.verification and report.verification.verdict != "passed":
        warn(f"The result is {describe_verification(report.verification)}")


def _show(report: ExportReport) -> None:
    rows = [
        (
            step.name,
            f"{step.nodes_before:,} → {step.nodes_after:,}",
            f"{len(step.rewrites):,}",
            f"{len(step.declined):,}",
            step.verification.verdict if step.verification else "unverified",
            f"{step.verification.error:.1e}" if step.verification and step.verification.error is not None else "",
        )
        for step in report.steps
    ]
    if rows:
        show_table(("Pass", "Nodes", "Rewrites", "Skipped", "Verdict", "Error"), rows, numbers=[1, 2, 3, 5])
    _show_gains(report.steps)
    if report.written:
        checked = (
            f", verification {describe_verification(report.verification)}" if report.verification else ", unverified"
        )
        say(f"\nWrote {describe_written_files(report)}{checked}")


def _show_gains(steps: tuple[StepInfo, ...]) -> None:
    gains = [(step.name, step.gain) for step in steps if step.gain]
    rows = [
        (
            name,
            f"{format_ms(gain.before.latency_ms)} → {format_ms(gain.after.latency_ms)}",
            describe_gain(gain),
            f"{gain.before.dispatches:,} → {gain.after.dispatches:,}",
            f"{format_bytes(gain.before.peak_bytes)} → {format_bytes(gain.after.peak_bytes)}",
        )
        for name, gain in gains
    ]
    if rows:
        show_table(("Pass", "Latency", "Change", "Dispatches", "Peak memory"), rows, numbers=[1, 3, 4])
        say(f"Each step was interleaved with the one before it, on the host's clock, with {gains[0][1].device}.", "dim")
