"""A Llama decoder as optimum writes it: standard operators, and a KV cache that grows by Concat."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto

from language_models.layers import Transformer
from language_models.network import Sizes, declare
from language_models.tokenizer import END_TOKEN, PAD_TOKEN, START_TOKEN, VOCABULARY_SIZE, write_json, write_tokenizer


class OptimumDecoder(Transformer):
    def rotation(self) -> tuple[str, str]:
        """The cosines and sines for the new tokens' positions."""
        frequencies = self.weight("inv_freq", self.weights.frequencies().astype(np.float32))
        positions = self.unsqueeze(self.node("Cast", "position_ids", to=TensorProto.FLOAT), 1, 3)
        half = self.node("Mul", positions, frequencies)
        angles = self.node("Concat", half, half, axis=-1)
        return self.node("Cos", angles), self.node("Sin", angles)

    def rotate(self, x: str, cos: str, sin: str) -> str:
        middle = self.integers([self.sizes.head_size // 2])
        last_axis = self.integers([3])
        low = self.node("Slice", x, self.integers([0]), middle, last_axis)
        high = self.node("Slice", x, middle, self.integers([np.iinfo(np.int64).max]), last_axis)
        turned = self.node("Concat", self.node("Neg", high), low, axis=-1)
        return self.node("Add", self.node("Mul", x, cos), self.node("Mul", turned, sin))

    def repeat_heads(self, x: str) -> str:
        sizes = self.sizes
        batch = self.size(x, 0)
        length = self.size(x, 2)
        grouped = self.shape_of(batch, sizes.kv_heads, sizes.heads // sizes.kv_heads, length, sizes.head_size)
        repeated = self.node("Expand", self.unsqueeze(x, 2), grouped)
        return self.node("Reshape", repeated, self.shape_of(batch, sizes.heads, length, sizes.head_size))

    def attention(self, layer: int, x: str, rotation: tuple[str, str], bias: str) -> str:
        name = f"model.layers.{layer}.attn"
        q = self.rotate(self.project_heads(f"{name}.q_proj", x, self.sizes.heads), *rotation)
        k = self.rotate(self.project_heads(f"{name}.k_proj", x, self.sizes.kv_heads), *rotation)
        v = self.project_heads(f"{name}.v_proj", x, self.sizes.kv_heads)
        keys = self.node("Concat", f"past_key_values.{layer}.key", k, axis=-2, output=f"present.{layer}.key")
        values = self.node("Concat", f"past_key_values.{layer}.value", v, axis=-2, output=f"present.{layer}.value")
        return self.attend(name, q, self.repeat_heads(keys), self.repeat_heads(values), bias)

    def build(self) -> onnx.ModelProto:
        x = self.embed()
        rotation = self.rotation()
        queries, keys = self.positions(self.size("past_key_values.0.key", 2), self.size("input_ids", 1))
        bias = self.masked(self.node("And", self.node("LessOrEqual", keys, queries), self.unpadded("attention_mask")))
        for layer in range(self.sizes.layers):
            name = f"model.layers.{layer}"
            self.scope = f"/model/layers.{layer}/self_attn"
            x = self.node("Add", x, self.attention(layer, self.norm(f"{name}.input_layernorm", x), rotation, bias))
            self.scope = f"/model/layers.{layer}/mlp"
            x = self.node("Add", x, self.feed_forward(f"{name}.mlp", self.norm(f"{name}.post_attention_layernorm", x)))
        self.scope = "/model/norm"
        self.logits(self.norm("model.norm", x), "logits")

        total = "past_sequence_length + sequence_length"
        inputs = [
            declare("input_ids", "batch_size", "sequence_length", element=TensorProto.INT64),
            declare("attention_mask", "batch_size", total, element=TensorProto.INT64),
            declare("position_ids", "batch_size", "sequence_length", element=TensorProto.INT64),
        ]
        outputs = [declare("logits", "batch_size", "sequence_length", VOCABULARY_SIZE)]
        leading = ("batch_size", self.sizes.kv_heads)
        head_size = self.sizes.head_size
        for layer in range(self.sizes.layers):
            for role in ("key", "value"):
                inputs.append(declare(f"past_key_values.{layer}.{role}", *leading, "past_sequence_length", head_size))
                outputs.append(declare(f"present.{layer}.{role}", *leading, total, head_size))
        return self.model(inputs, outputs, {"": 18})


def write_optimum_decoder(folder: Path, sizes: Sizes) -> None:
    onnx.save(OptimumDecoder(sizes).build(), folder / "model.onnx")
    tokens = {"bos_token_id": START_TOKEN, "eos_token_id": END_TOKEN, "pad_token_id": PAD_TOKEN}
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "head_dim": sizes.head_size,
        "hidden_size": sizes.hidden,
        "intermediate_size": sizes.intermediate,
        "max_position_embeddings": sizes.context_length,
        "num_attention_heads": sizes.heads,
        "num_hidden_layers": sizes.layers,
        "num_key_value_heads": sizes.kv_heads,
        "vocab_size": VOCABULARY_SIZE,
    }
    write_json(folder / "config.json", config | tokens)
    write_json(folder / "generation_config.json", tokens)
    write_tokenizer(folder)
