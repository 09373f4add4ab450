"""Greedy decoding in a plain ONNX Runtime loop, which shares no code with the product."""

import json
from dataclasses import dataclass

import numpy as np
import onnxruntime

from language_models.genai import WINDOW


@dataclass
class Greedy:
    token_ids: list[int]
    logits: np.ndarray  # A row for each token.

    @property
    def margin(self):
        """The least lead of a chosen token over the second best."""
        ordered = np.sort(self.logits, axis=-1)
        return float((ordered[:, -1] - ordered[:, -2]).min())


class Runner:
    """Runs a file with those of the given arrays that it takes."""

    def __init__(self, path):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def __call__(self, arrays):
        feeds = {each.name: arrays[each.name] for each in self.session.get_inputs()}
        names = [each.name for each in self.session.get_outputs()]
        return dict(zip(names, self.session.run(None, feeds), strict=True))

    def empty_cache(self, head_size):
        caches = {}
        for each in self.session.get_inputs():
            if each.name.startswith("past_key_values"):
                length = WINDOW if each.shape[2] == "past_sliding_length" else 0
                caches[each.name] = np.zeros((1, each.shape[1], length, head_size), np.float32)
            elif each.name.endswith(".conv"):
                caches[each.name] = np.zeros((1, *each.shape[1:]), np.float32)
        return caches


def greedy(folder, prompt, count):
    """Generates `count` tokens with a tiny model. `prompt` is a list of ids, or the features of a speech model."""
    if (folder / "genai_config.json").exists():
        head_size = json.loads((folder / "genai_config.json").read_text("utf-8"))["model"]["decoder"]["head_size"]
        return decode(Runner(folder / "model.onnx"), None, head_size, prompt, {}, count)
    config = json.loads((folder / "config.json").read_text("utf-8"))
    if not config.get("is_encoder_decoder"):
        return decode(Runner(folder / "model.onnx"), None, config["head_dim"], prompt, {}, count)

    mask = np.ones((1, len(prompt)), np.int64)
    feeds = {"input_features": prompt, "input_ids": np.array([prompt]), "attention_mask": mask}
    states = Runner(folder / "encoder_model.onnx")(feeds)["last_hidden_state"]
    encoded = {"encoder_hidden_states": states, "encoder_attention_mask": mask}
    start = [config["decoder_start_token_id"]]
    if (folder / "decoder_model_merged.onnx").exists():
        merged = Runner(folder / "decoder_model_merged.onnx")
        return decode(merged, None, merged.session.get_outputs()[1].shape[3], start, encoded, count)
    first = Runner(folder / "decoder_model.onnx")
    return decode(first, Runner(folder / "decoder_with_past_model.onnx"), 0, start, encoded, count)


def decode(first, later, head_size, prompt, encoded, count):
    arrays = encoded | first.empty_cache(head_size)
    tokens = list(prompt)
    rows = []
    done = 0
    for step in range(count):
        arrays["input_ids"] = np.array([tokens[done:]], np.int64)
        arrays["attention_mask"] = np.ones((1, len(tokens)), np.int64)
        arrays["position_ids"] = np.arange(done, len(tokens), dtype=np.int64)[None]
        arrays["use_cache_branch"] = np.array([step > 0])
        results = (later if step and later else first)(arrays)
        rows.append(results.pop("logits")[0, -1])
        for name, array in results.items():
            if step == 0 or ".encoder." not in name:
                arrays[name.replace("present", "past" if name.endswith(".conv") else "past_key_values")] = array
        done = len(tokens)
        tokens.append(int(rows[-1].argmax()))
    return Greedy(tokens[len(prompt) :], np.array(rows))
