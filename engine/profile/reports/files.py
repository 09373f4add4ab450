"""Writes a profile in any of the report formats."""

from pathlib import Path

from onnxscope.engine.graph.file_system import is_same_file
from onnxscope.engine.graph.staging import StagedFile
from onnxscope.engine.profile.reports.chrome_trace import trace_text
from onnxscope.engine.profile.reports.csv import csv_text
from onnxscope.engine.profile.reports.schema import json_text, profile_fields
from onnxscope.engine.records.captures import NamedProfile, ReportFormat
from onnxscope.engine.records.errors import UsageError

_MODEL_SUFFIXES = (".onnx", ".data", ".npz", ".npy")


def check_target(path: Path, source: Path | None = None) -> None:
    """Refuses a path that cannot or must not be written, so that a slip is found early and never costs a model."""
    is_source = source is not None and is_same_file(path, source)
    if is_source or path.suffix.lower() in _MODEL_SUFFIXES:
        raise UsageError(
            f"{path} is the source, or is named like a model or its data, which an export must not replace."
        )
    with StagedFile(path):
        pass


def write_report(named: NamedProfile, kind: ReportFormat, path: Path) -> None:
    check_target(path)
    text = _report_text(named, kind)
    with StagedFile(path) as staged:
        staged.path.write_text(text, "utf-8", "backslashreplace", newline="")
        staged.commit()


def _report_text(named: NamedProfile, kind: ReportFormat) -> str:
    match kind:
        case "trace":
            return trace_text(named.profile)
        case "csv":
            return csv_text(named.profile)
        case "json":
            return json_text(profile_fields(named.profile, named.sweep))
        case "html":
            # Only this format needs Jinja, which is slow to import.
            from onnxscope.engine.profile.reports.html import report_text

            return report_text(named.name, named.profile, named.sweep, named.step)
