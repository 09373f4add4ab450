"""`generate`, and the other commands on a language model's folder."""

import numpy as np
import pytest

from onnxscope.engine import read_capture
from onnxscope.engine.text.wording import printable
from support.greedy import greedy
from support.language import TEXT, change_json, forbid_token

QUICKLY = ("--tokens", "5", "--runs", "1")
ON_NUMPY = (*QUICKLY, "--backend", "numpy")


def test_the_json_has_the_tokens_and_both_phases(quick, language_folders, adapter):
    folder = language_folders["genai"]
    result = quick.json("generate", folder, "--prompt", TEXT, *QUICKLY, "--no-fallback", "--passes", "default")
    assert result["token_ids"] == greedy(folder, result["prompt_ids"], 5).token_ids
    assert result["ttft_ms"] >= result["prefill"]["latency_ms"]["median"]
    decode = result["decode"]
    assert result["tokens_per_second"] == pytest.approx(1000 / decode["step_ms"])
    assert result["prefill"]["kernels"][0]["time_ms"] > 0
    assert decode["kernels"][0]["time_ms"] > 0
    assert decode["plans_created"] <= 2
    assert 0 < decode["transfer_bytes_per_token"] < result["memory"]["kv_cache_bytes"] < result["memory"]["peak_bytes"]


def test_the_text_comes_first_and_cannot_steer_the_terminal(quick, language_folders, tmp_path):
    folder = language_folders.copy("genai", tmp_path)
    escaping = {"type": "Replace", "pattern": {"String": "Ġ"}, "content": "\x1b[2J[b]"}
    change_json(folder / "tokenizer.json", lambda tokenizer: tokenizer.update(decoder=escaping))
    printed = quick("generate", folder, "--prompt", TEXT, *ON_NUMPY, "-o", tmp_path / "run.oxs").stdout
    text = printed.splitlines()[0]
    assert text.count("\\x1b[2J[b]") == 5
    assert "\x1b" not in printed
    assert "tokens/s" in printed
    assert quick("generate", tmp_path / "run.oxs").stdout == printed


def test_compare_gates_on_the_first_token_that_differs(quick, language_folders, tmp_path):
    folder = language_folders["genai"]
    before = tmp_path / "before.oxs"
    tokens = quick.json("generate", folder, "--chat", TEXT, *ON_NUMPY, "-o", before)["token_ids"]
    changed = forbid_token(language_folders.copy("genai", tmp_path), tokens[2])
    after = tmp_path / "after.oxs"
    quick("generate", changed, "--chat", TEXT, *ON_NUMPY, "-o", after)
    for pair in ((before, after), (before, changed, "--runs", "1"), (folder, changed, "--chat", TEXT, *ON_NUMPY)):
        result = quick.json("compare", *pair, "--same-tokens", status=1)
        assert result["generation"]["first_difference"]["index"] == tokens.index(tokens[2])
    printed = "".join(quick("compare", before, after, "--same-tokens", status=1).stdout.split())
    for label, capture in (("Baseline text", before), ("Candidate text", after)):
        text = printable(read_capture(capture).latest_generation.text)
        assert "".join(f"{label}{text}".split()) in printed
    assert "passed: Tokens: the same" in quick("compare", before, folder, "--runs", "1", "--same-tokens").stdout
    assert "its own prompt" in quick("compare", before, folder, "--prompt", "a", status=2).stderr

    quick("profile", folder, "--backend", "numpy", "--runs", "1", "-o", after)
    assert "workload" in quick("compare", before, after, "--max-increase", "latency=5%", status=2).stderr
    assert "two generations" in quick("compare", after, after, "--same-tokens", status=2).stderr


def test_the_other_commands_open_a_folder(quick, language_folders, tmp_path):
    folder = language_folders["genai"]
    listing = quick("info", folder).stdout
    assert "past_key_values.*.* (4 cache tensors)" in listing
    assert "past_key_values.0" not in listing
    quick("run", folder, "--backend", "numpy", "-o", tmp_path / "out.npz")
    assert np.load(tmp_path / "out.npz")["present.0.key"].shape[-1] == 16
    assert quick.json("diff", folder, folder / "model.onnx")["changed"] == []
    quick("edit", folder, "--rename", "logits=scores", "-o", tmp_path / "edited.onnx")
    assert "no output 'logits'" in quick("generate", tmp_path / "edited.onnx", "--context", "3", status=2).stderr
