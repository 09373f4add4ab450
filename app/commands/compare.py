"""`compare`: what a candidate costs against a baseline, and whether that is within budget."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from onnxscope.app.commands import options as o
from onnxscope.app.commands.terminal import say, show_facts, show_json, show_table, warn, working
from onnxscope.app.worker import jobs, profile_jobs
from onnxscope.app.worker.context import Recipe
from onnxscope.engine.profile.gate import check, parse_budgets
from onnxscope.engine.records.comparisons import Change, Comparison
from onnxscope.engine.text.comparisons import comparison_facts, describe_change, describe_operators
from onnxscope.engine.text.wording import counted, format_ms

_NODES_SHOWN = 12
_Budgets = Annotated[
    list[str] | None,
    Option("--max-increase", metavar="latency=5%", help="A budget for latency, memory or size. Repeatable."),
]


def compare(
    *,
    baseline: Annotated[Path, Argument(metavar="BASELINE", help="A capture or a model.", show_default=False)],
    candidate: Annotated[Path, Argument(metavar="CANDIDATE", help="A capture or a model.", show_default=False)],
    max_increase: _Budgets = None,
    tolerance: Annotated[
        float | None, Option(min=0, metavar="X", help="Fail if two models' outputs differ by more.")
    ] = None,
    allow_different: Annotated[
        bool, Option("--allow-different", help="Gate across other hardware, backends or shapes.")
    ] = False,
    inputs: o.Inputs,
    where: o.Where,
    passes: o.Passes = "none",
    settings: o.Settings = None,
    warmup: o.Warmup = 1,
    runs: o.Runs = None,
    seconds: o.Seconds = 8.0,
    as_json: o.Json = False,
    verbosity: o.Verbosity = 0,
) -> None:
    """Compare the cost of two captures or models, node by node, and gate on budgets."""
    how = jobs.Measuring(where, warmup, runs, seconds)
    with working(verbosity) as worker:
        budgets = parse_budgets(max_increase or ())
        choices = worker.call(jobs.parse_passes, passes, settings or [])
        result = worker.call(
            profile_jobs.compare, Recipe(baseline, inputs, choices), Recipe(candidate, inputs, choices), how, tolerance
        )
        checks = check(result, budgets, tolerance, allow_different=allow_different)
    verdict = next((v for v in ("failed", "inconclusive") if any(each.verdict == v for each in checks)), "passed")
    if as_json:
        fields: dict[str, Any] = asdict(result) | {"checks": [asdict(each) for each in checks]}
        show_json({"verdict": verdict, "regression": result.latency_ms.verdict == "more", **fields})
    else:
        _show(result, len(result.nodes) if verbosity else _NODES_SHOWN)
        for each in checks:
            say(f"{each.verdict}: {each.message}", "bold green" if each.verdict == "passed" else "bold red")
    for mismatch in result.mismatches:
        warn(f"The two differ in their {mismatch}")
    for note in result.notes:
        warn(note, "note")
    raise Exit(verdict != "passed")


def _show(result: Comparison, most: int) -> None:
    show_facts(comparison_facts(result))
    changed = [each for each in result.nodes if each.time_ms.verdict != "same"]

    def times(change: Change) -> tuple[str, ...]:
        return (*(format_ms(each) if each else "" for each in (change.before, change.after)), describe_change(change))

    if changed:
        rows = [(each.name, describe_operators(each), *times(each.time_ms)) for each in changed[:most]]
        show_table(("Node", "Operators", "Before", "After", "Change"), rows, numbers=[2, 3, 4])
    unlisted = "; -v lists all" * (len(changed) > most)
    say(f"\n{counted(len(changed), 'node')} of {len(result.nodes):,} changed beyond noise{unlisted}.")
