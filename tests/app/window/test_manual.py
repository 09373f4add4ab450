"""Help > Manual opens the manual where there is one, and says where to find help where there is none."""

from pathlib import Path

from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QMessageBox

from onnxscope import resources

FIRST_PAGE = Path(__file__).resolve().parents[3] / "docs" / "first-steps.md"


def press_manual(user, monkeypatch, *, desktop_opens):
    """Returns the paths that the desktop was asked to open."""
    asked = []

    def open_url(url):
        asked.append(Path(url.toLocalFile()))
        return desktop_opens

    monkeypatch.setattr(QDesktopServices, "openUrl", open_url)
    user.actions.manual.trigger()
    return asked


def test_the_desktop_opens_the_manual(user, monkeypatch):
    assert press_manual(user, monkeypatch, desktop_opens=True) == [FIRST_PAGE]
    assert user.window.findChild(QMessageBox) is None


def test_the_path_is_given_where_no_program_opens_it(user, monkeypatch):
    assert press_manual(user, monkeypatch, desktop_opens=False) == [FIRST_PAGE, FIRST_PAGE.parent]
    assert str(FIRST_PAGE) in user.window.findChild(QMessageBox).text()


def test_an_install_without_the_manual_names_other_help(user, monkeypatch):
    monkeypatch.setattr(resources, "find_manual", lambda: None)
    assert press_manual(user, monkeypatch, desktop_opens=True) == []
    assert "onnxscope --help" in user.window.findChild(QMessageBox).text()
