"""`verify`: whether a backend or a step still gives the original's results."""

import os
import shlex
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from onnxscope.app.commands import options as o
from onnxscope.app.commands.terminal import say, show_json, show_table, warn, working
from onnxscope.app.worker import jobs
from onnxscope.app.worker.context import Recipe
from onnxscope.engine.records.accuracy import Diagnosis
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.inputs import is_sample
from onnxscope.engine.records.steps import Culprit, Verification
from onnxscope.engine.text.accuracy import SENSITIVITY_COLUMNS, describe_diagnosis, describe_remedy, sensitivity_cells
from onnxscope.engine.text.steps import describe_verification
from onnxscope.engine.text.wording import join_names

_CULPRITS_SHOWN = 10


def verify(
    *,
    model: o.Model,
    against: Annotated[
        Path | None,
        Option(metavar="OLD.onnx|EXPECTED.npz", help="A reference. A model's also ranks the nodes at fault."),
    ] = None,
    seconds: Annotated[float, Option(min=0, help="The time allowed for that ranking.")] = 60,
    tolerance: o.Tolerance = None,
    inputs: o.Inputs,
    where: o.Where,
    passes: o.Passes = "none",
    settings: o.Settings = None,
    as_json: o.Json = False,
    verbosity: o.Verbosity = 0,
) -> None:
    """Compare a backend, after any passes, with the unoptimized NumPy run, or a model with a reference."""
    from onnxscope.app.worker import inspection_jobs  # It brings in NumPy, which other commands start without.

    with working(verbosity) as worker:
        choices = worker.call(jobs.parse_passes, passes, settings or [])
        samples = next((each for each in inputs.sources if against and _holds_samples(Path(each))), None)
        recipe = Recipe(model, replace(inputs, sources=tuple(s for s in inputs.sources if s != samples)), choices)
        if against is None:
            result: Verification | Diagnosis = worker.call(jobs.verify, recipe, where, tolerance)
        else:
            options = None if where == RunOptions() else where
            result = worker.call(
                inspection_jobs.diagnose,
                recipe,
                against,
                options,
                Path(samples) if samples else None,
                tolerance,
                seconds,
            )
    if as_json:
        show_json({**asdict(result), "error": result.error})
    elif isinstance(result, Diagnosis):
        _show_diagnosis(result, len(result.culprits) if verbosity else _CULPRITS_SHOWN)
    else:
        _show(result)
    for note in result.notes if isinstance(result, Diagnosis) else ():
        warn(note)
    raise Exit(result.verdict != "passed")


def _holds_samples(path: Path) -> bool:
    """A folder of .npy or .pb files is one set of inputs. One of .npz files, pictures or folders is many."""
    files = list(path.glob("*")) if os.path.isdir(path) else []
    return any(map(is_sample, files)) and not any(f.suffix.lower() in (".npy", ".pb") for f in files)


def _show_diagnosis(result: Diagnosis, most: int) -> None:
    _show_outputs(result)
    if result.culprits:
        show_table(SENSITIVITY_COLUMNS, map(sensitivity_cells, result.culprits[:most]), numbers=[2, 4, 5])
        say(f"\n{describe_remedy(result)}")
    if result.keep:
        say(f"For float16: --passes to-float16 --set {shlex.quote('to-float16.keep=' + join_names(result.keep))}")


def _show_outputs(result: Verification | Diagnosis) -> None:
    summary = describe_diagnosis(result) if isinstance(result, Diagnosis) else describe_verification(result)
    say(summary, "bold green" if result.verdict == "passed" else "bold red")
    rows = [
        (e.name, f"{e.error:.1e}", f"{e.tolerance:.0e}", f"{e.relative_l2:.1e}", f"{e.cosine:.6f}", e.problem)
        for e in result.outputs
    ]
    if rows:
        show_table(("Output", "Error", "Allowed", "Relative L2", "Cosine", ""), rows, numbers=[1, 2, 3, 4])


def _show(result: Verification) -> None:
    _show_outputs(result)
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
