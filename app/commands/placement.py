"""Prints which execution provider runs each node, for `info` and `profile`."""

from collections.abc import Sequence

from onnxscope.app.commands.terminal import say, show_table
from onnxscope.engine.records.placement import Partitions
from onnxscope.engine.records.profile import Finding
from onnxscope.engine.text.providers import describe_copies, why_on_the_cpu
from onnxscope.engine.text.wording import counted, listed

_PARTITIONS_SHOWN = 12


def show_partitions(partitions: Partitions, *, every_one: bool) -> None:
    shown = partitions if every_one else partitions[:_PARTITIONS_SHOWN]
    rows = [
        (
            str(number),
            each.provider,
            f"{len(each.step_nodes):,}",
            listed(each.step_nodes, 2),
            describe_copies(each.copies),
            why_on_the_cpu(each),
        )
        for number, each in enumerate(shown, 1)
    ]
    show_table(("#", "Provider", "Nodes", "Names", "Copies", "Why on the CPU"), rows, numbers=[0, 2])
    if len(shown) < len(partitions):
        say(f"and {counted(len(partitions) - len(shown), 'more row')}; -v or --json lists all.", "dim")


def show_remedies(findings: Sequence[Finding]) -> None:
    if findings:
        show_table(("Finding", "Next step"), [(each.title, each.advice) for each in findings])
