"""Writes the bundled sample models. Their weights are seeded noise, and every pass has something to do on each."""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

FOLDER = Path(__file__).resolve().parent.parent / "resources" / "samples"


class Network:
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
        return self.batch_norm(
            f"{name}/norm", self.node(f"{name}/conv", "Conv", x, weight, pads=[1] * 4, strides=[stride] * 2), outputs
        )

    def linear(self, name: str, x: str, inputs: int, outputs: int) -> str:
        """In float16, with the weight stored transposed as PyTorch has it."""
        stored = self.noise(f"{name}.weight", outputs, inputs, scale=inputs**-0.5, dtype=np.float16)
        product = self.node(f"{name}/matmul", "MatMul", x, self.node(f"{name}/transpose", "Transpose", stored))
        return self.node(f"{name}/add", "Add", product, self.noise(f"{name}.bias", outputs, dtype=np.float16))

    def model(self, name: str, inputs: dict[str, list], outputs: dict[str, tuple[str, list]]) -> onnx.ModelProto:
        for output, (value, _) in outputs.items():
            next(node for node in self.nodes if node.output[0] == value).output[0] = output
        graph = helper.make_graph(
            self.nodes,
            name,
            [helper.make_tensor_value_info(each, TensorProto.FLOAT, shape) for each, shape in inputs.items()],
            [helper.make_tensor_value_info(each, TensorProto.FLOAT, shape) for each, (_, shape) in outputs.items()],
            self.weights,
        )
        model = helper.make_model(
            graph, ir_version=9, opset_imports=[helper.make_opsetid("", 20)], producer_name="onnxscope"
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
    logits = n.node("mask/conv", "Conv", joined, n.noise("mask.weight", 4, 32, 1, 1), n.noise("mask.bias", 4))
    mask = n.node("mask/sigmoid", "Sigmoid", logits)

    pooled = n.node("head/flatten", "Flatten", n.node("head/pool", "GlobalAveragePool", code))
    scores = n.node("head/gemm", "Gemm", pooled, n.noise("head.weight", 10, 32), n.noise("head.bias", 10), transB=1)
    outputs = {
        "mask": (mask, ["batch", 4, 64, 64]),
        "label": (n.node("head/softmax", "Softmax", scores), ["batch", 10]),
    }
    return n.model("encoder_decoder", {"image": ["batch", 3, 64, 64]}, outputs)


def transformer_block(width: int = 64, heads: int = 4) -> onnx.ModelProto:
    n = Network()

    def to_half(name: str, x: str) -> str:
        return n.node(name, "Cast", x, to=TensorProto.FLOAT16)

    def to_float(name: str, x: str) -> str:
        return n.node(name, "Cast", x, to=TensorProto.FLOAT)

    def normalized(name: str, x: str) -> str:
        scale, bias = n.noise(f"{name}.scale", width, mean=1), n.noise(f"{name}.bias", width)
        return to_half(f"{name}/cast", n.node(name, "LayerNormalization", x, scale, bias))

    weight = n.noise("stem.weight", width, 16, 3, scale=0.15)
    x = n.batch_norm("stem/norm", n.node("stem/conv", "Conv", "features", weight, pads=[1, 1]), width)
    x = n.node("stem/transpose", "Transpose", n.node("stem/gelu", "Gelu", x), perm=[0, 2, 1])

    source, split = normalized("attention/norm", x), n.constant("attention.split", [0, 0, heads, -1], np.int64)
    q, k, v = (
        n.node(
            f"attention/{role}/heads",
            "Transpose",
            n.node(f"attention/{role}/reshape", "Reshape", n.linear(f"attention/{role}", source, width, width), split),
            perm=[0, 2, 3, 1] if role == "key" else [0, 2, 1, 3],
        )
        for role in ("query", "key", "value")
    )
    scores = to_float("attention/scores/cast", n.node("attention/scores", "MatMul", q, k))
    root = n.node("attention/root", "Sqrt", n.constant("attention.head_size", width / heads))
    weights = n.node("attention/softmax", "Softmax", n.node("attention/scale", "Div", scores, root))
    weights = to_half("attention/weights/cast", n.node("attention/dropout", "Dropout", weights))
    # Widened around a Transpose for nothing, as automatic mixed precision often leaves it.
    mixed = to_float("attention/mix/widen", n.node("attention/mix", "MatMul", weights, v))
    mixed = to_half("attention/mix/narrow", n.node("attention/mix/transpose", "Transpose", mixed, perm=[0, 2, 1, 3]))
    mixed = n.node("attention/join", "Reshape", mixed, n.constant("attention.joined", [0, 0, -1], np.int64))
    x = n.node(
        "attention/residual", "Add", x, to_float("attention/cast", n.linear("attention/output", mixed, width, width))
    )

    hidden = n.node("feed/gelu", "Gelu", n.linear("feed/up", normalized("feed/norm", x), width, 4 * width))
    x = n.node("feed/residual", "Add", x, to_float("feed/cast", n.linear("feed/down", hidden, 4 * width, width)))
    return n.model(
        "transformer_block", {"features": ["batch", 16, "sequence"]}, {"hidden": (x, ["batch", "sequence", width])}
    )


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else FOLDER
    for sample in (encoder_decoder(), transformer_block()):
        onnx.save(sample, folder / f"{sample.graph.name}.onnx")
