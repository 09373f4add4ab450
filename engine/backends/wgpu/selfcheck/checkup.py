"""The thorough and the quick check of an adapter, and the cache of what they found."""

import os

from onnxscope.engine.backends.wgpu.selfcheck.kernels import KernelChecker
from onnxscope.engine.backends.wgpu.selfcheck.probes import probes
from onnxscope.engine.gpu.adapters import Adapter, Findings
from onnxscope.engine.gpu.cache import write_cache
from onnxscope.engine.gpu.capabilities import WHOLE_OPERATOR
from onnxscope.engine.gpu.clocks import check_clocks
from onnxscope.engine.gpu.device import Device
from onnxscope.engine.records.backends import KernelFamily
from onnxscope.engine.records.doctor import Check, Section
from onnxscope.engine.records.errors import DeviceError, InternalError
from onnxscope.engine.records.measuring import ReportProgress
from onnxscope.engine.text.backends import describe_adapter


def check_adapter(adapter: Adapter, kernels: KernelFamily, progress: ReportProgress) -> Section:
    """Checks an adapter's device, its clocks and every variant, whatever was found before."""
    name = describe_adapter(adapter.info)
    checks = []
    try:
        device = Device(adapter, kernels)
        device.check_queue()
        checks.append(Check("device", "passed", f"runs the {adapter.family(kernels)} kernels"))
        progress(f"Checking the clocks of {adapter.info.name}")
        checks.append(check_clocks(device))
        checks += _check_every_variant(adapter, kernels, progress)[0]
    except InternalError:
        raise
    except DeviceError as error:
        checks = [*checks[1:], Check("device", "failed", str(error))]
    return Section(name, tuple(checks), adapter.info)


def avoided_kernels(adapter: Adapter, kernels: KernelFamily, *, thorough: bool = False) -> frozenset[tuple[str, str]]:
    """What gives wrong results on this adapter and driver. The first call for them finds out.

    That takes a few kernels with their default variants, or all of them if one fails or `thorough` is set.
    """
    known = adapter.findings(kernels)
    if known is not None and (known.is_thorough or not thorough):
        return known.avoided
    if os.environ.get("ONNXSCOPE_SELF_CHECK", "").strip() == "0":
        return frozenset()
    if not thorough and _passes_quick_check(adapter, kernels):
        write_cache(adapter.findings_file(kernels), Findings(frozenset(), is_thorough=False))
        return frozenset()
    return _check_every_variant(adapter, kernels, lambda _: None)[1]


def describe_avoided(avoided: frozenset[tuple[str, str]]) -> str:
    names = [
        f"{variant} (now on the CPU)" if family == WHOLE_OPERATOR else f"{family}, {variant}"
        for family, variant in sorted(avoided)
    ]
    return (
        f"These kernels gave wrong results on this driver, and are avoided: {'; '.join(names)}. "
        "Please report it, with the output of `onnxscope doctor`."
    )


def _passes_quick_check(adapter: Adapter, kernels: KernelFamily) -> bool:
    checker = KernelChecker(adapter, kernels)
    quick = [probe for probe in probes() if adapter.family(kernels) in probe.quick_for]
    return all(checker.check_default(probe).verdict == "passed" for probe in quick)


def _check_every_variant(
    adapter: Adapter, kernels: KernelFamily, progress: ReportProgress
) -> tuple[list[Check], frozenset[tuple[str, str]]]:
    """Returns the checks, and what to avoid, which it also caches."""
    checker = KernelChecker(adapter, kernels)
    checks: list[Check] = []
    for probe in probes():
        progress(f"Checking {probe.name} on {adapter.info.name}")
        checks += checker.check_variants(probe)
    avoided = frozenset(checker.avoided)
    write_cache(adapter.findings_file(kernels), Findings(avoided, is_thorough=True))
    return checks, avoided
