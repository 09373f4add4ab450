"""onnxscope's public Python API: the names listed here and the module `backend`. All else may change."""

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
]

if TYPE_CHECKING:
    from onnxscope.engine.document import Document
else:

    def __getattr__(name: str) -> object:
        # Loaded on first use, so that importing the records does not bring in onnx and wgpu.
        if name != "Document":
            raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
        from onnxscope.engine.document import Document

        return Document
