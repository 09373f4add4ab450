"""The kernels that are ONNX Runtime's own, and so have no operator declared in `engine/ops`."""

import re

from onnxscope.engine.ops.operators import Trait, find_operator_in_any_domain, names_with
from onnxscope.engine.records.operators import Kind
from onnxscope.engine.records.profile import Direction

COPY_DIRECTIONS: dict[str, Direction] = {"MemcpyFromHost": "upload", "MemcpyToHost": "readback"}
# It adds these between kernels, to change a tensor's layout or its device.
INSERTED_OPS = ("ReorderInput", "ReorderOutput", *COPY_DIRECTIONS)

# It wraps its fused kernels in these.
GLUE_OPS = names_with(Trait.VIEW) | {"Cast", "Transpose"}

# It appends this to make a name unique.
NAME_TOKEN = re.compile(r"_token_\d+$")

_OWN_KERNELS = {
    Kind.CONTROL_FLOW: ("BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch"),
    Kind.LAYOUT: INSERTED_OPS,
    Kind.CONVOLUTION: ("NhwcConv", "NhwcFusedConv", "ConvTransposeWithDynamicPads", "QLinearConvTranspose"),
    Kind.MATMUL: (
        "FusedMatMulActivation",
        "GemmFastGelu",
        "GemmFloat8",
        "MatMulFpQ4",
        "MatMulInteger16",
        "TransposeMatMul",
    ),
    Kind.ATTENTION: (
        "DecoderAttention",
        "DecoderMaskedMultiHeadAttention",
        "PackedAttention",
        "PackedMultiHeadAttention",
    ),
    Kind.NORMALIZATION: ("BiasSoftmax", "GroupNorm", "SkipGroupNorm"),
    Kind.POOLING: ("NhwcMaxPool", "MaxpoolWithMask"),
}
_OWN_KINDS = {name: kind for kind, names in _OWN_KERNELS.items() for name in names}


def kind_of_kernel(op: str) -> Kind:
    """The kind of a kernel in a profile, which names its operator without the domain."""
    return _OWN_KINDS.get(op) or find_operator_in_any_domain(op).kind


def is_anchor(op: str) -> bool:
    """Whether ONNX Runtime's fusions grow around this operator."""
    return kind_of_kernel(op) in (Kind.CONVOLUTION, Kind.MATMUL, Kind.POOLING, Kind.RESIZE)
