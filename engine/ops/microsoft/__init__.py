"""The com.microsoft operators that ONNX Runtime's optimizers, quantizers and model builder leave in models."""

from onnxscope.engine.ops.microsoft import (  # noqa: F401
    attention,
    blocks,
    causal_conv,
    experts,
    fused,
    gates,
    linear_attention,
    multimodal_rotary,
    quantized,
    sparse_attention,
)
