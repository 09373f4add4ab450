"""Declares the operators that the engine has no function for. ONNX's function bodies or onnx.reference run them.

Unless they multiply matrices, their FLOPs are only an estimate, of one for each element.
"""

import math
from functools import partial

from onnxscope.engine.ops.convolution import conv_flops
from onnxscope.engine.ops.linear import matmul_flops
from onnxscope.engine.ops.operators import NodeShapes, declare, per_element
from onnxscope.engine.records.operators import Kind


def _linear_attention_flops(node: NodeShapes) -> int:
    """At each position, one multiply-add for each element of the state to update it, and one to read it."""
    key_size: int = node.inputs[0][-1] // node.attributes.get("q_num_heads", 1)
    return 4 * node.output_size * key_size


def _determinant_flops(node: NodeShapes) -> int:
    """The ⅔ n³ of an LU decomposition, for each matrix."""
    return 2 * math.prod(node.inputs[0]) * node.inputs[0][-1] // 3


_standard = partial(declare, cost=per_element(1))
_standard("GroupedMatMul", kind=Kind.MATMUL, cost=matmul_flops)
_standard("CausalConvWithState", kind=Kind.CONVOLUTION, cost=conv_flops)
_standard("LinearAttention", kind=Kind.ATTENTION, cost=_linear_attention_flops)
_standard("GeGLU", "SwiGLU", kind=Kind.ACTIVATION)
_standard("MaxRoiPool", "MaxUnpool", kind=Kind.POOLING)
_standard("LogCumSumExp", kind=Kind.REDUCTION)
_standard("CenterCropPad", "ReverseSequence", kind=Kind.LAYOUT)
_standard("Unique", kind=Kind.INDEXING)
_standard("DequantizePacked", "Pack", "Unpack", kind=Kind.CAST)
_standard("AffineGrid", "BlackmanWindow", "HammingWindow", "HannWindow", "MelWeightMatrix", kind=Kind.CREATION)
_standard("Det", kind=Kind.OTHER, cost=_determinant_flops)
_standard("ImageDecoder", kind=Kind.OTHER)

_standard("Adagrad", "Adam", "Gradient", "Momentum", domain="ai.onnx.preview.training", kind=Kind.OTHER)
