"""Holds a comparison against budgets."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from onnxscope.engine.records.comparisons import Change, Check, Comparison
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.text.comparisons import describe_change
from onnxscope.engine.text.wording import describe_inputs, format_bytes, format_ms

_BYTES = {"b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_UNITS: dict[str, dict[str, float]] = {"latency": {"us": 1e-3, "ms": 1, "s": 1e3}, "memory": _BYTES, "size": _BYTES}
_BUDGET = re.compile(r"\s*(\w+)\s*=\s*(\d{1,15}(?:\.\d*)?)\s*(%|[a-z]*)\s*")
# Noise excuses no larger a share over the budget than this.
_MAX_EXCUSED = 0.2


@dataclass(frozen=True)
class Budget:
    measure: str
    amount: float
    is_share: bool
    text: str


def parse_budgets(texts: Sequence[str]) -> list[Budget]:
    budgets = []
    for text in (part for each in texts for part in each.split(",")):
        found = _BUDGET.fullmatch(text.lower())
        units = {"%": 0.01, **_UNITS[found[1]]} if found and found[1] in _UNITS else {}
        if found is None or not units or (found[3] not in units and (found[3] or float(found[2]))):
            raise UsageError(f"'{text}' is no budget. Write one like latency=5%, latency=2ms, memory=10MiB or size=0%.")
        budgets.append(
            Budget(found[1], float(found[2]) * units.get(found[3], 0), found[3] == "%", text.partition("=")[2].strip())
        )
    return budgets


def check(
    comparison: Comparison, budgets: Sequence[Budget], tolerance: float | None, *, allow_different: bool
) -> list[Check]:
    if comparison.mismatches and not allow_different and any(each.measure != "size" for each in budgets):
        raise UsageError(
            f"The two were not measured alike ({'; '.join(comparison.mismatches)}), so a budget would say little. "
            "Measure them alike, or add --allow-different."
        )
    return [*(_against(comparison, each) for each in budgets), *_outputs(comparison, tolerance)]


def overall_verdict(checks: Sequence[Check]) -> str:
    """The worst verdict among the checks."""
    verdicts = {each.verdict for each in checks}
    return next((verdict for verdict in ("failed", "inconclusive") if verdict in verdicts), "passed")


def _against(comparison: Comparison, budget: Budget) -> Check:
    subjects: dict[str, tuple[str, Change | None, Callable[[float], str]]] = {
        "latency": ("slower: latency", comparison.latency_ms, format_ms),
        "memory": ("hungrier: peak memory", comparison.peak_bytes, format_bytes),
        "size": ("larger: file size", comparison.size_bytes, format_bytes),
    }
    subject, change, word = subjects[budget.measure]
    if change is None:
        raise UsageError(f"These have no {budget.measure} to compare.")
    allowed = budget.amount * change.before if budget.is_share else budget.amount
    facts = (
        f"{word(change.before)} → {word(change.after)} ({describe_change(change)}), against a budget of {budget.text}"
    )
    excess, plain = change.after - change.before - allowed, f"{subject.partition(': ')[2].capitalize()} {facts}."
    if excess <= 0 and budget.measure == "memory" and comparison.more_on_the_cpu:
        why = "But the candidate leaves larger tensors to the CPU, where they are not counted. Use --backend numpy."
        return Check(budget.measure, "inconclusive", f"{plain} {why}")
    if excess <= 0:
        return Check(budget.measure, "passed", plain)
    if change.verdict == "more":
        return Check(budget.measure, "failed", f"The candidate is {subject} {facts}.")
    if excess <= _MAX_EXCUSED * change.before and change.high < float("inf"):
        return Check(budget.measure, "passed", f"{plain} The noise is wider than the budget.")
    return Check(
        budget.measure, "inconclusive", f"{plain} The runs are too few or too noisy to tell; measure for longer."
    )


def _outputs(comparison: Comparison, tolerance: float | None) -> Iterator[Check]:
    if tolerance is None:
        return
    if not comparison.outputs:
        raise UsageError("--tolerance needs two models that take the same inputs. A capture holds no outputs.")
    worst = max(comparison.outputs, key=lambda each: (not each.passed, each.error))
    inputs = describe_inputs(comparison.generated_inputs)
    found = worst.problem or f"error {worst.error:.1e}"
    facts = f"'{worst.name}' on {inputs}: {found}, against a tolerance of {worst.tolerance:g}."
    yield (
        Check("outputs", "passed", f"Output {facts}")
        if worst.passed
        else Check("outputs", "failed", f"The candidate's results differ: output {facts}")
    )
