"""`reduce`: the fewest nodes that a backend gets wrong, as a bug report."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from onnxscope.app.commands import options as o
from onnxscope.app.commands.opening import open_model
from onnxscope.app.commands.terminal import say, show_json, working
from onnxscope.app.commands.verify import show_faults
from onnxscope.app.worker import workflows
from onnxscope.engine.profile.reports import schema
from onnxscope.engine.records.measuring import REDUCTION_SECONDS
from onnxscope.engine.text.faults import describe_reduction


def reduce(
    *,
    model: o.Model,
    folder: Annotated[
        Path, Option("-o", "--output", metavar="DIR", help="The folder for the model, its inputs and the script.")
    ],
    seconds: Annotated[float, Option(min=0, help="Time limit for the search, in seconds.")] = REDUCTION_SECONDS,
    tolerance: o.Tolerance = None,
    inputs: o.Inputs,
    keep_inputs: o.KeepInputs = False,
    running: o.Running,
    reference: o.ReferenceRuntime = "numpy",
    passes: o.Passes = "none",
    settings: o.Settings = None,
    as_json: o.Json = False,
    verbosity: o.Verbosity = 0,
) -> None:
    """Shrink a model that a backend gets wrong to the fewest nodes that still fail, with a script that shows it."""
    with working(verbosity) as worker:
        recipe = open_model(worker, model, inputs, keep_inputs, passes, settings)
        result = worker.run(recipe, workflows.reduce_step, folder, running, reference, tolerance, seconds)
    if as_json:
        show_json(schema.reduce_fields(result))
    else:
        say(describe_reduction(result), "bold green" if result.written else "bold red")
        if result.fault:
            show_faults([result.fault])
    if not result.written:
        raise Exit(1)
