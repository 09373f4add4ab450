"""Ranking the nodes at which a model lost its accuracy."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from onnxscope.engine import Document, RunOptions, UsageError
from onnxscope.engine.records.names import join_names
from onnxscope.engine.text.accuracy import describe_advice, describe_remedy
from onnxscope.engine.verify.sensitivity import deadline, hybrid
from onnxscope.resources import SAMPLES
from support.models import floats, make_model, noise, save_model

X = {"x": noise(4, 32)}


def layers(count, change=lambda at, weight: weight, prefix=""):
    weights = {f"w{at}": change(at, noise(32, 32, seed=at) / np.float32(32**0.5)) for at in range(count)}
    body = " ".join(f"@m{at} = MatMul(@t{at}, w{at}) @t{at + 1} = Tanh(@m{at})" for at in range(count))
    return make_model(f"@t0 = Neg(x) {body} y = Neg(@t{count})".replace("@", prefix), X, weights)


def documents(folder, reference, candidate):
    return Document(save_model(folder, reference, "old.onnx")), Document(save_model(folder, candidate, "new.onnx"))


def disturbed(at, weight):
    return weight + noise(32, 32, seed=99 + at) * np.float32({3: 0.02, 1: 0.004}.get(at, 1e-4))


@pytest.mark.parametrize("prefix", ["", "renamed_"])
def test_a_disturbed_weight_ranks_first_though_it_is_not_the_first_to_differ(tmp_path, prefix):
    old, new = documents(tmp_path, layers(6), layers(6, disturbed, prefix))
    found = new.diagnose(old)
    assert [(each.node, each.cause) for each in found.culprits[:2]] == [("m3", "weights"), ("m1", "weights")]
    assert found.verdict == "failed"
    assert found.culprits[0].candidate_node == f"{prefix}m3"
    assert found.culprits[0].gain > 0.7
    assert found.restorations[0].measured_error < 0.05 * found.relative_l2
    assert {"m3", "m1"} <= set(found.keep)
    assert "generated" in found.notes[0]
    assert found.drift[0] == (f"{prefix}t0", 0)
    assert old.diagnose(old).culprits == ()


@pytest.fixture
def clock(monkeypatch):
    """A clock on which each piece of a model takes a second to run, and nothing else takes time."""
    state = SimpleNamespace(now=0)
    run = hybrid.Hybrid._run

    def timed(*arguments):
        state.now += 1
        return run(*arguments)

    monkeypatch.setattr(hybrid.Hybrid, "_run", timed)
    monkeypatch.setattr(deadline, "time", SimpleNamespace(perf_counter=lambda: state.now))
    return state


def test_the_ranking_keeps_to_its_time_and_advises_only_what_it_tried(tmp_path, clock):
    old, new = documents(tmp_path, layers(30), layers(30, disturbed))
    lists = []
    for seconds in (20, 200, 600):
        clock.now = 0
        found = new.diagnose(old, seconds=seconds, tolerance=0.02)
        assert clock.now <= seconds + 2
        assert found.verdict == "failed"
        assert found.out_of_time
        assert "Time ran out" in found.notes[-1]
        assert set(found.keep or ()) <= {each.node for each in found.culprits if each.gain is not None}
        lists.append(found.keep)
    assert lists[0] is None
    assert "m3" in lists[-1]
    found = new.diagnose(old, seconds=600, tolerance=1e-6)
    assert found.keep is None
    assert "Among the nodes that were tried, no list" in describe_remedy(found)


def test_groups_find_a_node_whose_own_error_is_small(tmp_path, clock):
    """The first layer's error is the smallest, and the subtraction after it makes that the largest."""

    def model(change):
        weights = {f"w{at}": floats(1 + change * (-1) ** at) for at in range(80)}
        body = " ".join(f"t{at + 1} = Mul(t{at}, w{at})" for at in range(80))
        weights |= {"c": floats(1000), "v": floats(1 + change / 10)}
        return make_model(f"a = Add(x, c) first = Mul(a, v) t0 = Sub(first, c) {body} y = Neg(t80)", X, weights)

    old, new = documents(tmp_path, model(0), model(1e-3))
    found = new.diagnose(old, seconds=4000)
    assert found.culprits[0].node == "first"
    assert found.untried


def test_an_error_in_a_faint_branch_is_tried_last(tmp_path):
    def model(branch, trunk):
        weights = {"faint": floats(1e-3 * branch), "w": floats(trunk)}
        return make_model("b = Mul(x, faint) s = Add(x, b) y = Mul(s, w)", X, weights)

    old, new = documents(tmp_path, model(1, 1), model(1.5, 1.01))
    tried, untried = new.diagnose(old, seconds=1e-9).culprits
    assert tried.node == "y"
    assert untried.gain is None


def test_the_verdict_comes_first_and_a_pass_is_still_ranked(tmp_path):
    old, new = documents(tmp_path, layers(4), layers(4, disturbed))
    messages = []
    found = new.diagnose(old, require="cosine=0.9", progress=messages.append)
    assert messages[1].startswith("passed on generated inputs. The cosine similarity of 'y' is 0.99")
    assert messages[-1] == "Restoring node 4 of 4"
    assert found.culprits[0].node == "m3"
    assert found.keep is None
    assert new.diagnose(old, require="cosine=0.9", tolerance=1e-3).verdict == "failed"


def test_the_list_for_a_requirement_meets_its_mean(tmp_path):
    old, new = documents(tmp_path, layers(4), layers(4, disturbed))
    samples = tmp_path / "samples"
    samples.mkdir()
    for seed in range(3):
        np.savez(samples / str(seed), x=noise(4, 32, seed=seed))
    found = new.diagnose(old, samples=samples, require=["kl=1e-4", "top1=0.1"])
    assert found.verdict == "failed"
    assert [each.passed for each in found.accuracy] == [False, True]
    assert found.sample == found.accuracy[0].worst_sample
    assert found.ranked_by == "kl"
    assert found.keep == ("m3",)
    mended = layers(4, lambda at, weight: weight if at == 3 else disturbed(at, weight))
    document = Document(save_model(tmp_path, mended, "mended.onnx"))
    assert document.diagnose(old, samples=samples, require="kl=1e-4").verdict == "passed"


def test_a_search_goes_on_where_it_stopped(tmp_path):
    old, new = documents(tmp_path, layers(4), layers(4, disturbed))
    whole = new.diagnose(old)
    found = new.diagnose(old, seconds=1e-9)
    assert found.untried == len(whole.culprits) - 1 > 1
    assert found.culprits[0].gain is not None
    messages = []
    for _ in range(found.untried):
        found = new.diagnose(old, seconds=1e-9, resume=found, progress=messages.append)
    assert found.culprits == whole.culprits
    assert not any("Time ran out" in note for note in found.notes)
    ablations = [message for message in messages if message.startswith("Restoring node")]
    assert len(ablations) == len(whole.culprits) - 1
    with pytest.raises(UsageError, match="Start a new one"):
        old.diagnose(old, resume=found)


def test_an_overflow_ranks_first_and_keeping_its_list_mends_the_conversion(tmp_path):
    body = "m = MatMul(x, w) b = Mul(m, big) s = Mul(b, b) r = ReduceMean<axes=[1]>(s)"
    body += " q = Sqrt(r) d = Div(b, q) y = Tanh(d)"
    model = make_model(body, X, {"w": noise(32, 32), "big": floats(200)})
    model.graph.node[3].name = "r,1"
    document = Document(save_model(tmp_path, model))
    document.apply("to-float16")
    found = document.diagnose()
    assert found.verdict == "failed"
    assert found.culprits[0].node == "s"
    assert found.culprits[0].cause == "overflow"
    assert found.keep == ("s", "r,1", "q")
    document.back()
    document.apply("to-float16", keep=join_names(found.keep))
    assert document.verify().verdict == "passed"


def test_quantized_weights_and_activations_are_told_apart(tmp_path):
    whole = np.rint(noise(32, 8) * 30).astype(np.int8)
    body = """q, s, z = DynamicQuantizeLinear(x) i = MatMulInteger(q, w, z) f = Cast<to=1>(i) y = Mul(f, s)"""
    old, new = documents(
        tmp_path, make_model("y = MatMul(x, w)", X, {"w": whole.astype(np.float32)}), make_model(body, X, {"w": whole})
    )
    found = new.diagnose(old, tolerance=1e-6)
    assert describe_advice(found).startswith("Exclude them from quantization")
    (sensitivity,) = found.culprits
    assert sensitivity.node == "y"
    assert sensitivity.candidate_node == "i"
    assert sensitivity.cause == "computing"
    assert sensitivity.gain == 1
    assert sensitivity.weight_error < 1e-6 < sensitivity.compute_error


def test_tensors_are_paired_across_folding_and_conversion(clock):
    document = Document(SAMPLES[0].path)
    for name in ("fold-bn", "recognize-activations", "to-float16"):
        document.apply(name)
    found = document.diagnose(tolerance=1e-6, seconds=200)
    assert len(found.drift) > 15
    assert max(error for _, error in found.drift) < 0.01
    assert len(document.errors(RunOptions(backend="numpy"))) > 15


def test_a_quantizer_that_drops_a_relu_and_passes_its_name_on(tmp_path):
    weights = {"w": noise(32, 32), "v": noise(32, 8), "s": np.float32(0.1), "z": np.uint8(0)}
    old = make_model("a = MatMul(x, w) r = Relu(a) y = MatMul(r, v)", X, weights)
    body = "r = MatMul(x, w) q = QuantizeLinear(r, s, z) d = DequantizeLinear(q, s, z) y = MatMul(d, v)"
    old, new = documents(tmp_path, old, make_model(body, X, weights | {"v": weights["v"] * np.float32(0.7)}))
    assert [(each.node, each.cause) for each in new.diagnose(old).culprits] == [("y", "weights"), ("r", "computing")]


def test_an_output_that_is_clipped_to_its_range_is_blamed(tmp_path):
    weights = {"w": noise(32, 8), "s": np.float32(0.01), "z": np.uint8(128)}
    old = make_model("y = MatMul(x, w)", X, weights)
    new = make_model("m = MatMul(x, w) q = QuantizeLinear(m, s, z) y = DequantizeLinear(q, s, z)", X, weights)
    old, new = documents(tmp_path, old, new)
    assert [(each.node, each.cause, each.gain) for each in new.diagnose(old).culprits] == [("y", "computing", 1)]


def test_a_layer_is_paired_with_its_bias_though_the_quantizer_splits_that_off(tmp_path):
    weights = {"w": noise(32, 8), "b": noise(8) / 2}
    old = make_model("g = Gemm(x, w, b) r = Relu(g) y = Neg(r)", X, weights)
    new = make_model("m = MatMul(x, w) a = Add(m, b) r = Relu(a) y = Neg(r)", X, weights | {"w": weights["w"] * 1.05})
    old, new = documents(tmp_path, old, new)
    assert [(each.node, each.gain) for each in new.diagnose(old).culprits] == [("g", 1)]


def test_integer_operators_in_a_row_are_ranked_one_by_one(tmp_path):
    levels = {name: np.rint(noise(32, 32, seed=seed) * 30).astype(np.int8) for seed, name in enumerate("uvw")}
    scales = {"s": np.float32(0.04), "z": np.int8(0), "t": np.float32(0.005)}
    right = {name: each * scales["t"] for name, each in levels.items()}
    old = make_model("a = MatMul(x, u) b = MatMul(a, v) y = MatMul(b, w)", X, right)
    layers = (f"{y} = QLinearMatMul({x}, s, z, {w}, t, z, s, z)" for x, w, y in ("pui", "ivj", "jwk"))
    body = f"p = QuantizeLinear(x, s, z) {' '.join(layers)} y = DequantizeLinear(k, s, z)"
    old, new = documents(tmp_path, old, make_model(body, X, levels | scales | {"v": levels["v"] // 16 * 16}))
    found = new.diagnose(old)
    assert len(found.culprits) == 3
    assert found.culprits[0].candidate_node == "j"
    assert found.keep == ("b",)


@pytest.mark.parametrize("output", ["last", "all"])
def test_a_node_in_a_loop_is_ranked_over_all_iterations(tmp_path, output):
    body = f"""last, all = Loop<body = step (int64 i, bool go, float[4,32] h)
        => (bool on, float[4,32] t, float[4,32] o) {{
        on = Identity(go) [first] a = MatMul(h, w1) [second] b = MatMul(a, w3) [squash] t = Tanh(b) o = Neg(t)
    }}>(count, , x) y = Abs({output})"""

    def model(change):
        weights = {f"w{at}": change(at, noise(32, 32, seed=at) / np.float32(32**0.5)) for at in (1, 3)}
        return make_model(body, X, weights | {"count": np.array(4)})

    old, new = documents(tmp_path, model(lambda at, weight: weight), model(disturbed))
    found = new.diagnose(old, require="sqnr=22")
    assert [(each.node, each.op) for each in found.culprits] == [("second", "MatMul"), ("first", "MatMul")]
    assert found.keep == ("second",)
    mended = model(lambda at, weight: weight if at == 3 else disturbed(at, weight))
    measured = Document(save_model(tmp_path, mended)).diagnose(old).relative_l2
    assert found.culprits[0].restored_error == pytest.approx(measured, rel=1e-3)


def test_packed_weights_are_ranked_as_they_run(tmp_path):
    weights = {"w": noise(32, 8), "b": noise(8)}
    levels = (np.clip(np.rint(weights["w"].T * 2), -8, 7) + 8).astype(np.uint8)
    packed = {"q": (levels[:, ::2] | levels[:, 1::2] << 4).reshape(8, 2, 8), "s": np.full(16, 0.5, np.float32)}
    old = make_model("m = Gemm(x, w, b) y = Neg(m)", X, weights)
    body = "m = com.microsoft.MatMulNBits<K=32, N=8, block_size=16>(x, q, s, , , b) y = Neg(m)"
    old, new = documents(tmp_path, old, make_model(body, X, weights | packed))
    found = new.diagnose(old)
    (sensitivity,) = found.culprits
    assert sensitivity.node == "m"
    assert sensitivity.weight_error == pytest.approx(found.relative_l2, rel=1e-4)


def test_outputs_that_are_sequences_get_a_verdict(tmp_path):
    models = (make_model(f"a = {op}(x) y = SequenceConstruct(a, x)", X) for op in ("Abs", "Relu"))
    old, new = documents(tmp_path, *models)
    assert new.diagnose(old).verdict == "failed"
    assert old.diagnose(old).verdict == "passed"


def test_samples_and_saved_outputs(tmp_path):
    old, new = documents(tmp_path, make_model("y = Abs(x)", X), make_model("y = Relu(x)", X))
    for folder in ("samples", "expected"):
        (tmp_path / folder).mkdir()
    for name, sign in (("a", 1), ("b", -1), ("c", 1)):
        np.savez(tmp_path / "samples" / name, x=sign * np.abs(X["x"]))
        np.savez(tmp_path / "expected" / name, y=np.abs(X["x"]))
    for reference in (old, tmp_path / "expected"):
        found = new.diagnose(reference, samples=tmp_path / "samples")
        assert found.verdict == "failed"
        assert found.sample == "b.npz"
        assert found.samples == 3
        assert not found.generated_inputs
    onnx.save(make_model("y = Abs(x)", {"x": noise(3)}), tmp_path / "other.onnx")
    with pytest.raises(UsageError, match="does not take"):
        new.diagnose(Document(tmp_path / "other.onnx"))


def test_the_list_to_keep_holds_on_every_sample(tmp_path):
    """Each sample reaches one of the two wrong weights only."""
    inputs = {"p": noise(1, 4), "q": noise(1, 4)}
    body = "a = MatMul(p, v) b = MatMul(q, w) y = Add(a, b)"
    v = noise(4, 4, seed=1)
    w = noise(4, 4, seed=2)
    zeros = np.zeros((1, 4), np.float32)
    right = {"v": v, "w": w}
    wrong = {"v": v * np.float32(2), "w": w * np.float32(1.1)}
    old, new = documents(tmp_path, make_model(body, inputs, right), make_model(body, inputs, wrong))
    samples = tmp_path / "samples"
    samples.mkdir()
    np.savez(samples / "0.npz", p=inputs["p"], q=zeros)
    assert new.diagnose(old, samples=samples).keep == ("a",)
    np.savez(samples / "1.npz", p=zeros, q=inputs["q"])
    found = new.diagnose(old, samples=samples)
    assert found.sample == "0.npz"
    assert found.keep == ("a", "b")
    assert "tolerance: a, b." in describe_remedy(found)


def test_saved_outputs_of_another_shape_are_described_as_they_are(tmp_path):
    np.savez(tmp_path / "saved.npz", y=noise(2, 32))
    found = Document(save_model(tmp_path, layers(1))).diagnose(tmp_path / "saved.npz")
    assert found.outputs[0].problem == "it is float32 4×32, not float32 2×32"
    assert "the inputs that made them" in found.notes[0]
