"""`compare`: what a candidate costs against a baseline, and whether that is within budget."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from onnxscope.app.commands import options as o
from onnxscope.app.commands.terminal import say, show_facts, show_json, show_table, warn, working
from onnxscope.app.worker import workflows
from onnxscope.app.worker.process import report_progress
from onnxscope.engine.profile.gate import parse_budgets
from onnxscope.engine.profile.reports import schema
from onnxscope.engine.records.captures import is_capture
from onnxscope.engine.records.comparisons import Change, Comparison
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.generation import DEFAULT_TOKENS, GenerationRequest
from onnxscope.engine.records.recipe import Recipe
from onnxscope.engine.text.comparisons import comparison_facts, describe_change, describe_operators, differing_texts
from onnxscope.engine.text.requirements import parse_requirements
from onnxscope.engine.text.wording import counted, format_ms

_NODES_SHOWN = 12
_Budgets = Annotated[
    list[str] | None,
    Option("--max-increase", metavar="latency=5%", help="A budget for latency, ttft, memory or size. Repeatable."),
]


def compare(
    *,
    baseline: Annotated[Path, Argument(metavar="BASELINE", help="A capture or a model.", show_default=False)],
    candidate: Annotated[Path, Argument(metavar="CANDIDATE", help="A capture or a model.", show_default=False)],
    max_increase: _Budgets = None,
    tolerance: Annotated[
        float | None, Option(min=0, metavar="X", help="Fail if two models' outputs differ by more.")
    ] = None,
    require: o.Require = None,
    allow_different: Annotated[
        bool, Option("--allow-different", help="Apply budgets even if the hardware, backend or shapes differ.")
    ] = False,
    prompt: o.Prompt = None,
    chat: o.Chat = None,
    context: o.Context = None,
    tokens: o.Tokens = DEFAULT_TOKENS,
    same_tokens: o.SameTokens = False,
    inputs: o.Inputs,
    keep_inputs: o.KeepInputs = False,
    running: o.Running,
    passes: o.Passes = "none",
    settings: o.Settings = None,
    measuring: o.Comparing,
    as_json: o.Json = False,
    verbosity: o.Verbosity = 0,
) -> None:
    """Compare the cost of two captures or models, node by node, and gate on budgets."""
    budgets = max_increase or []
    parse_budgets(budgets)  # A mistyped budget is refused before measuring.
    requirements = parse_requirements(require)
    request = GenerationRequest(prompt=prompt, chat=chat, context=context, tokens=tokens, inputs=inputs)
    are_models = not is_capture(baseline) and not is_capture(candidate)
    # A speech model needs no prompt.
    generates = request != GenerationRequest(inputs=inputs) or (same_tokens and are_models)
    if generates and (requirements or tolerance is not None):
        raise UsageError("--require and --tolerance are for outputs, and generations have tokens. Use --same-tokens.")
    with working(verbosity) as worker:
        choices = worker.run_function(workflows.choose_passes, passes, settings or ())
        before = Recipe(baseline, inputs, choices, keep_initializer_inputs=keep_inputs)
        after = Recipe(candidate, inputs, choices, keep_initializer_inputs=keep_inputs)
        if generates:
            result = worker.run_function(
                workflows.compare_generating_files, before, after, request, running, measuring, report_progress
            )
        else:
            result = worker.run_function(
                workflows.compare_files, before, after, running, measuring, tolerance, report_progress, requirements
            )
        gate = worker.run_function(
            workflows.check_budgets,
            result,
            budgets,
            tolerance=tolerance,
            allow_different=allow_different,
            same_tokens=same_tokens,
        )
    if as_json:
        show_json(schema.comparison_fields(result, gate))
    else:
        for each in gate.checks:
            say(f"{each.verdict}: {each.message}", "bold green" if each.verdict == "passed" else "bold red")
        if gate.checks:
            say()
        _show(result, len(result.nodes) if verbosity else _NODES_SHOWN)
    for mismatch in result.mismatches:
        warn(f"The two differ in their {mismatch}")
    for note in result.notes:
        warn(note, "note")
    if gate.verdict != "passed":
        raise Exit(1)


def _show(result: Comparison, max_nodes: int) -> None:
    show_facts([*comparison_facts(result), *differing_texts(result)])
    changed = [each for each in result.nodes if each.time_ms.verdict != "same"]
    shown = changed[:max_nodes]
    if result.latency_ms.verdict != "same":
        # Each node's own change may be within noise, and still the largest of them tell where the time went.
        shown = list(result.nodes[: max(len(shown), _NODES_SHOWN)])
    if shown:
        rows = [(each.name, describe_operators(each), *_time_cells(each.time_ms)) for each in shown]
        show_table(("Node", "Operators", "Before", "After", "Change"), rows, numbers=[2, 3, 4], optional=[1])
    unlisted = "; -v lists all" if len(changed) > max_nodes else ""
    legend = " The table also has the largest changes that noise could explain." if len(shown) > len(changed) else ""
    say(f"\n{counted(len(changed), 'node')} of {len(result.nodes):,} changed beyond noise{unlisted}.{legend}")
    for finding in result.findings:
        say(f"\n{finding.title}", "bold")
        say(f"{format_ms(finding.cost_ms or 0)} affected. {finding.advice}")


def _time_cells(change: Change) -> tuple[str, ...]:
    times = (format_ms(each) if each else "" for each in (change.before, change.after))
    is_in_doubt = change.verdict == "same" and change.before and change.after
    return (*times, "noise?" if is_in_doubt else describe_change(change))
