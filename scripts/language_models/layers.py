"""A transformer's layers in standard operators, in the forms that PyTorch's exporter gives them."""

import numpy as np
from onnx import TensorProto

from language_models.network import EPSILON, Network

LOWEST = float(np.finfo(np.float32).min)


class Transformer(Network):
    def linear(self, name: str, x: str, inputs: int, outputs: int) -> str:
        return self.node("MatMul", x, self.weight(f"{name}.weight", self.weights.matrix(name, inputs, outputs)))

    def embed(self) -> str:
        return self.node("Gather", self.weight("embed_tokens.weight", self.weights.embedding()), "input_ids")

    def logits(self, x: str, output: str) -> str:
        self.scope = "/lm_head"
        return self.node("MatMul", x, self.weight("lm_head.weight", self.weights.embedding().T), output=output)

    def norm(self, name: str, x: str) -> str:
        mean = self.node("ReduceMean", self.node("Pow", x, self.scalar(np.float32, 2)), self.integers([-1]))
        root = self.node("Sqrt", self.node("Add", mean, self.scalar(np.float32, EPSILON)))
        normal = self.node("Mul", x, self.node("Div", self.scalar(np.float32, 1), root))
        return self.node("Mul", self.weight(f"{name}.weight", self.weights.norm(name)), normal)

    def project_heads(self, name: str, x: str, heads: int, output: str = "") -> str:
        """Projects [batch, length, hidden] to [batch, heads, length, head size]."""
        projected = self.linear(name, x, self.sizes.hidden, heads * self.sizes.head_size)
        shape = self.shape_of(self.size(x, 0), self.size(x, 1), -1, self.sizes.head_size)
        return self.node("Transpose", self.node("Reshape", projected, shape), perm=[0, 2, 1, 3], output=output)

    def attend(self, name: str, q: str, k: str, v: str, bias: str | None) -> str:
        root = self.scalar(np.float32, self.sizes.head_size**-0.25)
        keys = self.node("Transpose", k, perm=[0, 1, 3, 2])
        scores = self.node("MatMul", self.node("Mul", q, root), self.node("Mul", keys, root))
        if bias is not None:
            scores = self.node("Add", scores, bias)
        mixed = self.node("MatMul", self.node("Softmax", scores, axis=-1), v)
        rows = self.node("Transpose", mixed, perm=[0, 2, 1, 3])
        joined = self.node("Reshape", rows, self.shape_of(self.size(q, 0), self.size(q, 2), -1))
        return self.linear(f"{name}.o_proj", joined, self.sizes.hidden, self.sizes.hidden)

    def feed_forward(self, name: str, x: str) -> str:
        gate = self.linear(f"{name}.gate_proj", x, self.sizes.hidden, self.sizes.intermediate)
        up = self.linear(f"{name}.up_proj", x, self.sizes.hidden, self.sizes.intermediate)
        gated = self.node("Mul", self.node("Mul", gate, self.node("Sigmoid", gate)), up)
        return self.linear(f"{name}.down_proj", gated, self.sizes.intermediate, self.sizes.hidden)

    def positions(self, start: str, length: str) -> tuple[str, str]:
        """The positions of the queries as a column, and those of the keys as a row."""
        end = self.node("Add", start, length)
        step = self.scalar(np.int64, 1)
        queries = self.node("Range", start, end, step)
        keys = self.node("Range", self.scalar(np.int64, 0), end, step)
        return self.unsqueeze(queries, 1), self.unsqueeze(keys, 0)

    def unpadded(self, mask: str) -> str:
        return self.unsqueeze(self.node("Cast", mask, to=TensorProto.BOOL), 1, 2)

    def masked(self, allowed: str, bias: str | None = None) -> str:
        """What to add to the scores so that only the `allowed` ones count."""
        return self.node("Where", allowed, bias or self.scalar(np.float32, 0), self.scalar(np.float32, LOWEST))
