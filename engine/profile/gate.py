"""Checks a comparison against budgets."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from onnxscope.engine.records.comparisons import Change, Check, CheckVerdict, Comparison, Gate
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.steps import OutputError
from onnxscope.engine.text.comparisons import describe_blank_outputs, describe_change, describe_tokens, latency_name
from onnxscope.engine.text.requirements import describe_accuracy
from onnxscope.engine.text.wording import describe_inputs, format_bytes, format_ms

_BYTES = {"b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_TIMES = {"us": 1e-3, "ms": 1, "s": 1e3}
_UNITS: dict[str, dict[str, float]] = {"latency": _TIMES, "ttft": _TIMES, "memory": _BYTES, "size": _BYTES}
_BUDGET = re.compile(r"\s*(\w+)\s*=\s*(\d{1,15}(?:\.\d*)?)\s*(%|[a-z]*)\s*")
# Noise excuses no larger a share over the budget than this.
_MAX_EXCUSED = 0.2


@dataclass(frozen=True)
class Budget:
    """The most by which the latency, the time to the first token, the memory or the size may grow."""

    measure: str
    amount: float  # in milliseconds or bytes, or a share of the baseline
    is_share: bool
    text: str  # the amount, as the user wrote it


@dataclass(frozen=True)
class _Quantity:
    """A figure that a budget can limit, with the words for it."""

    change: Change | None
    name: str
    when_worse: str
    format: Callable[[float], str]


def check_budgets(
    comparison: Comparison,
    budgets: Sequence[str] = (),
    *,
    tolerance: float | None = None,
    allow_different: bool = False,
    same_tokens: bool = False,
) -> Gate:
    """Holds a comparison against budgets such as "latency=5%", and its outputs against a tolerance."""
    checks = check(comparison, parse_budgets(budgets), tolerance, allow_different=allow_different)
    if same_tokens:
        checks.append(_check_tokens(comparison))
    return Gate(_overall_verdict(checks), tuple(checks))


def parse_budgets(texts: Sequence[str]) -> list[Budget]:
    """Reads budgets such as latency=5%. One text may hold several, with commas between them."""
    return [_parse_budget(part) for text in texts for part in text.split(",")]


def _parse_budget(text: str) -> Budget:
    match = _BUDGET.fullmatch(text.lower())
    if match and match[1] in _UNITS:
        measure, number, unit = match.groups()
        written = text.partition("=")[2].strip()
        factors = {"%": 0.01, **_UNITS[measure]}
        if unit in factors:
            return Budget(measure, float(number) * factors[unit], is_share=unit == "%", text=written)
        if not unit and float(number) == 0:  # Only zero needs no unit.
            return Budget(measure, 0.0, is_share=False, text=written)
    raise UsageError(f"'{text}' is no budget. Write one like latency=5%, latency=2ms, memory=10MiB or size=0%.")


def check(
    comparison: Comparison, budgets: Sequence[Budget], tolerance: float | None, *, allow_different: bool
) -> list[Check]:
    """Checks each budget, the outputs if there is a tolerance, and each requirement that was measured."""
    affected = ("memory",) if comparison.only_memory_mismatched else ("memory", "latency", "ttft")
    if comparison.mismatches and not allow_different and any(each.measure in affected for each in budgets):
        raise UsageError(
            f"The two were not measured alike ({'; '.join(comparison.mismatches)}), so a budget would say little. "
            "Measure them alike, or add --allow-different."
        )
    checks = [_check_budget(comparison, each) for each in budgets]
    return [*checks, *_check_outputs(comparison, tolerance), *_check_requirements(comparison)]


def _overall_verdict(checks: Sequence[Check]) -> CheckVerdict:
    """The worst verdict among the checks."""
    verdicts = {each.verdict for each in checks}
    if "failed" in verdicts:
        return "failed"
    if "inconclusive" in verdicts:
        return "inconclusive"
    return "passed"


def _check_budget(comparison: Comparison, budget: Budget) -> Check:
    ttft = comparison.generation.ttft_ms if comparison.generation else None
    quantities = {
        "latency": _Quantity(comparison.latency_ms, latency_name(comparison), "slower", format_ms),
        "ttft": _Quantity(ttft, "time to the first token", "slower", format_ms),
        "memory": _Quantity(comparison.peak_bytes, "peak memory", "larger in memory", format_bytes),
        "size": _Quantity(comparison.size_bytes, "file size", "larger", format_bytes),
    }
    quantity = quantities[budget.measure]
    change = quantity.change
    if change is None:
        raise UsageError(f"These have no {budget.measure} to compare.")
    if budget.measure in ("latency", "ttft") and comparison.simulated:
        return Check(budget.measure, "inconclusive", "A simulator's latency says nothing of the real device's.")
    allowed = budget.amount * change.before if budget.is_share else budget.amount
    excess = change.after - change.before - allowed
    figures = f"{quantity.format(change.before)} → {quantity.format(change.after)}"
    facts = f"{figures} ({describe_change(change)}), against a budget of {budget.text}"
    summary = f"{quantity.name.capitalize()} {facts}."
    if excess <= 0 and budget.measure == "memory" and comparison.more_on_the_cpu:
        why = "But the candidate leaves larger tensors to the CPU, where they are not counted. Use --backend numpy."
        return Check(budget.measure, "inconclusive", f"{summary} {why}")
    if budget.measure == "memory" and comparison.omits_device_memory:
        why = "But what the provider's device holds is not counted. Use --provider cpu."
        return Check(budget.measure, "inconclusive", f"{summary} {why}")
    if excess <= 0:
        return Check(budget.measure, "passed", summary)
    if change.verdict == "more":
        return Check(budget.measure, "failed", f"The candidate is {quantity.when_worse}: {quantity.name} {facts}.")
    # The margin of a measured size is fixed, so measuring for longer would not narrow it.
    is_excused = budget.measure == "memory" or excess <= _MAX_EXCUSED * change.before
    if is_excused and change.high < math.inf:
        return Check(budget.measure, "passed", f"{summary} The noise is wider than the budget.")
    why = "The runs are too few or too noisy to tell; measure for longer."
    return Check(budget.measure, "inconclusive", f"{summary} {why}")


def _check_requirements(comparison: Comparison) -> Iterator[Check]:
    for accuracy in comparison.accuracy:
        message = describe_accuracy(accuracy)
        if comparison.generated_inputs:
            message += " The inputs were generated."
        yield Check(accuracy.requirement.metric, "passed" if accuracy.passed else "failed", message)


def _check_tokens(comparison: Comparison) -> Check:
    change = comparison.generation
    if change is None:
        raise UsageError("--same-tokens needs two generations: give a prompt, or captures that `generate` wrote.")
    verdict: CheckVerdict = "failed" if change.first_difference else "passed"
    if not change.tokens_compared:
        verdict = "inconclusive"
    return Check("tokens", verdict, f"Tokens: {describe_tokens(change)}.")


def _check_outputs(comparison: Comparison, tolerance: float | None) -> Iterator[Check]:
    if tolerance is None:
        return
    if comparison.generation:
        raise UsageError("--tolerance is for outputs, and generations have tokens. Use --same-tokens.")
    if not comparison.outputs:
        raise UsageError("--tolerance needs two models that take the same inputs. A capture holds no outputs.")
    worst = max(_held_to(tolerance, comparison), key=lambda each: (not each.passed, each.error))
    inputs = describe_inputs(comparison.generated_inputs)
    found = worst.problem or f"error {worst.error:.1e}"
    facts = f"'{worst.name}' on {inputs}: {found}, against a tolerance of {worst.tolerance:g}."
    if not worst.passed:
        yield Check("outputs", "failed", f"The candidate's results differ: output {facts}")
    elif comparison.blank_outputs:
        yield Check("outputs", "inconclusive", describe_blank_outputs(comparison.blank_outputs))
    else:
        yield Check("outputs", "passed", f"Output {facts}")


def _held_to(tolerance: float, comparison: Comparison) -> Sequence[OutputError]:
    """The outputs' errors under this tolerance, which need not be the one that they were compared with."""
    if not 0 <= tolerance < math.inf:
        raise UsageError(f"The tolerance must be a number of at least 0, not {tolerance}.")
    if tolerance == comparison.tolerance:
        return comparison.outputs
    # A requirement keeps the errors of its own worst sample, and a tolerance of 0 hides which outputs must be exact.
    if comparison.accuracy or not comparison.tolerance:
        raise UsageError("These outputs cannot be judged again. Give `compare` the same tolerance.")
    return [replace(each, tolerance=tolerance) if each.tolerance else each for each in comparison.outputs]
