"""A plug-in provider in the window: its options, its placement, a remedy, and its times and memory."""

from onnxscope.views.dialogs.runtime import RuntimeDialog
from onnxscope.views.style.colours import BLUE, RED
from support.models import save_model
from support.providers import ISLAND, offer_driver_in_worker
from support.window import LEFT, ok_button


def test_an_island_is_shown_explained_and_closed(user, webgpu, tmp_path):
    user.open(save_model(tmp_path, ISLAND))
    user.engine.submit(lambda worker: worker.call(offer_driver_in_worker))
    pane = user.show(user.panes.placement)
    user.qtbot.mouseClick(pane.choose_provider, LEFT)
    dialog = user.window.findChild(RuntimeDialog)
    user.qtbot.waitUntil(lambda: dialog.provider.findText("webgpu") >= 0, timeout=120_000)
    dialog.provider.setCurrentText("webgpu")
    assert "plug-in" in dialog.status.text()
    ok = ok_button(dialog)
    user.qtbot.keyClicks(dialog.provider_options, "preferredLayout")
    user.qtbot.mouseClick(ok, LEFT)
    assert "KEY=VALUE" in dialog.status.text()
    user.qtbot.keyClicks(dialog.provider_options, "=NCHW")
    user.click_widget(ok)

    user.click_widget(pane.find_placement)
    assert "preferredLayout=NCHW" in pane.runtime.text()
    assert pane.result.summary.text().startswith("3 partitions")
    assert [user.colour(name) for name in "abc"] == [BLUE, RED, BLUE]
    assert user.badge("b") == "cpu #2"
    user.click_row(pane.table, lambda row: row.partition.is_island)
    assert user.selection.name == "b"

    user.press(user.actions.profile)
    kernels = user.show(user.panes.kernels)
    assert {row.name: row.clock for row in kernels.rows if row.nodes} == {
        "a": "launch",
        "b": "host",
        "c": "launch",
        "y": "launch",
    }
    assert not user.show(user.panes.summary).nodes.isVisible()
    assert "Loading passes through" in user.show(user.panes.buffers).summary.text()

    user.click_widget(user.show(pane).findings.buttons[0])
    step = user.state.steps.current.info
    assert step.name == "decompose"
    assert step.verification.verdict == "passed"
    assert pane.isVisible()
    assert pane.result.summary.text().startswith("1 partition:")
