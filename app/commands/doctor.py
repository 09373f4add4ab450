"""`doctor`: whether this machine's adapters and runtimes work."""

from typing import Annotated

from typer import Exit, Option

from onnxscope.app.commands import options as o
from onnxscope.app.commands.ort_web import install_ort_web
from onnxscope.app.commands.terminal import say, show_json, working
from onnxscope.app.worker import workflows
from onnxscope.app.worker.process import report_progress
from onnxscope.engine.profile.reports import schema
from onnxscope.engine.text.doctor import report_lines


def doctor(
    adapter: o.Adapter = None,
    kernels: o.Kernels = "auto",
    installs: Annotated[
        bool, Option("--install-ort-web", help="Only let npm install onnxruntime-web into onnxscope's cache.")
    ] = False,
    as_json: o.Json = False,
) -> None:
    """Check each adapter's kernels and clocks, and print a report for a bug tracker."""
    if installs:
        install_ort_web()
        return
    with working() as worker:
        report = worker.run_function(workflows.check_machine, adapter, kernels, report_progress)
    if as_json:
        show_json(schema.doctor_fields(report))
    else:
        for line in report_lines(report):
            say(line)
    if report.verdict == "failed":
        raise Exit(1)
