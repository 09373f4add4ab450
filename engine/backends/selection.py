"""Chooses the backend and the adapter, and opens a session on them."""

import logging
from dataclasses import replace
from functools import cache
from typing import TypeAlias, get_args

from onnxscope.engine.backends.numpy import NumpySession
from onnxscope.engine.backends.onnxruntime.session import OrtSession
from onnxscope.engine.backends.wgpu.session import GpuSession
from onnxscope.engine.gpu.adapters import choose_adapter, list_adapters
from onnxscope.engine.gpu.device import Device
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.ops.interpreter import require_supported
from onnxscope.engine.ops.program import Program, Value
from onnxscope.engine.records.backends import BackendName, MemoryStrategy, RunOptions
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.text.backends import DRIVER_ADVICE, describe_device
from onnxscope.engine.text.wording import counted, listed

Session: TypeAlias = GpuSession | NumpySession | OrtSession

_log = logging.getLogger("onnxscope")


def choose_device(options: RunOptions, *, measuring: bool) -> tuple[Device | None, str | None]:
    """The device, or None for NumPy, and a note where the user might expect otherwise."""
    for value, choices in ((options.backend, get_args(BackendName)), (options.memory, get_args(MemoryStrategy))):
        if value not in choices:
            raise UsageError(f"'{value}' is not one of: {', '.join(choices)}.")
    if options.backend != "onnxruntime" and replace(options, provider="cpu", threads=0, level="all") != options:
        raise UsageError("A provider, threads and a level are for ONNX Runtime. Add --backend onnxruntime.")
    if options.backend in ("numpy", "onnxruntime"):
        if not options.fallback or options.adapter is not None:
            raise UsageError("This backend is not wgpu, so it takes no adapter and cannot forbid fallback.")
        return None, None
    if options.backend == "auto" and options.adapter is None and options.fallback:
        if not list_adapters():
            return None, f"No GPU adapter was found, so this runs on NumPy. {DRIVER_ADVICE}"
        if list_adapters()[0].info.type == "software" and not measuring:
            return None, "The only adapter is a software one, so this runs on NumPy, which is faster."
    index = list_adapters().index(choose_adapter(options.adapter))
    if _device_of(index).has_failed:
        _device_of.cache_clear()
    return _device_of(index), None


@cache
def _device_of(index: int) -> Device:
    """One per adapter and process, so that steps and models share its compiled pipelines."""
    return Device(list_adapters()[index])


def open_session(program: Program, device: Device | None, options: RunOptions) -> Session:
    if options.backend == "onnxruntime":
        return OrtSession(program, options)
    require_supported(program)
    return NumpySession(program) if device is None else GpuSession(program, device, options.fallback, options.memory)


def describe_session(session: Session) -> str:
    if isinstance(session, OrtSession):
        return session.description
    return describe_device(session.device.info if session.device else None)


def run_once(device: Device | None, options: RunOptions, program: Program, feeds: Feeds) -> list[Value]:
    session = open_session(program, device, options)
    outputs = session.run(feeds.values, feeds.seed)
    for reason, nodes in session.fallbacks.items():
        _log.warning("%s ran on the CPU, because %s: %s", counted(len(nodes), "node"), reason, listed(list(nodes)))
    return outputs
