"""Finding the nodes that a runtime gets wrong, and why."""

import sys
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pytest

from onnxscope.engine import Document, RunOptions, UsageError
from onnxscope.engine.backends import selection
from onnxscope.engine.backends.base import Session
from onnxscope.engine.backends.numpy import NumpyBackend
from onnxscope.engine.backends.onnxruntime.backend import OrtBackend
from onnxscope.engine.ops.interpreter import Interpreter
from onnxscope.engine.records.faults import Cause, Enclosure
from onnxscope.engine.text.faults import describe_fault
from onnxscope.engine.verify.faults import isolation
from support.models import floats, ints, make_model, noise, save_model
from support.planting import CrashingBackend, Plant, PlantedBackend, planted

pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered in cast")

X = {"x": noise(4, 16)}
ORT = RunOptions(backend="onnxruntime")
SIMULATED = RunOptions(backend="simulated")


@pytest.fixture(autouse=True)
def backends(monkeypatch):
    monkeypatch.setitem(selection.BACKENDS, "planted", PlantedBackend)
    monkeypatch.setitem(selection.BACKENDS, "crashing", CrashingBackend)
    monkeypatch.setattr(OrtBackend, "can_crash", False)  # A process of its own takes a second to start.


@pytest.fixture
def simulate(monkeypatch):
    """Registers a runtime that computes each node on NumPy, and passes the results through a function."""

    def register(change):
        class Changed(Interpreter):
            def evaluate(self, call, scope):
                return change(call, [scope.get(name) for name in call.inputs], super().evaluate(call, scope))

        @dataclass
        class ChangedSession(Session):
            program: object

            def run(self, arguments, seed=0, trace=None):
                return Changed(seed).run(self.program, arguments)

        class Simulated(NumpyBackend):
            name = "simulated"
            has_own_kernels = False
            is_reference = False

            def open(self, program):
                return ChangedSession(program)

        monkeypatch.setitem(selection.BACKENDS, "simulated", Simulated)

    return register


def opened(folder, body, inputs=X, weights=None, **options):
    document = Document(save_model(folder, make_model(body, inputs, weights, **options)))
    document.set_inputs(arrays=inputs)
    return document


@pytest.fixture
def layers(tmp_path):
    """Six layers of m, a and t, with a residual connection around each."""
    names = ["x", *(f"r{at}" for at in range(6))]
    body = " ".join(
        f"m{at} = MatMul({source}, w{at}) a{at} = Add(m{at}, b) t{at} = Tanh(a{at}) {result} = Add(t{at}, {source})"
        for at, (source, result) in enumerate(pairwise(names))
    )
    weights = {f"w{at}": noise(16, 16, seed=at) / 4 for at in range(6)} | {"b": noise(16)}
    return opened(tmp_path, f"{body} y = Neg(r5)", weights=weights)


@pytest.mark.parametrize("reference", ["numpy", "cpu"])
def test_the_wrong_kernel_is_the_only_culprit(layers, reference):
    result = layers.verify(planted(Plant("t3")), reference=reference)
    assert result.verdict == "failed"
    (fault,) = result.faults
    assert fault.nodes == ("t3",)
    assert fault.cause is Cause.KERNEL
    assert fault.error == pytest.approx(0.5, rel=1e-3)
    assert [each.node for each in result.culprits] == ["t3"]
    assert result.first_divergence.node == "t3"


@pytest.mark.parametrize("layer", range(6))
def test_a_fused_group_stays_whole_wherever_the_halves_part(layers, layer):
    group = f"m{layer}", f"a{layer}", f"t{layer}"
    options = planted(Plant(group[0], fused_with=group[1:]))
    (fault,) = layers.verify(options).faults
    assert fault.node == group[0]
    assert fault.nodes == group
    assert fault.cause is Cause.FUSION
    assert fault.control_error < 1e-5


def test_several_faults_rank_by_their_own_errors(layers):
    result = layers.verify(planted(Plant("m0", size=0.05), Plant("t4", "nan"), Plant("a2", size=0.3)))
    assert [fault.node for fault in result.faults] == ["t4", "a2", "m0"]
    assert result.first_divergence.node == "m0"
    assert result.first_non_finite.node == "t4"


def test_a_sound_runtime_passes_against_every_reference(layers):
    for reference in ("numpy", "cpu", "level-basic"):
        result = layers.verify(ORT, reference=reference)
        assert result.verdict == "passed"
        assert not result.culprits
    assert result.reference_runtime.endswith("level basic")


def test_a_reference_that_means_nothing_is_refused(layers):
    with pytest.raises(UsageError, match="with itself"):
        layers.verify(ORT, reference="level-all")
    with pytest.raises(UsageError, match="no optimization levels"):
        layers.verify(RunOptions(backend="numpy"), reference="level-none")
    with pytest.raises(UsageError, match="is one of"):
        layers.verify(ORT, reference="gpu")


def test_out_of_time_the_verdict_stands_and_says_so(layers):
    result = layers.verify(planted(Plant("t3")), seconds=1e-9)
    assert result.verdict == "failed"
    assert "time ran out" in result.note
    assert not result.culprits


def test_it_looks_inside_a_branch_that_the_chosen_inputs_do_not_take(tmp_path):
    body = """r = Relu(x)
        y = If(c) <then_branch = a () => (float[4,16] t) { t = Neg(r) },
                   else_branch = b () => (float[4,16] e) { [cos] s = Cos(r) [mul] m = Mul(s, w) [exp] e = Exp(m) }>"""
    document = opened(tmp_path, body, {**X, "c": np.array(True)}, {"w": noise(16)})
    result = document.verify(planted(Plant("mul", fused_with=("exp",))))
    (fault,) = result.faults
    assert fault.nodes == ("mul", "exp")
    assert fault.inside == (Enclosure("y", "If", "else_branch"),)
    assert "this shows with" in result.note


def test_a_branch_that_no_inputs_reach_is_named_as_not_tested(tmp_path):
    body = """m = ReduceMax<keepdims=0>(x) s = Sin(m) c = Less(s, two)
        y = If(c) <then_branch = a () => (float[4,16] t) { t = Neg(x) },
                   else_branch = b () => (float[4,16] e) { e = Cos(x) }>"""
    result = opened(tmp_path, body, weights={"two": np.array(2, np.float32)}).verify(planted())
    assert result.verdict == "passed"
    assert result.note == "not tested, as no inputs reached it: the else_branch of 'y'"


def test_it_names_the_first_iteration_that_goes_wrong_in_nested_subgraphs(tmp_path):
    body = """y = Loop(n, go, x) <body = l (int64 i, bool c, float[4,16] s) => (bool d, float[4,16] o) {
        d = Identity(c) late = Greater(i, one)
        [choose] o = If(late) <then_branch = a () => (float[4,16] t) { [sin] u = Sin(s) t = Add(u, x) },
                               else_branch = b () => (float[4,16] e) { e = Add(s, s) }> }>"""
    weights = {"n": np.array(5), "go": np.array(True), "one": np.array(1)}
    (fault,) = opened(tmp_path, body, weights=weights).verify(planted(Plant("sin")), reference="cpu").faults
    assert fault.node == "sin"
    assert fault.inside == (Enclosure("y", "Loop", "body", 2), Enclosure("choose", "If", "then_branch"))


def test_cuts_pass_sequences_and_leave_random_numbers_to_the_reference(tmp_path):
    body = """s = SplitToSequence<axis=0>(x) e = SequenceAt(s, at) f = Exp(e) y = Neg(f)
        r = RandomNormalLike(x) z = Add(r, x)"""
    document = opened(tmp_path, body, weights={"at": np.array(1)}, outputs="y, z")
    assert [fault.nodes for fault in document.verify(planted(Plant("e"))).faults] == [("e",)]


def test_a_mask_does_not_hide_an_error_beside_it(tmp_path, simulate):
    simulate(lambda call, _, results: [results[0] + noise(16)] if call.name == "m" else results)
    mask = np.where(np.arange(16) < 12, 0, -3e38).astype(np.float32)
    document = opened(tmp_path, "m = Add(x, mask) y = Softmax(m)", weights={"mask": mask})
    assert [fault.nodes for fault in document.verify(SIMULATED).faults] == [("m",)]


def test_the_nodes_that_compute_a_weight_are_searched_too(tmp_path):
    document = opened(tmp_path, "t = Transpose(w) r = Relu(x) y = MatMul(r, t)", weights={"w": noise(16, 16)})
    assert [fault.nodes for fault in document.verify(planted(Plant("t"))).faults] == [("t",)]


def test_a_model_that_numpy_cannot_run_is_searched_against_the_cpu(tmp_path):
    body = "i = com.microsoft.Inverse(x) e = Exp(i) y = Neg(e)"
    document = opened(tmp_path, body, {"x": np.eye(3, dtype=np.float32) * 2})
    assert document.verify(planted(Plant("e"))).verdict == "unverified"
    assert document.verify(planted(Plant("e")), reference="cpu").faults[0].node == "e"


def in_float16(call, operands, results):
    """As QNN computes a float32 model: it clips where others overflow, and sets the last bit of its results."""
    rounded = [each.clip(-65504, 65504).astype(np.float16).astype(np.float32) for each in results]
    return [(each.view(np.uint32) | 1).view(np.float32) for each in rounded]


def test_a_float16_provider_is_held_to_float16s_tolerance(layers, simulate):
    simulate(in_float16)
    result = layers.verify(SIMULATED)
    assert result.verdict == "passed"
    assert result.error > 1e-3 / 2
    assert result.outputs[0].tolerance == 2e-2
    assert "in float16" in result.note


def test_overflow_on_a_float16_provider_has_its_magnitude(tmp_path, simulate):
    simulate(in_float16)
    x = noise(4, 16) * 200
    body = "a = Abs(x) s = Mul(a, a) m = ReduceMean<axes=[1]>(s) q = Sqrt(m) y = Div(x, q)"
    fault = opened(tmp_path, body, {"x": x}).verify(SIMULATED).faults[0]
    assert fault.node == "s"
    assert fault.cause is Cause.OVERFLOW
    assert fault.magnitude == pytest.approx((x * x).max())


@pytest.mark.parametrize(("is_overflow", "cause"), [(True, Cause.OVERFLOW), (False, Cause.KERNEL)])
def test_a_sum_that_overflows_inside_a_kernel_is_told_from_a_wrong_sum(tmp_path, simulate, is_overflow, cause):
    def mean(call, operands, results):
        if call.op != "ReduceMean":
            return results
        total = operands[0].astype(np.float32).sum(axis=1, keepdims=True)
        return [total.astype(np.float16) / np.float16(16) if is_overflow else (total / 32).astype(np.float16)]

    simulate(mean)
    x = {"x": np.full((4, 16), 9000, np.float16)}
    (fault,) = opened(tmp_path, "a = Abs(x) y = ReduceMean<axes=[1]>(a)", x).verify(SIMULATED).faults
    assert fault.node == "y"
    assert fault.cause is cause


@pytest.mark.parametrize(("saturates", "cause"), [(True, Cause.SATURATION), (False, Cause.KERNEL)])
def test_saturation_is_told_from_a_wrong_integer_kernel(tmp_path, simulate, saturates, cause):
    def matmul(call, operands, results):
        if call.op != "MatMulInteger":
            return results
        if not saturates:
            return [results[0] // 2]
        products = operands[0].astype(np.int32)[:, :, None] * operands[1]
        return [(products[:, ::2] + products[:, 1::2]).clip(-(2**15), 2**15 - 1).sum(axis=1, dtype=np.int32)]

    simulate(matmul)
    body = "q, s, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, w) f = Cast<to=1>(p) y = Mul(f, s)"
    x = {"x": 10 + np.abs(noise(4, 16))}
    (fault,) = opened(tmp_path, body, x, {"w": np.full((16, 8), 127, np.int8)}).verify(SIMULATED).faults
    assert fault.nodes == ("p",)
    assert fault.cause is cause
    assert ("reduce_range" in describe_fault(fault)) == saturates


def test_a_dequantized_weight_stays_with_its_matmul(tmp_path):
    body = "d = DequantizeLinear(w, scale) r = Relu(x) m = MatMul(r, d) y = Neg(m)"
    weights = {"w": (noise(16, 16) * 20).astype(np.int8), "scale": np.float32(0.1)}
    (fault,) = opened(tmp_path, body, weights=weights).verify(planted(Plant("m"))).faults
    assert fault.node == "m"
    assert fault.nodes == ("d", "m")


def test_rounding_that_a_model_amplifies_is_no_fault_and_hides_none(tmp_path, simulate):
    def one_place_off(call, operands, results):
        return [np.nextafter(results[0], np.float32(np.inf))] if call.name == "a" else results

    def and_a_wrong_kernel(call, operands, results):
        return [results[0] * 1.005] if call.name == "e" else one_place_off(call, operands, results)

    body = "a = Mul(x, one) d = Sub(a, big) e = Exp(u) f = Neg(e) y = Add(d, f)"
    inputs = {"x": noise(4, 16) + np.float32(1e6), "u": noise(4, 16)}
    document = opened(tmp_path, body, inputs, {"one": floats(1), "big": floats(1e6)})
    simulate(one_place_off)
    result = document.verify(SIMULATED)
    assert result.verdict == "inconclusive"
    assert [(fault.nodes, fault.cause) for fault in result.faults] == [(("a", "d"), Cause.ROUNDING)]
    assert not result.culprits

    simulate(and_a_wrong_kernel)
    result = document.verify(SIMULATED)
    assert result.verdict == "failed"
    assert [fault.node for fault in result.faults] == ["e"]


def test_rounding_is_no_kernel_fault_in_a_part_that_reads_only_indices(tmp_path, simulate):
    simulate(lambda call, _, results: [np.nextafter(results[0], np.float32(0))] if call.name == "f" else results)
    body = "f = Cast<to=1>(x) y = Floor(f)"
    result = opened(tmp_path, body, {"x": ints(1, 2, 3)}).verify(SIMULATED)
    assert [fault.cause for fault in result.faults] == [Cause.ROUNDING]


def test_a_faulty_pass_is_not_put_down_to_the_backend(tmp_path):
    document = opened(tmp_path, "m = MatMul(x, w) y = Tanh(m)", weights={"w": noise(16, 16)})
    document.apply("to-float16")
    result = document.verify(ORT, tolerance=1e-6)
    assert result.verdict == "failed"
    assert result.faulty_rewrite.pass_name == "to-float16"
    assert not result.faults


def test_nan_on_both_sides_does_not_pass(tmp_path):
    result = opened(tmp_path, "a = Abs(x) n = Neg(a) y = Log(n)").verify(ORT)
    assert result.verdict == "inconclusive"
    assert result.first_non_finite.node == "y"


def test_an_overflow_that_both_sides_share_is_mentioned(tmp_path, simulate):
    simulate(lambda call, operands, results: results)
    x = {"x": np.full((4, 16), 300, np.float16)}
    result = opened(tmp_path, "s = Mul(x, x) y = Div(x, s)", x).verify(SIMULATED)
    assert result.verdict == "passed"
    assert "'s' gives NaN or infinity" in result.note


def test_a_backend_with_our_own_kernels_is_searched_inside_a_branch_too(tmp_path, simulate):
    simulate(lambda call, _, results: [results[0] * 2] if call.name == "cos" else results)
    selection.BACKENDS["simulated"].has_own_kernels = True
    body = """y = If(c) <then_branch = a () => (float[4,16] t) { [cos] s = Cos(x) t = Exp(s) },
                         else_branch = b () => (float[4,16] e) { e = Neg(x) }>"""
    result = opened(tmp_path, body, {**X, "c": np.array(True)}).verify(SIMULATED)
    assert [each.node for each in result.culprits] == ["cos"]


def test_a_node_that_the_runtime_refuses_is_named(tmp_path):
    body = "a = Abs(x) c = Cast<to=5>(a) p = Mod(c, k) w = Where(mask, p, c) y = Cast<to=1>(w)"
    weights = {"k": ints(3).astype(np.int16), "mask": noise(16) > 0}
    result = opened(tmp_path, body, weights=weights).verify(ORT)
    assert result.verdict == "failed"
    (fault,) = result.faults
    assert fault.nodes == ("w",)
    assert fault.cause is Cause.ERROR
    assert "implementation for Where" in fault.problem


def test_a_crash_is_a_verdict_with_its_node(tmp_path):
    document = opened(tmp_path, "a = Abs(x) y = Exp(a)")
    reduction = document.reduce(tmp_path / "report", planted(Plant("y", "crash"), backend="crashing"))
    assert reduction.fault.nodes == ("y",)
    assert reduction.fault.cause is Cause.CRASH
    assert ("0xC0000005" if sys.platform == "win32" else "SIGKILL") in reduction.fault.problem


def test_a_hang_ends_the_runtimes_process(tmp_path, monkeypatch):
    program = opened(tmp_path, "y = Exp(x)")._workspace.steps[0].program
    runtime = isolation.IsolatedRuntime(CrashingBackend, planted(Plant("hangs", "hang")))
    assert runtime.open(program).run([X["x"]])[0] == pytest.approx(np.exp(X["x"]))
    monkeypatch.setattr(isolation, "HANG_SECONDS", 0.2)
    model = program.model.clone()
    model.graph[0].name = "hangs"
    with pytest.raises(isolation.RuntimeCrashed, match="hung"):
        runtime.open(replace(program, model=model))
    runtime.close()


def test_the_sensitivity_ranking_looks_inside_a_branch(tmp_path):
    body = """y, z = If(c) <then_branch = a () => (float[4,16] t, float[4,16] u) {
            [big] b = Mul(x, k) [square] s = Mul(b, b) [peak] r = ReduceMax<axes=[1]>(s) [share] t = Div(s, r)
            u = Neg(t) },
        else_branch = b () => (float[4,16] e, float[4,16] f) { e = Cos(x) f = Sin(x) }>"""
    document = opened(tmp_path, body, {**X, "c": np.array(True)}, {"k": floats(300)}, outputs="y, z")
    document.apply("to-float16")
    diagnosis = document.diagnose()
    assert diagnosis.verdict == "failed"
    assert diagnosis.sensitive[0].node == "square"
    assert "y" not in [each.node for each in diagnosis.sensitive]
    document.back()
    document.apply("to-float16", keep=diagnosis.keep)
    assert document.verify().verdict == "passed"
