"""The com.microsoft operators that ONNX Runtime's optimizers and quantizers leave in models."""

from onnxscope.engine.ops.microsoft import attention, blocks, fused, quantized  # noqa: F401
