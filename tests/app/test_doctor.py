"""`doctor` on the command line and in the Help menu."""

import pytest
from PySide6.QtGui import QGuiApplication

from onnxscope.views.dialogs.doctor import DoctorDialog
from support.command import NO_DRIVER, SharedWorker, on_linux, onnxscope
from support.faults import miscompile_gather


@pytest.mark.usefixtures("adapter")
def test_every_variant_passes_here_and_a_wrong_kernel_exits_1():
    commands = SharedWorker()
    try:
        # A card's kernels are the ones that matter most, and they compile faster here.
        report = commands.json("doctor", "--kernels", "hardware")
        commands.worker.call(miscompile_gather)
        failing = commands("doctor", status=1)
    finally:
        commands.worker.stop()
    assert report["verdict"] == "passed"
    first = report["adapters"][0]
    assert first["verdict"] == "passed"
    ran = [check["name"] for check in first["checks"] if not check["detail"].startswith("not run")]
    assert "timestamps" in ran
    for variant in ("workgroup tiles", "winograd", "strips", "vectors"):
        assert any(name.endswith(f", {variant}") for name in ran), variant
    assert failing.stdout.startswith("Verdict: failed (1 of")
    assert "FAILED  gather" in failing.stdout


@on_linux
def test_a_machine_without_an_adapter_passes():
    assert "No GPU adapter was found" in onnxscope("doctor", **NO_DRIVER).stdout


def test_the_help_menu_shows_a_report_to_copy(user, adapter):
    user.engine.submit(lambda worker: worker.call(miscompile_gather))
    user.wait()
    user.keys("Ctrl+Alt+H")
    user.wait()
    dialog = user.window.findChild(DoctorDialog)
    dialog.copy_button.click()
    copied = QGuiApplication.clipboard().text()
    assert "FAILED  gather" in copied
    assert adapter.info.driver in copied
