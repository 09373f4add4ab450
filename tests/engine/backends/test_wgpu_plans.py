"""How many plans a loop takes, and how much memory the kept plans hold."""

import gc

import numpy as np
import pytest

from onnxscope.engine import ModelError
from onnxscope.engine.backends.trace import Trace
from onnxscope.engine.backends.wgpu import plan_cache
from onnxscope.engine.backends.wgpu.session import WgpuSession
from onnxscope.engine.gpu.device import Device
from support.models import assert_same, ints, make_model, noise, on_onnxruntime, to_program

ROWS = 24
WEIGHTS = {
    "zero": ints(0),
    "one": ints(1),
    "two": ints(2),
    "back": ints(-1),
    "step": np.array(1),
    "last": ints(ROWS - 1),
    "table": noise(ROWS, 8, seed=3),
    "yes": np.array(True),
}


def loop(body, inputs, before=""):
    """Adds up the `e` of each iteration. `k` is the counter, and `a` holds it as a list."""
    text = f"""{before} y = Loop(n, yes, h) <body = g (int64 k, bool c, float[1,?] p) => (bool d, float[1,?] q) {{
        d = Identity(c) a = Unsqueeze(k, zero) {body} r = ReduceSum(e, zero) q = Add(p, r) }}>"""
    return make_model(text, inputs, WEIGHTS, "float[1,?] y")


def loop_inputs(width=8, iterations=ROWS - 2):
    return {"x": noise(ROWS, width), "h": noise(1, width), "n": np.array(iterations)}


@pytest.fixture
def live_bytes(device):
    """Gives the bytes on the device beyond those at the start of the test."""
    gc.collect()
    before = device.buffers.live_bytes
    return lambda: device.buffers.live_bytes - before


@pytest.mark.parametrize(
    ("before", "body"),
    [
        ("", "b = Add(a, one) e = Slice(x, a, b, zero)"),
        ("", "b = Add(a, two) e = Slice(table, a, b, zero)"),
        ("", "b = Add(a, two) e = Slice(x, b, a, zero, back)"),
        ("", "t = Tanh(x) b = Add(a, two) s = Slice(t, a, b) e = Slice(s, one, two)"),
        ("", "e = Gather(x, a)"),
        ("", "u = Unsqueeze(a, zero) s = ScatterND(x, u, p) m = Mul(s, table) e = Tanh(m)"),
        ("", "b = Add(k, step) at = Range(k, b, step) e = Gather(x, at)"),
        ("", "e = Trilu<upper=0>(x, k)"),
        ("", "b = Sub(last, a) pads = Concat<axis=0>(a, zero, b, zero) wide = Pad(h, pads) e = Mul(wide, x)"),
        ("", 'b = Sub(last, a) pads = Concat<axis=0>(a, zero, b, zero) t = Pad<mode="edge">(x, pads) e = Tanh(t)'),
        ("rows = SplitToSequence(x)", "e = SequenceAt(rows, k)"),
        ("", "rows = SplitToSequence(x) e = SequenceAt(rows, k)"),
    ],
)
def test_an_offset_from_the_counter_makes_no_new_plan(device, before, body):
    model = loop(body, loop_inputs(), before)
    session = WgpuSession(to_program(model), device)
    session.run(list(loop_inputs(iterations=1).values()))
    segments = list(session.plans.segments())
    inputs = loop_inputs()
    assert_same(session.run(list(inputs.values())), on_onnxruntime(model, inputs))
    assert list(session.plans.segments()) == segments


def test_a_slice_that_runs_off_the_end_gets_plans_of_its_own(device):
    inputs = loop_inputs(iterations=ROWS + 2)
    model = loop("b = Add(a, two) e = Slice(x, a, b, zero)", inputs)
    assert_same(WgpuSession(to_program(model), device).run(list(inputs.values())), on_onnxruntime(model, inputs))


def test_a_bad_position_in_a_replayed_plan_names_its_node(device):
    inputs = loop_inputs(iterations=ROWS + 1)
    model = loop("e = SequenceAt(rows, k)", inputs, "rows = SplitToSequence(x)")
    with pytest.raises(ModelError, match="SequenceAt"):
        WgpuSession(to_program(model), device).run(list(inputs.values()))


def test_plans_share_a_capture_which_each_run_uploads_once(device, live_bytes):
    inputs = {**loop_inputs(), "x": noise(ROWS, 16384)}
    model = loop("b = Add(a, one) s = Slice(x, zero, b, one) e = ReduceSum(s, one)", inputs)
    session = WgpuSession(to_program(model), device)
    session.run(list(inputs.values()))
    assert len(list(session.plans.segments())) > ROWS
    assert live_bytes() < 2 * inputs["x"].nbytes

    inputs["x"] *= -2
    trace = Trace(detailed=True)
    assert_same(session.run(list(inputs.values()), trace=trace), on_onnxruntime(model, inputs), 1e-3)
    uploaded = [name for each in trace.transfers if each.direction == "upload" for name in each.tensors]
    assert uploaded.count("x") == 1


def test_an_inner_loop_sees_each_new_value_of_its_capture(device):
    inner = """t = Add(x, p) e = Loop(n, yes, h) <body = f (int64 j, bool u, float[1,8] v) => (bool w, float[1,8] z) {
        w = Identity(u) row = Gather(t, j) z = Max(v, row) }>"""
    inputs = loop_inputs(iterations=3)
    model = loop(inner, inputs)
    assert_same(WgpuSession(to_program(model), device).run(list(inputs.values())), on_onnxruntime(model, inputs))


def test_the_plans_of_a_loop_whose_shapes_change_are_bounded_in_bytes(device, live_bytes, monkeypatch):
    inputs = loop_inputs(width=4096)
    size = inputs["x"].nbytes
    monkeypatch.setattr(plan_cache, "MAX_SPARE_BYTES", 2 * size)
    model = loop("b = Add(a, one) s = Slice(x, zero, b, zero) e = Tanh(s)", inputs)
    session = WgpuSession(to_program(model), device)
    assert_same(session.run(list(inputs.values())), on_onnxruntime(model, inputs))
    # The capture, the latest plan's two activations, and the spare plans. All plans would take 21 times the size.
    assert live_bytes() < 6 * size


def test_the_plans_of_input_shapes_are_bounded_in_bytes_but_the_latest_stays(device, live_bytes, monkeypatch):
    monkeypatch.setattr(plan_cache, "MAX_SPARE_BYTES", 1000)
    model = make_model("y = Tanh(x)", {"x": noise(4)}, shapes={"x": ["n"]})
    session = WgpuSession(to_program(model), device)
    for extra in range(5):
        x = noise(2**16 + extra)
        session.run([x])
        # Its input and its output, each with a staging buffer.
        assert live_bytes() < 5 * x.nbytes
    created = device.created.copy()
    assert_same(session.run([x]), [np.tanh(x)])
    assert device.created == created


def test_a_plans_memory_does_not_depend_on_the_plans_before_it(adapter):
    """The kernels' parameters lie in blocks that all of a device's plans share."""
    inputs = {"v0": noise(8)}
    model = make_model(" ".join(f"v{number + 1} = Neg(v{number})" for number in range(40)), inputs, outputs="v40")
    device = Device(adapter)
    sessions = [WgpuSession(to_program(model), device) for _ in range(2)]
    traces = [Trace(detailed=True) for _ in sessions]
    for session, trace in zip(sessions, traces, strict=True):
        session.run([inputs["v0"]], trace=trace)
    assert traces[0].memory == traces[1].memory
    assert traces[0].memory.uniform_bytes == 64 * 512
