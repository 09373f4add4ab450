"""Loads ONNX Runtime, which is optional, and translates its errors."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from onnxscope.engine.records.errors import ModelError, UsageError

_INSTALL_ADVICE = (
    "pip install onnxruntime, or in a clone that scripts/run set up, .tools/bin/uv pip install onnxruntime"
)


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
        raise ModelError(f"ONNX Runtime cannot run this: {str(error).strip()[:600]}") from error
