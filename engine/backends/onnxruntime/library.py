"""Loads ONNX Runtime, which is optional, and translates its errors."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.errors import ModelError, UsageError

OPTIMIZATION_LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}

_INSTALL_ADVICE = (
    "pip install onnxruntime, or in a clone that scripts/run set up, .tools/bin/uv pip install onnxruntime"
)
# A place in its C++ source with the function there, which may take hundreds of characters.
_SIGNATURE = r"(?:virtual |static )?(?:[^\s(]+ )?[^\s(]+\([^()]*\)(?: const)?\S*"
_NAME_ON_WINDOWS = r"\S+::\S+(?: \(\))?"
_SOURCE_PLACE = re.compile(rf"\S+\.(?:cc|cpp|h):\d+ (?:{_SIGNATURE}|{_NAME_ON_WINDOWS}) ")
_STATUS = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : ")


def load_onnxruntime() -> Any:
    """The `onnxruntime` module, with its telemetry off."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        import onnxruntime
    except ImportError as error:
        raise UsageError(f"This backend needs ONNX Runtime: {_INSTALL_ADVICE}") from error
    return onnxruntime


def session_settings(options: RunOptions) -> Any:
    """ONNX Runtime's SessionOptions for these options."""
    runtime = load_onnxruntime()
    settings = runtime.SessionOptions()
    settings.log_severity_level = 4
    settings.intra_op_num_threads = options.threads
    settings.graph_optimization_level = getattr(runtime.GraphOptimizationLevel, OPTIMIZATION_LEVELS[options.level])
    # Threads that spin on after a run would slow down the session that runs next.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    return settings


def short_provider_name(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider").replace("WebGpu", "WebGPU").replace("Js", "WebGPU (JSEP)")


def describe_error(error: Exception) -> str:
    """An error of ONNX Runtime's, without the places in its source."""
    return _SOURCE_PLACE.sub("", _STATUS.sub("", str(error))).strip()[:600]


def is_ort_error(error: Exception) -> bool:
    """Whether ONNX Runtime raises errors of this type. They share no base class."""
    return type(error).__module__.startswith("onnxruntime") or isinstance(error, RuntimeError | ValueError)


@contextmanager
def ort_errors(kind: type[ModelError] = ModelError) -> Iterator[None]:
    """Turns what ONNX Runtime raises into a ModelError of this kind."""
    try:
        yield
    except Exception as error:
        if not is_ort_error(error):
            raise
        raise kind(f"ONNX Runtime cannot run this: {describe_error(error)}") from error
