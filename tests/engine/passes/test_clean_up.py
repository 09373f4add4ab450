"""The pass clean-up."""

import numpy as np

from support.models import make_model, noise
from support.passes import checked, ops_of, reasons_of

X = {"x": noise(2, 3)}


def test_no_ops_and_dead_nodes_go():
    body = (
        "a = Identity(x) b = Dropout(a) c = Cast<to=1>(b) d = Transpose<perm=[0,1]>(c) e = Concat<axis=0>(d) "
        "dead = Mul(e, w) deader = Relu(dead) f = Tanh(e) y = Identity(f)"
    )
    step = checked(make_model(body, X, {"w": noise(3)}), X, "clean-up")
    assert ops_of(step) == ["Tanh"]
    assert not step.model.graph.initializers
    assert step.info.nodes_before == 9
    assert step.info.nodes_after == 1
    assert step.info.diff.changed == ("f",)
    assert {name for rewrite in step.info.rewrites for name in rewrite.removed} == set(step.info.diff.removed)


def test_an_identity_that_names_an_output_stays():
    step = checked(make_model("y = Identity(x) z = Relu(x) u = Identity(z)", X, outputs="y, z, u"), X, "clean-up")
    assert ops_of(step) == ["Identity", "Relu", "Identity"]
    assert "graph output" in reasons_of(step)


def test_dropout_stays_while_its_mask_is_read():
    step = checked(make_model("d, z = Dropout(x) y = Relu(d)", X, outputs="y, z"), X, "clean-up")
    assert ops_of(step) == ["Dropout", "Relu"]


def test_subgraphs_keep_what_they_capture_and_are_cleaned_too():
    inputs = {**X, "c": np.array(True)}
    branches = (
        "<then_branch = a () => (float[2,3] p) { i = Identity(captured) p = Neg(i) }, "
        "else_branch = b () => (float[2,3] q) { q = Identity(captured) }>"
    )
    unused = branches.replace("captured", "lonely")
    body = f"captured = Relu(x) lonely = Tanh(x) y = If{branches}(c) unused = If{unused}(c)"
    assert ops_of(checked(make_model(body, inputs), inputs, "clean-up")) == ["Relu", "If", "Neg", "Identity"]
