"""The families of operators that colours tell apart."""

from functools import cache

_KINDS = {
    "Product": "Conv MatMul Gemm FullyConnected Einsum Attention LSTM GRU RNN",
    "Norm": "Norm Softmax LRN",
    "Activation": "Relu Sigmoid Tanh Gelu Elu Selu Celu Swish Mish Softplus Softsign Clip Erf",
    "Reduction": "Pool Reduce ArgMax ArgMin Cum TopK",
    "Movement": "Reshape Transpose Concat Slice Split Gather Scatter queeze Flatten Expand Tile Pad Shape Size "
    "Identity Cast Resize Upsample Sequence Range Dropout Depth Trilu",
    "Element-wise": "Elementwise Add Sub Mul Div Pow Sqrt Exp Log Neg Abs Sum Min Max Mean Mod Where Equal Less "
    "Greater Not And Or Xor Floor Ceil Round Sign Sin Cos Tan Reciprocal uantize IsNaN IsInf Bit",
}
KINDS = (*_KINDS, "Other")


@cache
def kind_of(op: str) -> str:
    """By the words in the operator's name, so that fused and vendor operators find their family too."""
    return next((kind for kind, words in _KINDS.items() if any(word in op for word in words.split())), "Other")
