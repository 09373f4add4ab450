"""Reads accuracy requirements as users type them, and describes what was measured."""

import math
import re
from collections.abc import Iterable
from typing import cast

from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.requirements import Accuracy, Metric, Requirement
from onnxscope.engine.text.wording import counted, listed

METRIC_TITLES: dict[Metric, str] = {
    "top1": "top-1 agreement",
    "kl": "KL divergence",
    "cosine": "cosine similarity",
    "sqnr": "SQNR",
}


def parse_requirement(text: str) -> Requirement:
    """Reads METRIC=VALUE, as in kl=0.1. A share may be written as 98%, and decibels as 30dB."""
    name, _, number = (part.strip() for part in text.lower().partition("="))
    name = name.replace("-", "")
    if name == "sqnr":
        number = number.removesuffix("db")
    is_percent = name == "top1" and number.endswith("%")
    try:
        value = float(f"{number[:-1].strip()}e-2" if is_percent else number)
    except ValueError as error:
        raise UsageError(
            f"A requirement is top1=0.98, kl=0.1, cosine=0.99 or sqnr=30, with any value, not '{text[:200]}'."
        ) from error
    return Requirement(cast(Metric, name), value)


def parse_requirements(texts: Iterable[str] | str | None) -> tuple[Requirement, ...]:
    """Reads requirements, all of which must hold. One text may hold several, with commas between them."""
    if isinstance(texts, str):
        texts = [texts]
    requirements = tuple(
        parse_requirement(part) for text in texts or () for part in re.split(r",(?=\s*[A-Za-z])", text)
    )
    metrics = [each.metric for each in requirements]
    for metric in metrics:
        if metrics.count(metric) > 1:
            raise UsageError(f"There are two requirements for {metric}. Give one.")
    return requirements


def requirement_text(requirement: Requirement) -> str:
    """The text that `parse_requirement` reads back."""
    return f"{requirement.metric}={requirement.value:.15g}"


def format_metric(metric: Metric, value: float) -> str:
    if math.isnan(value):
        return "no value"
    if metric == "top1":
        return f"{value:.2%}"
    if metric == "sqnr":
        return f"{value:.2f} dB"
    return f"{value:.4g}" if metric == "kl" else f"{value:.5f}"


def describe_requirement(requirement: Requirement) -> str:
    """The bound in words, as in "at most 0.1"."""
    bound = "at most" if requirement.metric == "kl" else "at least"
    return f"{bound} {_format_in_full(requirement.metric, requirement.value)}"


def _format_in_full(metric: Metric, value: float) -> str:
    if metric == "top1":
        return f"{value * 100:.10g}%"
    unit = " dB" if metric == "sqnr" else ""
    return f"{value:.10g}{unit}"


def _format_measured(accuracy: Accuracy) -> str:
    """The measured value, with more digits where it misses the requirement and would be rounded to it."""
    metric = accuracy.requirement.metric
    text = format_metric(metric, accuracy.value)
    is_missed = not accuracy.requirement.is_met_by(accuracy.value)
    if is_missed and text == format_metric(metric, accuracy.requirement.value):
        return _format_in_full(metric, accuracy.value)
    return text


def describe_accuracy(accuracy: Accuracy) -> str:
    """The measured value against the required one, and the outputs that it does and does not cover."""
    metric = accuracy.requirement.metric
    title = METRIC_TITLES[metric]
    required = describe_requirement(accuracy.requirement)
    if accuracy.problem:
        where = f" on {accuracy.worst_sample}" if accuracy.worst_sample else ""
        return f"The {title} of '{accuracy.output}' cannot be measured{where}: {accuracy.problem}."
    text = f"The {title} of '{accuracy.output}' is {_format_measured(accuracy)}, and must be {required}."
    if accuracy.samples > 1:
        worst = format_metric(metric, accuracy.worst_value)
        text += f" That is the mean of {accuracy.samples:,} samples, and the worst has {worst}"
        text += f" ({accuracy.worst_sample})." if accuracy.worst_sample else "."
    if len(accuracy.judged) > 1:
        text += f" It is the worst of {len(accuracy.judged):,} outputs."
    for part in accuracy.parts:
        figure = f"The {title} of the part '{part.output}' is {_format_measured(part)}"
        if part.passed:
            text += f" {figure}, which passes."
        else:
            # It comes first, as the whole output's figure may look perfect.
            text = f"{figure}, and must be {required}. Its values are too small to show in the whole. {text}"
    left_out = []
    for name in accuracy.parts_not_judged:
        left_out.append(f"the part '{name}', which is near zero on every sample or does not suit this metric")
    if accuracy.not_judged:
        left_out.append(f"{listed(accuracy.not_judged)}, for which this metric has no meaning")
    if accuracy.cache_outputs:
        left_out.append(f"{counted(accuracy.cache_outputs, 'output')} of the KV cache")
    if left_out:
        text += f" Not judged: {'; '.join(left_out)}."
    return text
