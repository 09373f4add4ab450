"""onnxscope's public Python API: the names listed here and the module `backend`. All else may change."""

from importlib import import_module
from typing import TYPE_CHECKING

from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.errors import (
    DeviceError,
    FallbackError,
    InternalError,
    ModelError,
    OnnxscopeError,
    UnsupportedError,
    UsageError,
)
from onnxscope.engine.records.inputs import InputOptions

__all__ = [
    "DeviceError",
    "Document",
    "FallbackError",
    "InputOptions",
    "InternalError",
    "ModelError",
    "OnnxscopeError",
    "RunOptions",
    "UnsupportedError",
    "UsageError",
    "check_budgets",
    "check_machine",
    "read_capture",
]

if TYPE_CHECKING:
    from onnxscope.engine.document import Document, check_budgets, read_capture
    from onnxscope.engine.workflows.doctor import check_machine
else:

    def __getattr__(name: str) -> object:
        # Loaded on first use, so that importing the records does not bring in onnx and wgpu.
        if name == "check_machine":
            return import_module("onnxscope.engine.workflows.doctor").check_machine
        if name not in ("Document", "check_budgets", "read_capture"):
            raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
        return getattr(import_module("onnxscope.engine.document"), name)
