"""`verify`: whether a backend or a step still gives the original's results."""

from dataclasses import asdict

from typer import Exit

from onnxscope.app.commands import options as o
from onnxscope.app.commands.terminal import say, show_json, show_table, working
from onnxscope.app.worker import jobs
from onnxscope.app.worker.context import Recipe
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.steps import Culprit, Verification

_CULPRITS_SHOWN = 10


def verify(
    model: o.Model,
    tolerance: o.Tolerance = None,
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
    as_json: o.Json = False,
    verbosity: o.Verbosity = 0,
    debug: o.Debug = False,
) -> None:
    """Compare a backend, after any passes, with the unoptimized NumPy run, node by node."""
    where = RunOptions(backend=backend, adapter=adapter, fallback=not no_fallback, memory=memory)
    with working(verbosity, debug) as worker:
        choices = worker.call(jobs.parse_passes, passes, settings or [])
        recipe = Recipe(model, o.input_options(sources, shapes, dims, seed), choices)
        result = worker.call(jobs.verify, recipe, where, tolerance)
    if as_json:
        show_json({**asdict(result), "error": result.error})
    else:
        _show(result)
    raise Exit(result.verdict != "passed")


def _show(result: Verification) -> None:
    say(result.describe(), "bold green" if result.verdict == "passed" else "bold red")
    rows = [
        (e.name, f"{e.error:.1e}", f"{e.tolerance:.0e}", f"{e.relative_l2:.1e}", f"{e.cosine:.6f}", e.problem)
        for e in result.outputs
    ]
    if rows:
        show_table(("Output", "Error", "Allowed", "Relative L2", "Cosine", ""), rows, numbers=[1, 2, 3, 4])
    if result.culprits:
        nodes = [
            (each.node, each.op, f"{each.error:.1e}", "here" if each.source else "upstream", each.problem)
            for each in result.culprits[:_CULPRITS_SHOWN]
        ]
        show_table(("Node", "Operator", "Error", "Arises", ""), nodes, numbers=[2])
    for title, culprit in (("diverges", result.first_divergence), ("turns non-finite", result.first_non_finite)):
        if culprit:
            say(f"\nThe first node that {title} is {_describe(culprit)}")


def _describe(culprit: Culprit) -> str:
    origins = "" if culprit.nodes == (culprit.node,) else f", made of {', '.join(culprit.nodes)}"
    return f"'{culprit.node}' ({culprit.op}{origins}): {culprit.problem or f'error {culprit.error:.1e}'}."
