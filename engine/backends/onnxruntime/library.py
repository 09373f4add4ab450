"""Loads ONNX Runtime, which is optional, and translates its errors."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from onnxscope.engine.records.errors import ModelError, UsageError

_INSTALL_ADVICE = (
    "pip install onnxruntime, or in a clone that scripts/run set up, .tools/bin/uv pip install onnxruntime"
)
# A place in its C++ source with the function there, which may take hundreds of characters.
_SOURCE_PLACE = re.compile(r"\S+\.(?:cc|cpp|h):\d+ (?:virtual |static )?(?:[^\s(]+ )?[^\s(]+\([^()]*\)(?: const)?\S* ")
_STATUS = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : ")


def load_onnxruntime() -> Any:
    """The `onnxruntime` module, with its telemetry off."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        import onnxruntime
    except ImportError as error:
        raise UsageError(f"This backend needs ONNX Runtime: {_INSTALL_ADVICE}") from error
    return onnxruntime


def short_provider_name(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider")


def describe_error(error: Exception) -> str:
    """An error of ONNX Runtime's, without the places in its source."""
    return _SOURCE_PLACE.sub("", _STATUS.sub("", str(error))).strip()[:600]


@contextmanager
def ort_errors() -> Iterator[None]:
    """Turns what ONNX Runtime raises into a ModelError."""
    try:
        yield
    except Exception as error:
        # Its errors share no base class.
        is_its_own = type(error).__module__.startswith("onnxruntime")
        if not is_its_own and not isinstance(error, RuntimeError | ValueError):
            raise
        raise ModelError(f"ONNX Runtime cannot run this: {describe_error(error)}") from error
