"""The desktop entry, as a desktop reads it."""

import configparser
import shutil
import subprocess
import sys

import pytest

from onnxscope.app.relaunch import START_ARGUMENTS
from support.command import CNN, on_linux

pytestmark = on_linux
ENTRY = "desktop/applications/onnxscope.desktop"


@pytest.mark.skipif(not shutil.which("gio"), reason="needs GLib's gio, which starts an entry as a desktop does")
def test_the_entry_starts_this_python_on_the_file_whatever_its_path_holds(quick, tmp_path, monkeypatch):
    python = tmp_path / 'my "envs" $HOME é \\ `id`' / "python"
    python.parent.mkdir()
    python.write_text("#!/bin/sh\nprintf '%s\\n' \"$@\"\n")
    python.chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", str(python))
        quick("desktop")
    started = subprocess.check_output(["gio", "launch", tmp_path / ENTRY, CNN], text=True)
    assert started.splitlines() == [*START_ARGUMENTS, str(CNN)]


@pytest.mark.skipif(not shutil.which("update-mime-database"), reason="needs shared-mime-info")
def test_models_and_captures_get_the_types_that_the_entry_opens_until_it_is_removed(quick, tmp_path):
    quick("desktop")
    entry = configparser.ConfigParser(interpolation=None)
    entry.read(tmp_path / ENTRY)
    globs = tmp_path / "desktop/mime/globs2"
    rules = [line.split(":") for line in globs.read_text().splitlines() if not line.startswith("#")]
    types = {pattern: file_type for _, file_type, pattern in rules}
    assert entry["Desktop Entry"]["MimeType"] == f"{types['*.onnx']};{types['*.oxs']};"
    quick("desktop", "--remove")
    assert not list((tmp_path / "desktop").rglob("onnxscope.*"))
    assert "onnx" not in globs.read_text()


def test_a_missing_indexer_is_named(quick, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "install update-mime-database and update-desktop-database" in quick("desktop").stdout


def test_a_folder_that_cannot_be_written_is_named(quick, tmp_path):
    (tmp_path / "desktop").write_text("a file in its place")
    assert f"cannot write {tmp_path}/desktop" in quick("desktop", status=2).stderr


def test_the_help_menu_installs_it(user, tmp_path):
    user.keys("Ctrl+Alt+Y")
    assert (tmp_path / ENTRY).exists()
