"""`optimize`: apply passes and write the model."""

from typing import Annotated

from typer import Exit, Option

from onnxscope.app.commands import options as o
from onnxscope.app.commands.exporting import Output, RecipeToReplay, RecipeToSave, show_outcome, show_steps
from onnxscope.app.commands.opening import open_model
from onnxscope.app.commands.terminal import say, show_json, warn, working
from onnxscope.app.worker import edit_jobs, workflows
from onnxscope.engine.profile.reports import schema
from onnxscope.engine.records.export_request import ExportRequest
from onnxscope.engine.records.steps import Target
from onnxscope.engine.text.requirements import parse_requirements

_Passes = Annotated[
    str | None,
    Option(
        "--passes",
        metavar="default|none|a,b,c",
        help="The passes to apply. After a recipe, the default is none.",
        callback=o.unless_default,
        rich_help_panel="Passes",
    ),
]


def optimize(
    *,
    model: o.Model,
    output: Output,
    target: Annotated[
        Target, Option(help="The target 'engine' keeps fused nodes, written as local functions.")
    ] = "standard",
    opset: Annotated[int | None, Option(metavar="N", help="Convert to this opset first.")] = None,
    freeze: Annotated[bool, Option("--freeze", help="Fix dynamic dimensions at the inputs' sizes.")] = False,
    measure: Annotated[bool, Option("--measure", help="Measure what each step gains.")] = False,
    no_verify: o.NoVerify = False,
    tolerance: o.Tolerance = None,
    require: o.Require = None,
    inputs: o.Inputs,
    keep_inputs: o.KeepInputs = False,
    running: o.Running,
    passes: _Passes = "default",
    recipe: RecipeToReplay = None,
    save_recipe: RecipeToSave = None,
    settings: o.Settings = None,
    measuring: o.Measuring,
    as_json: o.Json = False,
    verbosity: o.Verbosity = 0,
) -> None:
    """Apply passes, verify each step, and write the result."""
    settings = settings or []
    if passes is None:
        passes = "none" if recipe else "default"
    if opset is not None:
        passes = f"set-opset,{passes}"
        settings = [f"set-opset.version={opset}", *settings]
    if freeze:
        passes = f"freeze-shapes,{passes}"
    with working(verbosity) as worker:
        choices = worker.run_function(workflows.choose_passes, passes, settings, target)
        request = ExportRequest(
            tuple(choices),
            output,
            target,
            replay=recipe,
            save_to=save_recipe,
            verify=not no_verify,
            tolerance=tolerance,
            requirements=parse_requirements(require),
            gains=(running, measuring) if measure else None,
        )
        report = worker.call(edit_jobs.export_model, open_model(worker, model, inputs, keep_inputs), request)
        lossy = {info.name for info in worker.run_function(workflows.list_passes) if info.lossy}
    if as_json:
        show_json(schema.export_fields(report, target))
    else:
        show_steps(report)
        if report.written and not measure and any(step.rewrites for step in report.steps):
            say("Speed was not measured. --measure shows what each step gains.", "dim")
    show_outcome(report)
    if not report.written:
        if names := ",".join(step.name for step in report.steps if step.name in lossy):
            warn(f"To find the nodes to keep in float32: verify {model} --against {model} --passes {names}", "note")
        raise Exit(1)
