"""`diff`: how two models differ in structure."""

from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument

from onnxscope.app.commands import options as o
from onnxscope.app.commands.terminal import say, show_json, working
from onnxscope.app.worker import workflows
from onnxscope.engine.records.differences import LoneNode, ModelDiff
from onnxscope.engine.text.wording import counted, listed

_CHANGES_SHOWN = 20
_NAMES_SHOWN = 3


def diff(
    *,
    before: Annotated[Path, Argument(metavar="A.onnx", show_default=False)],
    after: Annotated[Path, Argument(metavar="B.onnx", show_default=False)],
    as_json: o.Json = False,
    verbosity: o.Verbosity = 0,
) -> None:
    """Compare two models' nodes and weights, even where their names differ."""
    with working(verbosity) as worker:
        result = worker.run_function(workflows.diff_files, before, after)
    if as_json:
        show_json(asdict(result))
    else:
        _show(result, everything=verbosity > 0)


def _show_by_operator(nodes: tuple[LoneNode, ...], sign: str, style: str, everything: bool) -> None:
    by_operator = defaultdict(list)
    for each in nodes:
        by_operator[each.op].append(each.node)
    for op, names in by_operator.items():
        shown = len(names) if everything else _NAMES_SHOWN
        say(f"{sign} {len(names):,} × {op}: {listed(names, shown)}", style)


def _show(result: ModelDiff, everything: bool) -> None:
    counts = f"{len(result.added):,} added, {len(result.changed):,} changed, {result.unchanged:,} the same"
    say(f"{counted(len(result.removed), 'node')} removed, {counts}; {result.renamed:,} matched under another name.")
    for change in result.interface:
        say(f"! {change}", "bold")
    _show_by_operator(result.removed, "-", "red", everything)
    _show_by_operator(result.added, "+", "green", everything)
    shown = result.changed if everything else result.changed[:_CHANGES_SHOWN]
    for node in shown:
        name = node.before if node.before == node.after else f"{node.before} → {node.after}"
        say(f"~ {name} ({node.op}): {'; '.join(node.changes)}", "yellow")
    if len(shown) < len(result.changed):
        say(f"and {len(result.changed) - len(shown):,} more changed; -v lists all.", "dim")
