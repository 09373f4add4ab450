from dataclasses import replace
from itertools import pairwise
from random import Random

import numpy as np
import pytest

from onnxscope.engine import Document
from onnxscope.engine.ops.operators import find_operator
from onnxscope.engine.records.graph import GraphSnapshot, NodeInfo, TensorInfo
from onnxscope.resources import SAMPLES
from onnxscope.views.graph.layout.compound import EVERYWHERE, lay_out
from onnxscope.views.graph.layout.folding import Folding
from onnxscope.views.graph.layout.layered.wiring import Tip
from onnxscope.views.graph.layout.topology import Figure
from support.models import save_model, stack_of_blocks, with_bodies


def topology_of(reads, ops=None):
    """`reads` gives each node's inputs. A node's output has its name, and slashes give its scope."""
    nodes = tuple(
        NodeInfo(n, (ops or {}).get(n, "Add"), "", tuple(inputs), (n,), (), (n,), scope=tuple(n.split("/")[:-1]))
        for n, inputs in reads.items()
    )
    nodes = tuple(replace(node, kind=find_operator(node.op).kind) for node in nodes)
    tensors = {name: TensorInfo(name) for name in (*reads, "x", "mask")}
    return Figure.of(GraphSnapshot(nodes, ("x", "mask"), (nodes[-1].name,), tensors)).topology


def overlapping(a, b):
    a, b = a[:, None], b[None]
    return (a[..., :2] < b[..., 2:]).all(axis=-1) & (b[..., :2] < a[..., 2:]).all(axis=-1)


def assert_clean(topology, layout):
    """Only a frame meets a box, and only one of its own. Wires pass between boxes, and join each linked pair."""
    rects, leaves = layout.rects, layout.rects[~layout.is_frame]
    holds = np.eye(len(rects), dtype=bool)
    for box, item in enumerate(layout.items):
        for frame in (
            frame for group in topology.around(item) if (frame := layout.box_of[topology.vertices + group]) >= 0
        ):
            assert (rects[frame, :2] < rects[box, :2]).all()
            assert (rects[frame, 2:] > rects[box, 2:]).all()
            holds[box, frame] = holds[frame, box] = True
    np.testing.assert_array_equal(overlapping(rects, rects), holds)
    x1, y1, x2, y2 = layout.wires.T[:4]
    assert (y1 < y2).all()
    assert not overlapping(np.stack([np.minimum(x1, x2) - 1, y1, np.maximum(x1, x2) + 1, y2], axis=1), leaves).any()

    starts = {(x2, y2, net): (x1, y1, net) for x1, y1, x2, y2, net, _ in layout.wires.tolist()}
    joined = set()
    for *_, x, y, net, _ in layout.wires[layout.wires[:, 5] == Tip.ARROW].tolist():
        (target,) = np.flatnonzero((rects[:, 1] == y) & (rects[:, 0] < x) & (x < rects[:, 2]))
        point = x, y, net
        while point in starts:
            point = starts[point]
        assert point[:2] == (rects[net, ::2].mean(), rects[net, 3])
        joined.add((net, target))
    expected = {(a, b) for a, b in layout.box_of[topology.links].tolist() if a != b and min(a, b) >= 0}
    assert joined == expected == set(map(tuple, layout.links.tolist()))


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.path.stem)
@pytest.mark.parametrize("folding", [Folding(), Folding(folded=True), Folding(frames=False, hide_shapes=True)])
def test_the_samples(sample, folding):
    topology = Figure.of(Document(sample.path).graph(shapes=False)).topology
    assert_clean(topology, lay_out(topology, folding))


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_whose_scopes_interleave_in_any_folding(seed):
    random, reads, scope = Random(seed), {}, ""
    for at in range(60):
        scope = "".join(f"{random.choice('ab')}/" for _ in range(random.randint(0, 3))) if at % 3 == 0 else scope
        reads[f"{scope}n{at}"] = random.sample(
            ["x", "mask", *reads][-random.choice([3, 9, 60]) :], random.randint(0, 2)
        )
    topology = topology_of(reads)
    for share in (0, 0.3, 1):
        folded = [group for group in topology.groups if random.random() < share]
        assert_clean(topology, lay_out(topology, Folding().with_folded(folded, folded=True)))


def test_a_scope_is_split_only_where_a_path_leaves_it_and_returns():
    interleaved = topology_of({"a/1": ["x"], "b/1": ["x"], "a/2": ["a/1"], "b/2": ["b/1", "a/2"], "y": ["b/2"]})
    assert sorted(group.label for group in interleaved.groups) == ["a", "b"]
    names = ["x", "a/1", "a/2", "b/1", "b/2", "a/3", "a/4"]
    returning = topology_of({name: [source] for source, name in pairwise(names)})
    assert [group.label for group in returning.groups] == ["a (part 1)", "b", "a (part 2)"]


def test_only_blocks_that_are_built_alike_are_marked():
    names = ["x", *(f"layer.{at}/{op}" for at in range(3) for op in "pq")]
    topology = topology_of({name: [source] for source, name in pairwise(names)}, {"layer.2/q": "Relu"})
    assert [group.repeats for group in topology.groups] == [2, 2, 1]


def test_bodies_and_shape_arithmetic(tmp_path):
    topology = Figure.of(Document(save_model(tmp_path, with_bodies())).graph()).topology
    assert_clean(topology, everything := lay_out(topology, Folding(), EVERYWHERE))
    assert (everything.is_frame.sum(), (everything.items < topology.nodes).sum()) == (3, 6)
    figure = Figure.of(Document(save_model(tmp_path, stack_of_blocks(2))).graph())
    assert {
        node.op for node, flag in zip(figure.index.graph.nodes, figure.topology.is_shape, strict=False) if flag
    } == {
        "Shape",
        "Abs",
    }


def test_a_mask_that_feeds_every_layer_takes_one_lane():
    layout = lay_out(topology_of({f"n{at}": [f"n{at - 1}" if at else "x", "mask"] for at in range(10_000)}), Folding())
    assert len(set(layout.rects[:, 1])) == 10_002
    assert np.bincount(layout.wires[:, 5]).tolist()[1:] == [20_001]
    assert layout.rects[:, 2].max() < 600


def test_a_node_with_2000_consumers():
    topology = topology_of({"s": ["x"], **{f"n{at}": ["s"] for at in range(2000)}})
    assert_clean(topology, lay_out(topology, Folding()))


def test_lanes_beyond_the_budget_become_stubs():
    down = {f"d{at}": [f"d{at - 1}" if at else "x"] for at in range(500)}
    up = {f"u{at}": [f"u{at - 1}" if at else "d499", f"d{498 - at}"] for at in range(499)}
    layout = lay_out(topology_of(down | up), Folding())
    tips = np.bincount(layout.wires[:, 5])
    assert tips[Tip.ARROW] + tips[Tip.STUB_IN] == len(layout.links)
    assert 0 < tips[Tip.STUB_IN] == tips[Tip.STUB_OUT] < 499


def test_many_nodes_that_depend_on_no_input_are_grouped():
    fixed = {f"m/c{at}": [f"m/c{at - 1}"] if at else [] for at in range(12)}
    topology = topology_of({"m/a": ["x"], **fixed, "m/b": ["m/a", "m/c11"], "y": ["m/b"]})
    assert [(group.label, group.nodes) for group in topology.groups] == [("m", 14), ("(constant)", 12)]
