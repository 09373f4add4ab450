"""The wgpu decoder keeps its state on the device, and predicts what ONNX Runtime predicts."""

import gc

import numpy as np
import onnx
import pytest
import wgpu

from language_models.tokenizer import WORD_IDS
from onnxscope.engine import DeviceError, UsageError
from onnxscope.engine.backends.decoding import DecoderGraph, State
from onnxscope.engine.backends.trace import Trace
from onnxscope.engine.backends.wgpu.backend import WgpuBackend
from onnxscope.engine.gpu.device import Device
from onnxscope.engine.inputs.language.prompts import Prompt
from onnxscope.engine.passes.catalog import parse_pipeline
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.engine.workflows.language_model import LanguageModel
from onnxscope.engine.workflows.workspace import Workspace
from support.greedy import greedy
from support.models import assert_same, ints, make_model, noise, on_numpy, on_onnxruntime, to_program

PROMPT = WORD_IDS[3:60:7]
TOKENS = 14


def workload_of(folder, passes="", prompt=PROMPT, tokens=TOKENS):
    names = ("model.onnx", "decoder_model_merged.onnx", "decoder_with_past_model.onnx")
    context = Workspace(next(folder / name for name in names if (folder / name).exists())).at(0, lambda _: None)
    for choice in parse_pipeline(passes) if passes else ():
        context = context.then(choice)
    return LanguageModel(context).workload(Prompt("", tuple(prompt)), tokens, InputOptions())


def predictions(backend, decoder, workload, wants_logits=True):
    """Yields each step's prediction and detailed trace."""
    encoded = {}
    if workload.encoder:
        program, feeds = workload.encoder
        encoded = dict(zip(program.outputs, backend.open(program).run(feeds.values), strict=True))
    decoder.start(workload.start_inputs(encoded), len(workload.prompt) + workload.max_tokens)
    tokens = []
    for _ in range(workload.max_tokens):
        trace = Trace(detailed=True)
        prediction = decoder.step(workload.inputs_after(tokens), trace, wants_logits)
        tokens.append(prediction.token)
        yield prediction, trace


def assert_predicts(found, expected):
    assert [prediction.token for prediction, _ in found] == expected.token_ids
    np.testing.assert_allclose([prediction.logits for prediction, _ in found], expected.logits, atol=2e-3)


@pytest.mark.parametrize(
    ("kind", "passes", "limits"),
    [
        ("genai", "", "full"),
        ("genai-q4", "default", "full"),
        ("genai-q4", "", "minimal"),
        ("optimum", "", "full"),
        ("optimum", "default", "minimal"),
        ("merged", "default", "full"),
        ("split", "", "full"),
    ],
)
def test_two_plans_give_onnxruntimes_logits(devices, language_folders, kind, passes, limits):
    backend = WgpuBackend(devices[limits], fallback=False)
    workload = workload_of(language_folders[kind], passes)
    decoder = backend.open_decoder(workload.graph)
    assert_predicts(list(predictions(backend, decoder, workload)), greedy(language_folders[kind], PROMPT, TOKENS))
    assert not decoder.notes
    assert decoder.usage.plans_created == 2

    # The next sequence finds the last one's keys in the cache, and must not see them.
    other = PROMPT[::-1]
    again = workload_of(language_folders[kind], passes, other)
    assert_predicts(list(predictions(backend, decoder, again)), greedy(language_folders[kind], other, TOKENS))
    assert decoder.usage.plans_created == 2


@pytest.mark.parametrize("kind", ["genai", "optimum"])
def test_a_step_moves_a_few_bytes_and_allocates_nothing(devices, language_folders, kind):
    backend = WgpuBackend(devices["full"])
    workload = workload_of(language_folders[kind])
    decoder = backend.open_decoder(workload.graph)
    gc.collect()
    usages = []
    live_bytes = []
    for _ in predictions(backend, decoder, workload, wants_logits=False):
        usages.append(decoder.usage)
        live_bytes.append(backend.device.buffers.live_bytes)
    last = usages[-1]
    position_bytes = 2 * 2 * 2 * 16 * 4  # layers × (keys, values) × heads × size × bytes
    assert last.cache_bytes == (len(PROMPT) + TOKENS - 1) * position_bytes
    assert last.cache_bytes <= last.reserved_cache_bytes == usages[0].reserved_cache_bytes
    assert last.device_bytes == usages[1].device_bytes
    assert live_bytes[-1] <= live_bytes[1]
    assert last.transfer_bytes - usages[-2].transfer_bytes < position_bytes


def test_a_decoders_memory_is_its_own_whatever_shares_the_device(adapter, language_folders):
    backend = WgpuBackend(Device(adapter))
    workloads = [workload_of(language_folders["genai"], tokens=2) for _ in range(2)]
    first, second = (backend.open_decoder(workload.graph) for workload in workloads)
    list(predictions(backend, first, workloads[0]))
    alone = backend.device.buffers.live_bytes
    list(predictions(backend, second, workloads[1]))
    assert backend.device.buffers.live_bytes > 1.7 * alone
    assert first.usage == second.usage
    # The rest is the device's own, such as the buffers for its timestamps.
    assert 0.85 * alone < first.usage.device_bytes == first.usage.peak_bytes <= alone


def test_the_cost_of_a_step_follows_the_length_and_not_the_capacity(devices, language_folders):
    backend = WgpuBackend(devices["full"])
    workload = workload_of(language_folders["genai"], tokens=400)
    steps = predictions(backend, backend.open_decoder(workload.graph), workload)
    next(steps)
    for keys in (len(PROMPT) + 1, len(PROMPT) + 2):
        _, trace = next(steps)
        attention = [kernel for kernel in trace.kernels if kernel.op == "GroupQueryAttention"]
        assert len(attention) <= 2 * 4
        assert sum(kernel.flops for kernel in attention) == 2 * 4 * 4 * 16 * keys  # 2 layers, 4 heads of 16


@pytest.mark.parametrize("kind", ["genai", "genai-q4"])
def test_tied_weights_are_stored_once(devices, language_folders, kind):
    backend = WgpuBackend(devices["full"])
    workload = workload_of(language_folders[kind], "default", tokens=2)
    decoder = backend.open_decoder(workload.graph)
    in_file = sum(len(each.raw_data) for each in onnx.load(language_folders[kind] / "model.onnx").graph.initializer)
    sizes = []
    for _, trace in predictions(backend, decoder, workload):
        assert trace.memory.weight_bytes == pytest.approx(in_file, rel=0.01)
        sizes.append(decoder.usage.device_bytes)
    assert sizes[1] - sizes[0] < in_file / 2  # The two plans share them, too.


def test_a_step_past_the_capacity_is_refused(devices, language_folders):
    backend = WgpuBackend(devices["full"])
    workload = workload_of(language_folders["genai"])
    decoder = backend.open_decoder(workload.graph)
    decoder.start(workload.start_inputs({}), 16)
    for count in range(16 - len(PROMPT) + 1):
        decoder.step(workload.inputs_after([PROMPT[0]] * count))
    with pytest.raises(UsageError, match="longer than the 16 positions"):
        decoder.step(workload.inputs_after([PROMPT[0]] * 8))


@pytest.mark.parametrize("refuser", ["limit", "driver"])
def test_a_context_that_does_not_fit_in_memory_is_refused(adapter, language_folders, monkeypatch, refuser):
    if refuser == "limit" and adapter.info.type == "discrete":
        pytest.skip("the limit is on the host's memory")
    device = Device(adapter)
    workload = workload_of(language_folders["genai"])
    decoder = WgpuBackend(device).open_decoder(workload.graph)
    create = device.handle.create_buffer

    def create_small(size, usage):
        if size > 2**20:
            raise wgpu.GPUOutOfMemoryError("Not enough memory left.")
        return create(size=size, usage=usage)

    if refuser == "limit":
        monkeypatch.setenv("ONNXSCOPE_MAX_MEMORY_MIB", "20")
    else:
        monkeypatch.setattr(device.handle, "create_buffer", create_small)
    decoder.start(workload.start_inputs({}), 100_000)
    with pytest.raises(DeviceError, match="a context of 100,000 tokens do not fit"):
        decoder.step(workload.inputs_after([]))


# One layer of attention, in the ways that graphs spell it. `x` is the embedded tokens, as [1, tokens, 32].

HEADS = {name: f"{name}r = Reshape({name}p, split) {name} = Transpose<perm=[0,2,1,3]>({name}r)" for name in "qkv"}
SPLIT = " ".join(HEADS.values())
GROWN = f"{SPLIT} keys = Concat<axis=2>(past_k, k) values = Concat<axis=2>(past_v, v)"
SCORES = f"{GROWN} kt = Transpose<perm=[0,1,3,2]>(keys) s = MatMul(q, kt)"
JOIN = "ht = Transpose<perm=[0,2,1,3]>(h) a = Reshape(ht, join)"
LENGTHS = "n = Shape<start=1>(mask) total = Cast<to=6>(n) m = Sub(n, one) last = Cast<to=6>(m)"
GROUP_QUERY = "a, keys, values = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2"
CACHE = "qp, kp, vp, past_k, past_v, last, total"
WEIGHTS = {
    "table": noise(40, 32),
    "head": noise(32, 40),
    **{f"w{name}": noise(32, 32, seed=ord(name)) / 6 for name in "qkv"},
    "split": ints(1, -1, 2, 16),
    "join": ints(1, -1, 32),
    "one": ints(1),
    "two": ints(2),
    "fourth": np.array(0.25, np.float32),
    "zero": np.array(0, np.float32),
    "cos": np.cos(noise(64, 8)),
    "sin": np.sin(noise(64, 8)),
    "sinks": noise(2),
    "bytes": (10 * noise(32, 32)).astype(np.int8),
    "small": np.array(1 / 64, np.float32),
    "gain": noise(16),
    "other_gain": noise(16, seed=1),
}
STAYING = {
    "Attention with a past": f"""{SPLIT}
        h, keys, values = Attention<is_causal=1, softcap=3.0>(q, k, v, , past_k, past_v) {JOIN}""",
    "Attention after Concat": f"""{GROWN} new = Transpose(ids) grid = Max(new, mask) seen = Cast<to=9>(grid)
        h = Attention(q, keys, values, seen) {JOIN}""",
    "MultiHeadAttention": """
        a, keys, values = com.microsoft.MultiHeadAttention<num_heads=2>(qp, kp, vp, , , , past_k, past_v)""",
    "scaled keys and no NaN": f"""{GROWN} kt = Transpose<perm=[0,1,3,2]>(keys) ks = Mul(kt, fourth) s = MatMul(q, ks)
        w = Softmax(s) bad = IsNaN(w) good = Where(bad, zero, w) h = MatMul(good, values) {JOIN}""",
    "a bias for each key": f"""{SCORES} f = Cast<to=1>(mask) r = CumSum(f, one) b = Mul(r, fourth) t = Sub(s, b)
        w = Softmax(t) h = MatMul(w, values) {JOIN}""",
    "a window and a soft cap": f"{LENGTHS} {GROUP_QUERY}, local_window_size=6, softcap=2.0>({CACHE})",
    "sinks": f"{LENGTHS} {GROUP_QUERY}, do_rotary=1>({CACHE}, cos, sin, , , sinks)",
}
LEAVING = {
    "a softmax across heads": f"{SCORES} w = Softmax<axis=1>(s) h = MatMul(w, values) {JOIN}",
    "a mean of the cache": f"{GROWN} mean = ReduceMean(values, two) h = Add(q, mean) {JOIN}",
    "scores less their mean": f"""{SCORES} e = Exp(s) mean = ReduceMean(e) t = Div(s, mean) w = Softmax(t)
        h = MatMul(w, values) {JOIN}""",
}


def one_layer(attention):
    body = f"""x = Gather(table, ids) qp = MatMul(x, wq) kp = MatMul(x, wk) vp = MatMul(x, wv) {attention}
        y = Add(x, a) logits = MatMul(y, head)"""
    inputs = {"ids": ints([0]), "mask": ints([1]), "past_k": noise(1, 2, 0, 16), "past_v": noise(1, 2, 0, 16)}
    cache = (1, 2, "past", 16)
    shapes = {"ids": (1, "new"), "mask": (1, "total"), "past_k": cache, "past_v": cache}
    outputs = "float[1,?,40] logits, float[1,2,?,16] keys, float[1,2,?,16] values"
    return make_model(body, inputs, WEIGHTS, outputs, opset=23, shapes=shapes)


def assert_decodes(device, model, steps=20, oracle=None):
    """Feeds given tokens to a decoder and to ONNX Runtime, and compares each step's logits. Returns the decoder."""
    states = (State("past_k", "keys", 2), State("past_v", "values", 2))
    decoder = WgpuBackend(device).open_decoder(DecoderGraph(to_program(model), "logits", states))
    cache = {"past_k": noise(1, 2, 0, 16), "past_v": noise(1, 2, 0, 16)}
    decoder.start(cache, 3 + steps)
    for step in range(steps):
        inputs = {"ids": ints([7 * step % 40] if step else [5, 6, 7]), "mask": np.ones((1, 3 + step), np.int64)}
        logits, cache["past_k"], cache["past_v"] = on_onnxruntime(oracle or model, inputs | cache)
        np.testing.assert_allclose(decoder.step(inputs, wants_logits=True).logits, logits[0, -1], atol=1e-3)
    return decoder


@pytest.mark.parametrize("form", STAYING)
def test_the_cache_stays_on_the_device(device, form):
    decoder = assert_decodes(device, one_layer(STAYING[form]))
    assert not decoder.notes
    assert decoder.usage.plans_created == 2


def test_a_qdq_matmul_runs_on_integers_as_it_does_in_a_profile(devices):
    quantized = """xq = QuantizeLinear(x, fourth) xd = DequantizeLinear(xq, fourth) wd = DequantizeLinear(bytes, small)
        side = MatMul(xd, wd)"""
    model = one_layer(f"{quantized} {LENGTHS} {GROUP_QUERY}>(side, kp, vp, past_k, past_v, last, total)")
    decoder = assert_decodes(devices["full"], model, steps=3)
    decoder.start({"past_k": noise(1, 2, 0, 16), "past_v": noise(1, 2, 0, 16)}, 6)
    for ids, length in (([5, 6, 7], 3), ([1], 4)):
        trace = Trace(detailed=True)
        decoder.step({"ids": ints(ids), "mask": np.ones((1, length), np.int64)}, trace)
        assert "IntegerMatMul" in {kernel.op for kernel in trace.kernels}
    assert not decoder.notes


def test_norms_on_q_and_k_equal_nodes_of_their_own(device):
    """ONNX Runtime's CPU provider lacks these inputs."""
    node = f"{LENGTHS} {GROUP_QUERY}, do_rotary=1>"
    model = one_layer(f"{node}({CACHE}, cos, sin, , , , , , gain, other_gain)")
    norms = """qr = Reshape(qp, split) qs = RMSNormalization<epsilon=1e-6>(qr, gain) qn = Reshape(qs, join)
        kr = Reshape(kp, split) ks = RMSNormalization<epsilon=1e-6>(kr, other_gain) kn = Reshape(ks, join)"""
    oracle = one_layer(f"{norms} {node}(qn, kn, vp, past_k, past_v, last, total, cos, sin)")
    assert not assert_decodes(device, model, oracle=oracle).notes
    inputs = {"ids": ints([5, 6]), "mask": ints([1, 1]), "past_k": noise(1, 2, 0, 16), "past_v": noise(1, 2, 0, 16)}
    assert_same(on_numpy(model, inputs), on_onnxruntime(oracle, inputs))


def test_a_branch_that_changes_with_the_length_takes_one_more_plan(devices):
    """Models with long rotary embeddings switch their tables so."""
    branch = """limit = Constant<value_ints=[10]>() is_long = Greater(n, limit)
        c, s = If(is_long) <then_branch = long () => (float[64,8] lc, float[64,8] ls) { lc = Neg(sin) ls = Neg(cos) },
            else_branch = short () => (float[64,8] sc, float[64,8] ss) { sc = Identity(cos) ss = Identity(sin) }>"""
    decoder = assert_decodes(
        devices["full"], one_layer(f"{LENGTHS} {branch} {GROUP_QUERY}, do_rotary=1>({CACHE}, c, s)")
    )
    assert decoder.usage.plans_created == 3
    assert "planned again" in decoder.notes[0]


@pytest.mark.parametrize("form", LEAVING)
def test_another_use_of_the_cache_goes_through_the_host_and_says_so(devices, form):
    decoder = assert_decodes(devices["full"], one_layer(LEAVING[form]), steps=4)
    assert "passes through the host" in decoder.notes[0]
