"""Pairing the nodes of two models, and listing their differences."""

import numpy as np
import onnx
import pytest

from onnxscope.engine.graph.matching import compare_models
from support.models import make_model, noise, to_ir

X = {"x": noise(2, 4)}
WEIGHTS = {"w": noise(4, 4), "v": noise(4, 4, seed=1)}
BODY = "a = MatMul(x, w) b = LeakyRelu<alpha=0.2>(a) c = MatMul(b, v) d = Tanh(c) y = Add(d, b)"


def renamed(model):
    model = onnx.compose.add_prefix(model, "other/", rename_inputs=False, rename_outputs=False)
    for index, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}_{index}"
    return model


def against(body=BODY, opset=17, **weights):
    return compare_models(
        to_ir(make_model(BODY, X, WEIGHTS)), to_ir(renamed(make_model(body, X, WEIGHTS | weights, opset=opset)))
    )


def test_names_do_not_matter():
    result = against()
    assert result.removed == ()
    assert result.added == ()
    assert result.changed == ()
    assert result.interface == ()
    assert result.unchanged == 5
    assert result.renamed == 5


def test_a_changed_weight_or_attribute_blames_one_node():
    assert [(e.before, e.changes) for e in against(w=noise(4, 4, seed=2)).changed] == [
        ("a", ("input 1: its weight has other values",))
    ]
    assert [(e.before, e.changes) for e in against(BODY.replace("0.2", "0.5")).changed] == [
        ("b", ("alpha: 0.2 → 0.5",))
    ]


def test_a_replaced_node_and_another_opset():
    result = against(BODY.replace("Tanh", "Sigmoid"), opset=18)
    assert [each.node for each in result.removed] == ["d"]
    assert [each.op for each in result.added] == ["Sigmoid"]
    assert [each.before for each in result.changed] == ["y"]
    assert result.interface == ("opset ai.onnx: 17 → 18",)


def test_rewiring_is_a_change():
    assert [each.before for each in against(BODY.replace("Add(d, b)", "Add(d, a)")).changed] == ["y"]


def branches(first, second):
    then_branch = f"t () => (float[2,4] a) {{ a = {first} }}"
    else_branch = f"e () => (float[2,4] b) {{ b = {second} }}"
    return f"y = If<then_branch = {then_branch}, else_branch = {else_branch}>(c)"


def constant(number):
    return f"Constant<value = float[1] {{{number}}}>()"


def loop(step):
    interface = "(int64 i, bool go, float[2,4] carried) => (bool on, float[2,4] next)"
    return f"y = Loop<body = l {interface} {{ on = Identity(go) next = {step} }}>(n, c, x)"


def function(result):
    return f'<domain: "custom", opset_import: ["" : 17]> F (p) => ({result}) {{ q = Neg(p) r = Relu(q) }}'


def compared(*models):
    inputs = {"n": np.array(2), "c": np.array(True), **X}
    result = compare_models(*(to_ir(make_model(body, inputs, functions=text)) for body, text in models))
    return [*result.interface, *(change for node in result.changed for change in node.changes)]


@pytest.mark.parametrize(
    ("before", "after", "change"),
    [
        ((branches("Neg(x)", "Relu(x)"), ""), (branches("Relu(x)", "Neg(x)"), ""), "then_branch output 0: 'a'"),
        ((branches(constant(1), "Neg(x)"), ""), (branches(constant(2), "Neg(x)"), ""), "has other values"),
        ((loop("Neg(carried)"), ""), (loop("Neg(x)"), ""), "input 0: 'carried' → 'x'"),
        ((f"y = {constant(1)}", ""), (f"y = {constant(2)}", ""), "'y' has other values"),
        (("y = custom.F(x)", function("r")), ("y = custom.F(x)", function("q")), "F output 0: 'r' → 'q'"),
    ],
)
def test_what_a_graph_returns_and_where_a_body_reads_from_are_compared(before, after, change):
    assert compared(before, before) == []
    assert change in " | ".join(compared(before, after))
