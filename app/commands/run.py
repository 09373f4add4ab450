"""`run`: a model's outputs."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from onnxscope.app.commands import options as o
from onnxscope.app.commands.terminal import say, show_facts, show_json, show_table, working
from onnxscope.app.worker import jobs
from onnxscope.app.worker.context import Recipe
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.text import OUTPUT_COLUMNS, output_cells


def run(
    model: o.Model,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="OUT.npz", help="Save the outputs by name.")
    ] = None,
    sources: o.Sources = None,
    shapes: o.Shapes = None,
    dims: o.Dims = None,
    seed: o.Seed = 0,
    passes: o.Passes = "none",
    settings: o.Settings = None,
    backend: o.BackendChoice = "auto",
    adapter: o.Adapter = None,
    no_fallback: o.NoFallback = False,
    memory: o.Memory = "plan",
    provider: o.Provider = "cpu",
    threads: o.Threads = 0,
    level: o.OrtLevel = "all",
    as_json: o.Json = False,
    verbosity: o.Verbosity = 0,
    debug: o.Debug = False,
) -> None:
    """Run a model once."""
    where = RunOptions(
        backend=backend,
        adapter=adapter,
        fallback=not no_fallback,
        memory=memory,
        provider=provider,
        threads=threads,
        level=level,
    )
    with working(verbosity, debug) as worker:
        choices = worker.call(jobs.parse_passes, passes, settings or [])
        recipe = Recipe(model, o.input_options(sources, shapes, dims, seed), choices)
        inputs, outputs = worker.call(jobs.run, recipe, where, output)
    if as_json:
        saved = output and str(output)
        show_json({"inputs": list(map(asdict, inputs)), "outputs": list(map(asdict, outputs)), "path": saved})
        return
    show_facts(("Input", each.describe()) for each in inputs)
    show_table(OUTPUT_COLUMNS, map(output_cells, outputs), numbers=[3, 4, 5, 6])
    if output:
        say(f"\nWrote {output}")
