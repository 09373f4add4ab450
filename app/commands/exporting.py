"""What the commands that write a model share: their options, and the export's report."""

from pathlib import Path
from typing import Annotated

from typer import Option

from onnxscope.app.commands.terminal import say, show_table, warn
from onnxscope.engine.records.steps import ExportReport, StepInfo, Verification
from onnxscope.engine.text.requirements import format_metric
from onnxscope.engine.text.steps import (
    describe_export_check,
    describe_gain,
    describe_rewrite,
    describe_verification,
    describe_written_files,
    quantization_notes,
)
from onnxscope.engine.text.wording import format_bytes, format_ms

# An edit that rewrites many nodes lists the rest with -v.
_MAX_REWRITES_SHOWN = 8

Output = Annotated[Path, Option("-o", "--output", metavar="OUT.onnx", help="The file to write.", show_default=False)]
RecipeToReplay = Annotated[
    Path | None, Option("--recipe", metavar="F.json", help="First replay the steps that --save-recipe wrote.")
]
RecipeToSave = Annotated[
    Path | None, Option("--save-recipe", metavar="F.json", help="Save the steps, to replay them on another export.")
]


def show_steps(report: ExportReport) -> None:
    """Prints the file with its verdict, each step, what each edit did, and any gains."""
    if report.written:
        say(f"Wrote {describe_written_files(report)}{describe_export_check(report)}", "bold")
    rows = [
        (
            step.name,
            f"{step.nodes_before:,} → {step.nodes_after:,}",
            f"{len(step.rewrites):,}",
            f"{len(step.declined):,}",
            step.verification.verdict if step.verification else "unverified",
            _error_cell(step.verification),
        )
        for step in report.steps
    ]
    edits = [step for step in report.steps if step.effect]
    if rows:
        headers = ("Step" if edits else "Pass", "Nodes", "Rewrites", "Skipped", "Verdict", "Error")
        show_table(headers, rows, numbers=[1, 2, 3, 5])
    for step in edits:
        _show_edit(step)
    _show_gains(report.steps)


def _error_cell(verification: Verification | None) -> str:
    if verification is None:
        return ""
    if verification.error is not None:
        return f"{verification.error:.1e}"
    metrics = ((each.requirement.metric, each.deciding.value) for each in verification.accuracy)
    return ", ".join(f"{metric} {format_metric(metric, value)}" for metric, value in metrics)


def show_outcome(report: ExportReport) -> None:
    """Says on standard error what was left out, and why the result is in doubt or was not written."""
    for note in quantization_notes(report):
        warn(note, "note")
    if report.left_out:
        left_out = ", ".join(report.left_out)
        remedy = "optimize --target engine applies them."
        warn(f"Not applied, as their nodes would not be standard ONNX: {left_out}. {remedy}", "note")
    if report.folder_note:
        warn(report.folder_note, "note")
    if report.verification and not report.written:
        warn(f"Nothing was written. Verification {describe_verification(report.verification)}", "error", "bold red")
    elif report.verification and report.verification.verdict not in ("passed", "changed"):
        warn(f"The result is {report.verification.verdict}. Its verification, above, says why.")
    elif (step := report.first_unproven_step) and step.verification:
        # The file can pass where a step did not, as when only ONNX Runtime can run the original.
        warn(f"{step.name} was not verified by itself, since {step.verification.note.rstrip('.')}.", "note")


def _show_edit(step: StepInfo) -> None:
    say(f"\n{step.name}", "bold")
    lines = list(map(describe_rewrite, step.rewrites[:_MAX_REWRITES_SHOWN])) or ["nothing had to change"]
    if len(step.rewrites) > _MAX_REWRITES_SHOWN:
        lines.append(f"and {len(step.rewrites) - _MAX_REWRITES_SHOWN:,} more, which -v lists")
    lines += step.notes
    if step.verification and (step.verification.verdict != "passed" or step.verification.note):
        lines.append(describe_verification(step.verification))
    for line in lines:
        say(f"  {line}")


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
        show_table(("Pass", "Latency", "Change", "Dispatches", "Peak memory"), rows, numbers=[1, 3, 4], optional=[3])
        say(f"Each step was interleaved with the one before it, on the host's clock, with {gains[0][1].device}.", "dim")
