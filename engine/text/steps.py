"""Describes what a step changed, its verdict and its gain."""

from collections.abc import Sequence

from onnxscope.engine.records.recipe import SavedStep
from onnxscope.engine.records.steps import ExportReport, Gain, OutputError, Rewrite, StepInfo, Verification
from onnxscope.engine.text.backends import RUNTIME_TITLES
from onnxscope.engine.text.requirements import describe_accuracy
from onnxscope.engine.text.wording import (
    describe_inputs,
    format_bytes,
    format_ms,
    format_percent_change,
    listed,
    noise_remark,
)


def describe_rewrite(rewrite: Rewrite) -> str:
    groups = (("removed", rewrite.removed), ("added", rewrite.added), ("changed", rewrite.changed))
    changes = "; ".join(f"{verb} {listed(names)}" for verb, names in groups if names)
    return f"{changes}: {rewrite.reason}" if changes else rewrite.reason


def describe_verification(verification: Verification) -> str:
    """The verdict, the error, what it was checked on, and the rewrite at fault."""
    if verification.verdict == "unverified":
        return f"unverified: {verification.note}"
    inputs = describe_inputs(verification.generated_inputs)
    text = f"{verification.verdict}: {describe_error(verification.outputs)} on {inputs}"
    if verification.verdict == "changed":
        text = f"changed on purpose: {_describe_change(verification.outputs)} on {inputs}"
    if verification.accuracy:
        text = f"{verification.verdict} on {inputs}"
    if verification.shapes_checked > 1:
        text += (
            f" at {verification.shapes_checked} shapes"
            if verification.generated_inputs
            else ", and on generated ones of another shape"
        )
    if verification.reference_step:
        text += f", against step {verification.reference_step}"
    if verification.reference_runtime:
        text += f", judged by {verification.reference_runtime}"
    elif verification.judges:
        text += f", judged by {' and '.join(RUNTIME_TITLES[judge] for judge in verification.judges)}"
    if verification.note:
        text += f"; {verification.note}"
    if verification.accuracy:
        text += ". " + " ".join(map(describe_accuracy, verification.accuracy)).removesuffix(".")
    if fault := verification.faulty_rewrite:
        text += f"; at fault is rewrite {fault.number} of {fault.pass_name} ({describe_rewrite(fault.rewrite)})"
    return text


def _describe_change(outputs: Sequence[OutputError]) -> str:
    """How far an edit moved the output that moved most. No tolerance applies to that."""
    worst = max(outputs, key=lambda output: output.error, default=None)
    if worst is None or worst.problem:
        return "the outputs cannot be compared"
    return f"'{worst.name}' by {worst.error:.1e} (max|difference| / max|reference|, cosine {worst.cosine:.4f})"


def describe_error(outputs: Sequence[OutputError]) -> str:
    """The error of the worst output, with its measure and that output's tolerance."""
    if not outputs:
        return "no output to compare"
    worst = max(outputs, key=lambda output: (not output.passed, output.error))
    where = f" in '{worst.name}'" if worst.part_of else ""
    return f"error {worst.error:.1e}{where} (max|difference| / max|reference|, tolerance {worst.tolerance:.1e})"


def describe_idle_steps(saved: Sequence[SavedStep], infos: Sequence[StepInfo | None]) -> list[str]:
    """A sentence for each step of a recipe that changed its first model, and found nothing to change in this one."""
    return [
        f"Step {number} of the recipe, {info.name}, changes nothing in this model, though it did when it was saved."
        for number, (step, info) in enumerate(zip(saved, infos, strict=False), 1)
        if step.rewrites and info is not None and not info.rewrites
    ]


def describe_gain(gain: Gain) -> str:
    """The change in latency, with a remark if noise could explain it."""
    change = format_percent_change(gain.ratio - 1)
    return change if gain.beyond_noise else f"{change}, {noise_remark(gain.ratio - 1)}"


def describe_written_files(report: ExportReport) -> str:
    """The export's file, with its data file if it has one, and their size."""
    files = f"{report.path} and its weights, {report.data_file}" if report.data_file else report.path
    return f"{files} ({format_bytes(report.size_bytes)}, from {format_bytes(report.source_size_bytes)})"


def describe_export_check(report: ExportReport) -> str:
    """The verdict on a written file, as a clause that follows its name."""
    if report.verification is None:
        return ", unverified"
    verdict = describe_verification(report.verification)
    if report.has_changed_results:
        # The file is held against the edited model, and "passed" alone would read as "same results".
        return f", with changed results. Against the edited model, verification {verdict}"
    return f", verification {verdict}"


def quantization_notes(report: ExportReport) -> list[str]:
    """What the quantizing passes say about the file, each note once."""
    notes = (note for step in report.steps if step.name.startswith("quantize-") for note in step.notes)
    return list(dict.fromkeys(notes))


def format_ratio(ratio: float) -> str:
    """A ratio as a change in whole percent, such as "−25%"."""
    return format_percent_change(ratio - 1, 0).replace("-", "−")


def describe_gain_in_full(gain: Gain) -> str:
    """A line each for latency, dispatches, memory and how they were measured."""
    latencies = f"{format_ms(gain.before.latency_ms)} → {format_ms(gain.after.latency_ms)}"
    return (
        f"Latency {latencies} ({describe_gain(gain)})\n"
        f"Dispatches {gain.before.dispatches:,} → {gain.after.dispatches:,}\n"
        f"Peak memory {format_bytes(gain.before.peak_bytes)} → {format_bytes(gain.after.peak_bytes)}\n"
        f"{gain.runs} interleaved runs of each, with {gain.device}"
    )
