"""`verify`: whether a backend or a step still gives the original's results."""

import math
import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from onnxscope.app.commands import options as o
from onnxscope.app.commands.opening import open_model
from onnxscope.app.commands.terminal import say, say_unwrapped, show_json, show_table, warn, working
from onnxscope.app.worker import workflows
from onnxscope.app.worker.process import report_early
from onnxscope.engine.graph import file_system
from onnxscope.engine.profile.reports import schema
from onnxscope.engine.records.accuracy import Diagnosis
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.faults import Fault
from onnxscope.engine.records.measuring import DIAGNOSIS_SECONDS
from onnxscope.engine.records.steps import Culprit, Verification
from onnxscope.engine.text.accuracy import (
    SENSITIVITY_COLUMNS,
    describe_advice,
    describe_diagnosis,
    describe_remedy,
    sensitivity_cells,
)
from onnxscope.engine.text.faults import FAULT_COLUMNS, describe_fault, fault_cells
from onnxscope.engine.text.requirements import parse_requirements
from onnxscope.engine.text.steps import describe_verification

_CULPRITS_SHOWN = 10


def verify(
    *,
    model: o.Model,
    against: Annotated[
        Path | None,
        Option(
            metavar="OLD.onnx|EXPECTED.npz",
            help="A reference model or saved outputs. With a model, the nodes at fault are ranked.",
        ),
    ] = None,
    seconds: Annotated[
        float, Option(min=0, help="Time limit for ranking the nodes after the verdict, in seconds.")
    ] = DIAGNOSIS_SECONDS,
    tolerance: o.Tolerance = None,
    require: o.Require = None,
    inputs: o.Inputs,
    keep_inputs: o.KeepInputs = False,
    running: o.Running,
    reference: o.ReferenceRuntime = "numpy",
    passes: o.Passes = "none",
    settings: o.Settings = None,
    as_json: o.Json = False,
    verbosity: o.Verbosity = 0,
) -> None:
    """Compare a backend, after any passes, with a reference run, or a model with another, and name the wrong nodes."""
    if against is not None and reference != "numpy":
        raise UsageError("--against compares two models, and --reference two runtimes. Give only one of them.")
    requirements = parse_requirements(require)
    if requirements and against is None:
        raise UsageError("--require judges a model against another one. Name that one with --against.")

    def show_verdict(early: Diagnosis) -> None:
        if not as_json:
            _show_outputs(early)

    result: Verification | Diagnosis
    with working(verbosity, show_verdict) as worker:
        recipe = open_model(worker, model, inputs, keep_inputs, passes, settings)
        if against is None:
            result = worker.run(recipe, workflows.verify_step, running, tolerance, reference, seconds)
        else:
            options = None if running == RunOptions() else running
            folder, others = worker.run(recipe.original(), workflows.find_samples, inputs)
            recipe = replace(recipe, inputs=others)
            result = worker.run(
                recipe,
                workflows.diagnose_against_file,
                against,
                options,
                folder,
                tolerance,
                seconds,
                requirements=requirements,
                on_verdict=report_early,
            )
    if as_json:
        show_json(schema.verify_fields(result))
    elif isinstance(result, Diagnosis):
        _show_ranking(result, len(result.culprits) if verbosity else _CULPRITS_SHOWN)
    else:
        _show(result)
    if isinstance(result, Diagnosis):
        for note in result.notes:
            warn(note)
    if result.verdict != "passed":
        raise Exit(1)


def _show_ranking(result: Diagnosis, max_rows: int) -> None:
    if result.culprits:
        show_table(SENSITIVITY_COLUMNS, map(sensitivity_cells, result.culprits[:max_rows]), numbers=[2, 4, 5])
        say(f"\n{describe_remedy(result)} {describe_advice(result)}".rstrip())
    if result.out_of_time:
        say("Allow more time with --seconds to try more nodes.")
    if result.keep and result.conversion == "float16":
        say_unwrapped(f"For float16: --passes to-float16 --set {_quoted('to-float16.keep=' + result.keep_option)}")
    elif result.keep and result.conversion == "quantization":
        say_unwrapped(f"The nodes to exclude: {result.keep_option}")


def _show_outputs(result: Verification | Diagnosis) -> None:
    summary = describe_diagnosis(result) if isinstance(result, Diagnosis) else describe_verification(result)
    say(summary, "bold green" if result.verdict == "passed" else "bold red")
    rows = [
        (e.name, f"{e.error:.1e}", _allowed(e.tolerance), f"{e.relative_l2:.1e}", f"{e.cosine:.6f}", e.problem)
        for e in result.outputs
    ]
    if rows:
        show_table(("Output", "Error", "Allowed", "Relative L2", "Cosine", ""), rows, numbers=[1, 2, 3, 4])


def _allowed(tolerance: float) -> str:
    return f"{tolerance:.1e}" if tolerance < math.inf else ""


def _show(result: Verification) -> None:
    _show_outputs(result)
    if result.faults:
        show_faults(result.faults)
        return
    if result.culprits:
        nodes = [
            (each.node, each.op, f"{each.error:.1e}", "here" if each.source else "upstream", each.problem)
            for each in result.culprits[:_CULPRITS_SHOWN]
        ]
        show_table(("Node", "Operator", "Error", "Arises", ""), nodes, numbers=[2])
    for title, culprit in (("diverges", result.first_divergence), ("turns non-finite", result.first_non_finite)):
        if culprit:
            say(f"\nThe first node that {title} is {_describe(culprit)}")


def show_faults(faults: Sequence[Fault]) -> None:
    """Prints a row for each fault, and the evidence and remedy for the worst one of each cause."""
    show_table(FAULT_COLUMNS, map(fault_cells, faults), numbers=[2])
    explained = set()
    for fault in faults:
        if fault.cause not in explained:
            explained.add(fault.cause)
            say(f"\n{describe_fault(fault)}")


def _describe(culprit: Culprit) -> str:
    origins = "" if culprit.nodes == (culprit.node,) else f", made of {', '.join(culprit.nodes)}"
    return f"'{culprit.node}' ({culprit.op}{origins}): {culprit.problem or f'error {culprit.error:.1e}'}."


def _quoted(argument: str) -> str:
    """As the user's shell takes it. Windows' cmd knows only double quotes."""
    return subprocess.list2cmdline([argument]) if file_system.IS_WINDOWS else shlex.quote(argument)
