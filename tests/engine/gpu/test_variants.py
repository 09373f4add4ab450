"""Every variant of each kernel family, whichever an adapter would choose, and the autotuning that chooses."""

from dataclasses import replace

import numpy as np
import pytest

from onnxscope.engine import Document, RunOptions, UsageError
from onnxscope.engine.backends.numpy import NumpySession
from onnxscope.engine.backends.trace import Trace
from onnxscope.engine.backends.wgpu import tuning
from onnxscope.engine.backends.wgpu.session import WgpuSession
from onnxscope.engine.gpu.device import Device
from onnxscope.engine.gpu.kernels.gemm_tilings import software_tilings
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.ops.program import Call, Program
from support.models import assert_same, make_model, node_text, noise, on_numpy, on_onnxruntime, save_model, to_program
from support.variants import run_as


@pytest.mark.parametrize("tiling", dict.fromkeys(each.name for each in software_tilings(1)))
def test_each_tiling(devices, tiling):
    inputs = {"x": noise(2, 5, 9, 7), "a": noise(3, 67, 19), "h": noise(9, 19, dtype=np.float16)}
    inputs["q"] = (noise(9, 20) * 40).astype(np.int8)
    weights = {"w": noise(37, 5, 3, 2), "b": noise(19, 70), "g": noise(19, 6, dtype=np.float16)}
    weights["r"] = (noise(20, 35) * 40).astype(np.int8)
    body = "y = Conv<pads=[1,0,2,1], strides=[1,2]>(x, w) m = MatMul(a, b) f = MatMul(h, g) i = MatMulInteger(q, r)"
    model = make_model(body, inputs, weights, "y, m, f, i")
    assert_same(run_as(devices["full"], to_program(model), inputs, tiling, product=tiling)[0], on_numpy(model, inputs))


@pytest.mark.parametrize(
    ("variant", "shape", "kernel", "options"),
    [
        ("strips", (2, 3, 9, 21), (3, 1, 3, 3), {"group": 3, "pads": [1, 0, 2, 1]}),
        (
            "strips",
            (1, 2, 11, 37),
            (6, 1, 2, 5),
            {"group": 2, "strides": [3, 2], "dilations": [2, 1], "pads": [0, 4, 1, 3]},
        ),
        ("strips", (1, 4, 100), (4, 1, 3), {"group": 4, "auto_pad": "SAME_LOWER"}),
        ("winograd", (2, 5, 7, 9), (6, 5, 3, 3), {"pads": [1, 1, 1, 1]}),
        ("winograd", (1, 4, 3, 8), (5, 4, 3, 3), {"pads": [0, 3, 0, 0]}),
    ],
)
def test_conv_variants_in_both_layouts(device, variant, shape, kernel, options):
    inputs = {"x": noise(*shape)}
    weights = {"w": noise(*kernel), "b": noise(kernel[0])}
    model = make_model(node_text("Conv", "x, w, b", **options), inputs, weights)
    (expected,) = on_onnxruntime(model, inputs)
    assert_same(on_numpy(model, inputs), [expected])
    outputs, kernels = run_as(device, to_program(model), inputs, variant, conv=variant)
    assert_same(outputs, [expected])
    assert sum(each.flops for each in kernels) == 2 * expected.size * np.prod(kernel[1:])

    last = {"x": np.moveaxis(inputs["x"], 1, -1).copy(), "r": np.moveaxis(noise(*expected.shape), 1, -1).copy()}
    attributes = {**options, "layout": "NHWC", "activation": "Relu"}
    call = Call("c", "FusedConv", "onnxscope", {}, ("x", "w", "b", "r"), ("y",), attributes, ("c",))
    program = Program(("x", "r"), ("y",), (call,), weights)
    fused = np.maximum(np.moveaxis(expected, 1, -1) + last["r"], 0)
    assert_same(run_as(device, program, last, variant, conv=variant)[0], [fused])
    assert_same(NumpySession(program).run(list(last.values())), [fused])


@pytest.mark.parametrize(
    ("choices", "variant"),
    [({"map": "vectors", "rows": "64"}, "vectors"), ({"map": "scalars", "rows": "1"}, "thread per row")],
)
def test_element_wise_and_row_variants(devices, choices, variant):
    inputs = {"x": noise(3, 2, 70), "c": noise(2, 1) > 0, "s": noise()}
    model = make_model("w = Where(c, x, s) y = Softmax(w)", inputs)
    assert_same(run_as(devices["full"], to_program(model), inputs, variant, **choices)[0], on_numpy(model, inputs))


def test_clear_winners_are_kept_for_the_adapter(adapter, tmp_path, monkeypatch):
    def time_alone(device, dispatches, tries):
        names = " ".join(each.variant for each in dispatches)
        if "winograd, single rows" in names:
            return [1.0]
        if "winograd" in names:
            return [2.0]
        # Too close to the default to replace it.
        return [3.9] if "vectors" in names else [4.0]

    monkeypatch.setenv("ONNXSCOPE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(tuning, "time_alone", time_alone)
    inputs = {"x": noise(1, 4, 8, 8)}
    program = to_program(make_model("c = Conv(x, w) y = Neg(c)", inputs, {"w": noise(4, 4, 3, 3)}))
    results = tuning.tune(WgpuSession(program, Device(adapter)), Feeds((inputs["x"],), (), 0), print)
    assert [each.winner for each in results] == ["winograd", "single rows", results[-1].default]
    trace = Trace(True)
    WgpuSession(program, Device(adapter)).run([inputs["x"]], trace=trace)
    assert trace.kernels[1].variant == "conv, winograd, single rows"
    assert Device(replace(adapter, info=replace(adapter.info, driver="newer"))).capabilities.choices == {}


def test_numpy_has_nothing_to_tune(tmp_path):
    with pytest.raises(UsageError, match="wgpu"):
        Document(save_model(tmp_path, make_model("y = Neg(x)", {"x": noise(2)}))).tune(RunOptions(backend="numpy"))
