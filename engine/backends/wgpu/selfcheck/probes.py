"""The small problems with which a driver is checked. A kernel family needs a probe that reaches it, and no more."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from onnxscope.engine.gpu.kernels.kv_cache import DECODER_DOMAIN
from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.activations import softmax
from onnxscope.engine.ops.microsoft.blocks import gather_block_quantized
from onnxscope.engine.ops.program import Call, Program
from onnxscope.engine.records.backends import KernelFamily

_BOTH: tuple[KernelFamily, ...] = ("hardware", "software")
# A software adapter takes seconds to compile a tiled kernel, which is too long for a check that nobody asked for.
_HARDWARE: tuple[KernelFamily, ...] = ("hardware",)
_OPSETS = {"": 24, "com.microsoft": 1}
# The operators of each group run the same shader. Passes turn one into another, so a fault in one rules out all.
_SHARED_KERNELS = (
    ("MatMul", "Gemm", "FullyConnected"),
    ("MatMulInteger", "IntegerMatMul", "IntegerFullyConnected", "QLinearMatMul", "DynamicQuantizeMatMul"),
    ("Conv", "FusedConv"),
    ("MaxPool", "AveragePool", "LpPool", "ChannelsLastPool"),
    ("Softmax", "LogSoftmax"),
    (
        "LayerNormalization",
        "RMSNormalization",
        "SimplifiedLayerNormalization",
        "GroupNormalization",
        "InstanceNormalization",
        "Norm",
    ),
    ("Attention", "FusedAttention"),
    ("CumSum", "CumProd"),
    ("DFT", "STFT"),
)


@dataclass(frozen=True)
class Probe:
    """One node with its operands: the inputs first, and then the weights."""

    name: str
    op: str
    inputs: Sequence[Array]
    weights: Sequence[Array] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    domain: str = ""
    outputs: int = 1
    tolerance: float = 1e-4  # as a share of the largest finite result
    quick_for: tuple[KernelFamily, ...] = ()  # the families with which it runs by itself on a new driver
    states: tuple[int, ...] = ()  # which inputs lie in a decoder's buffers
    expected: Sequence[Array] = ()  # the results of a decoder's own node, which NumPy cannot run

    def program(self) -> Program:
        inputs = tuple(f"x{index}" for index in range(len(self.inputs)))
        weights = {f"w{index}": array for index, array in enumerate(self.weights)}
        outputs = tuple(f"y{index}" for index in range(self.outputs))
        call = Call(self.name, self.op, self.domain, _OPSETS, (*inputs, *weights), outputs, self.attributes, ())
        return Program(inputs, outputs, (call,), weights)


def probes() -> list[Probe]:
    """All of them. A family comes before those that build on it, so that a fault is blamed on the right one."""
    families = (
        _elementwise,
        _matmuls,
        _convolutions,
        _reductions,
        _movement,
        _sampling,
        _language,
        _decoding,
        _arithmetic,
    )
    return [probe for family in families for probe in family()]


def operators_sharing_a_kernel(op: str) -> Sequence[str]:
    """The operators that a probe of this one stands for, itself included."""
    return next((group for group in _SHARED_KERNELS if op in group), (op,))


def _noise(*shape: int, dtype: type = np.float32) -> Array:
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def _bytes(*shape: int, dtype: type = np.int8) -> Array:
    return np.random.default_rng(shape).integers(0, 256, shape).astype(dtype)


def _ints(*values: int) -> Array:
    return np.array(values, np.int64)


def _elementwise() -> Iterator[Probe]:
    yield Probe("element-wise", "Add", [_noise(9, 52), _noise(52)], quick_for=_BOTH)
    yield Probe("float16", "Mul", [_noise(9, 52, dtype=np.float16), _noise(52, dtype=np.float16)], tolerance=2e-3)
    yield Probe("int64", "Sub", [_ints(2**40, -(2**35), 7), _ints(1, 2**33, -9)])
    yield Probe("packed bytes", "QuantizeLinear", [_noise(7, 37)], [np.array(1 / 32, np.float32), np.array(3, np.int8)])


def _matmuls() -> Iterator[Probe]:
    yield Probe("matmul", "MatMul", [_noise(70, 260)], [_noise(260, 76)], quick_for=_HARDWARE)
    yield Probe("matrix × vector", "MatMul", [_noise(1, 1040)], [_noise(1040, 36)], quick_for=_BOTH)
    yield Probe("int8 matmul", "MatMulInteger", [_bytes(19, 52, dtype=np.uint8)], [_bytes(52, 36)])
    packed = [_bytes(24, 4, 16, dtype=np.uint8), _noise(96)]
    sizes = {"K": 128, "N": 24, "bits": 4, "block_size": 32}
    yield Probe("int4 matmul", "MatMulNBits", [_noise(1, 128)], packed, sizes, "com.microsoft")
    yield Probe("int4 matmul of many rows", "MatMulNBits", [_noise(35, 128)], packed, sizes, "com.microsoft")


def _convolutions() -> Iterator[Probe]:
    padded = {"pads": [1, 1, 1, 1]}
    yield Probe(
        "convolution", "Conv", [_noise(1, 8, 11, 13)], [_noise(20, 8, 3, 3), _noise(20)], padded, quick_for=_HARDWARE
    )
    yield Probe("depthwise convolution", "Conv", [_noise(1, 6, 9, 21)], [_noise(6, 1, 3, 3)], {**padded, "group": 6})
    yield Probe("pooling", "MaxPool", [_noise(1, 3, 9, 11)], [], {**padded, "kernel_shape": [3, 3]})


def _reductions() -> Iterator[Probe]:
    yield Probe("softmax", "Softmax", [_noise(5, 300)], quick_for=_BOTH)
    yield Probe("long rows", "Softmax", [_noise(2, 1100)])
    yield Probe("normalization", "LayerNormalization", [_noise(5, 300)], [_noise(300)])
    yield Probe("column sums", "ReduceSum", [np.abs(_noise(3000, 8))], [_ints(0)])
    yield Probe("long reduction", "ReduceSum", [np.abs(_noise(200_000))])
    yield Probe("long loop", "CumSum", [np.ones(70_000, np.int32)], [np.array(0)])
    heads = [_noise(1, 2, 40, 16), _noise(1, 2, 70, 16), -_noise(1, 2, 70, 16)]
    yield Probe("attention", "Attention", heads, [], {"is_causal": 1}, quick_for=_HARDWARE)


def _movement() -> Iterator[Probe]:
    yield Probe("transpose", "Transpose", [_noise(2, 67, 45)], [], {"perm": [0, 2, 1]}, tolerance=0)
    yield Probe("transposed bytes", "Transpose", [_bytes(67, 45)])
    yield Probe("gather", "Gather", [_noise(9, 12), _ints(3, -1, 0)], tolerance=0)


def _sampling() -> Iterator[Probe]:
    """What detectors and speech models add."""
    image = _noise(1, 2, 9, 11)
    boxes = np.array([[1, 2, 7.5, 8], [-3, 0.5, 4, 12]], np.float32)
    yield Probe("grid sampling", "GridSample", [image, _noise(1, 5, 7, 2)])
    yield Probe("region pooling", "RoiAlign", [image, boxes, _ints(0, 0)], [], {"output_height": 2, "output_width": 3})
    yield Probe("deformable convolution", "DeformConv", [image, _noise(4, 2, 3, 3), _noise(1, 18, 7, 9)])
    yield Probe("top-k", "TopK", [_noise(3, 200)], [_ints(20)], outputs=2, tolerance=0)
    yield Probe("Fourier transform", "DFT", [_noise(3, 60, 2)])
    yield Probe("local response normalization", "LRN", [image], [], {"size": 3, "alpha": 0.5})


def _language() -> Iterator[Probe]:
    """What language models add."""
    microsoft = partial(Probe, domain="com.microsoft")
    rows = _noise(3, 32)
    table = [_bytes(9, 32, dtype=np.uint8), _ints(3, -1, 0), _noise(9, 2)]
    yield microsoft("int4 gather", "GatherBlockQuantized", table, [], {"block_size": 32})
    sizes = {"K": 32, "N": 12, "block_size": 64, "quant_type": 1}
    yield microsoft("NF4 matmul", "MatMulBnb4", [rows], [_bytes(192, dtype=np.uint8), _noise(6)], sizes)
    routed = [rows, _noise(3, 4)]
    yield microsoft("experts", "MoE", routed, [_noise(4, 16, 32), _noise(4, 16), _noise(4, 32, 16)], {"k": 2})
    first = [_bytes(4, 32, 16, dtype=np.uint8), _noise(4, 32) / 8, _noise(4, 32)]
    second = [_bytes(4, 32, 8, dtype=np.uint8), _noise(4, 32)]
    gated = {"k": 2, "activation_type": "swiglu", "swiglu_fusion": 1}
    yield microsoft("int4 experts", "QMoE", routed, [*first, *second], gated)
    tokens = _noise(1, 5, 16) / 4
    gates = _noise(1, 5, 2) / 4
    operands = [tokens, -tokens, _noise(1, 5, 12), _noise(1, 2, 8, 6), gates, np.abs(gates)]
    heads = {"q_num_heads": 2, "kv_num_heads": 2}
    yield microsoft("linear attention", "LinearAttention", operands, [], heads, outputs=2)
    cache = [_noise(2, 2, 5, 4), _noise(2, 2, 2, 4), _ints(3, 0)]
    yield Probe("cache update", "TensorScatter", cache, tolerance=0)


def _decoding() -> Iterator[Probe]:
    """Attention over a KV cache that has room for 48 keys and holds 38, and the rest of a step."""
    last = np.array([37], np.int32)
    cache = _noise(1, 2, 48, 16)
    cache[:, :, 37:] = 0
    angles = [np.cos(_noise(48, 8)), np.sin(_noise(48, 8))]
    heads = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1}
    grouped = partial(Probe, op="GroupQueryAttention", attributes=heads, domain="com.microsoft", outputs=3)
    for name, length, states in (("a prompt", 12, ()), ("a KV cache", 1, (3, 4))):
        new = _noise(1, length, 32)
        inputs = [_noise(1, length, 64), new, -new, cache, -cache, last]
        yield grouped(f"grouped attention over {name}", inputs=inputs, weights=[last + 1, *angles], states=states)

    own = partial(Probe, domain=DECODER_DOMAIN)
    row = _noise(1, 2, 1, 16)
    grown = np.concatenate([cache[:, :, :37], row, cache[:, :, 38:]], axis=2)
    yield own("appending to a KV cache", "AppendToCache", [row, cache, last], states=(1,), expected=[grown])
    full = [_noise(1, 2, 48, 16), np.array([47], np.int32)]
    scores = row @ full[0].swapaxes(2, 3)
    yield own("scores of a KV cache", "CacheScores", [row, *full], [], {"scale": 1.0}, expected=[scores])
    mixed = softmax(scores) @ full[0]
    yield own("values of a KV cache", "CacheValues", [scores, *full], [], {"zeroed_rows": "none"}, expected=[mixed])

    residual = [_noise(1, 2, 300), np.abs(_noise(1, 2, 300))]
    yield Probe("residual and norm", "SkipSimplifiedLayerNormalization", residual, [_noise(300)], {}, "com.microsoft")

    tokens = _ints(3, -1, 0)
    table = _noise(9, 12)
    yield own("tied embedding", "TiedEmbedding", [tokens], [table], {"transB": 1}, expected=[table[tokens]])
    packed = [_bytes(9, 32, dtype=np.uint8), _noise(9, 2)]
    rows = gather_block_quantized(packed[0], tokens, packed[1], block_size=32)
    sizes = {"K": 64, "N": 9, "bits": 4, "block_size": 32}
    yield own("tied int4 embedding", "TiedEmbeddingNBits", [tokens], packed, sizes, expected=[rows])


def _arithmetic() -> Iterator[Probe]:
    """What WGSL leaves to the driver."""
    whole = np.arange(1, 257, dtype=np.float32)
    yield Probe("exact division", "Div", [whole, whole], tolerance=0, quick_for=_BOTH)
    yield Probe("infinity and NaN", "Log", [np.array([0, -1, np.inf, np.nan, 2], np.float32)])
    yield Probe("large angles", "Sin", [np.geomspace(1, 1e5, 64, dtype=np.float32)])
