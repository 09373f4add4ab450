"""The values and badges that the graph's colourings give to nodes and groups."""

from dataclasses import replace

import numpy as np

from onnxscope.engine import Document, RunOptions
from onnxscope.views.graph.colouring import UNCOLOURED, Colouring, by_flops, by_memory
from onnxscope.views.graph.layout.topology import Figure
from support.models import make_model, named_like_modules, noise, save_model, with_bodies


def test_a_shared_weight_counts_once_in_each_group_that_reads_it(tmp_path):
    body = "a__p = MatMul(x, w) a__q = MatMul(a__p, w) b__p = MatMul(a__q, w) b__q = Neg(b__p) y = Neg(b__q)"
    model = named_like_modules(make_model(body, {"x": noise(4, 4)}, {"w": noise(4, 4)}))
    topology = Figure.of(Document(save_model(tmp_path, model)).graph()).topology
    assert list(topology.weight_bytes[topology.vertices :]) == [64, 64]


def test_a_body_counts_once_whether_estimated_or_run(tmp_path):
    document = Document(save_model(tmp_path, with_bodies()))
    figure = Figure.of(document.graph())
    numbers = figure.index.numbers

    estimated = by_flops(figure, document.forecast(by_node=True), None)
    assert estimated.badge(numbers["r"]) == "3 FLOP"
    assert estimated.badge(numbers["y"]) == "6 FLOP"

    profile = document.profile(RunOptions(backend="numpy"), runs=1)
    assert by_flops(figure, None, profile).badge(numbers["y"]) == "6 FLOP"
    assert by_memory(figure, None, profile).badge(numbers["Twice_2"]) == "24 B"


def test_a_partial_total_is_marked_as_a_lower_bound(tmp_path):
    body = """u = RandomUniform<shape=[1]>() n = Cast<to=7>(u) y = Loop<body = g (int64 i, bool c, float[3] p)
              => (bool d, float[3] q) { d = Identity(c) q = Neg(p) }>(n, "", x)"""
    document = Document(save_model(tmp_path, make_model(body, {"x": noise(3)})))
    figure = Figure.of(document.graph())
    numbers = figure.index.numbers
    estimated = by_flops(figure, document.forecast(by_node=True), None)
    assert estimated.badge(numbers["u"]) == "1 FLOP"
    assert estimated.badge(numbers["y"]) == "≥ 3 FLOP"

    profile = document.profile(RunOptions(backend="numpy"), runs=1)
    partial = replace(profile, kernels=tuple(replace(kernel, flops_partial=True) for kernel in profile.kernels))
    assert by_flops(figure, None, partial).badge(numbers["u"]) == "≥ 1 FLOP"


def test_a_view_without_values_is_uncoloured_however_large_the_others_are():
    colouring = Colouring("FLOPs", np.array([1e15, np.inf, np.nan]))
    tint = colouring.tint(items=np.array([2]), is_frame=np.array([False]))
    assert list(tint.classes) == [UNCOLOURED]
    assert tint.legend == ()
