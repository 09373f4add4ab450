"""What operators mean, in NumPy. Importing this package registers them all."""

from onnxscope.engine.ops import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    casts,
    control_flow,
    convolution,
    creation,
    fused,
    indexing,
    layout,
    linear,
    microsoft,
    normalization,
    pooling,
    quantization,
    recurrent,
    reduction,
    resize,
    sequences,
    vision,
)
