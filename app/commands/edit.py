"""`edit`: change a model, verify each change, and write the result."""

from typer import Exit

from onnxscope.app.commands import options as o
from onnxscope.app.commands.edit_flags import Edits
from onnxscope.app.commands.exporting import Output, RecipeToReplay, RecipeToSave, show_outcome, show_steps
from onnxscope.app.commands.opening import open_model
from onnxscope.app.commands.preprocessing_flags import Preprocessing
from onnxscope.app.commands.terminal import show_json, working
from onnxscope.app.worker import edit_jobs, workflows
from onnxscope.engine.profile.reports import schema
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.export_request import ExportRequest
from onnxscope.engine.text.requirements import parse_requirements


def edit(
    *,
    model: o.Model,
    output: Output,
    edits: Edits,
    preprocessing: Preprocessing,
    recipe: RecipeToReplay = None,
    save_recipe: RecipeToSave = None,
    no_verify: o.NoVerify = False,
    tolerance: o.Tolerance = None,
    require: o.Require = None,
    inputs: o.Inputs,
    keep_inputs: o.KeepInputs = False,
    as_json: o.Json = False,
    verbosity: o.Verbosity = 0,
) -> None:
    """Rename, cut, reshape or rewire a model, verify each edit, and write the result."""
    if preprocessing is not None:
        edits = (preprocessing.edit(inputs), *edits)
    if not edits and recipe is None:
        raise UsageError("Name at least one edit, or a --recipe. `onnxscope edit --help` lists them.")
    with working(verbosity) as worker:
        choices = [worker.run_function(workflows.choose_edit, each) for each in edits]
        request = ExportRequest(
            tuple(choices),
            output,
            "standard",
            replay=recipe,
            save_to=save_recipe,
            verify=not no_verify,
            tolerance=tolerance,
            requirements=parse_requirements(require),
        )
        report = worker.call(edit_jobs.export_model, open_model(worker, model, inputs, keep_inputs), request)
    if as_json:
        show_json(schema.export_fields(report, "standard"))
    else:
        show_steps(report)
    show_outcome(report)
    if not report.written:
        raise Exit(1)
