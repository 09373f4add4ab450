"""Inspecting a model: its tensors, its scopes and cuts of it."""

import tracemalloc

import ml_dtypes
import numpy as np
import onnx
import pytest

from onnxscope.engine import Document, RunOptions, UsageError
from onnxscope.engine.graph.statistics import first_slice, slice_of, statistics_of
from onnxscope.engine.graph.values import ENGINE_DOMAIN
from onnxscope.engine.ops.documentation import documentation_of
from onnxscope.engine.ops.registry import OPERATORS
from onnxscope.engine.passes.catalog import parse_pipeline
from onnxscope.engine.records.tensors import SliceChoice
from onnxscope.resources import SAMPLES
from support.models import assert_same, make_model, noise, on_onnxruntime, save_model, with_bodies

NUMPY = RunOptions(backend="numpy")


def test_tensors_inside_subgraphs_and_functions(tmp_path):
    document = Document(save_model(tmp_path, with_bodies()))
    inner = next(node for node in document.graph().nodes if node.op == "Exp")
    np.testing.assert_allclose(
        document.tensor(inner.outputs[0], NUMPY), np.exp(np.maximum(document.tensor("x", NUMPY), 0))
    )
    with pytest.raises(UsageError, match="not computed for these inputs"):
        document.tensor("e", NUMPY)
    with pytest.raises(UsageError, match="no tensor"):
        document.tensor("nonesuch", NUMPY)


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.path.stem)
@pytest.mark.parametrize("passes", ["none", "default"])
def test_cuts_run_on_onnxruntime_and_give_the_models_values(sample, passes, tmp_path):
    document = Document(sample.path)
    for choice in parse_pipeline(passes):
        document.apply(choice.name)
    before = document.graph()
    names = [node.name for node in before.nodes if node.parent is None]
    for chosen in (names[2:7], names[1::3], names):
        inputs = document.cut(chosen, tmp_path / "cut.onnx")
        cut = onnx.load(tmp_path / "cut.onnx")
        onnx.checker.check_model(cut)
        expected = [document.tensor(output.name, NUMPY) for output in cut.graph.output]
        assert_same(on_onnxruntime(cut, dict(np.load(inputs))), expected, tolerance=0.1)
    assert document.graph() == before


def test_a_cut_takes_subgraphs_and_functions_along_and_spares_its_source(tmp_path):
    path = save_model(tmp_path, with_bodies())
    document = Document(path)
    inputs = dict(np.load(document.cut(["y"], tmp_path / "cut.onnx")))
    assert set(inputs) == {"c", "r"}
    assert len(onnx.load(tmp_path / "cut.onnx").functions) == 1
    assert_same(on_onnxruntime(tmp_path / "cut.onnx", inputs), [document.run(NUMPY)["y"]])
    with pytest.raises(UsageError, match="must not replace"):
        document.cut(["y"], path)


def test_scopes_come_from_metadata_and_survive_fusion(tmp_path):
    model = make_model("m = MatMul(x, w) y = Relu(m)", {"x": noise(2, 2)}, {"w": noise(2, 2)})
    model.graph.node[0].metadata_props.add(
        key="namespace", value=": Net/net: A/net.h.0: B/net.h.0.fc: Linear/mm: aten.mm"
    )
    model.graph.node[1].metadata_props.add(key="pkg.torch.onnx.name_scopes", value="['', 'net', 'net.h.0', 'relu']")
    document = Document(save_model(tmp_path, model))
    assert [node.scope for node in document.graph().nodes] == [("net", "h.0", "fc"), ("net", "h.0")]
    document.apply("gemm-to-fc")
    assert [node.scope for node in document.graph().nodes] == [("net", "h.0")]


@pytest.mark.parametrize(
    "array",
    [
        noise(3000, 1000),
        np.array([1e308, -1e308, 1e308]),
        np.arange(-128, 128, dtype=np.int8),
        np.array([2**62, 0]),
        np.full(4, 7.5, np.float16),
        np.array(True),
        noise(9).astype(ml_dtypes.bfloat16),
    ],
    ids=lambda array: f"{array.dtype}{array.shape}",
)
def test_statistics(array):
    found = statistics_of(array)
    exact = array.astype(np.float64)
    # Scaling by a power of two is exact, and keeps squares finite. Windows has no wider type for that.
    _, exponent = np.frexp(np.abs(exact).max())
    deviation = np.ldexp(np.ldexp(exact, -exponent).std(), exponent)
    figures = (found.minimum, found.maximum, found.mean, found.deviation)
    np.testing.assert_allclose(figures, [exact.min(), exact.max(), exact.mean(), deviation], 1e-9)
    assert list(found.counts) == np.histogram(exact, found.edges)[0].tolist()
    assert slice_of(array, first_slice(array.shape)).values.flat[0] == array.flat[0]


def test_tensors_without_figures():
    for array in (np.empty((0, 3)), np.array([np.nan, -np.inf]), np.array(["a"], object)):
        assert statistics_of(array).mean is None
        assert slice_of(array, first_slice(array.shape)).values.size == array.size


def test_a_shrunken_heat_map_keeps_outliers():
    array = noise(2000, 3, 1100)
    array[1234, 1, 1099] = -99
    array[7, 1, 8] = np.nan
    piece = slice_of(array, SliceChoice(rows=2, columns=0, place=(1230, 1, 1098)))
    assert piece.cell == (3, 4)
    assert piece.heat[1099 // 3, 1234 // 4] == -99
    assert piece.values[1, 4] == -99
    assert np.isnan(piece.heat).sum() == 1
    assert first_slice((64, 32, 3, 3)) == SliceChoice(0, 1, (0, 0, 0, 0))


def test_documentation_is_for_the_models_opset_and_covers_each_fused_node():
    assert "coerce" in documentation_of("Softmax", "", 11)
    assert "coerce" not in documentation_of("Softmax", "", 13)
    assert documentation_of("Softmax", "custom", 1) is None
    assert all(
        f"`{each.op}(" in documentation_of(each.op, each.domain, 1)
        for each in OPERATORS
        if each.domain == ENGINE_DOMAIN
    )


def test_counting_computes_no_large_weight(tmp_path):
    body = "w = ConstantOfShape(n) t = Transpose(w) y = MatMul(x, t)"
    document = Document(save_model(tmp_path, make_model(body, {"x": noise(1, 2048)}, {"n": np.int64([4096, 2048])})))
    document.forecast()  # What this imports must not count.
    tracemalloc.start()
    flops = document.forecast().flops
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert flops == 2 * 4096 * 2048
    assert peak < 2**21
