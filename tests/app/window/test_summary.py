"""From a profile to its slowest module, and to a pass that helps."""

from dataclasses import replace

import pytest

from onnxscope.engine.records.profile import Finding, FindingAction
from onnxscope.engine.text.modules import Measure
from onnxscope.engine.text.steps import describe_gain
from onnxscope.resources import SAMPLES
from support.window import CNN


def click(user, widget, **where):
    assert widget.isVisible()
    user.click_widget(widget, **where)


def click_span(user, plot, blocks, path):
    number = next(number for number, span in enumerate(blocks.spans) if span.module.path == path)
    x0, y0, x1, y1 = blocks.sides[number]
    user.click_plot(plot, (x0 + x1) / 2, (y0 + y1) / 2)
    assert number in blocks.marked


def check_tabs(user):
    tabs = user.window.panes.tabs
    titles = [tabs.bar.tabText(number) for number in range(tabs.bar.count())]
    assert titles == ["Summary", "Changes", "Time", "Memory", "Accuracy", "Compare", "Values", "Placement", "Generate"]
    click(user, user.panes.summary.figures["buffers"])
    assert user.panes.buffers.isVisible()
    assert tabs.bar.currentIndex() == titles.index("Memory")
    click(user, tabs.buttons[user.panes.descriptors])
    click(user, tabs.bar, pos=tabs.bar.tabRect(titles.index("Time")).center())
    assert user.panes.modules.isVisible()
    for button in tabs.buttons.values():
        assert button.isHidden() or button.width() >= button.sizeHint().width()
    click(user, tabs.bar, pos=tabs.bar.tabRect(titles.index("Memory")).center())
    assert user.panes.descriptors.isVisible()


def check_modules(user, slowest):
    pane = user.show(user.panes.modules)
    assert pane.tree.currentItem().module.path == slowest.path
    assert [pane.blocks.spans[number].module.path for number in pane.blocks.marked] == [slowest.path]
    other = user.panes.summary.modules.records[1]
    click_span(user, pane.plot, pane.blocks, other.path)
    assert user.selection.members.issuperset(other.members)
    assert pane.tree.currentItem().module.path == other.path
    pane.measure.setCurrentText(Measure.FLOPS.value)
    user.wait()
    assert pane.blocks.sides[0, 2] == sum(kernel.flops for kernel in user.state.results.profile.kernels)

    timeline = user.show(user.panes.timeline)
    click_span(user, timeline.plot, timeline.modules, slowest.path)
    assert user.selection.members.issuperset(slowest.members)
    own_events = timeline.blocks.sides[timeline.blocks.marked]
    own_spans = timeline.modules.sides[timeline.modules.marked]
    assert own_spans[:, 0].min() == pytest.approx(own_events[:, 0].min())
    assert own_spans[:, 2].max() == pytest.approx(own_events[:, 2].max())


def test_one_click_after_a_profile_shows_the_slowest_module_in_the_graph(user):
    user.open(SAMPLES[1].path).use_numpy().press(user.actions.profile)
    summary = user.panes.summary
    assert summary.isVisible()
    slowest = summary.modules.records[0]
    assert slowest.time_ms == max(module.time_ms for module in summary.modules.records)
    user.click_row(summary.modules, lambda module: module is slowest, column=0)
    assert user.selection.role == "group"
    assert user.selection.members.issuperset(slowest.members)
    assert user.view.rect().intersects(user.view.screen_rect(user.selection).toRect())
    check_tabs(user)
    check_modules(user, slowest)


def test_the_pass_that_replaces_a_slow_kernel_is_offered_applied_and_measured(user, adapter, tmp_path):
    user.open(CNN).press(user.actions.profile)
    results = user.state.results
    offered = [each for each in results.profile.findings if each.remedy == "convtranspose-to-matmul"]
    assert offered[0].nodes == ("decoder/up",)
    assert all(each.action for each in results.profile.findings)

    sweep = Finding("host", "Encoding", 1.0, "", action=FindingAction.SWEEP)
    user.state.set_profile(results, replace(results.profile, findings=(*offered, sweep)))
    user.wait()
    apply_button, sweep_button = user.panes.summary.findings.buttons
    click(user, sweep_button)
    assert user.panes.sweep.isVisible()
    user.show(user.panes.summary)
    click(user, apply_button)
    assert user.state.steps.current.info.name == "convtranspose-to-matmul"
    assert user.state.results.gain is not None
    assert "ConvTransposeMatMul" in {kernel.op for kernel in user.state.results.profile.kernels}
    assert user.panes.summary.isVisible()

    report = user.answer(tmp_path / "report.html")
    user.keys("Ctrl+Alt+E")
    assert "1 convtranspose-to-matmul" in report.read_text()
    assert describe_gain(user.state.results.gain) in report.read_text()
    assert "<title>decoder/up" in report.read_text()
