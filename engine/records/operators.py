"""The kinds of work that operators do."""

from enum import StrEnum


class Kind(StrEnum):
    """An operator's family. Each operator declares its own in `engine/ops`."""

    MATMUL = "matmul"  # with GEMM and Einsum
    CONVOLUTION = "convolution"
    ATTENTION = "attention"
    RECURRENT = "recurrent"
    NORMALIZATION = "normalization"  # with softmax
    ACTIVATION = "activation"
    ELEMENTWISE = "elementwise"
    POOLING = "pooling"
    REDUCTION = "reduction"
    RESIZE = "resize"  # and other ways to sample an image
    LAYOUT = "layout"  # reshapes, transposes, joins and splits
    INDEXING = "indexing"  # gathers and scatters
    CAST = "cast"  # with quantizing and dequantizing
    SHAPE = "shape"  # reads its input's shape, and none of its values
    CREATION = "creation"  # makes a tensor from sizes and constants
    SEQUENCE = "sequence"  # with optionals
    CONTROL_FLOW = "control flow"
    RANDOM = "random"
    OTHER = "other"
