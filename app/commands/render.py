"""`render`: the whole graph as an image."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from onnxscope.app.commands import options as o
from onnxscope.app.commands.opening import open_model
from onnxscope.app.commands.terminal import say, show_json, working
from onnxscope.engine.text.wording import counted


def render(
    *,
    model: o.Model,
    output: Annotated[
        Path, Option("-o", "--output", metavar="F.svg|F.png", help="The file to write.", show_default=False)
    ],
    hide_shapes: Annotated[bool, Option("--hide-shape-arithmetic", help="Leave out nodes that compute sizes.")] = False,
    shape_style: Annotated[
        Literal["symbolic", "actual"],
        Option("--shapes", help="Name the dynamic dimensions, or give their sizes at the inputs."),
    ] = "symbolic",
    dark: Annotated[bool, Option("--dark", help="Use the dark theme.")] = False,
    inputs: o.Inputs,
    keep_inputs: o.KeepInputs = False,
    passes: o.Passes = "none",
    settings: o.Settings = None,
    as_json: o.Json = False,
    verbosity: o.Verbosity = 0,
) -> None:
    """Draw the whole graph, unfolded, with its subgraphs and functions after it."""
    from onnxscope.app.worker import drawing_jobs  # It brings in NumPy, which other commands start without.

    with working(verbosity) as worker:
        recipe = open_model(worker, model, inputs, keep_inputs, passes, settings)
        nodes = worker.call(drawing_jobs.render, recipe, output, hide_shapes, dark, shape_style == "actual")
    if as_json:
        show_json({"path": str(output), "nodes": nodes})
    else:
        say(f"Wrote {output}, with {counted(nodes, 'node')}")
