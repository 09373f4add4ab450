"""Runs the engine's and the command line's tests on Python for Windows, under Wine."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from portability.workbench import ROOT, CannotCheck, Workbench, require_program, run

_TESTS = ("tests/engine", "tests/released", "tests/app", "--ignore=tests/app/window")
_PACKAGES = ("wine", "wine64", "xvfb", "xauth", "binutils")
_PROGRAMS = ("wine", "xvfb-run", "xauth", "ld")
_PYTHON_VERSION = "3.11"
# Later releases need the ICU library of Windows, which Wine 8 lacks.
_QT = "PySide6-Essentials<6.10"
# Wine 8 lacks this library, from which Rust's standard library, and so wgpu, takes random numbers.
_RANDOM_LIBRARY = "LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng=advapi32.SystemFunction036\n"
_DELETES_AN_OPEN_FILE = """
import os

def test_deleting_an_open_file(tmp_path):
    with open(tmp_path / "file", "w") as file:
        os.remove(file.name)
"""


class Windows:
    """A Wine prefix with a virtual environment, both kept in the work folder."""

    def __init__(self, bench: Workbench) -> None:
        _install_system_packages()
        self.folder = bench.subfolder("wine")
        self._prefix = self.folder / "prefix"
        self._base = self.folder / "python"
        self._venv = self.folder / "venv"
        self._python = self._venv / "Scripts/python.exe"
        self._environment = {
            **bench.on_new_mesa(),
            "WINEPREFIX": str(self._prefix),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": "mscoree,mshtml=;ucrtbase=n,b",  # No offers of .NET and Gecko; Python's own C library.
            # Wine's Direct3D 12 computes wrongly. Under the Vulkan adapter's name it is the same card, and not chosen.
            "WINE_D3D_CONFIG": "renderer=vulkan",
            # conda-forge's Python keeps libraries such as SQLite and libffi there.
            "WINEPATH": f"{_windows_path(self._base)};{_windows_path(self._base / 'Library/bin')}",
            "LC_ALL": "C.UTF-8",  # Wine names the host's files in this encoding. Its own code page is cp1252.
            # Qt's offscreen platform, on which the tests run, finds no fonts on Windows by itself.
            "QT_QPA_FONTDIR": _windows_path(Path("/usr/share/fonts/truetype/dejavu")),
            "PYTHONPATH": "",
            "ORT_DISABLE_TELEMETRY": "1",
            "CI": "1",
        }

    def set_up(self) -> None:
        """Installs what is missing, and the project as it is now."""
        if not (self._prefix / "drive_c/windows/system32/bcryptprimitives.dll").exists():
            self._run("winecfg", "-v", "win10")
            self._build_random_library()
        if not self._python.with_name("pip.exe").exists():
            self._install_python()
        self._install_packages()

    def pytest(self, arguments: Sequence[str]) -> int:
        """Runs pytest, shows what it prints, and returns its exit status."""
        command = _in_wine(self._python, "-u", "-m", "pytest", "-q", "--tb=short", "-rfEs", *arguments)
        # Python cannot use a file or a terminal of the host's as a standard stream, but it can use a pipe.
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(command, cwd=ROOT, env=os.environ | self._environment, **pipes) as process:
            while printed := process.stdout.read1():
                print(printed.decode("cp1252", "replace").replace("\r", ""), end="", flush=True)
        return process.returncode

    def _run(self, *command: str | Path) -> str:
        return run(_in_wine(*command), self._environment)

    def _build_random_library(self) -> None:
        exports = self.folder / "random.def"
        exports.write_text(_RANDOM_LIBRARY)
        source = self.folder / "empty.s"
        source.write_text(".text\nnop\n")
        empty = self.folder / "empty.o"
        run(["as", "-o", empty, source])
        run(["objcopy", "-O", "pe-x86-64", empty])
        library = self._prefix / "drive_c/windows/system32/bcryptprimitives.dll"
        run(["ld", "-m", "i386pep", "--shared", "-e", "0", "-o", library, empty, exports])

    def _install_python(self) -> None:
        installer = require_program("micromamba", "It installs Python for Windows from conda-forge.")
        shutil.rmtree(self._base, ignore_errors=True)
        package = f"python={_PYTHON_VERSION}"
        run([installer, "create", "-qy", "--platform", "win-64", "-p", self._base, "-c", "conda-forge", package])
        # It puts pip where Linux has it, and Windows cannot tell that folder from Lib.
        shutil.rmtree(self._base / "lib", ignore_errors=True)
        self._run(self._base / "python.exe", "-m", "venv", _windows_path(self._venv))

    def _install_packages(self) -> None:
        """Fetches from outside Wine. Only Windows' own pip can make the command's launcher."""
        uv = os.environ.get("UV") or require_program("uv", "Start this script with `uv run`.")
        wheels = self.folder / "wheel"
        run([uv, "build", "--python", sys.executable, "--clear", "--out-dir", wheels])
        wheel = next(wheels.glob("*.whl"))
        packages = self._venv / "Lib/site-packages"
        for_windows = ["--python-platform", "windows", "--python-version", _PYTHON_VERSION, "--target", packages]
        wanted = [wheel, _QT, "--group", "dev"]
        run([uv, "pip", "install", "--python", sys.executable, "--no-compile-bytecode", *for_windows, *wanted])
        again = ["--no-index", "--no-deps", "--no-compile", "--force-reinstall"]
        self._run(self._python, "-m", "pip", "install", *again, _windows_path(wheel))


def check(bench: Workbench) -> list[str]:
    windows = Windows(bench)
    windows.set_up()
    planted = windows.folder / "test_planted.py"
    planted.write_text(_DELETES_AN_OPEN_FILE)
    if windows.pytest(["--tb=no", "-rN", _windows_path(planted)]) != 1:
        raise CannotCheck("A test that deletes an open file did not fail, so this does not behave as Windows does.")
    print("A test that deletes an open file fails, as it must.", flush=True)
    status = windows.pytest(bench.tests or _TESTS)
    return [f"pytest ended with status {status}."] if status else []


def _install_system_packages() -> None:
    """Installs them as `scripts/test` installs its own, if one of their programs is missing."""
    if not all(map(shutil.which, _PROGRAMS)):
        script = 'source scripts/environment.sh && install_system_packages "$@"'
        subprocess.run(["bash", "-c", script, "bash", *_PACKAGES], cwd=ROOT, check=False)
    for program in _PROGRAMS:
        require_program(program, f"Install Debian's packages {', '.join(_PACKAGES)}.")


def _in_wine(*command: str | Path) -> list[str | Path]:
    """Wine reaches Vulkan only through an X server."""
    return ["xvfb-run", "--auto-servernum", "wine", *command]


def _windows_path(path: Path) -> str:
    return "Z:" + str(path).replace("/", "\\")
