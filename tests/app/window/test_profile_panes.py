"""What each pane plots, and where a click in it leads."""

import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QWheelEvent
from PySide6.QtWidgets import QApplication

from onnxscope.engine.records.profile import Finding, FindingAction, live_bytes
from support.models import make_model, noise, save_model
from support.window import CNN, LEFT, PLAIN


@pytest.fixture
def profiled(user, adapter):
    user.open(CNN).press(user.actions.profile)
    return user


def click_block(user, plot, blocks, at):
    x0, y0, x1, y1 = blocks.sides[at]
    user.click_plot(plot, (x0 + x1) / 2, (y0 + y1) / 2)
    assert at in blocks.marked
    assert user.sees(user.selection)
    return user.selection.name


def check_kernels(user, kernels):
    pane = user.show(user.panes.kernels)
    assert list(pane.bars.sides[:, 3]) == [kernel.time_ms for kernel in kernels]
    assert pane.table.records[0] == max(kernels, key=lambda kernel: kernel.time_ms)
    assert (
        click_block(user, pane.plot, pane.bars, 3)
        == kernels[3].name
        == pane.table.records[pane.table.currentIndex().row()].name
    )
    header = pane.table.horizontalHeader()
    user.qtbot.mouseClick(header.viewport(), LEFT, pos=QPoint(header.sectionViewportPosition(7) + 20, 8))
    assert pane.table.records[0].gflops == 0

    for _ in range(2):
        user.qtbot.keyClick(pane.grouping, Qt.Key.Key_Down)
    user.qtbot.keyClicks(pane.filter, "conv")
    user.wait()
    convs = [kernel for kernel in kernels if kernel.op == "Conv"]
    assert pane.bars.sides[[row.name for row in pane.rows].index("Conv"), 3] == pytest.approx(
        sum(k.time_ms for k in convs)
    )
    assert "Relu" not in [row.name for row in pane.rows]
    user.click_row(pane.table, lambda row: row.name == "Conv")
    assert user.selection.members == {kernel.name for kernel in convs}


def check_timeline(user, profile):
    pane = user.show(user.panes.timeline)
    on_gpu = [at for at, each in enumerate(pane.events) if each.track == "gpu"]
    assert [pane.events[at].kernel for at in on_gpu] == list(range(len(profile.kernels)))
    longest = max(on_gpu, key=lambda at: pane.events[at].duration_ms)
    assert click_block(user, pane.plot, pane.blocks, longest) == profile.kernels[pane.events[longest].kernel].name
    whole = np.ptp(pane.plot.viewRange()[0])
    at = QPointF(pane.plot.rect().center())
    none = Qt.MouseButton.NoButton
    wheel = QWheelEvent(
        at, pane.plot.mapToGlobal(at), QPoint(), QPoint(0, 480), none, PLAIN, Qt.ScrollPhase.NoScrollPhase, False
    )
    QApplication.sendEvent(pane.plot.viewport(), wheel)
    assert np.ptp(pane.plot.viewRange()[0]) < whole / 2
    user.qtbot.keyClicks(pane.run, "Cold")
    user.wait()
    assert {"load", "compile", "upload"} <= {each.phase for each in pane.events}
    assert pane.blocks.sides[:, 2].max() > profile.first_run_ms


def check_roofline(user, profile):
    pane = user.show(user.panes.roofline)
    (xs, ys) = pane.dots.getData()
    slowest = pane.shown[0]
    assert (10 ** xs[0], 10 ** ys[0]) == pytest.approx((slowest.flops / slowest.bytes, slowest.gflops))
    intensity, gflops = (10**each for each in pane.roofline.getData())
    assert (gflops[0] / intensity[0], gflops[-1]) == pytest.approx((profile.ceilings.gbps, profile.ceilings.gflops))
    user.click_plot(pane.plot, xs[0], ys[0])
    assert np.hypot(*(np.ravel(pane.rings.getData())[:2] - (xs[0], ys[0]))) < 0.1


def check_buffers(user, profile):
    pane = user.show(user.panes.buffers)
    live = live_bytes(profile.allocations, len(profile.kernels))
    plotted = [top for x0, _, x1, top in pane.live.sides for _ in range(round(x1 - x0))]
    assert np.multiply(plotted, profile.memory.activation_bytes / pane.reserved.value()) == pytest.approx(live)
    assert sum(each.bytes for each in pane.table.records) == max(live)
    largest = max(range(len(profile.allocations)), key=lambda at: profile.allocations[at].bytes)
    node = user.graph.figure.index.by_name[click_block(user, pane.map, pane.blocks, largest)]
    assert profile.allocations[largest].tensor in node.outputs
    user.qtbot.keyClicks(pane.kind, "All")
    user.wait()
    assert pane.reserved.value() * 2**20 == profile.memory.peak_bytes
    assert len(pane.live.palette) == 4


def check_descriptors(user, profile):
    pane = user.show(user.panes.descriptors)
    assert list(pane.bars.sides[:, 3] + 1) == [kernel.bindings for kernel in profile.kernels]
    assert pane.groups.yData[-1] == profile.descriptors.bind_groups
    assert pane.pipelines.yData[-1] == profile.descriptors.pipelines
    assert pane.limit.value() == profile.descriptors.storage_binding_limit
    assert click_block(user, pane.plot, pane.bars, 5) == profile.kernels[5].name
    assert dict(pane.table.records)["Submits"] == "1 in each run"


def test_each_plot_shows_the_profile_and_shares_the_selection(profiled):
    profile = profiled.state.results.profile
    check_kernels(profiled, profile.kernels)
    for check in (check_timeline, check_roofline, check_buffers, check_descriptors):
        check(profiled, profile)


def test_a_finding_is_applied_and_the_two_steps_are_compared(profiled):
    user = profiled
    results = profiled.state.results
    # Whether the real finding is notable depends on the machine.
    finding = Finding("pass", "fold", 1.0, "", ("encoder/2/norm",), "fold-bn", FindingAction.APPLY)
    user.state.set_profile(results, replace(results.profile, findings=(finding,)))
    table = user.show(user.panes.findings).table
    user.click_row(table, lambda _: True, column=2)
    assert user.selection.name == "encoder/2/norm"
    assert user.state.steps.number == 0
    user.click_row(table, lambda _: True, column=4)
    assert [step.info.name for step in user.state.steps] == ["original", "fold-bn"]
    assert user.state.results.gain.after.dispatches < user.state.results.gain.before.dispatches

    pane = user.show(user.panes.compare)
    assert [box.currentText()[:6] for box in (pane.baseline, pane.candidate)] == ["Step 0", "Step 1"]
    change = sum(k.time_ms for k in user.state.results.profile.kernels) - sum(
        k.time_ms for k in results.profile.kernels
    )
    assert pane.bars.sides[:, [1, 3]].sum() == pytest.approx(change)
    user.click_row(pane.table, lambda node: "encoder/2/norm" in node.nodes)
    assert set(user.selection.origins) == {"encoder/2/conv", "encoder/2/norm"}


def test_a_sweep_and_a_capture_that_opens_without_its_model(user, tmp_path):
    model = shutil.copy(CNN, tmp_path / "gone.onnx")
    user.open(model).use_numpy().press(user.actions.step)
    user.press(user.actions.profile)
    sweep = user.show(user.panes.sweep)
    sweep.sizes.setText("2, 1")
    user.qtbot.keyClick(sweep.sizes, Qt.Key.Key_Return)
    user.wait()
    profile = user.state.results.profile
    points = user.state.results.sweep.points
    assert list(sweep.latency.yData) == [point.latency_ms.median for point in points[::-1]]
    assert sweep.activations.yData[1] == 2 * sweep.activations.yData[0]
    user.answer(tmp_path / "run.oxs")
    user.keys("Ctrl+S")

    user.open(save_model(tmp_path, make_model("y = Relu(x)", {"x": noise(2)})))
    model.unlink()
    user.open(tmp_path / "run.oxs")
    assert user.state.results.profile == profile
    assert user.state.steps.current.info.verification.verdict == "passed"
    assert "run.oxs" in user.window.windowTitle()
    assert not user.actions.profile.isEnabled()
    assert user.panes.summary.isVisible()
    assert user.badge("encoder/1/conv")[-1] == "s"
    assert sweep.sweep.points == points
    user.click("encoder/1/conv")
    user.keys("Ctrl+T")
    assert "holds no weights" in user.message
    for name, kind in (
        ("k.csv", ""),
        ("t.json", "Chrome trace for Perfetto (*.json)"),
        ("p.json", "All records (*.json)"),
    ):
        user.answer(tmp_path / name, kind)
        user.keys("Ctrl+Alt+E")
    assert len(list(csv.reader((tmp_path / "k.csv").open()))) == len(profile.kernels) + 1
    assert [next(iter(json.loads((tmp_path / name).read_text()))) for name in ("t.json", "p.json")] == [
        "traceEvents",
        "format_version",
    ]

    user.open(CNN).press(user.actions.profile)
    assert user.state.results.profile.backend == "numpy"
    assert len(user.state.pipeline.passes) > 10
    user.answer(tmp_path / "run.oxs")
    user.click_widget(user.show(user.panes.compare).add_capture)
    assert user.panes.compare.comparison.latency_ms.before == profile.latency_ms.median


def test_another_model_runs_interleaved_with_this_one(user, tmp_path):
    inputs = {"x": noise(8)}
    user.open(save_model(tmp_path, make_model("y = Relu(x)", inputs))).use_numpy()
    user.answer(save_model(tmp_path, make_model("y = Abs(x)", inputs), "old.onnx"))
    user.click_widget(user.show(user.panes.compare).run_model)
    comparison = user.panes.compare.comparison
    assert comparison.interleaved
    assert not comparison.outputs[0].passed
    assert "Output y: error" in user.panes.compare.result.summary.text()


def test_tuning_ends_in_a_profile_that_names_the_winner(adapter, tmp_path, monkeypatch, request):
    monkeypatch.setenv("ONNXSCOPE_CACHE_DIR", str(tmp_path / "cache"))
    user = request.getfixturevalue("user")
    user.open(save_model(tmp_path, make_model("y = MatMul(x, w)", {"x": noise(8, 8)}, {"w": noise(8, 8)}))).keys(
        "Shift+F5"
    )
    (winner,) = json.loads(next((tmp_path / "cache").glob("tuning-*")).read_text()).values()
    assert user.show(user.panes.kernels).rows[0].variant == f"matmul, {winner}"
    assert "1 kernel shape" in user.message
