"""Writes `doctor`'s report as plain text, which can be pasted into a bug tracker."""

from collections.abc import Iterator

from onnxscope.engine.records.doctor import DoctorReport, Section
from onnxscope.engine.text.backends import DRIVER_ADVICE
from onnxscope.engine.text.wording import counted


def report_lines(report: DoctorReport) -> Iterator[str]:
    checks = [check for section in report.adapters for check in section.checks]
    failures = sum(check.verdict == "failed" for check in checks)
    yield f"Verdict: {report.verdict} ({failures:,} of {counted(len(checks), 'check')} failed)"
    yield f"Machine: {report.machine}"
    yield "Versions: " + ", ".join(f"{name} {version}" for name, version in report.versions.items())
    if not report.adapters:
        yield ""
        yield f"No GPU adapter was found, so models run on NumPy. {DRIVER_ADVICE}"
    for section in report.adapters:
        yield ""
        yield from _adapter_lines(section)
    for section in report.runtimes:
        yield ""
        yield from _runtime_lines(section)


def _runtime_lines(section: Section) -> Iterator[str]:
    """Lists runtimes without verdicts. One that cannot start is no failure, but "passed" beside it would mislead."""
    yield f"{section.name}:"
    width = max((len(check.name) for check in section.checks), default=0)
    for check in section.checks:
        yield f"  {check.name:{width}}  {' '.join(check.detail.split())}"


def _adapter_lines(section: Section) -> Iterator[str]:
    yield f"{section.name}: {section.verdict}"
    if section.adapter is not None:
        yield f"  Driver: {section.adapter.driver}"
        yield f"  Features: {', '.join(section.adapter.features) or 'none'}"
    width = max((len(check.name) for check in section.checks), default=0)
    for check in sorted(section.checks, key=lambda check: check.verdict != "failed"):
        verdict = "FAILED" if check.verdict == "failed" else "passed"
        yield f"  {verdict}  {check.name:{width}}  {' '.join(check.detail.split())}"
