"""Time, memory and FLOPs by module."""

from dataclasses import replace

import pytest

from onnxscope.engine import Document, RunOptions
from onnxscope.engine.text.modules import Measure, module_tree, top_modules, top_nodes
from support.models import make_model, named_like_modules, noise, save_model

BODY = """
    net__a__m = MatMul(x, w) net__a__r = Relu(net__a__m)
    t = Transpose(v) net__b__only__m = MatMul(net__a__r, t) net__b__only__n = MatMul(net__b__only__m, w)
    y = Neg(net__b__only__n)
"""
TIMES = {"net/a/m": 10.0, "net/a/r": 2.0, "net/b/only/m": 30.0, "net/b/only/n": 5.0, "y": 3.0}
TENSOR_BYTES = 8 * 8 * 4


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    model = make_model(BODY, {"x": noise(8, 8)}, {"w": noise(8, 8), "v": 2 * noise(8, 8)})
    return save_model(tmp_path_factory.mktemp("m"), named_like_modules(model))


@pytest.fixture(scope="module")
def root(adapter, path):
    profile = Document(path).profile(RunOptions(backend="wgpu"), runs=1)
    return module_tree(replace(profile, kernels=tuple(replace(k, time_ms=TIMES[k.name]) for k in profile.kernels)))


def test_children_add_up_to_their_module(root):
    net, last = root.children
    assert last.is_node
    assert {each.label: each.time_ms for each in net.children} == {"a": 12, "b/only": 35}
    for measure in Measure:
        for module in (root, net, *net.children):
            assert sum(child.amount(measure) for child in module.children) == module.amount(measure)


def test_a_weight_counts_once_and_also_through_a_node_without_a_kernel(root):
    a, b = root.children[0].children
    assert a.weight_bytes == TENSOR_BYTES
    assert b.weight_bytes == TENSOR_BYTES
    assert b.flops == 2 * 2 * 8**3


def test_an_input_is_no_modules_activation(path):
    root = module_tree(Document(path).profile(RunOptions(backend="numpy"), runs=1))
    net = next(module for module in root.children if module.label == "net")
    assert net.children[0].activation_bytes == 2 * TENSOR_BYTES


def test_the_top_modules_lie_inside_one_that_takes_most_of_the_time(root):
    assert [module.path for module in top_modules(root)] == ["net/b/only", "net/a"]
    assert [node.path for node in top_nodes(root, 2)] == ["net/b/only/m", "net/a/m"]


def test_very_many_loose_nodes_are_gathered_in_runs(root):
    kernels = [replace(root.kernels[0], name=f"n{number}", number=number, scope="") for number in range(5000)]
    flat = replace(root, kernels=kernels)
    assert len(flat.children) == 50
    assert [node.path for run in flat.children for node in run.children] == [kernel.name for kernel in kernels]
    assert top_modules(flat) == []


def test_a_kernel_that_onnxruntime_fused_across_modules_counts_for_its_main_node(tmp_path):
    body = "a__c = Conv(x, w) b__r = Relu(a__c) y = Sin(b__r)"
    model = named_like_modules(make_model(body, {"x": noise(1, 2, 4, 4)}, {"w": noise(2, 2, 1, 1)}))
    profile = Document(save_model(tmp_path, model)).profile(RunOptions(backend="onnxruntime"), runs=1)
    fused = next(kernel for kernel in profile.kernels if kernel.name == "a/c")
    assert set(fused.nodes) == {"a/c", "b/r"}
    assert fused.scope == "a"
    assert fused.weight_bytes == 2 * 2 * 4
