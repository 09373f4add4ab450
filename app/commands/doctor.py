"""`doctor`."""

from typer import Exit

from onnxscope.app.commands import options as o
from onnxscope.app.commands.terminal import say, show_json, working
from onnxscope.app.worker import workflows
from onnxscope.app.worker.process import report_progress
from onnxscope.engine.profile.reports import schema
from onnxscope.engine.text.doctor import report_lines


def doctor(adapter: o.Adapter = None, kernels: o.Kernels = "auto", as_json: o.Json = False) -> None:
    """Check each adapter's kernels and clocks, and print a report for a bug tracker."""
    with working() as worker:
        report = worker.run_function(workflows.check_machine, adapter, kernels, report_progress)
    if as_json:
        show_json(schema.doctor_fields(report))
    else:
        for line in report_lines(report):
            say(line)
    if report.verdict == "failed":
        raise Exit(1)
