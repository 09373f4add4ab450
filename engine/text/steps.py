"""Describes what a step changed, its verdict and its gain."""

from onnxscope.engine.records.steps import ExportReport, Gain, Rewrite, Verification
from onnxscope.engine.text.backends import RUNTIME_TITLES
from onnxscope.engine.text.wording import describe_inputs, format_bytes, listed


def describe_rewrite(rewrite: Rewrite) -> str:
    groups = (("removed", rewrite.removed), ("added", rewrite.added), ("changed", rewrite.changed))
    changes = "; ".join(f"{verb} {listed(names)}" for verb, names in groups if names)
    return f"{changes}: {rewrite.reason}" if changes else rewrite.reason


def describe_verification(verification: Verification) -> str:
    """The verdict, the error, what it was checked on, and the rewrite at fault."""
    if verification.verdict == "unverified":
        return f"unverified: {verification.note}"
    inputs = describe_inputs(verification.generated_inputs)
    text = f"{verification.verdict}: error {verification.error or 0:.1e} on {inputs}"
    if verification.shapes_checked > 1:
        text += (
            f" at {verification.shapes_checked} shapes"
            if verification.generated_inputs
            else ", and on generated ones of another shape"
        )
    if verification.judges:
        text += f", judged by {' and '.join(RUNTIME_TITLES[judge] for judge in verification.judges)}"
    if verification.note:
        text += f"; {verification.note}"
    if fault := verification.faulty_rewrite:
        text += f"; at fault is rewrite {fault.number} of {fault.pass_name} ({describe_rewrite(fault.rewrite)})"
    return text


def describe_gain(gain: Gain) -> str:
    """The change in latency, with a remark if noise could explain it."""
    change = f"{gain.after.latency_ms / gain.before.latency_ms - 1:+.1%}"
    return change if gain.beyond_noise else f"{change}, within noise"


def describe_written_files(report: ExportReport) -> str:
    """The export's file, with its data file if it has one, and their size."""
    files = f"{report.path} and its weights, {report.data_file}" if report.data_file else report.path
    return f"{files} ({format_bytes(report.size_bytes)}, from {format_bytes(report.source_size_bytes)})"
