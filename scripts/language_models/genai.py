"""A Llama decoder as onnxruntime-genai's builder writes it, with GroupQueryAttention and tied weights."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from language_models.network import EPSILON, Network, Sizes, declare
from language_models.tokenizer import END_TOKEN, PAD_TOKEN, START_TOKEN, VOCABULARY_SIZE, write_json, write_tokenizer

MICROSOFT = "com.microsoft"
BLOCK_SIZE = 32
WINDOW = 12


class GenaiDecoder(Network):
    def __init__(self, sizes: Sizes, quantized: bool = False, windowed_layers: tuple[int, ...] = ()) -> None:
        super().__init__(sizes)
        self.quantized = quantized
        self.windowed_layers = windowed_layers  # Their caches hold only the window.

    def packed(self, name: str, matrix: np.ndarray) -> tuple[str, str]:
        """Stores a matrix in 4 bits, and returns the names of its levels and its scales."""
        blocks = matrix.T.reshape(matrix.shape[1], -1, BLOCK_SIZE)
        scales = np.abs(blocks).max(axis=-1) / 7
        levels = (np.rint(blocks / scales[..., None]) + 8).astype(np.uint8)
        pairs = levels[..., 0::2] | (levels[..., 1::2] << 4)
        return self.weight(f"{name}.MatMul.weight_Q4", pairs), self.weight(f"{name}.MatMul.weight_scales", scales)

    def linear(self, name: str, x: str, matrix: np.ndarray, output: str = "") -> str:
        self.scope = "/" + name.replace(".", "/").replace("layers/", "layers.")
        if not self.quantized:
            return self.node("MatMul", x, self.weight(f"{name}.MatMul.weight", matrix), output=output)
        layout = {"K": matrix.shape[0], "N": matrix.shape[1], "bits": 4, "block_size": BLOCK_SIZE}
        return self.node("MatMulNBits", x, *self.packed(name, matrix), output=output, domain=MICROSOFT, **layout)

    def projection(self, name: str, x: str, inputs: int, outputs: int) -> str:
        return self.linear(name, x, self.weights.matrix(name, inputs, outputs))

    def embed(self) -> str:
        self.scope = "/model/embed_tokens"
        head = self.weights.embedding().T
        if not self.quantized:
            table = self.node("Transpose", self.weight("lm_head.MatMul.weight", head), perm=[1, 0])
            return self.node("Gather", table, "input_ids")
        levels, scales = self.packed("lm_head", head)
        table = self.node("Reshape", levels, self.integers([VOCABULARY_SIZE, self.sizes.hidden // 2]))
        layout = {"bits": 4, "block_size": BLOCK_SIZE, "gather_axis": 0, "quantize_axis": 1}
        return self.node("GatherBlockQuantized", table, "input_ids", scales, domain=MICROSOFT, **layout)

    def lengths(self) -> tuple[str, str]:
        """Each sequence's last position and the total length, both from the attention mask."""
        self.scope = "/model/attn_mask_reformat"
        one = self.integers([1])
        last = self.node("Sub", self.node("ReduceSum", "attention_mask", one, keepdims=0), one)
        total = self.size("attention_mask", 1)
        return self.node("Cast", last, to=TensorProto.INT32), self.node("Cast", total, to=TensorProto.INT32)

    def norm(self, name: str, residual: str, update: str | None) -> tuple[str, str]:
        """Adds `update` to the residual stream, and returns the sum normalized and as it is."""
        self.scope = "/" + name.replace(".", "/").replace("layers/", "layers.")
        scale = self.weight(f"{name}.weight", self.weights.norm(name))
        if update is None:
            normal = self.node("SimplifiedLayerNormalization", residual, scale, epsilon=EPSILON, axis=-1, stash_type=1)
            return normal, residual
        normal = f"{self.scope}/output_0"
        total = f"{self.scope}/output_3"
        outputs = [normal] if name == "model.norm" else [normal, "", "", total]
        inputs = (residual, update, scale)
        self.node_with_outputs("SkipSimplifiedLayerNormalization", inputs, outputs, domain=MICROSOFT, epsilon=EPSILON)
        return normal, total

    def attention(self, layer: int, x: str, lengths: tuple[str, str]) -> str:
        sizes = self.sizes
        name = f"model.layers.{layer}.attn"
        heads = {"q": sizes.heads, "k": sizes.kv_heads, "v": sizes.kv_heads}
        parts = [
            self.weights.matrix(f"{name}.{role}_proj", sizes.hidden, n * sizes.head_size) for role, n in heads.items()
        ]
        packed = self.linear(f"{name}.qkv_proj", x, np.concatenate(parts, axis=1))
        angles = np.outer(np.arange(sizes.context_length), self.weights.frequencies())
        cos = self.weight("cos_cache", np.cos(angles).astype(np.float32))
        sin = self.weight("sin_cache", np.sin(angles).astype(np.float32))
        self.scope = f"/model/layers.{layer}/attn"
        mixed = f"{self.scope}/GroupQueryAttention/output_0"
        window = {"local_window_size": -1}
        if layer in self.windowed_layers:
            window = {"local_window_size": WINDOW, "sliding_window_cache": 1}
        self.node_with_outputs(
            "GroupQueryAttention",
            (packed, "", "", f"past_key_values.{layer}.key", f"past_key_values.{layer}.value", *lengths, cos, sin),
            [mixed, f"present.{layer}.key", f"present.{layer}.value"],
            domain=MICROSOFT,
            num_heads=sizes.heads,
            kv_num_heads=sizes.kv_heads,
            scale=sizes.head_size**-0.5,
            softcap=0.0,
            do_rotary=1,
            rotary_interleaved=0,
            **window,
        )
        return self.projection(f"{name}.o_proj", mixed, sizes.hidden, sizes.hidden)

    def feed_forward(self, layer: int, x: str) -> str:
        name = f"model.layers.{layer}.mlp"
        gate = self.projection(f"{name}.gate_proj", x, self.sizes.hidden, self.sizes.intermediate)
        up = self.projection(f"{name}.up_proj", x, self.sizes.hidden, self.sizes.intermediate)
        self.scope = f"/model/layers.{layer}/mlp"
        gated = self.node("Mul", self.node("Mul", gate, self.node("Sigmoid", gate)), up)
        return self.projection(f"{name}.down_proj", gated, self.sizes.intermediate, self.sizes.hidden)

    def states(self, layer: int) -> list[tuple[onnx.ValueInfoProto, onnx.ValueInfoProto]]:
        """The input and the output of each of the layer's states."""
        leading = ("batch_size", self.sizes.kv_heads)
        length = "sliding_length" if layer in self.windowed_layers else "sequence_length"
        return [
            (
                declare(f"past_key_values.{layer}.{role}", *leading, f"past_{length}", "kv_cache_dim"),
                declare(f"present.{layer}.{role}", *leading, f"total_{length}", "kv_cache_dim"),
            )
            for role in ("key", "value")
        ]

    def build(self) -> onnx.ModelProto:
        lengths = self.lengths()
        residual = self.embed()
        update = None
        for layer in range(self.sizes.layers):
            x, residual = self.norm(f"model.layers.{layer}.input_layernorm", residual, update)
            update = self.attention(layer, x, lengths)
            x, residual = self.norm(f"model.layers.{layer}.post_attention_layernorm", residual, update)
            update = self.feed_forward(layer, x)
        x, _ = self.norm("model.norm", residual, update)
        self.linear("lm_head", x, self.weights.embedding().T, output="logits")

        inputs = [
            declare("input_ids", "batch_size", "sequence_length", element=TensorProto.INT64),
            declare("attention_mask", "batch_size", "total_sequence_length", element=TensorProto.INT64),
        ]
        outputs = [declare("logits", "batch_size", "sequence_length", VOCABULARY_SIZE)]
        for layer in range(self.sizes.layers):
            for past, present in self.states(layer):
                inputs.append(past)
                outputs.append(present)
        return self.model(inputs, outputs, {"": 22, MICROSOFT: 1})


def write_genai_decoder(
    folder: Path, sizes: Sizes, *, network: type[GenaiDecoder] = GenaiDecoder, **options: Any
) -> None:
    onnx.save(network(sizes, **options).build(), folder / "model.onnx")
    decoder = {
        "session_options": {"log_id": "onnxruntime-genai", "provider_options": []},
        "filename": "model.onnx",
        "head_size": sizes.head_size,
        "hidden_size": sizes.hidden,
        "inputs": {
            "input_ids": "input_ids",
            "attention_mask": "attention_mask",
            "past_key_names": "past_key_values.%d.key",
            "past_value_names": "past_key_values.%d.value",
        },
        "outputs": {
            "logits": "logits",
            "present_key_names": "present.%d.key",
            "present_value_names": "present.%d.value",
        },
        "num_attention_heads": sizes.heads,
        "num_hidden_layers": sizes.layers,
        "num_key_value_heads": sizes.kv_heads,
    }
    model = {
        "bos_token_id": START_TOKEN,
        "context_length": sizes.context_length,
        "decoder": decoder,
        "eos_token_id": END_TOKEN,
        "pad_token_id": PAD_TOKEN,
        "type": "llama",
        "vocab_size": VOCABULARY_SIZE,
    }
    search = {"do_sample": False, "max_length": sizes.context_length, "past_present_share_buffer": True}
    write_json(folder / "genai_config.json", {"model": model, "search": search})
    write_tokenizer(folder)
