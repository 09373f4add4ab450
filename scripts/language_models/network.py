"""The sizes and weights of the tiny models, and a small graph builder."""

import zlib
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from language_models.tokenizer import VOCABULARY_SIZE, WORD_IDS

EPSILON = 1e-5
# Sharp attention with a strong result makes each token depend on its context, and keeps the text from looping.
GAINS = {"q_proj": 3, "query_proj": 3, "o_proj": 2}


@dataclass(frozen=True)
class Sizes:
    layers: int = 2
    heads: int = 4
    kv_heads: int = 2
    head_size: int = 16
    intermediate: int = 128
    context_length: int = 512
    seed: int = 0

    @property
    def hidden(self) -> int:
        return self.heads * self.head_size


class Weights:
    """Random weights that depend only on their name and the seed, so that two forms of a model can share them."""

    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes

    def normal(self, name: str, *shape: int) -> np.ndarray:
        random = np.random.default_rng([self.sizes.seed, zlib.crc32(name.encode())])
        return random.standard_normal(shape).astype(np.float32)

    def matrix(self, name: str, inputs: int, outputs: int) -> np.ndarray:
        gain = GAINS.get(name.rpartition(".")[2], 1)
        return self.normal(name, inputs, outputs) * (gain * inputs**-0.5)

    def embedding(self) -> np.ndarray:
        """The table that also gives the logits. Only whole words have long rows, so only they are ever chosen."""
        table = self.normal("embedding", VOCABULARY_SIZE, self.sizes.hidden) / 8
        table[WORD_IDS] *= 8
        return table

    def norm(self, name: str) -> np.ndarray:
        """A norm's scale. Its mixed signs keep a model with tied weights from repeating its last token."""
        noise = self.normal(name, self.sizes.hidden)
        return np.sign(noise) + noise / 8

    def frequencies(self) -> np.ndarray:
        """The angle per position of each pair of a head's elements, for the rotary embedding."""
        return 10_000.0 ** (-np.arange(0, self.sizes.head_size, 2) / self.sizes.head_size)


def declare(name: str, *shape: int | str, element: int = TensorProto.FLOAT) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element, shape)


class Network:
    """Collects nodes and weights. Methods return the names of the tensors that they add."""

    def __init__(self, sizes: Sizes, prefix: str = "") -> None:
        self.sizes = sizes
        self.weights = Weights(sizes)
        self.prefix = prefix
        self.scope = "/model"
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: dict[str, TensorProto] = {}

    def node(self, op: str, *inputs: str, output: str = "", **attributes: object) -> str:
        output = output or f"{self.next_name(op)}/output_0"
        self.node_with_outputs(op, inputs, [output], **attributes)
        return output

    def node_with_outputs(self, op: str, inputs: tuple[str, ...], outputs: list[str], **attributes: object) -> None:
        self.nodes.append(helper.make_node(op, inputs, outputs, self.next_name(op), **attributes))

    def next_name(self, op: str) -> str:
        name = f"{self.prefix}{self.scope}/{op}"
        count = sum(node.name == name or node.name.startswith(f"{name}_") for node in self.nodes)
        return f"{name}_{count}" if count else name

    def weight(self, name: str, values: np.ndarray) -> str:
        self.initializers[name] = numpy_helper.from_array(np.ascontiguousarray(values), name)
        return name

    def integers(self, values: list[int]) -> str:
        return self.weight(f"/constants/INT64/{values}", np.array(values, np.int64))

    def scalar(self, dtype: type, value: float) -> str:
        name = f"/constants/{np.dtype(dtype).name.upper()}/scalar/{value:g}"
        self.initializers[name] = numpy_helper.from_array(np.array(value, dtype), name)
        return name

    def size(self, x: str, axis: int) -> str:
        return self.node("Gather", self.node("Shape", x), self.scalar(np.int64, axis), axis=0)

    def unsqueeze(self, x: str, *axes: int) -> str:
        return self.node("Unsqueeze", x, self.integers(list(axes)))

    def shape_of(self, *sizes: int | str) -> str:
        """A shape from numbers and scalar tensors, assembled in the graph as PyTorch's exporter does it."""
        parts = [self.unsqueeze(size, 0) if isinstance(size, str) else self.integers([size]) for size in sizes]
        return self.node("Concat", *parts, axis=0)

    def model(
        self, inputs: list[onnx.ValueInfoProto], outputs: list[onnx.ValueInfoProto], opsets: dict[str, int]
    ) -> onnx.ModelProto:
        graph = helper.make_graph(self.nodes, "main_graph", inputs, outputs, list(self.initializers.values()))
        imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
        return helper.make_model(graph, ir_version=10, opset_imports=imports, producer_name="onnxscope")
