"""GroupQueryAttention with a KV cache that holds only its sliding window, with ONNX Runtime as the oracle."""

import numpy as np
import onnx
import pytest

from language_models import write_folder
from onnxscope.engine import Document, InputOptions, ModelError, RunOptions
from onnxscope.engine.inputs.feeds import make_feeds
from support.greedy import greedy
from support.microsoft import node_model
from support.models import assert_same, noise, on_gpu, on_numpy, on_onnxruntime, to_ir

WINDOW = 4
ANGLES = [np.cos(noise(32, 8)), np.sin(noise(32, 8))]


def windowed_attention(capacity, length, totals):
    batch = len(totals)
    caches = noise(2, batch, 2, capacity, 16)
    lengths = [np.array(totals, np.int32) - 1, np.array(max(totals), np.int32)]
    operands = [noise(batch, length, 128), None, None, *caches, *lengths, *ANGLES, None, None, noise(4)]
    attributes = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "local_window_size": WINDOW}
    return node_model("GroupQueryAttention", operands, (7, 8, 11), 3, sliding_window_cache=1, **attributes)


def specified(results, capacity, totals):
    """The results without the caches' unused rows, which the operator leaves unspecified."""
    stride = capacity - WINDOW + 1
    parts = []
    for sequence, total in enumerate(totals):
        rows = total - stride * max(-((capacity - total) // stride), 0)
        parts += [results[0][sequence], *(x[sequence, :, :rows] for x in results[1:])]
    return parts


@pytest.mark.parametrize(
    ("capacity", "length", "totals"),
    [
        (4, 3, [3]),
        (4, 9, [9, 9]),
        (4, 1, [1, 3, 4, 5, 20]),
        (4, 3, [5]),
        (6, 1, [6, 7, 8, 10]),
        (6, 8, [8]),
        (6, 7, [16]),
    ],
    ids=str,
)
def test_the_window_slides_through_the_cache(device, capacity, length, totals):
    model, feeds = windowed_attention(capacity, length, totals)
    expected = specified(on_onnxruntime(model, feeds), capacity, totals)
    on_host = on_numpy(model, feeds)
    assert_same(specified(on_host, capacity, totals), expected)
    on_device = on_gpu(model, feeds, device)
    assert_same(specified(on_device, capacity, totals), expected)
    assert_same(on_device[1:], on_host[1:])


def test_a_cache_shorter_than_the_window_is_refused(device):
    model, feeds = windowed_attention(3, 1, [5])
    with pytest.raises(ModelError, match="at least the window's 4 rows"):
        on_numpy(model, feeds)
    with pytest.raises(ModelError, match="at least the window's 4 rows"):
        on_gpu(model, feeds, device)


# A position's keys and values take 256 bytes. Beside its window, one has a cache of 14 positions and one a convolution.
@pytest.mark.parametrize(("kind", "other_bytes"), [("genai-window", 14 * 256), ("genai-hybrid", 64 * 2 * 4)])
def test_generating_keeps_a_windowed_cache_at_its_size(adapter, tmp_path, kind, other_bytes):
    document = Document(write_folder(kind, tmp_path))
    for options in (RunOptions(backend="numpy"), RunOptions(backend="wgpu", fallback=False)):
        generation = document.generate(options, context=5, tokens=10, runs=1)
        assert list(generation.token_ids) == greedy(tmp_path, list(generation.prompt_ids), 10).token_ids
        assert generation.memory.kv_cache_bytes == 12 * 256 + other_bytes
    assert generation.plans_created == 1


def test_generated_inputs_give_the_cache_its_window(tmp_path):
    model = to_ir(onnx.load(write_folder("genai-window", tmp_path) / "model.onnx"))

    def shapes_with(**dims):
        return {info.name: info.shape for info in make_feeds(model, InputOptions(dims=dims)).infos}

    shapes = shapes_with(past_sequence_length=20)
    assert shapes["past_key_values.0.key"][2] == 12
    assert shapes["attention_mask"] == (1, 20 + shapes["input_ids"][1])
    shapes = shapes_with(past_sliding_length=15)
    assert shapes["past_key_values.0.key"][2] == 15
    assert shapes["attention_mask"] == shapes["input_ids"]
