"""Kernel functions, each beside its WGSL template. Importing this package registers them all."""

from onnxscope.engine.gpu.kernels import (  # noqa: F401
    attention,
    casts,
    conv,
    copy,
    cumulative,
    einsum,
    elementwise,
    host,
    indexed,
    matmul,
    matmul_bits,
    normalize,
    pad,
    pool,
    quantize,
    quantized,
    recurrent,
    reduce,
    resize,
    softmax,
)
