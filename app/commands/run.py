"""`run`: a model's outputs."""

from pathlib import Path
from typing import Annotated

from typer import Option

from onnxscope.app.commands import options as o
from onnxscope.app.commands.opening import open_model
from onnxscope.app.commands.terminal import say, show_facts, show_json, show_table, working
from onnxscope.app.worker import workflows
from onnxscope.engine.profile.reports import schema
from onnxscope.engine.text.generation import with_cache_grouped
from onnxscope.engine.text.inputs import describe_input
from onnxscope.engine.text.wording import OUTPUT_COLUMNS, output_cells


def run(
    *,
    model: o.Model,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="OUT.npz", help="Save the outputs by name.")
    ] = None,
    inputs: o.Inputs,
    keep_inputs: o.KeepInputs = False,
    running: o.Running,
    passes: o.Passes = "none",
    settings: o.Settings = None,
    as_json: o.Json = False,
    verbosity: o.Verbosity = 0,
) -> None:
    """Run a model once."""
    with working(verbosity) as worker:
        recipe = open_model(worker, model, inputs, keep_inputs, passes, settings)
        summary = worker.run(recipe, workflows.run_and_summarize, running, output)
    if as_json:
        show_json(schema.run_fields(summary, output))
        return
    show_facts(("Input", describe_input(each)) for each in with_cache_grouped(summary.inputs))
    show_table(OUTPUT_COLUMNS, map(output_cells, summary.outputs), numbers=[3, 4, 5, 6], optional=[5, 1])
    if output:
        say(f"\nWrote {output}")
