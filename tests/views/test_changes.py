"""The Changes pane alone, with hand-made logs."""

import pytest
from PySide6.QtCore import Qt

from onnxscope.engine.records.steps import Declined, GraphDiff, OutputError, Rewrite, StepInfo, Verification
from onnxscope.views.panes.diff import DiffPane
from onnxscope.views.selection import Selection


@pytest.fixture
def pane(qtbot):
    pane = DiffPane()
    qtbot.addWidget(pane)
    pane.resize(1000, 400)
    pane.show()
    return pane


def step(rewrites=(), declined=(), verification=None):
    return StepInfo("sample", 1, 1, GraphDiff(), tuple(rewrites), tuple(declined), verification=verification)


def column(pane, title):
    model = pane.table.model()
    titles = [model.headerData(number, Qt.Orientation.Horizontal) for number in range(model.columnCount())]
    number = titles.index(title)
    if pane.table.isColumnHidden(number):
        return None
    return [model.index(row, number).data() for row in range(model.rowCount())]


def test_a_long_log_keeps_a_column_that_only_its_last_line_fills(pane):
    removals = [Rewrite((f"n{number}",), (), (), f"reason {number}") for number in range(300)]
    pane.show_step(step([*removals, Rewrite(("a",), ("b",), (), "fused")]))
    assert column(pane, "Added")[-1] == "b"
    assert column(pane, "Changed") is None


def test_equal_reasons_are_grouped_and_the_log_is_filtered(pane, qtbot):
    skipped = [Declined(f"conv{number}", "2 consumers") for number in range(13)]
    pane.show_step(step([Rewrite(("drop",), (), (), "unused")], skipped))
    assert column(pane, "Reason") == ["Skipped: 2 consumers", "unused"]
    assert column(pane, "") == ["▸ 13 ×", ""]
    pane.select(Selection("conv5", members=frozenset({"conv5"})))
    assert pane.table.currentIndex().row() == 0

    arrow = pane.table.visualRect(pane.table.model().index(0, 0)).center()
    qtbot.mouseClick(pane.table.viewport(), Qt.MouseButton.LeftButton, pos=arrow)
    assert column(pane, "Skipped")[1:-1] == [each.node for each in skipped]
    pane.filter.setText("CONV12 consumers")
    assert pane.table.records == [skipped[12]]
    pane.filter.clear()
    pane.only_skipped.click()
    assert column(pane, "Reason") == ["Skipped: 2 consumers"]


def test_a_verdict_names_its_measure_tolerance_and_judges(pane):
    outputs = (OutputError("half", 5e-3, 0, 1, 1e-2), OutputError("single", 2e-3, 0, 1, 1e-4))
    pane.show_step(step(verification=Verification("failed", True, outputs, judges=("numpy",))))
    assert "failed: error 2.0e-03 (max|difference| / max|reference|, tolerance 1.0e-04)" in pane.summary.text()
    assert "judged by NumPy" in pane.summary.text()
