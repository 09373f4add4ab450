from itertools import combinations
from random import Random

import pytest

from onnxscope.engine import Document
from onnxscope.engine.records.graph import GraphSnapshot, NodeInfo, TensorInfo
from onnxscope.resources import SAMPLES
from onnxscope.views.graph.layout import BOX_WIDTH, ROW_PITCH, lay_out


def graph_of(reads):
    """`reads` gives each node's inputs; a node's output has its name."""
    nodes = tuple(NodeInfo(name, "Add", "", tuple(inputs), (name,), (), (name,)) for name, inputs in reads.items())
    return GraphSnapshot(
        nodes, ("x", "mask"), (nodes[-1].name,), {name: TensorInfo(name) for name in (*reads, "x", "mask")}
    )


def assert_clean(layout):
    """Nothing overlaps, and edges pass between the nodes."""
    assert all(a.top != b.top or abs(a.x - b.x) > BOX_WIDTH for a, b in combinations(layout.boxes, 2))
    for edge in layout.edges:
        source, target = layout.boxes[edge.source], layout.boxes[edge.target]
        assert target.top - source.top == (len(edge.lanes) + 1) * ROW_PITCH
        for row, x in enumerate(edge.lanes, 1):
            assert all(
                abs(box.x - x) > BOX_WIDTH / 2 for box in layout.boxes if box.top == source.top + row * ROW_PITCH
            )


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.path.stem)
def test_the_samples(sample):
    assert_clean(lay_out(Document(sample.path).graph(shapes=False)))


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs(seed):
    random, reads = Random(seed), {}
    for at in range(45):
        reads[f"n{at}"] = random.sample(["x", "mask", *reads][-9:], random.randint(1, 2))
    assert_clean(lay_out(graph_of(reads)))


def test_a_deep_chain_whose_mask_feeds_every_layer():
    layout = lay_out(graph_of({f"n{at}": [f"n{at - 1}" if at else "x", "mask"] for at in range(3000)}))
    assert len({box.top for box in layout.boxes}) == 3002
    assert 0 < sum(len(edge.lanes or ()) for edge in layout.edges) < 5000
    assert len(layout.edges) == 6001


def test_lone_nodes_and_double_edges():
    layout = lay_out(graph_of({"lone": [], "other": [], "twice": ["x", "x"]}))
    assert len({(box.x, box.top) for box in layout.boxes}) == 6
    assert len(layout.edges) == 2
