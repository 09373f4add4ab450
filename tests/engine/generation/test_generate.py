"""Generations have ONNX Runtime's greedy tokens, and figures that fit the model."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import tokenizers

from language_models import Sizes
from language_models.encoder_decoder import FRAMES, MEL_BINS
from onnxscope.engine import Document, InputOptions, RunOptions
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.generation import GenerationPhase
from support.greedy import greedy
from support.language import TEXT, change_json, change_model

NUMPY = RunOptions(backend="numpy")


def generate(path, options=NUMPY, **request):
    document = path if isinstance(path, Document) else Document(path)
    return document.generate(options, **{"tokens": 8, "runs": 1, **request})


def tokenizer_of(folder):
    return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))


@pytest.mark.parametrize(
    ("kind", "backend"),
    [("genai-hybrid", "numpy"), ("split", "numpy"), ("genai", "onnxruntime"), ("optimum", "wgpu"), ("merged", "wgpu")],
)
def test_the_tokens_are_those_of_a_plain_loop(kind, backend, language_folders, request):
    if backend == "wgpu":
        request.getfixturevalue("adapter")
    folder = language_folders[kind]
    streamed = []
    result = generate(folder, RunOptions(backend=backend), prompt=TEXT, on_token=streamed.append)
    tokenizer = tokenizer_of(folder)
    assert list(result.prompt_ids) == tokenizer.encode(TEXT).ids
    assert list(result.token_ids) == greedy(folder, result.prompt_ids, 8).token_ids
    assert result.text == tokenizer.decode(result.token_ids)
    assert "".join(token.text for token in streamed) == result.text
    assert all(profile.kernels for profile in result.phases.values())
    assert (GenerationPhase.ENCODER in result.phases) == (kind in ("merged", "split"))
    assert result.memory.peak_bytes > result.memory.kv_cache_bytes + 4 * 100_000  # Each has more parameters.
    assert (result.memory.method == "process") == (backend == "onnxruntime")


@pytest.mark.parametrize("kind", ["genai-q4", "merged"])
def test_passes_and_renamed_tensors_keep_the_tokens(kind, language_folders):
    document = Document(language_folders[kind])
    document.optimize(verify=False)
    document.edit("rename", old=("input_ids",), new=("words",), verify=False)
    result = generate(document, prompt=TEXT)
    assert list(result.token_ids) == greedy(language_folders[kind], result.prompt_ids, 8).token_ids
    assert result.prefill.passes[-1] == "rename"


def test_the_cache_grows_by_one_position_in_each_step(language_folders):
    result = generate(language_folders["genai"], context=20)
    sizes = Sizes()
    position_bytes = 2 * sizes.layers * sizes.kv_heads * sizes.head_size * 4
    assert [step.context for step in result.steps] == list(range(21, 28))
    assert [step.cache_bytes for step in result.steps] == [position_bytes * count for count in range(21, 28)]
    assert result.memory.kv_cache_bytes == position_bytes * 27
    assert result.tokens_per_second == pytest.approx(1000 / np.median([step.time_ms for step in result.steps]))
    work = {phase: sum(kernel.flops for kernel in profile.kernels) for phase, profile in result.phases.items()}
    assert 15 < work[GenerationPhase.PREFILL] / work[GenerationPhase.DECODE] < 21


def test_a_chat_message_goes_through_the_template(language_folders):
    folder = language_folders["genai"]
    result = generate(folder, chat="rain é")
    assert result.prompt == "<|im_start|>user\nrain é<|im_end|>\n<|im_start|>assistant\n"
    assert list(result.prompt_ids) == tokenizer_of(folder).encode(result.prompt).ids


def test_the_end_token_ends_a_prompts_text_and_not_a_made_up_one(language_folders, tmp_path):
    folder = language_folders.copy("genai", tmp_path)
    free = generate(folder, prompt=TEXT)
    made_up = generate(folder, context=5)
    ends = [free.token_ids[2], made_up.token_ids[0]]
    change_json(folder / "genai_config.json", lambda config: config["model"].update(eos_token_id=ends))
    ended = generate(folder, prompt=TEXT)
    assert ended.reached_end
    assert ended.token_ids == free.token_ids[:3]
    assert ended.text == "".join(free.token_texts[:2])
    assert generate(folder, context=5).token_ids == made_up.token_ids


def test_one_token_has_no_decode_step(language_folders):
    result = generate(language_folders["genai"], prompt=TEXT, tokens=1)
    assert result.tokens_per_second is None
    assert list(result.phases) == [GenerationPhase.PREFILL]


def test_an_encoder_takes_arrays(language_folders, tmp_path):
    folder = language_folders["speech"]
    features = np.random.default_rng(1).standard_normal((1, MEL_BINS, FRAMES), np.float32)
    np.save(tmp_path / "speech.npy", features)
    result = generate(folder, inputs=InputOptions(sources=(str(tmp_path / "speech.npy"),)))
    assert list(result.token_ids) == greedy(folder, features, 8).token_ids
    with pytest.raises(UsageError, match="The encoder takes input_features"):
        generate(folder)


@pytest.mark.parametrize("file", ["encoder_model.onnx", "decoder_model.onnx"])
def test_any_part_generates_with_the_others(file, language_folders):
    folder = language_folders["split"]
    result = generate(folder / file, prompt=TEXT)
    assert list(result.token_ids) == greedy(folder, result.prompt_ids, 8).token_ids


def test_a_bare_file_takes_a_context_and_no_text(language_folders, tmp_path):
    folder = language_folders["genai"]
    bare = tmp_path / "bare.onnx"
    bare.write_bytes((folder / "model.onnx").read_bytes())
    result = generate(bare, context=6)
    assert list(result.token_ids) == greedy(folder, result.prompt_ids, 8).token_ids
    assert result.text == ""
    with pytest.raises(UsageError, match=r"has no tokenizer\.json"):
        generate(bare, prompt=TEXT)


def test_sizes_for_one_run_do_not_fill_the_cache(language_folders):
    folder = language_folders["genai"]
    result = generate(folder, prompt=TEXT, inputs=InputOptions(dims={"past_sequence_length": 5, "batch_size": 2}))
    assert list(result.token_ids) == greedy(folder, result.prompt_ids, 8).token_ids
    assert "ignored those of past_sequence_length, batch_size" in " ".join(result.notes)


def test_a_profile_says_that_it_is_not_decoding(language_folders):
    profile = Document(language_folders["genai"]).profile(NUMPY, warmup=0, runs=1)
    assert "not decoding" in profile.notes[0]
    assert {each.shape[-1] for each in profile.inputs if each.name.startswith("past")} == {Sizes().head_size}


def test_an_unknown_state_is_named_and_can_be_given(language_folders, tmp_path):
    folder = language_folders.copy("genai", tmp_path)
    state = onnx.helper.make_tensor_value_info("memory", onnx.TensorProto.FLOAT, [1])
    change_model(folder / "model.onnx", lambda graph: graph.input.append(state))
    with pytest.raises(UsageError, match="the input 'memory', which generating does not know"):
        generate(folder, prompt=TEXT)
    assert len(generate(folder, prompt=TEXT, inputs=InputOptions(sources=("memory=[1]",))).token_ids) == 8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Say what to start from"),
        ({"prompt": ""}, "The prompt has no tokens"),
        ({"prompt": "a", "context": 3}, "only one of"),
        ({"context": 10**5}, "the model's context holds"),
        ({"prompt": "a", "tokens": 10**5}, "Ask for at most"),
        ({"context": 10**14}, "A prompt of"),
    ],
)
def test_a_request_that_cannot_work_is_refused(arguments, message, language_folders):
    with pytest.raises(UsageError, match=message):
        generate(language_folders["genai"], **arguments)


def test_a_cache_past_the_memory_limit_is_refused(language_folders):
    with pytest.raises(UsageError, match="With a KV cache for 1,000,000,000,001 tokens"):
        generate(language_folders["merged"], prompt=TEXT, tokens=10**12)


def test_frozen_shapes_are_refused(language_folders):
    document = Document(language_folders["optimum"])
    document.apply("freeze-shapes")
    with pytest.raises(UsageError, match="frozen shapes"):
        generate(document, prompt=TEXT)


def test_the_peak_holds_the_weights_of_every_part(language_folders):
    result = generate(language_folders["split"], prompt=TEXT, tokens=2)
    weight_bytes = sum(profile.memory.weight_bytes for profile in result.phases.values())
    assert weight_bytes + result.memory.kv_cache_bytes < result.memory.peak_bytes < 1.5 * weight_bytes


def test_tuning_sees_the_shapes_of_both_phases(language_folders, monkeypatch):
    lengths = []

    def tune(program, feeds, progress):
        shapes = {info.name: info.shape for info in feeds.infos}
        lengths.append((shapes["input_ids"][1], shapes["past_key_values.0.key"][2]))
        return ()

    monkeypatch.setattr("onnxscope.engine.workflows.generate.require_tuner", lambda _: SimpleNamespace(tune=tune))
    generate(language_folders["genai"], context=9, tokens=2, tune=True)
    assert lengths == [(9, 0), (1, 9)]
