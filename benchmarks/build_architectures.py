"""Builds small random models with onnxruntime-genai's builder: build_architectures.py FOLDER [NAME...]

Run it in an environment of its own, with torch, transformers 5.27, onnxruntime-genai 0.18, onnx and onnx-ir. It
downloads nothing. benchmarks/architectures.py then generates with the models.
"""

import os
import runpy
import sys
import tempfile
from pathlib import Path

os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_OFFLINE="1")
# The builder imports its own `quantization`, which the benchmark of that name in this folder would hide.
sys.path.pop(0)
sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "scripts"))

import torch
import transformers

from language_models.tokenizer import END_TOKEN, PAD_TOKEN, START_TOKEN, VOCABULARY_SIZE, write_tokenizer

SIZES = {
    "vocab_size": VOCABULARY_SIZE,
    "bos_token_id": START_TOKEN,
    "eos_token_id": END_TOKEN,
    "pad_token_id": PAD_TOKEN,
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 256,
}
# The window is shorter than the text that the check generates.
WINDOW = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
# So is the length at which this model changes to its other rotary tables.
LONG_ROPE = {
    "original_max_position_embeddings": 24,
    "rope_parameters": {
        "type": "longrope",
        "rope_type": "longrope",
        "rope_theta": 1e4,
        "short_factor": [1] * 16,
        "long_factor": [4] * 16,
    },
}
EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
GPT_OSS = WINDOW | {"num_local_experts": 8, "num_experts_per_tok": 2}
# With tied weights and its scaled embedding, it would repeat its last token.
GEMMA2 = WINDOW | {"attn_logit_softcapping": 2.0, "tie_word_embeddings": False}
LFM2 = {"layer_types": ["conv", "full_attention"]}
QWEN3_5 = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 10000.0,
        "partial_rotary_factor": 0.5,
        "mrope_section": [3, 3, 2],
        "mrope_interleaved": True,
    },
}
QWEN3_5_MOE = QWEN3_5 | EXPERTS | {"shared_expert_intermediate_size": 64}
VISION = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 128}

# By name: transformers' model type, the configuration beyond SIZES, and the builder's precision and options.
MODELS = {
    "qwen3": ("qwen3", {}, "fp32"),
    "qwen2-qdq": ("qwen2", {}, "int4 use_qdq=true prune_lm_head=true"),
    "mistral": ("mistral", {"sliding_window": 8}, "fp32"),
    "gemma2": ("gemma2", GEMMA2, "fp32"),
    "granite-q4": ("granite", {}, "int4 is_symmetric=false"),
    "phi2": ("phi", {"partial_rotary_factor": 0.5}, "fp32"),
    "phi3-long": ("phi3", LONG_ROPE, "fp32"),
    "phi3-q8": ("phi3", {"original_max_position_embeddings": 256}, "int8"),
    "gpt-oss": ("gpt_oss", GPT_OSS, "fp32"),
    "lfm2": ("lfm2", LFM2, "fp32"),
    "lfm2-moe-q4": ("lfm2_moe", LFM2 | EXPERTS | {"num_dense_layers": 1}, "int4"),
    "qwen3.5": ("qwen3_5", QWEN3_5, "fp32"),
    "qwen3.5-moe-q4": ("qwen3_5_moe", QWEN3_5_MOE, "int4"),
}
WITH_VISION = ("qwen3_5", "qwen3_5_moe")


def random_model(model_type: str, fields: dict) -> transformers.PreTrainedModel:
    if model_type in WITH_VISION:
        config = transformers.AutoConfig.for_model(model_type, text_config=SIZES | fields, vision_config=VISION)
        model = transformers.AutoModelForImageTextToText.from_config(config)
    else:
        config = transformers.AutoConfig.for_model(model_type, **SIZES | fields)
        model = transformers.AutoModelForCausalLM.from_config(config)
    # As they are initialized, biases are zero, and the layers are so weak that the model repeats its last token.
    torch.manual_seed(0)
    for name, weight in model.float().named_parameters():
        if weight.ndim == 1:
            weight.data = torch.randn_like(weight) / (8 if name.endswith("bias") else 1)
        else:
            weight.data = torch.randn_like(weight) / (2 if "conv" in name and weight.ndim == 3 else 8)
    return model


def build(name: str, target: Path) -> None:
    model_type, fields, form = MODELS[name]
    precision, *options = form.split()
    with tempfile.TemporaryDirectory() as scratch:
        checkpoint = Path(scratch, "checkpoint")
        random_model(model_type, fields).save_pretrained(checkpoint)
        write_tokenizer(checkpoint)
        options.append("exclude_embeds=false")
        if precision != "fp32":
            # By default ONNX Runtime would also round the activations to 8 bits, which changes the tokens.
            options.append("accuracy_level=0")
        folders = ["-i", str(checkpoint), "-o", str(target), "-c", f"{scratch}/cache"]
        sys.argv[1:] = [*folders, "-p", precision, "-e", "cpu", "--extra_options", *options]
        runpy.run_module("onnxruntime_genai.models.builder", run_name="__main__")
    # The builder saves the tokenizer as the architecture's own kind, which may not suit this vocabulary.
    write_tokenizer(target)


if __name__ == "__main__":
    root = Path(sys.argv[1]).resolve()
    for chosen in sys.argv[2:] or MODELS:
        build(chosen, root / chosen)
