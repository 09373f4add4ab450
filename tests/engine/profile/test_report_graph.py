"""The graph and the steps in the HTML report."""

import html
import re
from itertools import combinations

import pytest

from onnxscope.engine import Document, RunOptions
from onnxscope.engine.profile.reports.diagram import Diagram
from onnxscope.engine.profile.reports.folding import MAX_BOXES, fold_graph
from onnxscope.engine.records.graph import GraphSnapshot, NodeInfo
from onnxscope.engine.records.profile import KernelRecord
from onnxscope.engine.text.steps import describe_gain
from onnxscope.resources import SAMPLES

NUMPY = RunOptions(backend="numpy")


def node(name, *inputs):
    return NodeInfo(name, "Add", "", inputs, (name,), (), (name,), scope=tuple(name.split("/")[:-1]))


def kernel(name, time_ms=1.0):
    return KernelRecord(name, "Add", (name,), "cpu", "host", time_ms, 0, 0, "", "")


def graph_of(nodes):
    return GraphSnapshot(tuple(nodes), ("x",), (nodes[-1].name,), {})


def chain(names):
    return graph_of([node(name, before) for before, name in zip(["x", *names], names, strict=False)])


@pytest.mark.parametrize("pattern", ["n{0}", "block{1}/n{0}", "net/stage{2}/block{1}/n{0}"])
def test_a_large_graph_folds_to_few_boxes_that_hold_all_of_its_time(pattern):
    names = [pattern.format(number, number // 10, number // 500) for number in range(5000)]
    folded = fold_graph(chain(names), [*map(kernel, names), kernel("inserted", 7.0)])
    assert 10 < len(folded.boxes) <= MAX_BOXES + 2
    assert sum(box.time_ms for box in folded.boxes) == len(names)
    assert folded.unplaced_ms == 7
    assert folded.edges == [(number, number + 1) for number in range(len(folded.boxes) - 1)]
    assert len(Diagram(folded).__html__()) < 40_000


def test_the_slowest_module_is_opened_first_and_is_hottest():
    names = [f"{module}/n{number}" for module in "abc" for number in range(40)]
    folded = fold_graph(chain(names), [kernel("a/n0"), kernel("b/n3", 9.0)])
    assert [box.name for box in folded.boxes if box.role == "module"] == ["a", "c"]
    assert re.findall(r'heat4"[^>]*><title>(.*)', Diagram(folded).__html__()) == ["b/n3"]


def test_boxes_never_overlap_and_edges_lead_down():
    branches = [node(f"branch{number}", "x") for number in range(5)]
    nodes = [*branches, node("deep", "branch0"), node("y", "x", "deep", *(each.name for each in branches))]
    diagram = Diagram(fold_graph(graph_of(nodes), []))
    assert all(diagram.rows[source] < diagram.rows[target] for source, target in diagram.graph.edges)
    for (one, row), (other, other_row) in combinations(enumerate(diagram.rows), 2):
        assert row != other_row or abs(diagram.centres[one, row] - diagram.centres[other, row]) > 250


def test_a_path_that_comes_back_into_a_folded_module_is_dashed():
    names = [*(f"a/n{number}" for number in range(MAX_BOXES)), "between", "a/last"]
    assert "edge back" in Diagram(fold_graph(chain(names), [])).__html__()


def check_report(path):
    text = html.unescape(path.read_text("utf-8"))
    assert "<title>decoder/up\nConvTranspose" in text
    assert "<title>encoder/2/norm\n" not in text
    row = re.search(r"1 fold-bn.*?</tr>", text, re.DOTALL)[0]
    assert "passed: error" in row
    return row


def test_a_document_reports_the_profiled_step_with_its_verdict_and_gain(tmp_path):
    document = Document(SAMPLES[0].path)
    document.apply("fold-bn")
    profile = document.profile(NUMPY, runs=1)
    document.report(tmp_path / "early.html", profile)
    assert "not measured" in check_report(tmp_path / "early.html")

    gain = document.gain(NUMPY, runs=1)
    document.apply("fuse-conv")
    document.report(tmp_path / "late.html", profile)
    assert describe_gain(gain) in check_report(tmp_path / "late.html")
    assert "2 fuse-conv" not in (tmp_path / "late.html").read_text("utf-8")

    Document(SAMPLES[1].path).report(tmp_path / "foreign.html", profile)
    assert "<h2>Graph</h2>" not in (tmp_path / "foreign.html").read_text("utf-8")
