"""Opens an address in the user's default browser, or in a headless Chromium."""

import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

from onnxscope.engine.records.errors import DeviceError, UsageError

_SETTING = "ONNXSCOPE_BROWSER"
_COMMANDS = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "chrome",
    "microsoft-edge",
    "msedge",
)
_MACOS_APPLICATIONS = ("Chromium", "Google Chrome", "Microsoft Edge")
_WINDOWS_PROGRAMS = ("Google/Chrome/Application/chrome.exe", "Microsoft/Edge/Application/msedge.exe")

_OFFLINE_FLAGS = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
_HEADLESS_FLAGS = ("--headless", "--disable-extensions", "--password-store=basic", "--use-mock-keychain")
# The developer features give the adapter's full name and exact timestamps.
_WEBGPU_FLAGS = ("--enable-unsafe-webgpu", "--enable-webgpu-developer-features")
_VULKAN_FLAGS = ("--use-angle=vulkan", "--enable-features=Vulkan", "--disable-vulkan-surface")
_GPU_DEVICE_FILES = ("dri/renderD*", "nvidia[0-9]*", "dxg")
# On the processor, a long kernel is no hang.
_SOFTWARE_FLAGS = ("--use-webgpu-adapter=swiftshader", "--disable-gpu-watchdog")
_OPEN_DEFAULT = "import sys, webbrowser; sys.exit(not webbrowser.open(sys.argv[1]))"


class Launcher(Protocol):
    """A browser that was asked to open the page."""

    def require_running(self) -> None:
        """Raises if it is known to have failed."""

    def close(self) -> None: ...


class DefaultBrowser(Launcher):
    """The user's own browser, which stays open afterwards."""

    def __init__(self, address: str) -> None:
        # In another process, because a browser may print into our output, or keep its caller waiting.
        self._opener = subprocess.Popen(
            [sys.executable, "-I", "-c", _OPEN_DEFAULT, address],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        threading.Thread(target=self._opener.wait, daemon=True).start()

    def require_running(self) -> None:
        if self._opener.returncode:
            raise UsageError(
                "No default browser could be opened. Install Chromium, Chrome or Edge; "
                "where there is no display, add --headless."
            )

    def close(self) -> None:
        return


class HeadlessChromium(Launcher):
    """A Chromium without a window. `guard.py` runs it, so that it ends with this process whatever happens."""

    def __init__(self, address: str, flags: Sequence[str]) -> None:
        self._program = find_chromium()
        command = [self._program, *_OFFLINE_FLAGS, *_HEADLESS_FLAGS, *flags]
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            command.append("--no-sandbox")  # It refuses to start as root otherwise.
        self._guard = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("guard.py")), *command, address],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def require_running(self) -> None:
        if self._guard.poll() is not None:
            log_end, _ = self._guard.communicate()
            said = " ".join(log_end.decode(errors="replace").split())
            raise DeviceError(f"The browser {self._program} ended unexpectedly. Its log ends with: {said or 'nothing'}")

    def close(self) -> None:
        """Returns once its processes and its profile folder are gone."""
        with self._guard:
            assert self._guard.stdin is not None
            self._guard.stdin.close()
            self._guard.wait()


def flags_to_try(provider: str) -> list[tuple[str, ...]]:
    """The sets of flags that may give a headless Chromium this provider, the best first."""
    if provider == "wasm":
        return [("--disable-gpu",)]
    if provider == "webnn":
        return [("--enable-gpu", "--enable-features=WebMachineLearningNeuralNetwork")]
    software = (*_WEBGPU_FLAGS, *_SOFTWARE_FLAGS)
    if sys.platform != "linux":
        return [(*_WEBGPU_FLAGS, "--enable-gpu"), software]
    # Told to use Vulkan without a GPU, Chromium never gives an adapter and never fails.
    has_gpu = any(any(Path("/dev").glob(pattern)) for pattern in _GPU_DEVICE_FILES)
    return [(*_WEBGPU_FLAGS, *_VULKAN_FLAGS), software] if has_gpu else [software]


def find_chromium() -> str:
    """The program that the setting names, or else Chromium, Chrome or Edge."""
    if given := os.environ.get(_SETTING):
        program = shutil.which(given)
        if program is None:
            raise UsageError(f"{_SETTING} names '{given}', which is no program.")
        return program
    program = next(filter(None, map(shutil.which, _usual_places())), None)
    if program is None:
        raise UsageError(
            "--headless needs Chromium, Chrome or Edge, and none was found. Install one, "
            f"such as with `apt-get install chromium`, or set {_SETTING} to its path."
        )
    return program


def _usual_places() -> Iterator[str]:
    yield from _COMMANDS
    # On macOS and Windows, a browser is not on PATH.
    for name in _MACOS_APPLICATIONS:
        yield f"/Applications/{name}.app/Contents/MacOS/{name}"
    for folder in filter(None, map(os.environ.get, ("PROGRAMFILES", "PROGRAMFILES(X86)", "LOCALAPPDATA"))):
        yield from (str(Path(folder, program)) for program in _WINDOWS_PROGRAMS)
