"""What a snapshot says of a node and its tensors, for the graph's labels."""

import numpy as np
import pytest

from onnxscope.engine import Document, InputOptions
from onnxscope.engine.records.graph import GraphSnapshot, TensorInfo
from onnxscope.engine.text.shapes import ShapeLabels
from support.detector import detector
from support.models import floats, ints, make_model, noise, save_model

_WEIGHTS = {"one": np.float32(1), "w": noise(4, 1, 3, 3), "size": ints(1, -1), "twice": floats(1, 1, 2, 2)}


def document_of(folder, body):
    inputs = {"x": noise(1, 4, 8, 8), "mask": noise(1, 4, 8, 8)}
    return Document(save_model(folder, make_model(body, inputs, _WEIGHTS)))


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ("Sub(one, mask)", "1.0 − mask"),
        ("Sub(mask, one)", "mask − 1.0"),
        ("Div(mask, x)", "mask / x"),
        ("Add(mask, x)", ""),
        ("Conv<strides=[2,2], group=4, dilations=[1,1]>(x, w)", "W ⟨4×1×3×3⟩ · stride 2 · group 4"),
        ("MaxPool<kernel_shape=[2,2], strides=[2,1]>(x)", "kernel 2×2 · stride 2×1"),
        ("Transpose<perm=[0,2,3,1]>(x)", "perm [0, 2, 3, 1]"),
        ("Concat<axis=0>(x, mask)", "axis 0"),
        ("Concat<axis=0>(size, mask, size)", "[1, -1]  mask  [1, -1] · axis 0"),
        ("Reshape(x, size)", "shape [1, -1]"),
        ('Resize<mode="linear">(x, , twice)', "scales [1.0, 1.0, 2.0, 2.0] · linear"),
        ("Cast<to=7>(x)", "to int64"),
    ],
)
def test_a_node_says_what_matters_most(tmp_path, node, expected):
    assert document_of(tmp_path, f"y = {node}").graph(shapes=False).nodes[0].essentials == expected


def test_fused_nodes_show_what_they_hold(tmp_path):
    document = document_of(tmp_path, "a = Sub(one, mask) b = Mul(a, x) c = Tanh(b) d = Conv<group=4>(c, w) y = Relu(d)")
    document.apply("fuse-conv")
    document.apply("fuse-elementwise")
    essentials = {node.op: node.essentials for node in document.graph().nodes}
    assert essentials == {"Elementwise": "Tanh((1.0 − mask) × x)", "FusedConv": "W ⟨4×1×3×3⟩ · group 4 · → Relu"}


def test_actual_shapes_follow_the_inputs_through_fusion(tmp_path):
    document = Document(save_model(tmp_path, detector()))
    document.apply("fuse-conv")
    document.set_inputs(InputOptions(shapes={"x": (2, 4, 32, 64)}))
    assert document.graph(actual_shapes=True).tensors["down2"].shape == (2, 4, 8, 16)
    assert document.graph().tensors["down2"].shape[0] == "DynamicDimension.0"


def test_long_dimension_names_get_distinct_aliases():
    given = TensorInfo("x", "int64", ("batch_size", "sequence_length", "sequence_length_2", "B"))
    labels = ShapeLabels(GraphSnapshot((), ("x",), (), {"x": given}))
    assert labels.of(given) == "int64 B1×S0×S1×B"
    assert labels.of(TensorInfo("sizes", "int64", (4,))) == "int64 ⟨4⟩"
    assert labels.of(TensorInfo("y", "float32", ("2*sequence_length_2", 3))) == "(2*S1)×3"


@pytest.mark.parametrize("end", [10**7, 10**9, 2**31 - 1])
def test_a_slice_to_a_far_end_keeps_its_dynamic_size(tmp_path, end):
    weights = {"starts": ints(0, 0), "ends": ints(end, 1)}
    model = make_model("s = Slice(x, starts, ends) y = Relu(s)", {"x": noise(2, 3)}, weights, shapes={"x": ["n", 3]})
    assert Document(save_model(tmp_path, model)).graph().tensors["y"].shape == ("n", 1)


def test_an_operator_that_onnx_does_not_define_has_names_for_its_inputs(tmp_path):
    graph = document_of(tmp_path, "y = com.microsoft.SkipLayerNormalization(x, mask, twice)").graph()
    assert [each.inputs[:3] for each in graph.signatures] == [("x", "skip", "gamma")]


def test_names_that_two_branches_share_are_told_as_the_file_has_them(tmp_path):
    branches = "then_branch = t () => (r) { [n] r = Neg(x) }, else_branch = e () => (r) { [n] r = Abs(x) }"
    graph = document_of(tmp_path, f"c = Cast<to=9>(one) y = If<{branches}>(c)").graph()
    first, second = (node for node in graph.nodes if node.parent)
    assert first.name == second.name_in_file == "n"
    assert not first.name_in_file
    assert graph.tensors[second.outputs[0]].name_in_file == "r"
