"""Finds the element types that an operator's kernel takes, by lowering a sample node of each type."""

import numpy as np
import onnx

from onnxscope.engine.gpu.builder import NotOnGpu
from onnxscope.engine.gpu.capabilities import Capabilities
from onnxscope.engine.gpu.lowering import lower
from onnxscope.engine.gpu.tensors import Tensor
from onnxscope.engine.ops.program import Call
from onnxscope.engine.records.errors import OnnxscopeError

TYPES = {
    "f32": "float32",
    "f16": "float16",
    "i64": "int64",
    "i32": "int32",
    "i8": "int8",
    "u8": "uint8",
    "bool": "bool",
}
OPSET = onnx.defs.onnx_opset_version()
ML_OPSET = onnx.defs.onnx_ml_opset_version()

# Sample operands after the first, and attributes. A tuple is a tensor of the probed type, a list an int64 constant.
IMAGE = (1, 4, 2, 2)
FLOAT = np.ones((), np.float32)
POOL = ([], {"kernel_shape": [1, 1]})
SAME = ([IMAGE], {})
PER_CHANNEL = [(4,), (4,)]
RECURRENT = {"RNN": 2, "GRU": 6, "LSTM": 8}
SAMPLES = {
    **dict.fromkeys(["AveragePool", "MaxPool", "LpPool"], POOL),
    **dict.fromkeys(["Conv", "ConvTranspose", "ConvTransposeMatMul", "ConvInteger", "FusedConv"], ([(4, 4, 1, 1)], {})),
    **dict.fromkeys(["Gemm", "FusedGemm", "FullyConnected"], ([(2, 2)], {})),
    **dict.fromkeys(["DepthToSpace", "SpaceToDepth"], ([], {"blocksize": 2})),
    **dict.fromkeys(["Expand", "Tile"], ([[2, 4, 2, 2]], {})),
    **dict.fromkeys(["CumSum", "CumProd", "Gather", "GatherND", "Unsqueeze"], ([[0]], {})),
    **dict.fromkeys(["LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"], ([(2,)], {})),
    **dict.fromkeys(["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"], ([IMAGE, (2,)], {})),
    **dict.fromkeys(["Scatter", "ScatterElements"], ([np.zeros(IMAGE, np.int64), IMAGE], {})),
    **dict.fromkeys(["QuantizeLinear", "DequantizeLinear"], ([FLOAT], {})),
    **dict.fromkeys(["FusedMatMul", "BiasGelu"], SAME),
    **{op: ([(1, gates, 2), (1, gates, 2)], {}) for op, gates in RECURRENT.items()},
    "ChannelsLastPool": ([], {"kernel_shape": [1, 1], "pool": "MaxPool"}),
    "Elementwise": ([], {"steps": ['["Neg", [0], {}]']}),
    "FusedAttention": ([IMAGE, IMAGE], {"scale": 1.0} | {f"{x}perm": [0, 1, 2, 3] for x in ("", "q_", "k_", "v_")}),
    "IntegerFullyConnected": ([IMAGE[2:], *[None] * 5, FLOAT], {}),
    "Norm": ([(2,)], {"axis": -1, "epsilon": 1e-5, "center": 1}),
    "Attention": ([IMAGE, IMAGE], {}),
    "BatchNormalization": (PER_CHANNEL * 2, {}),
    "BitShift": ([IMAGE], {"direction": "LEFT"}),
    "Cast": ([], {"to": onnx.TensorProto.INT16}),
    "CastLike": ([np.zeros((), np.int16)], {}),
    "Concat": ([IMAGE], {"axis": 0}),
    "DeformConv": ([(4, 4, 1, 1), (1, 2, 2, 2)], {}),
    "GridSample": ([np.zeros((1, 2, 2, 2), np.float32)], {}),
    "LRN": ([], {"size": 3}),
    "OneHot": ([[3], np.float32([0, 1])], {}),
    "RoiAlign": ([(1, 4), [0]], {}),
    "STFT": ([[1]], {"onesided": 0}),
    "TopK": ([[1]], {}),
    "Einsum": ([IMAGE], {"equation": "abij,abjk->abik"}),
    "GatherElements": ([np.zeros(IMAGE, np.int64)], {}),
    "GroupNormalization": (PER_CHANNEL, {"num_groups": 2}),
    "InstanceNormalization": (PER_CHANNEL, {}),
    "MatMulNBits": ([np.zeros((1, 1, 8), np.uint8), (1,)], {"K": 2, "N": 1, "block_size": 16}),
    "Pad": ([[1] * 8], {}),
    "QLinearConv": ([FLOAT, (), (4, 4, 1, 1), FLOAT, (), FLOAT, ()], {}),
    "QLinearMatMul": ([FLOAT, (), IMAGE, FLOAT, (), FLOAT, ()], {}),
    "Resize": ([None, np.float32([1, 1, 2, 2])], {}),
    "RotaryEmbedding": ([(1, 2, 1), (1, 2, 1)], {}),
    "ScatterND": ([[0], IMAGE[1:]], {}),
    "Slice": ([[0], [1], [1]], {}),
    "Split": ([[1, 3]], {"axis": 1}),
    "SplitToSequence": ([], {"axis": 1}),
    "Upsample": ([np.float32([1, 1, 2, 2])], {}),
    "com.microsoft.Attention": ([(2, 6)], {"num_heads": 1}),
    "com.microsoft.RotaryEmbedding": ([[0], (2, 1), (2, 1)], {}),
    **dict.fromkeys(["QLinearAdd", "QLinearMul"], ([FLOAT, (), IMAGE, FLOAT, (), FLOAT], {})),
    **dict.fromkeys(["QLinearSigmoid", "QLinearLeakyRelu", "QLinearGlobalAveragePool"], ([FLOAT, (), FLOAT], {})),
    "QLinearAveragePool": ([FLOAT, (), FLOAT], POOL[1]),
    "QLinearSoftmax": ([FLOAT, (), FLOAT], {"opset": 13}),
    "QLinearWhere": ([IMAGE, FLOAT, (), IMAGE, FLOAT, (), FLOAT], {}),
    "QLinearConcat": ([(), IMAGE, FLOAT, ()], {"axis": 0}),
    "QGemm": ([FLOAT, (), (2, 2), FLOAT, ()], {}),
    "MatMulIntegerToFloat": ([(2, 2), FLOAT, FLOAT], {}),
    "DynamicQuantizeMatMul": ([np.ones((2, 2), np.int8), FLOAT], {}),
    "EmbedLayerNormalization": ([None, *[np.ones((4, 2), np.float32)] * 2, None, FLOAT, FLOAT], {}),
    "QEmbedLayerNormalization": ([None, *[np.ones((4, 2), np.uint8)] * 5, None, *[FLOAT] * 5, *[None] * 5], {}),
    "QAttention": ([(2, 6), np.zeros(6, np.float32), FLOAT, FLOAT], {"num_heads": 1}),
    "MultiHeadAttention": ([IMAGE[1:]] * 2, {"num_heads": 1}),
    "GroupQueryAttention": (
        [IMAGE[1:], IMAGE[1:], None, None, np.ones(4, np.int32), np.int32(2)],
        {"num_heads": 1, "kv_num_heads": 1},
    ),
    "SparseAttention": (
        [*[IMAGE[1:]] * 2, *[(4, 1, 2, 2)] * 2, np.int32([[0, 1]]), np.int32([[0]]), np.int32(2), np.int32([2] * 4)],
        {"num_heads": 1, "kv_num_heads": 1, "sparse_block_size": 16},
    ),
    "com.microsoft.CausalConvWithState": ([(2, 1, 2)], {}),
    "com.microsoft.LinearAttention": ([IMAGE[1:]] * 2, {"q_num_heads": 1, "kv_num_heads": 1, "update_rule": "linear"}),
    "GatedAdd": ([IMAGE, (1, 4, 2, 1)], {}),
    "GatedDeltaNet": ([IMAGE, IMAGE], {"update_rule": "linear"}),
    "GatedRMSNorm": ([(2,), IMAGE], {}),
    "GatherBlockQuantized": ([[0], np.ones((1, 4, 2, 1), np.float32)], {"quantize_axis": 3}),
    "LinearAttentionGate": ([np.ones(2, np.float32)] * 2, {}),
    "MatMulBnb4": ([np.zeros(1, np.uint8), (1,)], {"K": 2, "N": 1, "block_size": 16, "quant_type": 1}),
    "MoE": ([(8, 2), (2, 2, 2), None, (2, 2, 2)], {}),
    "QMoE": ([(8, 2), *[np.zeros((2, 2, 1), np.uint8), (2, 2), None] * 2], {}),
    "MRotaryEmbedding": ([np.zeros((3, 1, 2), np.int64), (2, 1), (2, 1)], {"mrope_section": [1, 0, 0]}),
    "VarlenCausalConvWithState": ([(2, 1, 2), np.int32([0, 2]), None, (1, 2, 1)], {}),
}
RANK_3 = (
    *RECURRENT,
    "STFT",
    "com.microsoft.Attention",
    "com.microsoft.QAttention",
    "com.microsoft.MultiHeadAttention",
    "com.microsoft.GroupQueryAttention",
    "com.microsoft.SparseAttention",
    "com.microsoft.CausalConvWithState",
    "com.microsoft.LinearAttention",
)
RANK_2 = ("com.microsoft.VarlenCausalConvWithState",)
EMBEDDINGS = ("EmbedLayerNormalization", "QEmbedLayerNormalization")
# First inputs that are not images of the probed type.
FIRST = {
    **dict.fromkeys(["Where", "QLinearWhere"], (IMAGE, "bool")),
    "QLinearConcat": ((), "float32"),
    **dict.fromkeys(EMBEDDINGS, ((1, 4), "int32")),
}
TAKE_8_BITS = ("Integer", "QLinear", "QGemm", "QAttention", "MatMulInteger", "DequantizeLinear")


def schema_of(op: str, domain: str) -> onnx.defs.OpSchema | None:
    return onnx.defs.get_schema(op, OPSET) if not domain and onnx.defs.has(op) else None


def allowed_without_schema(op: str, dtype: str) -> bool:
    if op in EMBEDDINGS:
        return dtype == "int32"
    if op == "DynamicQuantizeMatMul":
        return dtype == "float32"
    if op == "GatherBlockQuantized":
        return dtype == "uint8"
    if op.startswith(TAKE_8_BITS):
        return dtype in ("int8", "uint8")
    return "float" in dtype


def allowed_by_standard(op: str, domain: str, dtype: str) -> bool:
    schema = schema_of(op, domain)
    if schema is None:
        return allowed_without_schema(op, dtype)
    name = f"tensor({'float' if dtype == 'float32' else dtype})"
    data_input = schema.inputs[1] if op == "Where" else schema.inputs[0]
    return any(name in each for each in data_input.types)


def operand_for(sample: object, dtype: str) -> Tensor | None:
    if sample is None:
        return None
    if isinstance(sample, tuple):
        return Tensor.new(sample, np.dtype(dtype))
    return Tensor.of(np.asarray(sample))


def takes(op: str, domain: str, dtype: str) -> bool:
    """Whether the GPU runs a sample node of this type."""
    schema = schema_of(op, domain)
    full_name = f"{domain}.{op}".lstrip(".")
    plain = [IMAGE] * (schema.min_input - 1 if schema else 0), {}
    others, attributes = SAMPLES.get(full_name) or SAMPLES.get(op) or plain
    first = IMAGE[1:] if full_name in RANK_3 else IMAGE
    if full_name in RANK_2:
        first = IMAGE[2:]
    operands = [operand_for(sample, dtype) for sample in (first, *others)]
    if op in FIRST:
        operands[0] = Tensor.new(FIRST[op][0], np.dtype(FIRST[op][1]))
    if op == "ConcatFromSequence":
        operands = [operands * 2]
        attributes = {"axis": 0}
    try:
        lower(
            call_of(op, domain, len(operands), attributes),
            operands,
            Capabilities(float16=True, int64=True),
            np.zeros_like,
        )
    except NotOnGpu:
        return False
    except OnnxscopeError as error:
        raise SystemExit(f"{full_name} needs an entry in operator_probes.SAMPLES: {error}") from error
    return True


def call_of(op: str, domain: str, inputs: int = 0, attributes: dict | None = None) -> Call:
    opsets = {domain: 1, onnx.defs.ONNX_ML_DOMAIN: ML_OPSET, "": OPSET}
    return Call(op, op, domain, opsets, tuple("abcdefgh"[:inputs]), ("y",), attributes or {}, ())


def types_on_gpu(op: str, domain: str) -> list[str]:
    """The short names of the types that the standard allows for the first input, and that the GPU takes."""
    return [
        short for short, dtype in TYPES.items() if allowed_by_standard(op, domain, dtype) and takes(op, domain, dtype)
    ]
