"""Each edit, held against ONNX Runtime and against values that are worked out here."""

import numpy as np
import onnx
import pytest

from onnxscope.engine import Document, InputOptions, RunOptions
from onnxscope.engine.records.errors import EditRefused, UsageError
from onnxscope.engine.text.edits import parse_symbolic_shape
from support.edits import B, W, X, exported, layer_model, opened, shapes_of
from support.models import floats, ints, make_model, noise

NUMPY = RunOptions(backend="numpy")
M = X @ W
A = M + B
Y = np.maximum(A, 0)
BRANCHING = """
    h = Abs(x)
    y = If<then_branch = a () => (float[2,4] p) { p = Neg(h) }, else_branch = b () => (float[2,4] q) {
        inner = Relu(x) q = Add(inner, h) }>(flag)
"""


def branching_model():
    model = make_model(BRANCHING, {"x": X, "flag": np.array(True)})
    for attribute in model.graph.node[1].attribute:
        for node in attribute.g.node:
            node.name = node.output[0]
    return model


@pytest.mark.parametrize(
    ("edit", "options", "verdict", "expected"),
    [
        ("rename", {"old": ("y", "w", "b"), "new": ("out", "b", "w")}, "passed", {"out": Y, "z": -Y}),
        ("add-outputs", {"tensors": "m,b"}, "passed", {"y": Y, "z": -Y, "m": M, "b": B}),
        ("drop-outputs", {"outputs": "z"}, "passed", {"y": Y}),
        ("cut", {"outputs": "z,y"}, "passed", {"z": -Y, "y": Y}),
        ("cut", {"outputs": "a"}, "passed", {"a": A}),
        ("remove", {"nodes": "a"}, "changed", {"y": np.maximum(M, 0), "z": -np.maximum(M, 0)}),
        ("remove", {"nodes": "y"}, "changed", {"y": A, "z": -A}),
        ("remove", {"nodes": "a", "input": 1}, "changed", {"y": np.maximum(B, 0), "z": -np.maximum(B, 0)}),
        ("rewire", {"node": "z", "input": 0, "tensor": "x"}, "changed", {"y": Y, "z": -X}),
        ("insert", {"op": "Mul", "after": "y", "inputs": "2"}, "changed", {"y": 2 * Y, "z": -2 * Y}),
        ("insert", {"op": "Add", "after": "y", "inputs": "m", "before": "z"}, "changed", {"y": Y, "z": -Y - M}),
        ("insert", {"op": "Unsqueeze", "after": "z", "inputs": "[0]"}, "changed", {"y": Y, "z": -Y[None]}),
        (
            "insert",
            {"op": "ArgMax", "after": "z", "attributes": "axis=1,keepdims=0"},
            "changed",
            {"y": Y, "z": Y.argmin(1)},
        ),
        ("insert", {"op": "Identity", "after": "x"}, "passed", {"y": Y, "z": -Y}),
        ("set-output-type", {"output": "y", "dtype": "float16"}, "changed", {"y": Y.astype(np.float16), "z": -Y}),
        ("set-output-type", {"output": "y", "dtype": "float64"}, "passed", {"y": Y.astype(np.float64), "z": -Y}),
    ],
)
def test_an_edit_writes_what_was_asked_for(tmp_path, edit, options, verdict, expected):
    document = opened(tmp_path)
    document.set_inputs(arrays={"x": X})
    step = document.edit(edit, **options)
    assert step.verification.verdict == verdict
    assert step.rewrites
    model, outputs = exported(document, tmp_path, {"x": X})
    assert list(outputs) == list(expected)
    assert shapes_of(model.graph.input) == {"x": ("n", 4)}
    for name, array in expected.items():
        np.testing.assert_allclose(outputs[name], array, atol=1e-5, strict=True)
        assert shapes_of(model.graph.output)[name][-1] in (array.shape[-1], "n")
    np.testing.assert_allclose(document.run(NUMPY, step=0)["y"], Y, atol=1e-5)


@pytest.mark.parametrize(
    ("edit", "options", "reason"),
    [
        ("rename", {"old": "y", "new": "m"}, "two tensors would be named 'm'"),
        ("rename", {"old": "y", "new": "m", "what": "node"}, "two nodes would be named 'm'"),
        ("rename", {"old": "nothing", "new": "m"}, "no tensor or node 'nothing'"),
        ("drop-outputs", {"outputs": "y,z"}, "at least one output"),
        ("cut", {"inputs": "b"}, "also depend on 'x'"),
        ("cut", {"inputs": "m,a"}, "no output depends on 'm'"),
        ("rewire", {"node": "a", "input": 0, "tensor": "z"}, "cycle"),
        ("rewire", {"node": "a", "input": 0, "tensor": "x"}, "Incompatible dimensions"),
        ("rewire", {"node": "y", "input": 1, "tensor": "x"}, "input size 2"),
        ("remove", {"nodes": "m"}, "Incompatible dimensions"),
        ("insert", {"op": "Cast", "after": "m", "attributes": "to=int32"}, "inconsistent type"),
        ("insert", {"op": "Gelu", "after": "m"}, "opset 17 has no operator 'Gelu'"),
        ("set-attribute", {"node": "y", "key": "alpha", "value": 1}, "Relu has no attribute 'alpha'"),
        ("set-shapes", {"inputs": "x", "shapes": "2x5"}, "Incompatible dimensions"),
        ("set-shapes", {"inputs": "x", "shapes": "batchxwidth"}, "Separate named dimensions with commas"),
        ("set-dimensions", {"names": "batch", "values": "1"}, "The named ones are: n"),
        ("set-input-type", {"input": "x", "dtype": "half"}, "none of the types"),
    ],
)
def test_a_refused_edit_gives_the_reason_and_changes_nothing(tmp_path, edit, options, reason):
    document = opened(tmp_path)
    before = document.graph()
    with pytest.raises(EditRefused, match=reason):
        document.edit(edit, **options)
    assert len(document.steps) == 1
    assert document.graph() == before


def test_a_change_on_purpose_is_measured_and_becomes_the_reference(tmp_path):
    document = opened(tmp_path)
    document.set_inputs(arrays={"x": X})
    step = document.set_weight("b", (B + 1).astype(np.float64))
    new = np.maximum(A + 1, 0)
    assert step.verification.verdict == "changed"
    assert step.verification.error == pytest.approx(np.abs(new - Y).max() / np.abs(Y).max(), rel=1e-4)
    assert step.diff.changed == ("a",)
    assert {each.verification.verdict for each in document.optimize()} == {"passed"}
    _, outputs = exported(document, tmp_path, {"x": X}, verify=True)
    np.testing.assert_allclose(outputs["y"], new, atol=1e-5)


def test_a_weight_of_another_shape_reaches_the_outputs_declaration(tmp_path):
    document = opened(tmp_path, make_model("y = MatMul(x, w)", {"x": X}, {"w": W}, shapes={"x": ("n", 4)}))
    assert "it is float32 1×2, not float32 1×3" in document.set_weight("w", W[:, :2]).verification.note
    model, _ = exported(document, tmp_path, {"x": X})
    assert shapes_of(model.graph.output) == {"y": ("n", 2)}
    with pytest.raises(EditRefused, match="do not fit"):
        document.set_weight("w", W.astype(np.float64) * 1e60)


def test_an_attribute_drops_the_shapes_that_were_known(tmp_path):
    body = "t = Transpose<perm=[0,1,2]>(x) s = Shape(t) y = ConstantOfShape(s) r = ReduceSum<keepdims=1>(t, last)"
    inputs = {"x": noise(2, 3, 4)}
    model = onnx.shape_inference.infer_shapes(make_model(body, inputs, {"last": ints(-1)}, "y, r"), data_prop=True)
    document = opened(tmp_path, model)
    document.edit("set-attribute", node="t", key="perm", value=(2, 0, 1))
    document.edit("set-attribute", node="r", key="keepdims", value="false")
    document.optimize("fold-shapes,fold-constants")
    model, outputs = exported(document, tmp_path, inputs)
    assert shapes_of(model.graph.output) == {"y": (4, 2, 3), "r": (4, 2)}
    assert outputs["y"].shape == (4, 2, 3)
    assert outputs["r"].shape == (4, 2)


def test_an_edit_that_cannot_run_fails_and_so_does_all_that_rests_on_it(tmp_path):
    document = opened(tmp_path, make_model("y = Gather<axis=1>(x, at)", {"x": X}, {"at": ints(1)}))
    assert document.set_weight("at", ints(9)).verification.verdict == "failed"
    assert document.set_weight("at", ints(2)).verification.verdict == "failed"
    assert "rests on step 1" in document.edit("rename", old="y", new="z").verification.note
    assert not document.export(tmp_path / "out.onnx").written


def test_fixed_sizes_reach_the_generated_inputs_and_the_outputs(tmp_path):
    shapes = {"x": ("n", "length"), "other": ("n", "length")}
    document = opened(tmp_path, make_model("y = Add(x, other)", {"x": X, "other": X}, shapes=shapes))
    assert document.edit("set-shapes", inputs="x", shapes="2x4").verification.verdict == "passed"
    assert [each.shape for each in document.inputs] == [(2, 4), (2, 4)]
    document.back()
    assert document.edit("set-dimensions", names="n,length", values="batch,4").verification.verdict == "passed"
    document.set_inputs(InputOptions(dims={"batch": 5}))
    assert document.run(NUMPY)["y"].shape == (5, 4)
    model, _ = exported(document, tmp_path, {"x": X, "other": X})
    assert set(shapes_of([*model.graph.input, *model.graph.output]).values()) == {("batch", 4)}


def test_a_dimension_that_only_looks_dynamic_is_not_passed(tmp_path):
    document = opened(tmp_path, make_model("i = Identity(x) y = Reshape(i, shape)", {"x": X}, {"shape": ints(8)}))
    verification = document.edit("set-shapes", inputs="x", shapes="Nx4").verification
    assert verification.verdict == "inconclusive"
    assert "Reshape" in verification.note
    document.back()
    document.apply("clean-up")
    with pytest.raises(EditRefused, match="clean-up may have relied on the old sizes"):
        document.edit("set-shapes", inputs="x", shapes="Nx4")


def test_an_input_takes_another_type(tmp_path):
    document = opened(tmp_path)
    assert document.edit("set-input-type", input="x", dtype="uint8").verification.verdict == "passed"
    assert document.tensor("x", NUMPY).max() > 2
    pixels = np.arange(8, dtype=np.uint8).reshape(2, 4)
    _, outputs = exported(document, tmp_path, {"x": pixels})
    np.testing.assert_allclose(outputs["y"], np.maximum(pixels @ W + B, 0), atol=1e-5)
    document.set_inputs(arrays={"x": X})
    with pytest.raises(UsageError, match="takes uint8, and these float32 values do not fit"):
        document.edit("rename", old="y", new="out")
    assert len(document.steps) == 2


def test_edits_reach_into_subgraphs(tmp_path):
    document = opened(tmp_path, branching_model())
    assert document.edit("rename", old="h,inner", new="magnitude,positive").verification.verdict == "passed"
    # The generated flag takes the other branch, which must not look like "passed".
    assert document.edit("remove", nodes="inner").verification.verdict == "changed"
    with pytest.raises(EditRefused, match="lies in a subgraph"):
        document.edit("add-outputs", tensors="q")
    with pytest.raises(EditRefused, match="reads 'q', which nothing produces"):
        document.edit("rewire", node="p", input=0, tensor="q")
    document.edit("cut", inputs="x,magnitude,flag")
    _, outputs = exported(document, tmp_path, {"x": X, "magnitude": 3 * X, "flag": np.array(False)})
    np.testing.assert_allclose(outputs["y"], 4 * X, atol=1e-5)


def test_the_bodies_of_loops_and_scans_keep_the_shapes_that_onnx_runtime_needs(tmp_path):
    body = """
        h = Loop<body = g (int64 i, bool c, float[2,4] s) => (bool d, float[2,4] t) {
            d = Identity(c) t = Neg(s) }>(one, , x)
        y = Scan<num_scan_inputs=1, body = g (float[2,4] p, float[4] row) => (float[2,4] q) { q = Add(p, row) }>(h, x)
    """
    document = opened(tmp_path, make_model(body, {"x": X}, {"one": np.array(1)}, "float[2,4] y"))
    document.edit("set-shapes", inputs="x", shapes="3x4")
    x = noise(3, 4)
    np.testing.assert_allclose(exported(document, tmp_path, {"x": x})[1]["y"], x.sum(0) - x, atol=1e-5)


def test_an_unknown_operator_can_be_cut_off_or_removed(tmp_path):
    model = make_model("h = Relu(x) y = custom.Decode(h)", {"x": X}, outputs="float[2,4] y")
    for edit, options, verdict in [("cut", {"outputs": "h"}, "passed"), ("remove", {"nodes": "y"}, "changed")]:
        document = opened(tmp_path, model)
        assert document.edit(edit, **options).verification.verdict == verdict
        _, outputs = exported(document, tmp_path, {"x": X})
        np.testing.assert_array_equal(*outputs.values(), np.maximum(X, 0))


def test_metadata_and_external_data(tmp_path):
    large = noise(4, 300)
    document = opened(tmp_path, make_model("y = MatMul(x, w)", {"x": X}, {"w": large}))
    document.edit("set-metadata", entries=("labels=a,b=c", "doc_string=A layer.", "model_version=3", "gone=1", "gone="))
    document.edit("store-weights", where="external")
    document.optimize(verify=False)
    report = document.export(tmp_path / "external.onnx", verify=False)
    model = onnx.load(report.path, load_external_data=False)
    assert {each.key: each.value for each in model.metadata_props} == {"labels": "a,b=c"}
    assert model.doc_string == "A layer."
    assert model.model_version == 3
    assert onnx.external_data_helper.uses_external_data(model.graph.initializer[0])

    data = (tmp_path / "external.onnx.data").read_bytes()
    again = Document(report.path)
    again.edit("store-weights", where="inside")
    assert again.export(tmp_path / "inside.onnx", verify=False).data_file is None
    np.testing.assert_array_equal(
        onnx.numpy_helper.to_array(onnx.load(tmp_path / "inside.onnx").graph.initializer[0]), large
    )
    assert (tmp_path / "external.onnx.data").read_bytes() == data


def test_a_constant_node_is_a_weight_too(tmp_path):
    document = opened(tmp_path, make_model("c = Constant<value_float=2.0>() y = Mul(x, c)", {"x": X}))
    document.set_weight("c", floats(3))
    np.testing.assert_array_equal(exported(document, tmp_path, {"x": X})[1]["y"], 3 * X)


def test_an_export_that_only_onnx_runtime_refuses_is_not_written(tmp_path):
    document = opened(tmp_path, layer_model())
    document.edit("insert", op="Cast", after="z", attributes="to=float64")
    assert document.edit("insert", op="Hardmax", after="z").verification.verdict == "changed"
    report = document.export(tmp_path / "out.onnx")
    assert not report.written
    assert "ONNX Runtime runs the original, but not the export" in report.verification.note


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("1x3x224x224", (1, 3, 224, 224)),
        ("Nx3xHxW", ("N", 3, "H", "W")),
        ("batchx3x?x-1", ("batch", 3, None, None)),
        ("1xmax_length", (1, "max_length")),
        ("[batch, index2]", ("batch", "index2")),
        ("scalar", ()),
    ],
)
def test_shapes_are_read_as_people_type_them(text, shape):
    assert parse_symbolic_shape(text) == shape
