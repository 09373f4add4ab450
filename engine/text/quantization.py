"""Describes the candidates of a search for a quantized model, and its outcome."""

from onnxscope.engine.records.generation import GenerationPhase
from onnxscope.engine.records.quantization import Candidate, Precision, Quantization, SpeedUp
from onnxscope.engine.records.requirements import Accuracy
from onnxscope.engine.text.requirements import METRIC_TITLES, describe_requirement, format_metric
from onnxscope.engine.text.wording import counted, format_bytes, format_ms

PRECISION_TITLES: dict[Precision, str] = {
    Precision.FLOAT32: "float32",
    Precision.FLOAT16: "float16",
    Precision.STATIC_INT8: "static int8",
    Precision.DYNAMIC_INT8: "dynamic int8",
    Precision.WEIGHTS_8: "8-bit weights",
    Precision.WEIGHTS_4: "4-bit weights",
}
CANDIDATE_COLUMNS = ("Layers", "Speed-up", "Size", "Searched", "Held out", "Result")
_TIMED_PHASES: dict[GenerationPhase | None, str] = {
    GenerationPhase.PREFILL: "The timings are those of reading a prompt, and decoding may gain more or less. ",
    GenerationPhase.DECODE: "The timings are those of a decode step. ",
}
_UNPROVEN_LEGEND = (
    " A range with a question mark is an unproven speed-up: it includes 1, is too wide, or comes from too few runs."
)


def describe_layers(candidate: Candidate) -> str:
    """How many layers have each precision, as in "static int8 ×48, float32 ×6"."""
    text = ", ".join(f"{PRECISION_TITLES[precision]} ×{count:,}" for precision, count in candidate.layers.items())
    is_unclipped = any(step.options.get("ranges") == "minmax" for step in candidate.steps)
    return f"{text} (minmax)" if is_unclipped else text


def format_speed_up(speed_up: SpeedUp) -> str:
    """A proven speed-up as one figure, and any other as its interval with a question mark."""
    if speed_up.value is None:
        return f"{speed_up.low:.2f}–{speed_up.high:.2f}×?"
    return f"{speed_up.value:.2f}×"


def latency_interval(result: Quantization, candidate: Candidate) -> tuple[float, float]:
    """The shortest and the longest latency that the candidate's timings allow, in milliseconds."""
    return result.original_latency_ms / candidate.speed_up.high, result.original_latency_ms / candidate.speed_up.low


def candidate_cells(result: Quantization, candidate: Candidate) -> tuple[str, ...]:
    """A candidate's row under CANDIDATE_COLUMNS."""
    return (
        describe_layers(candidate),
        format_speed_up(candidate.speed_up),
        format_bytes(candidate.size_bytes),
        _values(candidate.accuracy),
        _values(candidate.held_out),
        _standing(result, candidate),
    )


def describe_candidate(result: Quantization, candidate: Candidate) -> str:
    """A line for each of its figures."""
    cells = zip(CANDIDATE_COLUMNS, candidate_cells(result, candidate), strict=True)
    lines = [f"{title}: {cell}" for title, cell in cells if cell]
    latency = format_ms(candidate.latency_ms)
    if candidate.speed_up.value is None:
        shortest, longest = map(format_ms, latency_interval(result, candidate))
        latency = f"unproven, between {shortest} and {longest}"
    return "\n".join([*lines, f"Latency: {latency}"])


def describe_requirements(result: Quantization) -> str:
    return " and ".join(f"{METRIC_TITLES[each.metric]} {describe_requirement(each)}" for each in result.requirements)


def describe_outcome(result: Quantization) -> str:
    """The chosen candidate with its speed, size and held-out accuracy, or that there is none."""
    best = result.best
    if best is None:
        return f"Only the original meets the requirement: {describe_requirements(result)}."
    speed_up = best.speed_up
    latencies = f"{format_ms(result.original_latency_ms)} → {format_ms(best.latency_ms)}"
    speed = f"Latency {latencies} ({format_speed_up(speed_up)})"
    if speed_up.value is None:
        measured = f"measured between {speed_up.low:.2f}× and {speed_up.high:.2f}×"
        speed = f"Speed-up unproven ({measured}, {_why_unproven(speed_up)})"
    size = f"{format_bytes(result.original_size_bytes)} → {format_bytes(best.size_bytes)}"
    accuracy = " and ".join(map(_deciding_figure, best.held_out or best.accuracy))
    held_out = _samples(result.held_out_samples, result.held_out_entries, "held-out sample")
    samples = held_out if best.held_out else "the calibration sample"
    return (
        f"Chosen: {describe_layers(best)}. {speed}, size {size}. {_TIMED_PHASES.get(result.timed_phase, '')}"
        f"On {samples}: {accuracy}. Required: {describe_requirements(result)}."
    )


def describe_method(result: Quantization) -> str:
    """Where and on what the candidates were measured."""
    is_unproven = any(each.speed_up.value is None for each in result.candidates)
    legend = _UNPROVEN_LEGEND if is_unproven else ""
    calibration = _samples(result.calibration_samples, result.calibration_entries, "sample")
    searched = "them" if result.calibration_entries in (None, result.calibration_samples) else "those steps"
    return (
        f"{counted(len(result.candidates), 'candidate')} in {result.seconds:.0f} s, with {result.device}. "
        f"Calibrated on {calibration}, and searched on {result.search_samples:,} of {searched}. "
        f"Each candidate's runs were interleaved with the original's.{legend}"
    )


def _why_unproven(speed_up: SpeedUp) -> str:
    if speed_up.too_few_runs:
        return "in too few undisturbed runs"
    if speed_up.low <= 1 <= speed_up.high:
        return "which includes no change"
    return "which is too wide a range"


def _samples(count: int, entries: int | None, noun: str) -> str:
    """A count of samples, as in "10 steps of 2 samples" where each clip or line gave a decoder several."""
    if entries is None or entries == count:
        return counted(count, noun)
    return f"{counted(count, 'step')} of {counted(entries, noun)}"


def _deciding_figure(accuracy: Accuracy) -> str:
    metric = accuracy.requirement.metric
    deciding = accuracy.deciding
    where = "" if deciding is accuracy else f" ({deciding.output})"
    return f"{METRIC_TITLES[metric]} {format_metric(metric, deciding.value)}{where}"


def _values(accuracy: tuple[Accuracy, ...]) -> str:
    return ", ".join(format_metric(each.requirement.metric, each.deciding.value) for each in accuracy)


def _standing(result: Quantization, candidate: Candidate) -> str:
    if candidate is result.best:
        return "chosen"
    if not candidate.passed:
        return "misses"
    has_margin = all(each.passed_with_margin for each in (*candidate.accuracy, *candidate.held_out))
    return "meets" if has_margin else "marginal"
