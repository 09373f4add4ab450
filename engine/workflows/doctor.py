"""Checks what this machine can run, and whether it computes right."""

import logging
import platform
from collections.abc import Callable
from importlib.metadata import version
from typing import get_args

from onnxscope.engine.backends.browser.checkup import check_browsers
from onnxscope.engine.backends.onnxruntime.providers import list_providers
from onnxscope.engine.backends.peaks import describe_machine
from onnxscope.engine.backends.wgpu.selfcheck.checkup import check_adapter
from onnxscope.engine.gpu.adapters import list_adapters, matching_adapters
from onnxscope.engine.records.backends import KernelFamily
from onnxscope.engine.records.doctor import Check, DoctorReport, Section
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.measuring import ReportProgress
from onnxscope.engine.text.providers import describe_provider_info

_log = logging.getLogger("onnxscope")


def check_providers(progress: ReportProgress) -> Section:
    """Lists ONNX Runtime's execution providers, each with its device, or with why it cannot be used."""
    progress("Trying ONNX Runtime's execution providers")
    checks = [Check(each.name, "passed", describe_provider_info(each)) for each in list_providers()]
    missing = Check("onnxruntime", "passed", "It is not installed: pip install onnxruntime")
    return Section("ONNX Runtime's execution providers", tuple(checks or [missing]))


# A function for each further section of the report, such as one on another runtime. What is missing is no failure.
_RUNTIME_SECTIONS: tuple[Callable[[ReportProgress], Section], ...] = (check_providers, check_browsers)


def check_machine(
    adapter: str | None = None, kernels: KernelFamily = "auto", progress: ReportProgress = _log.debug
) -> DoctorReport:
    """Runs every kernel variant against NumPy, and checks the clocks, on each adapter or on those that match.

    A variant that fails is avoided from then on.
    """
    if kernels not in get_args(KernelFamily):
        raise UsageError(f"'{kernels}' is not one of: {', '.join(get_args(KernelFamily))}.")
    adapters = list_adapters() if adapter is None else matching_adapters(adapter)
    libraries = {name: version(name) for name in ("onnxscope", "onnx", "numpy", "wgpu")}
    return DoctorReport(
        machine=f"{describe_machine()} {platform.release()}",
        versions={**libraries, "python": platform.python_version()},
        adapters=tuple(check_adapter(each, kernels, progress) for each in adapters),
        runtimes=tuple(check(progress) for check in _RUNTIME_SECTIONS),
    )
