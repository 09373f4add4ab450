"""Writes the bundled sample models. Their weights are seeded noise, and each pass has something to do on one."""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from language_models import write_folder

FOLDER = Path(__file__).resolve().parent.parent / "resources" / "samples"


class Network:
    """Collects nodes and weights. Each method returns the name of the tensor that it adds."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.random = np.random.default_rng(0)

    def node(self, name: str, op: str, *inputs: str, **attributes: object) -> str:
        self.nodes.append(helper.make_node(op, inputs, [f"{name}.out"], name, **attributes))
        return f"{name}.out"

    def constant(self, name: str, values: object, dtype: type = np.float32) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def noise(self, name: str, *shape: int, scale: float = 0.1, mean: float = 0, dtype: type = np.float32) -> str:
        return self.constant(name, self.random.normal(mean, scale, shape), dtype)

    def batch_norm(self, name: str, x: str, channels: int) -> str:
        means = {"scale": 1, "bias": 0, "mean": 0, "variance": 1}
        statistics = [self.noise(f"{name}.{role}", channels, mean=mean) for role, mean in means.items()]
        return self.node(name, "BatchNormalization", x, *statistics)

    def conv(self, name: str, x: str, inputs: int, outputs: int, stride: int = 1) -> str:
        weight = self.noise(f"{name}.weight", outputs, inputs, 3, 3, scale=(inputs * 9 / 2) ** -0.5)
        conv = self.node(f"{name}/conv", "Conv", x, weight, pads=[1] * 4, strides=[stride] * 2)
        return self.batch_norm(f"{name}/norm", conv, outputs)

    def linear(self, name: str, x: str, inputs: int, outputs: int) -> str:
        """A linear layer in float16, with the weight stored transposed as PyTorch has it."""
        stored = self.noise(f"{name}.weight", outputs, inputs, scale=inputs**-0.5, dtype=np.float16)
        matmul = self.node(f"{name}/matmul", "MatMul", x, self.node(f"{name}/transpose", "Transpose", stored))
        return self.node(f"{name}/add", "Add", matmul, self.noise(f"{name}.bias", outputs, dtype=np.float16))

    def model(
        self, name: str, inputs: dict[str, list], outputs: dict[str, tuple[str, list]], *functions: onnx.FunctionProto
    ) -> onnx.ModelProto:
        for output, (value, _) in outputs.items():
            producer = next(node for node in self.nodes if node.output[0] == value)
            producer.output[0] = output
        graph = helper.make_graph(
            self.nodes,
            name,
            [helper.make_tensor_value_info(each, TensorProto.FLOAT, shape) for each, shape in inputs.items()],
            [helper.make_tensor_value_info(each, TensorProto.FLOAT, shape) for each, (_, shape) in outputs.items()],
            self.weights,
        )
        opsets = [helper.make_opsetid("", 20), *(helper.make_opsetid(each.domain, 1) for each in functions)]
        model = helper.make_model(
            graph, ir_version=9, opset_imports=opsets, functions=functions, producer_name="onnxscope"
        )
        onnx.checker.check_model(model, full_check=True)
        return model


def encoder_decoder() -> onnx.ModelProto:
    n = Network()
    deviation = n.node("input/deviation", "Sqrt", n.constant("input.variance", np.full((3, 1, 1), 0.9)))
    x = n.node("input/scale", "Div", "image", deviation)
    full = n.node("encoder/1/relu", "Relu", n.conv("encoder/1", x, 3, 16))
    half = n.node("encoder/2/relu", "Relu", n.conv("encoder/2", full, 16, 32, stride=2))
    inner = n.node("middle/1/relu", "LeakyRelu", n.conv("middle/1", half, 32, 32), alpha=0.1)
    inner = n.node("middle/add", "Add", n.conv("middle/2", n.node("middle/dropout", "Dropout", inner), 32, 32), half)
    code = n.node("middle/relu", "Relu", inner)

    up = n.node(
        "decoder/up", "ConvTranspose", code, n.noise("decoder.up.weight", 32, 16, 4, 4), strides=[2, 2], pads=[1] * 4
    )
    up = n.node("decoder/relu", "Relu", n.batch_norm("decoder/norm", up, 16))
    joined = n.node("decoder/join", "Concat", up, n.node("decoder/skip", "Identity", full), axis=1)
    padded = n.node("mask/pad", "Pad", joined, n.constant("mask.pads", [0, 0, 1, 1] * 2, np.int64))
    logits = n.node("mask/conv", "Conv", padded, n.noise("mask.weight", 4, 32, 3, 3), n.noise("mask.bias", 4))
    mask = n.node("mask/sigmoid", "Sigmoid", logits)

    pooled = n.node("head/flatten", "Flatten", n.node("head/pool", "GlobalAveragePool", code))
    scores = n.node("head/gemm", "Gemm", pooled, n.noise("head.weight", 10, 32), n.noise("head.bias", 10), transB=1)
    outputs = {
        "mask": (mask, ["batch", 4, 64, 64]),
        "label": (n.node("head/softmax", "Softmax", scores), ["batch", 10]),
    }
    return n.model("encoder_decoder", {"image": ["batch", 3, 64, 64]}, outputs)


LAYER_NORM = """
<domain: "layers", opset_import: ["" : 20]>
LayerNorm(x, scale, bias) => (y) {
    last = Constant<value_ints = [-1]>()
    epsilon = Constant<value_float = 1e-5>()
    mean = ReduceMean(x, last)
    centered = Sub(x, mean)
    squares = Mul(centered, centered)
    variance = ReduceMean(squares, last)
    padded = Add(variance, epsilon)
    deviation = Sqrt(padded)
    normal = Div(centered, deviation)
    scaled = Mul(normal, scale)
    y = Add(scaled, bias)
}
"""


def cast(n: Network, name: str, x: str, to: int = TensorProto.FLOAT) -> str:
    return n.node(name, "Cast", x, to=to)


def attention(n: Network, x: str, width: int, heads: int) -> str:
    normal = n.node(
        "attention/norm",
        "LayerNorm",
        x,
        n.noise("attention.scale", width, mean=1),
        n.noise("attention.bias", width),
        domain="layers",
    )
    projected = n.linear("attention/input", cast(n, "attention/narrow", normal, TensorProto.FLOAT16), width, 3 * width)
    parts = n.node(
        "attention/split", "SplitToSequence", projected, n.constant("attention.width", width, np.int64), axis=2
    )

    def by_head(role: str, position: int) -> str:
        part = n.node(f"attention/{role}", "SequenceAt", parts, n.constant(f"attention.{role}", position, np.int64))
        sizes = n.constant(f"attention.{role}.heads", [heads, width // heads], np.int64)
        rows = n.node(f"attention/{role}/rows", "Shape", part, end=2)
        shape = n.node(f"attention/{role}/shape", "Concat", rows, sizes, axis=0)
        split = n.node(f"attention/{role}/reshape", "Reshape", part, shape)
        return n.node(f"attention/{role}/heads", "Transpose", split, perm=[0, 2, 1, 3])

    q = by_head("query", 0)
    k = by_head("key", 1)
    v = by_head("value", 2)
    scores = n.node("attention/scores", "MatMul", q, n.node("attention/key/turn", "Transpose", k, perm=[0, 1, 3, 2]))
    root = n.node("attention/root", "Sqrt", n.constant("attention.head_size", width / heads, np.float16))
    weights = n.node("attention/softmax", "Softmax", n.node("attention/scale", "Div", scores, root))
    mixed = n.node("attention/mix", "MatMul", n.node("attention/dropout", "Dropout", weights), v)
    # Widened around a Transpose for nothing, as automatic mixed precision often leaves it.
    mixed = n.node("attention/mix/transpose", "Transpose", cast(n, "attention/mix/widen", mixed), perm=[0, 2, 1, 3])
    mixed = cast(n, "attention/mix/narrow", mixed, TensorProto.FLOAT16)
    mixed = n.node("attention/join", "Reshape", mixed, n.constant("attention.joined", [0, 0, width], np.int64))
    output = n.linear("attention/output", mixed, width, width)
    return n.node("attention/residual", "Add", x, cast(n, "attention/widen", output))


def feed_forward(n: Network, x: str, width: int) -> str:
    squares = n.node("feed/norm/square", "Mul", x, x)
    mean = n.node("feed/norm/mean", "ReduceMean", squares, n.constant("feed.last", [-1], np.int64))
    root = n.node("feed/norm/root", "Sqrt", n.node("feed/norm/pad", "Add", mean, n.constant("feed.epsilon", 1e-5)))
    divided = n.node("feed/norm/divide", "Div", x, root)
    normal = n.node("feed/norm/scale", "Mul", divided, n.noise("feed.scale", width, mean=1))
    up = n.linear("feed/up", cast(n, "feed/narrow", normal, TensorProto.FLOAT16), width, 4 * width)
    root_two = n.constant("feed.gelu.0", 2**0.5, np.float16)
    one = n.constant("feed.gelu.1", 1, np.float16)
    half = n.constant("feed.gelu.2", 0.5, np.float16)
    erf = n.node("feed/gelu/erf", "Erf", n.node("feed/gelu/divide", "Div", up, root_two))
    gate = n.node("feed/gelu/shift", "Add", erf, one)
    hidden = n.node("feed/gelu/halve", "Mul", n.node("feed/gelu/gate", "Mul", up, gate), half)
    return n.node("feed/residual", "Add", x, cast(n, "feed/widen", n.linear("feed/down", hidden, 4 * width, width)))


def quantized_head(n: Network, x: str, width: int, classes: int) -> str:
    steps, scale, zero = (f"head/quantize.{part}" for part in ("steps", "scale", "zero"))
    n.nodes.append(helper.make_node("DynamicQuantizeLinear", [x], [steps, scale, zero], "head/quantize"))
    weight = n.constant("head.weight", n.random.integers(-60, 60, (width, classes)), np.int8)
    sums = cast(n, "head/cast", n.node("head/matmul", "MatMulInteger", steps, weight, zero))
    return n.node("head/rescale", "Mul", sums, n.node("head/scales", "Mul", scale, n.constant("head.scale", 0.004)))


def transformer_block(width: int = 64, heads: int = 4) -> onnx.ModelProto:
    n = Network()
    weight = n.noise("stem.weight", width, 16, 3, scale=0.15)
    x = n.batch_norm("stem/norm", n.node("stem/conv", "Conv", "features", weight, pads=[1, 1]), width)
    x = n.node("stem/transpose", "Transpose", n.node("stem/gelu", "Gelu", x), perm=[0, 2, 1])
    x = feed_forward(n, attention(n, x, width, heads), width)
    outputs = {"tokens": (quantized_head(n, x, width, 32), ["batch", "sequence", 32])}
    return n.model(
        "transformer_block", {"features": ["batch", 16, "sequence"]}, outputs, onnx.parser.parse_function(LAYER_NORM)
    )


def language_model(parent: Path) -> Path:
    return write_folder("genai-q4", parent / "language_model")


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else FOLDER
    for sample in (encoder_decoder(), transformer_block()):
        onnx.save(sample, folder / f"{sample.graph.name}.onnx")
    language_model(folder)
