"""`optimize`: apply passes and write the model."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from onnxscope.app.commands import options as o
from onnxscope.app.commands.terminal import say, show_json, show_table, warn, working
from onnxscope.app.worker import jobs
from onnxscope.app.worker.context import Recipe
from onnxscope.engine.records.steps import ExportReport, StepInfo, Target, Verification
from onnxscope.engine.text.steps import describe_gain, describe_verification
from onnxscope.engine.text.wording import format_bytes, format_ms


def optimize(
    *,
    model: o.Model,
    output: Annotated[
        Path, Option("-o", "--output", metavar="OUT.onnx", help="The file to write.", show_default=False)
    ],
    target: Annotated[Target, Option(help="engine keeps fused nodes, written as local functions.")] = "standard",
    opset: Annotated[int | None, Option(metavar="N", help="Convert to this opset first.")] = None,
    freeze: Annotated[bool, Option("--freeze", help="Fix dynamic dimensions at the inputs' sizes.")] = False,
    measure: Annotated[bool, Option("--measure", help="Measure what each step gains.")] = False,
    no_verify: Annotated[bool, Option("--no-verify", help="Do not compare results with the original's.")] = False,
    tolerance: o.Tolerance = None,
    inputs: o.Inputs,
    where: o.Where,
    passes: o.Passes = "default",
    settings: o.Settings = None,
    warmup: o.Warmup = 1,
    runs: o.Runs = None,
    as_json: o.Json = False,
    verbosity: o.Verbosity = 0,
) -> None:
    """Apply passes, verify each step, and write the result."""
    if opset is not None:
        passes, settings = f"set-opset,{passes}", [f"set-opset.version={opset}", *(settings or ())]
    measuring = jobs.Measuring(where, warmup, runs) if measure else None
    with working(verbosity) as worker:
        choices = worker.call(jobs.parse_passes, "freeze-shapes," * freeze + passes, settings or [], target)
        recipe = Recipe(model, inputs, choices)
        report = worker.call(jobs.export, recipe, output, target, not no_verify, tolerance, measuring)
        lossy = {info.name for info in worker.call(jobs.list_passes) if info.lossy}
    if as_json:
        steps = [_step_as_json(step) for step in report.steps]
        files = {"path": report.path, "written": report.written, "target": target, "left_out": report.left_out}
        show_json({**files, **_verdict_as_json(report.verification), "passes": steps})
    else:
        _show(report)
    if report.left_out:
        warn(
            f"Left out, as they are not standard ONNX: {', '.join(report.left_out)}. --target engine keeps them.",
            "note",
        )
    if report.verification and not report.written:
        warn(f"Nothing was written. Verification {describe_verification(report.verification)}", "error", "bold red")
        if names := ",".join(step.name for step in report.steps if step.name in lossy):
            warn(f"To find the nodes to keep in float32: verify {model} --against {model} --passes {names}", "note")
        raise Exit(1)
    if report.verification and report.verification.verdict != "passed":
        warn(f"The result is {describe_verification(report.verification)}")


def _verdict_as_json(verification: Verification | None) -> dict[str, Any]:
    if verification is None:
        return {
            "verdict": "unverified",
            "error": None,
            "generated_inputs": None,
            "note": "verification was off",
            "faulty_rewrite": None,
        }
    fields = {**asdict(verification), "error": verification.error}
    return {name: fields[name] for name in ("verdict", "error", "generated_inputs", "note", "faulty_rewrite")}


def _step_as_json(step: StepInfo) -> dict[str, Any]:
    fields = {name: value for name, value in asdict(step).items() if name != "verification"}
    return fields | _verdict_as_json(step.verification)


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
        show_table(("Pass", "Nodes", "Rewrites", "Declined", "Verdict", "Error"), rows, numbers=[1, 2, 3, 5])
    _show_gains(report.steps)
    if report.written:
        checked = (
            f", verification {describe_verification(report.verification)}" if report.verification else ", unverified"
        )
        say(f"\nWrote {report.path}{checked}")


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
        say(f"Each step ran in turns with the one before it, on the host's clock, with {gains[0][1].device}.", "dim")
