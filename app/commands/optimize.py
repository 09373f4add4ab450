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


def optimize(
    model: o.Model,
    output: Annotated[
        Path, Option("-o", "--output", metavar="OUT.onnx", help="The file to write.", show_default=False)
    ],
    target: Annotated[Target, Option(help="engine keeps fused nodes, written as local functions.")] = "standard",
    no_verify: Annotated[bool, Option("--no-verify", help="Do not compare results with the original's.")] = False,
    tolerance: o.Tolerance = None,
    sources: o.Sources = None,
    shapes: o.Shapes = None,
    dims: o.Dims = None,
    seed: o.Seed = 0,
    passes: o.Passes = "default",
    settings: o.Settings = None,
    as_json: o.Json = False,
    verbosity: o.Verbosity = 0,
    debug: o.Debug = False,
) -> None:
    """Apply passes, verify each step, and write the result."""
    with working(verbosity, debug) as worker:
        choices = worker.call(jobs.parse_passes, passes, settings or [], target)
        recipe = Recipe(model, o.input_options(sources, shapes, dims, seed), choices)
        report = worker.call(jobs.export, recipe, output, target, not no_verify, tolerance)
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
        warn(f"Nothing was written. Verification {report.verification.describe()}", "error", "bold red")
        raise Exit(1)
    if report.verification and report.verification.verdict != "passed":
        warn(f"The result is {report.verification.describe()}")


def _verdict_as_json(verification: Verification | None) -> dict[str, Any]:
    if verification is None:
        return {"verdict": "unverified", "error": None, "generated_inputs": None, "note": "verification was off"}
    return {name: getattr(verification, name) for name in ("verdict", "error", "generated_inputs", "note")}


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
    if report.written:
        checked = f", verification {report.verification.describe()}" if report.verification else ", unverified"
        say(f"\nWrote {report.path}{checked}")
