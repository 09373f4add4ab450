"""Describes how two profiles differ."""

import math

from onnxscope.engine.records.comparisons import Change, Comparison, GenerationChange, NodeChange
from onnxscope.engine.records.generation import GenerationPhase
from onnxscope.engine.text.generation import format_tokens_per_second
from onnxscope.engine.text.wording import (
    counted,
    describe_inputs,
    format_bytes,
    format_ms,
    format_percent_change,
    listed,
    noise_remark,
)

_MAX_OUTPUTS_LISTED = 3


def describe_change(change: Change) -> str:
    """The relative change, with a remark if noise could explain it."""
    if change.before == change.after:
        return "unchanged"
    if not change.before:
        return "new"
    if not change.after:
        return "gone"
    percent = format_percent_change(change.relative)
    if change.verdict != "same":
        return percent
    if change.high == math.inf:
        return f"{percent}, from too few runs to tell"
    return f"{percent}, {noise_remark(change.relative)}"


def describe_operators(node: NodeChange) -> str:
    """The operators before and after, or just once if they are the same."""
    return " → ".join(dict.fromkeys(filter(None, (node.ops_before, node.ops_after))))


def latency_name(comparison: Comparison) -> str:
    """What the comparison's latency is the time of."""
    if comparison.generation is None:
        return "latency"
    return "decode step" if comparison.generation.phase == GenerationPhase.DECODE else "prefill"


def describe_blank_outputs(names: tuple[str, ...]) -> str:
    """Why two models that agree on these outputs have not been shown to be alike."""
    return (
        f"On these inputs there are no numbers in {listed(names, 3)}, only NaN or nothing, "
        "so any model would match. Give other inputs."
    )


def describe_tokens(change: GenerationChange) -> str:
    """Whether two generations chose the same tokens, or where they first did not."""
    if not change.tokens_compared:
        return "not compared, since the two started from different tokens or inputs"
    found = change.first_difference
    if found is None:
        return f"the same, over {counted(change.tokens_compared, 'new token')}"
    place = f", after {found.preceding_text!r}" if found.preceding_text else ""
    before = _describe_token(found.before_id, found.before_text)
    after = _describe_token(found.after_id, found.after_text)
    return f"first differ at new token {found.index + 1:,}{place}: {before} → {after}"


def _describe_token(token: int, text: str) -> str:
    return f"{text!r} (id {token})" if text else f"id {token}"


def differing_texts(comparison: Comparison) -> list[tuple[str, str]]:
    """The text of both generations, each with its label, if their tokens differ."""
    change = comparison.generation
    if change is None or change.first_difference is None or not (change.before_text or change.after_text):
        return []
    return [("Baseline text", change.before_text), ("Candidate text", change.after_text)]


def comparison_facts(comparison: Comparison) -> list[tuple[str, str]]:
    """The headline figures, each with its label."""
    generation = comparison.generation
    measures = (
        (latency_name(comparison).capitalize(), comparison.latency_ms, format_ms),
        ("First token", generation.ttft_ms if generation else None, format_ms),
        ("KV cache", generation.kv_cache_bytes if generation else None, format_bytes),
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
        facts[0] = (facts[0][0], f"{format_ms(latency.before)} → {format_ms(latency.after)} (on a simulator)")
    if generation and generation.phase == GenerationPhase.DECODE:
        step_times = (comparison.latency_ms.before, comparison.latency_ms.after)
        facts.insert(1, ("Throughput", " → ".join(format_tokens_per_second(1000 / each) for each in step_times)))
    if generation:
        facts.insert(0, ("Tokens", describe_tokens(generation)))
    inputs = describe_inputs(comparison.generated_inputs)
    worst_first = sorted(comparison.outputs, key=lambda each: -each.error)
    for output in worst_first[:_MAX_OUTPUTS_LISTED]:
        found = output.problem or f"error {output.error:.1e}"
        facts.append(("Output", f"{output.name}: {found}, on {inputs}"))
    return facts + [("Changed", each) for each in comparison.interface]
