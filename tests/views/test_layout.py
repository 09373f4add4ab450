"""Grouping and layout: boxes never overlap, and wires join exactly the linked boxes."""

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
from onnxscope.views.graph.layout.layered.wiring import WIRE_TIP, Tip
from onnxscope.views.graph.layout.topology import Figure
from support.models import save_model, stack_of_blocks, with_bodies


def topology_of(reads, ops=None):
    """Returns the topology of a graph in which `reads` gives each node's inputs.

    A node's output has the node's name, and slashes in it give the scope. Nodes are Adds, unless `ops` says otherwise.
    """
    nodes = []
    for name, inputs in reads.items():
        op = (ops or {}).get(name, "Add")
        scope = tuple(name.split("/")[:-1])
        kind = find_operator(op).kind
        nodes.append(NodeInfo(name, op, "", tuple(inputs), (name,), (), (name,), scope=scope, kind=kind))
    tensors = {name: TensorInfo(name) for name in (*reads, "x", "mask")}
    return Figure.of(GraphSnapshot(tuple(nodes), ("x", "mask"), (nodes[-1].name,), tensors)).topology


def chain(*names):
    """Returns the reads of nodes in a row, after the input or node that is named first."""
    return {name: [source] for source, name in pairwise(names)}


def overlapping(first, second):
    """Returns whether each of the first rectangles overlaps each of the second, as a matrix."""
    rows = first[:, None]
    columns = second[None]
    return (rows[..., :2] < columns[..., 2:]).all(axis=-1) & (columns[..., :2] < rows[..., 2:]).all(axis=-1)


def assert_clean(topology, layout):
    assert_only_frames_overlap_their_contents(topology, layout)
    assert_wires_pass_between_boxes(layout)
    assert_wires_join_the_linked_boxes(topology, layout)


def assert_only_frames_overlap_their_contents(topology, layout):
    rects = layout.rects
    expected = np.eye(len(rects), dtype=bool)
    for box, item in enumerate(layout.items):
        for group in topology.around(item):
            frame = layout.box_of[topology.vertices + group]
            if frame < 0:
                continue
            assert (rects[frame, :2] < rects[box, :2]).all()
            assert (rects[frame, 2:] > rects[box, 2:]).all()
            expected[box, frame] = True
            expected[frame, box] = True
    np.testing.assert_array_equal(overlapping(rects, rects), expected)


def assert_wires_pass_between_boxes(layout):
    x1, y1, x2, y2 = layout.wires.T[:4]
    assert (y1 < y2).all()
    wire_bounds = np.stack([np.minimum(x1, x2) - 1, y1, np.maximum(x1, x2) + 1, y2], axis=1)
    assert not overlapping(wire_bounds, layout.rects[~layout.is_frame]).any()


def assert_wires_join_the_linked_boxes(topology, layout):
    """Follows each arrow back up its wires, which must lead to the middle of its source's bottom edge."""
    rects = layout.rects
    starts = {(x2, y2, source): (x1, y1, source) for x1, y1, x2, y2, source, _ in layout.wires.tolist()}
    arrows = layout.wires[layout.wires[:, WIRE_TIP] == Tip.ARROW]
    joined = set()
    for _, _, x, y, source, _ in arrows.tolist():
        (target,) = np.flatnonzero((rects[:, 1] == y) & (rects[:, 0] < x) & (x < rects[:, 2]))
        point = (x, y, source)
        while point in starts:
            point = starts[point]
        assert point[0] == rects[source, ::2].mean()
        assert point[1] == rects[source, 3]
        joined.add((source, target))
    pairs = layout.box_of[topology.links].tolist()
    expected = {(source, target) for source, target in pairs if source != target and source >= 0 and target >= 0}
    assert joined == expected
    assert set(map(tuple, layout.links.tolist())) == expected


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.path.stem)
@pytest.mark.parametrize("folding", [Folding(), Folding(folded=True), Folding(frames=False, hide_shapes=True)])
def test_the_samples(sample, folding):
    topology = Figure.of(Document(sample.path).graph(shapes=False)).topology
    assert_clean(topology, lay_out(topology, folding))


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_whose_scopes_interleave_in_any_folding(seed):
    random = Random(seed)
    reads = {}
    scope = ""
    for number in range(60):
        if number % 3 == 0:
            depth = random.randint(0, 3)
            scope = "".join(f"{random.choice('ab')}/" for _ in range(depth))
        reach = random.choice([3, 9, 60])
        candidates = ["x", "mask", *reads][-reach:]
        reads[f"{scope}n{number}"] = random.sample(candidates, random.randint(0, 2))
    topology = topology_of(reads)
    for share in (0, 0.3, 1):
        folded = [group for group in topology.groups if random.random() < share]
        assert_clean(topology, lay_out(topology, Folding().with_folded(folded, folded=True)))


def test_a_scope_is_split_only_where_a_path_leaves_it_and_returns():
    interleaved = topology_of({"a/1": ["x"], "b/1": ["x"], "a/2": ["a/1"], "b/2": ["b/1", "a/2"], "y": ["b/2"]})
    assert sorted(group.label for group in interleaved.groups) == ["a", "b"]
    returning = topology_of(chain("x", "a/1", "a/2", "b/1", "b/2", "a/3", "a/4"))
    assert [group.label for group in returning.groups] == ["a (part 1)", "b", "a (part 2)"]


def test_only_blocks_with_the_same_operators_count_as_repeats():
    names = [f"layer.{layer}/{node}" for layer in range(3) for node in "pq"]
    topology = topology_of(chain("x", *names), {"layer.2/q": "Relu"})
    assert [group.repeats for group in topology.groups] == [2, 2, 1]


def test_all_bodies_can_be_laid_out_at_once(tmp_path):
    topology = Figure.of(Document(save_model(tmp_path, with_bodies())).graph()).topology
    layout = lay_out(topology, Folding(), EVERYWHERE)
    assert_clean(topology, layout)
    assert np.count_nonzero(layout.is_frame) == 3
    assert np.count_nonzero(layout.items < topology.nodes) == 6


def test_shape_arithmetic_is_told_from_work_on_tensors(tmp_path):
    figure = Figure.of(Document(save_model(tmp_path, stack_of_blocks(2))).graph())
    nodes = figure.index.graph.nodes
    assert {nodes[number].op for number in np.flatnonzero(figure.topology.is_shape)} == {"Shape", "Abs"}


def test_a_mask_that_feeds_every_layer_takes_one_lane():
    layers = chain("x", *(f"n{number}" for number in range(10_000)))
    reads = {name: [*inputs, "mask"] for name, inputs in layers.items()}
    layout = lay_out(topology_of(reads), Folding())
    assert len(set(layout.rects[:, 1])) == 10_002
    tips = layout.wires[:, WIRE_TIP]
    assert set(tips.tolist()) == {Tip.NONE, Tip.ARROW}
    assert np.count_nonzero(tips == Tip.ARROW) == 20_001
    assert layout.rects[:, 2].max() < 600


def test_a_node_with_2000_consumers():
    topology = topology_of({"s": ["x"], **{f"n{number}": ["s"] for number in range(2000)}})
    assert_clean(topology, lay_out(topology, Folding()))


def test_lanes_beyond_the_budget_become_stubs():
    """A U-Net of 500 levels, whose nested skip connections each need a lane of their own."""
    encoder = chain("x", *(f"d{level}" for level in range(500)))
    decoder = chain("d499", *(f"u{level}" for level in range(499)))
    for level in range(499):
        decoder[f"u{level}"].append(f"d{498 - level}")
    layout = lay_out(topology_of(encoder | decoder), Folding())
    tips = np.bincount(layout.wires[:, WIRE_TIP])
    assert tips[Tip.ARROW] + tips[Tip.STUB_IN] == len(layout.links)
    assert tips[Tip.STUB_IN] == tips[Tip.STUB_OUT]
    assert 0 < tips[Tip.STUB_IN] < 499


def test_many_nodes_that_depend_on_no_input_are_grouped():
    constants = {"m/c0": []} | chain(*(f"m/c{number}" for number in range(12)))
    topology = topology_of({"m/a": ["x"], **constants, "m/b": ["m/a", "m/c11"], "y": ["m/b"]})
    assert [(group.label, group.nodes) for group in topology.groups] == [("m", 14), ("(constant)", 12)]
