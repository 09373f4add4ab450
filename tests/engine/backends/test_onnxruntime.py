"""The ONNX Runtime backend."""

import json
import sys

import pytest

from onnxscope.engine import Document, RunOptions, UsageError
from onnxscope.engine.backends.onnxruntime.matching import OrtNode
from onnxscope.engine.backends.onnxruntime.placement import Placement
from onnxscope.engine.backends.onnxruntime.profile_reader import OrtKernel, OrtRun
from onnxscope.engine.records.profile import INSERTED, UNMATCHED
from onnxscope.engine.text.profile import describe_profile_device
from onnxscope.resources import SAMPLES
from support.models import assert_same, make_model, noise, profile_with_onnxruntime, save_model, to_program

ORT = RunOptions(backend="onnxruntime", threads=1)


@pytest.fixture
def residual(tmp_path):
    body = """
        a = Conv<pads=[1,1,1,1]>(x, w) b = Relu(a) c = Conv(b, v) d = Add(c, b) e = Relu(d) f = GlobalAveragePool(e)
        g = Flatten(f) h = MatMul(g, u) y = Add(h, bias)
    """
    weights = {"w": noise(32, 32, 3, 3), "v": noise(32, 32, 1, 1), "u": noise(32, 8), "bias": noise(8)}
    model = make_model(body, {"x": noise(1, 32, 16, 16)}, weights)
    for node in model.graph.node:
        node.name = f"node {node.name}"
    return save_model(tmp_path, model)


def owners(profile):
    return {
        node.removeprefix("node "): kernel.name.removeprefix("node ")
        for kernel in profile.kernels
        for node in kernel.nodes
    }


def test_fused_kernels_land_on_their_nodes_and_inserted_ones_on_none(residual):
    profile = Document(residual).profile(ORT, runs=3)
    found = owners(profile)
    assert set(found) == set("abcdefghy")
    assert [found[name] for name in "abcdhy"] == list("aacchh")
    assert all((kernel.variant == INSERTED) == kernel.op.startswith("Reorder") for kernel in profile.kernels)
    assert next(k.flops for k in profile.kernels if k.name == "node a") == 32 * 256 * (2 * 32 * 9 + 1)
    assert profile.backend == "onnxruntime"
    assert describe_profile_device(profile) == "ONNX Runtime, CPU, 1 thread, level all"
    assert len(Document(residual).profile(RunOptions(backend="onnxruntime", level="none"), runs=1).kernels) == 9


@pytest.mark.parametrize("installed", [True, False])
def test_a_profile_from_elsewhere(residual, installed, monkeypatch):
    path = profile_with_onnxruntime(residual, {"x": noise(1, 32, 16, 16)})
    events = json.loads(path.read_text("utf-8"))
    odd_kernel = {"name": "odd_kernel_time", "cat": "Node", "args": {"op_name": "Odd"}}
    odd_events = [event | odd_kernel for event in events if event["name"] == "model_run"]
    path.write_text(json.dumps(events + odd_events, indent=1), encoding="utf-8-sig", newline="\r\n")
    if not installed:
        monkeypatch.setitem(sys.modules, "onnxruntime", None)
    profile = Document(residual).import_ort_profile(path)
    assert [owners(profile)[name] for name in "ac"] == ["a", "c"]
    assert [(k.name, k.nodes) for k in profile.kernels if k.op == "Odd" and k.variant == UNMATCHED] == [("odd", ())]
    assert len(profile.latency_ms.samples) == 2
    for text, message in ((json.dumps(events)[:-50], "cut short"), ("[]", "no run"), ("7", "no profile")):
        path.write_text(text)
        with pytest.raises(UsageError, match=message):
            Document(residual).import_ort_profile(path)


def test_it_runs_verifies_and_measures_steps_with_fused_nodes():
    document = Document(SAMPLES[0].path)
    expected = list(document.run(RunOptions(backend="numpy")).values())
    document.apply("fold-bn")
    document.apply("fuse-conv")
    assert_same(list(document.run(ORT).values()), expected)
    assert document.verify(ORT).verdict == "passed"
    assert document.gain(ORT, step=1, runs=2).device.startswith("ONNX Runtime")


def test_a_kernel_with_no_known_name_or_tensor_is_placed_by_its_neighbours():
    body = "a = Conv(x, w) d = Div(a, s) e = Erf(d) p = Add(e, s) m = Mul(a, p) y = Conv(m, w)"
    program = to_program(make_model(body, {"x": noise(1, 2, 2, 2)}, {"w": noise(2, 2, 1, 1), "s": noise()}))
    nodes = [
        OrtNode("a_nchwc", "Conv", ("x",), ("t1",)),
        OrtNode("Gelu", "Gelu", ("t1",), ("t2",)),
        OrtNode("y_nchwc", "Conv", ("t2",), ("t3",)),
    ]
    run = OrtRun(3, [OrtKernel(node.name, node.op, "CPU", 0, 1, 0, 0, "") for node in nodes])
    for optimized in (nodes, []):
        placed = Placement(program, optimized).place(run)
        assert ["".join(call.name for call in each.calls) for each in placed] == ["a", "depm", "y"]


def test_wrong_options(residual, monkeypatch):
    with pytest.raises(UsageError, match="no provider 'tpu'"):
        Document(residual).run(RunOptions(backend="onnxruntime", provider="tpu"))
    with pytest.raises(UsageError, match="--backend onnxruntime"):
        Document(residual).run(RunOptions(backend="numpy", threads=2))
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(UsageError, match="pip install"):
        Document(residual).run(ORT)
