"""`run`: a model's outputs."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from onnxscope.app.commands import options as o
from onnxscope.app.commands.terminal import say, show_facts, show_json, show_table, working
from onnxscope.app.worker import jobs
from onnxscope.app.worker.context import Recipe
from onnxscope.engine.text.inputs import describe_input
from onnxscope.engine.text.wording import OUTPUT_COLUMNS, output_cells


def run(
    *,
    model: o.Model,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="OUT.npz", help="Save the outputs by name.")
    ] = None,
    inputs: o.Inputs,
    where: o.Where,
    passes: o.Passes = "none",
    settings: o.Settings = None,
    as_json: o.Json = False,
    verbosity: o.Verbosity = 0,
) -> None:
    """Run a model once."""
    with working(verbosity) as worker:
        choices = worker.call(jobs.parse_passes, passes, settings or [])
        recipe = Recipe(model, inputs, choices)
        used, outputs = worker.call(jobs.run, recipe, where, output)
    if as_json:
        saved = output and str(output)
        show_json({"inputs": list(map(asdict, used)), "outputs": list(map(asdict, outputs)), "path": saved})
        return
    show_facts(("Input", describe_input(each)) for each in used)
    show_table(OUTPUT_COLUMNS, map(output_cells, outputs), numbers=[3, 4, 5, 6])
    if output:
        say(f"\nWrote {output}")
