"""Describes how two profiles differ."""

import math

from onnxscope.engine.records.comparisons import Change, Comparison, NodeChange
from onnxscope.engine.text.wording import describe_inputs, format_bytes, format_ms

_MAX_OUTPUTS_LISTED = 3


def describe_change(change: Change) -> str:
    """The relative change, with a remark if noise could explain it."""
    if change.before == change.after:
        return "unchanged"
    if not change.before:
        return "new"
    if not change.after:
        return "gone"
    percent = f"{change.relative:+.1%}"
    if change.verdict != "same":
        return percent
    if change.high == math.inf:
        return f"{percent}, from too few runs to tell"
    return f"{percent}, within noise"


def describe_operators(node: NodeChange) -> str:
    """The operators before and after, or just once if they are the same."""
    return " → ".join(dict.fromkeys(filter(None, (node.ops_before, node.ops_after))))


def comparison_facts(comparison: Comparison) -> list[tuple[str, str]]:
    """The headline figures, each with its label."""
    measures = (
        ("Latency", comparison.latency_ms, format_ms),
        ("Peak memory", comparison.peak_bytes, format_bytes),
        ("File size", comparison.size_bytes, format_bytes),
    )
    facts = [
        (label, f"{format_value(change.before)} → {format_value(change.after)} ({describe_change(change)})")
        for label, change, format_value in measures
        if change
    ]
    if comparison.simulated:
        latency = comparison.latency_ms
        facts[0] = ("Latency", f"{format_ms(latency.before)} → {format_ms(latency.after)} (on a simulator)")
    inputs = describe_inputs(comparison.generated_inputs)
    worst_first = sorted(comparison.outputs, key=lambda each: -each.error)
    for output in worst_first[:_MAX_OUTPUTS_LISTED]:
        found = output.problem or f"error {output.error:.1e}"
        facts.append(("Output", f"{output.name}: {found}, on {inputs}"))
    return facts + [("Changed", each) for each in comparison.interface]
