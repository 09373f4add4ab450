"""`quantize`: search for the fastest or the smallest model that is accurate enough, and write it."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from onnxscope.app.commands import options as o
from onnxscope.app.commands.exporting import RecipeToReplay, RecipeToSave, show_outcome, show_steps
from onnxscope.app.commands.opening import open_model
from onnxscope.app.commands.terminal import say, show_json, show_table, warn, working
from onnxscope.app.worker import edit_jobs
from onnxscope.engine.profile.reports import schema
from onnxscope.engine.records.export_request import ExportRequest
from onnxscope.engine.records.quantization import QUANTIZE_SECONDS, Goal, Quantization, QuantizeRequest
from onnxscope.engine.text.quantization import CANDIDATE_COLUMNS, candidate_cells, describe_method, describe_outcome
from onnxscope.engine.text.requirements import parse_requirements

_Output = Annotated[
    Path,
    Option("-o", "--output", metavar="OUT.onnx", help="The file to write, or for a language model a new folder."),
]


def quantize(
    *,
    model: o.Model,
    output: _Output,
    require: o.Require = None,
    goal: Annotated[Goal, Option(help="What to minimize while meeting the requirement.")] = "latency",
    seconds: Annotated[float, Option(min=0, help="Time limit for the search, in seconds.")] = QUANTIZE_SECONDS,
    reduce_range: Annotated[
        bool, Option("--reduce-range", help="Use 7-bit weights even if int8 sums do not saturate on this machine.")
    ] = False,
    inputs: o.Inputs,
    keep_inputs: o.KeepInputs = False,
    running: o.Running,
    recipe: RecipeToReplay = None,
    save_recipe: RecipeToSave = None,
    as_json: o.Json = False,
    verbosity: o.Verbosity = 0,
) -> None:
    """Find the fastest or the smallest quantized model that meets an accuracy requirement, and write it."""
    requirements = parse_requirements(require)
    search = QuantizeRequest(
        inputs=inputs,
        requirements=requirements,
        goal=goal,
        seconds=seconds,
        running=running,
        reduce_range=reduce_range,
    )
    export = ExportRequest((), output, "standard", replay=recipe, save_to=save_recipe, requirements=requirements)
    with working(verbosity) as worker:
        opened = open_model(worker, model, inputs, keep_inputs)
        result, report = worker.call(edit_jobs.quantize_model, opened, search, export)
    if as_json:
        show_json(schema.quantize_fields(result, report, output))
    else:
        if result is not None:
            _show(result)
        if report is not None:
            show_steps(report)
    for note in result.notes if result else ():
        warn(note, "note")
    if report is None:
        warn("Nothing was written, since only the original meets the requirement.", "error", "bold red")
        raise Exit(1)
    show_outcome(report)
    if not report.written:
        raise Exit(1)


def _show(result: Quantization) -> None:
    say(describe_outcome(result), "bold")
    rows = [candidate_cells(result, candidate) for candidate in result.candidates]
    show_table(CANDIDATE_COLUMNS, rows, numbers=[1, 2, 3, 4])
    say(describe_method(result), "dim")
