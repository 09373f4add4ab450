"""An encoder and a decoder as optimum writes them: like T5's for text, and like Whisper's for speech."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from language_models.layers import Transformer
from language_models.network import Sizes, declare
from language_models.tokenizer import END_TOKEN, PAD_TOKEN, VOCABULARY_SIZE, write_json, write_tokenizer

OPSETS = {"": 18}
MEL_BINS = 8
FRAMES = 32
MAX_DISTANCE = 32
ENCODED = "encoder_sequence_length"
DECODED = "decoder_sequence_length"
ROLES = ("key", "value")


class Part(Transformer):
    """One file's graph, or one branch of the merged decoder. A branch's names start with its prefix."""

    def __init__(self, sizes: Sizes, speech: bool, prefix: str = "") -> None:
        super().__init__(sizes, prefix)
        self.speech = speech

    def relative_bias(self, name: str, queries: str, keys: str) -> str:
        """A learned number for each head and each distance between a query and a key."""
        distance = self.node("Abs", self.node("Sub", queries, keys))
        bucket = self.node("Min", distance, self.scalar(np.int64, MAX_DISTANCE))
        table = self.weight(name, self.weights.normal(name, MAX_DISTANCE + 1, self.sizes.heads))
        return self.unsqueeze(self.node("Transpose", self.node("Gather", table, bucket), perm=[2, 0, 1]), 0)

    def encoder(self) -> onnx.ModelProto:
        self.scope = "/encoder"
        if self.speech:
            inputs = [declare("input_features", "batch_size", MEL_BINS, FRAMES)]
            filters = self.weight("conv.weight", self.weights.normal("conv", self.sizes.hidden, MEL_BINS, 3) / 4)
            frames = self.node("Conv", "input_features", filters, pads=[1, 1], strides=[2])
            x = self.node("Transpose", frames, perm=[0, 2, 1])
        else:
            names = ("input_ids", "attention_mask")
            inputs = [declare(name, "batch_size", ENCODED, element=TensorProto.INT64) for name in names]
            x = self.embed()
        bias = self.relative_bias("encoder.bias", *self.positions(self.scalar(np.int64, 0), self.size(x, 1)))
        if not self.speech:
            bias = self.masked(self.unpadded("attention_mask"), bias)
        for layer in range(self.sizes.layers):
            name = f"encoder.{layer}"
            self.scope = f"/encoder/block.{layer}"
            normal = self.norm(f"{name}.norm", x)
            q, k, v = (self.project_heads(f"{name}.{role}_proj", normal, self.sizes.heads) for role in "qkv")
            x = self.node("Add", x, self.node("Mul", self.attend(name, q, k, v, bias), self.scalar(np.float32, 0.25)))
            x = self.node("Add", x, self.feed_forward(name, self.norm(f"{name}.mlp_norm", x)))
        self.scope = "/encoder"
        self.node("Identity", self.norm("encoder.norm", x), output="last_hidden_state")
        return self.model(inputs, [declare("last_hidden_state", "batch_size", ENCODED, self.sizes.hidden)], OPSETS)

    def self_attention(self, layer: int, x: str, bias: str, with_past: bool) -> str:
        name = f"decoder.{layer}.self"
        cache = []
        for role in ROLES:
            present = f"{self.prefix}present.{layer}.decoder.{role}"
            new = self.project_heads(f"{name}.{role}_proj", x, self.sizes.heads, "" if with_past else present)
            if with_past:
                self.node("Concat", f"past_key_values.{layer}.decoder.{role}", new, axis=-2, output=present)
            cache.append(present)
        return self.attend(name, self.project_heads(f"{name}.query_proj", x, self.sizes.heads), *cache, bias)

    def cross_attention(self, layer: int, x: str, bias: str | None, with_past: bool) -> str:
        name = f"decoder.{layer}.cross"
        cache = []
        for role in ROLES:
            if with_past:
                cache.append(f"past_key_values.{layer}.encoder.{role}")
                continue
            present = f"{self.prefix}present.{layer}.encoder.{role}"
            cache.append(self.project_heads(f"{name}.{role}_proj", "encoder_hidden_states", self.sizes.heads, present))
        return self.attend(name, self.project_heads(f"{name}.query_proj", x, self.sizes.heads), *cache, bias)

    def decode(self, with_past: bool) -> None:
        self.scope = "/decoder"
        x = self.embed()
        start = self.size("past_key_values.0.decoder.key", 2) if with_past else self.scalar(np.int64, 0)
        queries, keys = self.positions(start, self.size("input_ids", 1))
        rates = self.weight("decoder.position_rates", self.weights.normal("rates", self.sizes.hidden))
        angles = self.node("Mul", self.node("Cast", queries, to=TensorProto.FLOAT), rates)
        x = self.node("Add", x, self.node("Mul", self.node("Sin", angles), self.scalar(np.float32, 2)))
        bias = self.masked(self.node("LessOrEqual", keys, queries), self.relative_bias("decoder.bias", queries, keys))
        padding = None if self.speech else self.masked(self.unpadded("encoder_attention_mask"))
        for layer in range(self.sizes.layers):
            name = f"decoder.{layer}"
            self.scope = f"/decoder/block.{layer}"
            x = self.node("Add", x, self.self_attention(layer, self.norm(f"{name}.self_norm", x), bias, with_past))
            x = self.node("Add", x, self.cross_attention(layer, self.norm(f"{name}.cross_norm", x), padding, with_past))
            x = self.node("Add", x, self.feed_forward(name, self.norm(f"{name}.mlp_norm", x)))
        self.scope = "/decoder"
        self.logits(self.norm("decoder.norm", x), f"{self.prefix}logits")

    def caches(self, stem: str, lengths: dict[str, str]) -> list[onnx.ValueInfoProto]:
        return [
            declare(f"{stem}.{layer}.{side}.{role}", "batch_size", self.sizes.heads, length, self.sizes.head_size)
            for layer in range(self.sizes.layers)
            for side, length in lengths.items()
            for role in ROLES
        ]

    def decoder_inputs(self, *, with_states: bool, with_past: bool) -> list[onnx.ValueInfoProto]:
        inputs = [declare("input_ids", "batch_size", DECODED, element=TensorProto.INT64)]
        if not self.speech:
            inputs.insert(0, declare("encoder_attention_mask", "batch_size", ENCODED, element=TensorProto.INT64))
        if with_states:
            inputs.append(declare("encoder_hidden_states", "batch_size", ENCODED, self.sizes.hidden))
        if with_past:
            inputs += self.caches("past_key_values", {"decoder": f"past_{DECODED}", "encoder": ENCODED})
        return inputs

    def decoder_outputs(self, *, with_cross: bool) -> list[onnx.ValueInfoProto]:
        lengths = {"decoder": f"past_{DECODED} + {DECODED}"}
        if with_cross:
            lengths["encoder"] = ENCODED
        logits = declare(f"{self.prefix}logits", "batch_size", DECODED, VOCABULARY_SIZE)
        return [logits, *self.caches(f"{self.prefix}present", lengths)]

    def split_decoder(self, with_past: bool) -> onnx.ModelProto:
        self.decode(with_past)
        inputs = self.decoder_inputs(with_states=not with_past, with_past=with_past)
        return self.model(inputs, self.decoder_outputs(with_cross=not with_past), OPSETS)

    def branch(self, with_past: bool) -> onnx.GraphProto:
        branch = Part(self.sizes, self.speech, "/with_past" if with_past else "/no_past")
        branch.initializers = self.initializers
        branch.decode(with_past)
        outputs = branch.decoder_outputs(with_cross=True)
        if with_past:
            # optimum fills these outputs with empty tensors: the cross-attention cache comes from the first step.
            empty = numpy_helper.from_array(np.zeros((0, self.sizes.heads, 1, self.sizes.head_size), np.float32))
            for output in branch.caches(f"{branch.prefix}present", {"encoder": ENCODED}):
                branch.node("Constant", value=empty, output=output.name)
        return helper.make_graph(branch.nodes, branch.prefix.strip("/"), [], outputs)

    def merged_decoder(self) -> onnx.ModelProto:
        outputs = self.decoder_outputs(with_cross=True)
        branches = {"then_branch": self.branch(with_past=True), "else_branch": self.branch(with_past=False)}
        self.node_with_outputs("If", ("use_cache_branch",), [output.name for output in outputs], **branches)
        inputs = self.decoder_inputs(with_states=True, with_past=True)
        return self.model([*inputs, declare("use_cache_branch", 1, element=TensorProto.BOOL)], outputs, OPSETS)


def architecture_config(sizes: Sizes, speech: bool) -> dict:
    if speech:
        return {
            "architectures": ["WhisperForConditionalGeneration"],
            "model_type": "whisper",
            "decoder_attention_heads": sizes.heads,
            "decoder_layers": sizes.layers,
            "encoder_attention_heads": sizes.heads,
            "encoder_layers": sizes.layers,
            "max_source_positions": FRAMES // 2,
            "max_target_positions": sizes.context_length,
            "num_mel_bins": MEL_BINS,
        }
    return {
        "architectures": ["T5ForConditionalGeneration"],
        "model_type": "t5",
        "d_kv": sizes.head_size,
        "n_positions": sizes.context_length,
        "num_decoder_layers": sizes.layers,
        "num_heads": sizes.heads,
        "num_layers": sizes.layers,
    }


def write_encoder_decoder(folder: Path, sizes: Sizes, *, merged: bool, speech: bool) -> None:
    onnx.save(Part(sizes, speech).encoder(), folder / "encoder_model.onnx")
    if merged:
        onnx.save(Part(sizes, speech).merged_decoder(), folder / "decoder_model_merged.onnx")
    else:
        onnx.save(Part(sizes, speech).split_decoder(with_past=False), folder / "decoder_model.onnx")
        onnx.save(Part(sizes, speech).split_decoder(with_past=True), folder / "decoder_with_past_model.onnx")
    tokens = {"decoder_start_token_id": PAD_TOKEN, "eos_token_id": END_TOKEN, "pad_token_id": PAD_TOKEN}
    common = {"d_model": sizes.hidden, "is_encoder_decoder": True, "vocab_size": VOCABULARY_SIZE}
    write_json(folder / "config.json", architecture_config(sizes, speech) | common | tokens)
    write_json(folder / "generation_config.json", tokens)
    write_tokenizer(folder, appends_end_token=not speech)
