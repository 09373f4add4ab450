"""Whether `generate` picks ONNX Runtime's tokens on other architectures: python benchmarks/architectures.py FOLDER...

Each folder is onnxruntime-genai's, such as those that build_architectures.py writes. The expected tokens come from a
plain ONNX Runtime loop that shares no code with onnxscope. No node may fall back to the CPU, and every tensor must have
an inferred shape. It exits 1 if any of this fails.
"""

import argparse
import json
import logging
import sys
from pathlib import Path

import numpy as np

from onnxscope.engine import Document, OnnxscopeError, RunOptions
from onnxscope.engine.backends.onnxruntime.library import load_onnxruntime
from onnxscope.engine.graph.load import load
from onnxscope.engine.graph.shapes import infer_shapes

PROMPT = "When the tide is low, a boat lies on the sand."
BACKENDS = {
    "numpy": RunOptions(backend="numpy"),
    "wgpu": RunOptions(backend="wgpu", fallback=False),
    "onnxruntime": RunOptions(backend="onnxruntime", level="none"),
}


def expected_tokens(folder: Path, prompt: list[int], count: int) -> tuple[list[int], float]:
    """The greedy tokens up to an end token, and the least lead of a chosen token's logit over the second best."""
    config = json.loads((folder / "genai_config.json").read_text())["model"]
    onnxruntime = load_onnxruntime()
    options = onnxruntime.SessionOptions()
    # Its optimizer would turn DequantizeLinear and MatMul into a matmul that also rounds the activations to 8 bits.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, providers=["CPUExecutionProvider"])
    shapes = {each.name: each.shape for each in session.get_inputs()}
    sizes = {
        "batch_size": 1,
        "past_sequence_length": 0,
        "past_sliding_length": config["decoder"].get("sliding_window", {}).get("window_size"),
        "kv_cache_dim": config["decoder"]["head_size"],
    }
    feeds = {
        name: np.zeros([sizes.get(dim, dim) for dim in shape], np.float32)
        for name, shape in shapes.items()
        if name.startswith("past")
    }
    pasts = {"present." + name.partition(".")[2]: name for name in feeds}
    tokens = list(prompt)
    leads = []
    done = 0
    for _ in range(count):
        feeds["input_ids"] = np.array([tokens[done:]])
        feeds["attention_mask"] = np.ones((1, len(tokens)), np.int64)
        if "position_ids" in shapes:
            positions = np.arange(done, len(tokens))[None]
            feeds["position_ids"] = positions if len(shapes["position_ids"]) == 2 else np.stack([positions] * 3)
        logits, *presents = session.run(["logits", *pasts], feeds)
        feeds |= zip(pasts.values(), presents, strict=True)
        done = len(tokens)
        second, best = np.sort(logits[0, -1])[-2:]
        leads.append(float(best - second))
        tokens.append(int(logits[0, -1].argmax()))
        if tokens[-1] in np.ravel(config["eos_token_id"]):
            break
    return tokens[len(prompt) :], min(leads)


def values_without_a_shape(folder: Path) -> list[str]:
    model = load(folder / "model.onnx").model
    facts = infer_shapes(model)
    names = [value.name for node in model.graph for value in node.outputs if value.name]
    return [name for name in names if facts[name].likely_shape is None]


def check(folder: Path, count: int, passes: str | None) -> bool:
    document = Document(folder)
    if passes:
        document.optimize(passes)
    unknown = values_without_a_shape(folder)
    print(f"{folder.name}: {len(unknown)} tensors without a shape", *unknown[:3])
    has_passed = not unknown
    for backend, options in BACKENDS.items():
        try:
            generation = document.generate(options, prompt=PROMPT, tokens=count, runs=1)
        except OnnxscopeError as error:
            print(f"  {backend}: failed: {error}")
            has_passed = False
            continue
        expected, lead = expected_tokens(folder, list(generation.prompt_ids), count)
        is_equal = list(generation.token_ids) == expected
        facts = f"{len(expected)} tokens, {len(set(expected))} distinct, least lead {lead:.2g}"
        if generation.plans_created is not None:
            facts += f"; decoding plans: {generation.plans_created}"
        print(f"  {backend}: {'equal' if is_equal else 'DIFFERENT'} ({facts})")
        for note in generation.notes:
            print(f"    {note}")
        if not is_equal:
            print(f"    expected {expected}\n    got      {list(generation.token_ids)}")
            has_passed = False
    return has_passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--tokens", type=int, default=24)
    parser.add_argument("--passes", help="generate after these passes, such as 'default'")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)  # Each of the builder's models has a few stale annotations.
    results = [check(folder, arguments.tokens, arguments.passes) for folder in arguments.folders]
    print(f"{sum(results)} of {len(results)} models passed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
