"""Runs a browser with a profile folder of its own, and removes both when its standard input closes.

This is a script for a process of its own. The pipe closes however the process that holds it ends, even when that one is
killed and can clean nothing up. Its arguments are the browser's command line.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

_POLL_SECONDS = 0.1
_REMOVAL_ATTEMPTS = 50
_LOG_END_BYTES = 400


def main(command: list[str]) -> None:
    """Prints the end of the browser's log if the browser ends by itself."""
    released = threading.Event()
    # Ctrl-C reaches all the processes of a console, and so does Ctrl-Break on Windows.
    for number in (signal.SIGINT, getattr(signal, "SIGBREAK", signal.SIGTERM)):
        signal.signal(number, lambda *_: released.set())
    threading.Thread(target=_wait_for_release, args=(released,), daemon=True).start()
    folder = Path(tempfile.mkdtemp(prefix="onnxscope-browser-"))
    try:
        log_end = _run_browser(command, folder, released)
    except OSError as error:
        log_end = str(error).encode()
    finally:
        _remove(folder)
    sys.stdout.buffer.write(log_end)


def _wait_for_release(released: threading.Event) -> None:
    os.read(sys.stdin.fileno(), 1)
    released.set()


def _run_browser(command: list[str], folder: Path, released: threading.Event) -> bytes:
    log_path = folder / "log"
    # Chromium keeps a socket in the temporary folder, and crash reports beside the default profile.
    environment = {**os.environ, "TMPDIR": str(folder), "BREAKPAD_DUMP_LOCATION": str(folder)}
    with log_path.open("wb") as log:
        browser = psutil.Popen(
            [*command, f"--user-data-dir={folder / 'profile'}"],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=environment,
        )
    while browser.poll() is None and not released.is_set():
        time.sleep(_POLL_SECONDS)
    _kill(browser, folder)
    return b"" if released.is_set() else log_path.read_bytes()[-_LOG_END_BYTES:]


def _kill(browser: psutil.Popen, folder: Path) -> None:
    """Ends the browser's processes. Those that have lost their parent still have the folder in their arguments."""
    processes = [browser]
    with suppress(psutil.Error):
        processes += browser.children(recursive=True)
    for process in psutil.process_iter(["cmdline"]):
        if any(str(folder) in argument for argument in process.info["cmdline"] or ()):
            processes.append(process)
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    browser.wait()


def _remove(folder: Path) -> None:
    # A killed process takes a moment to let go of its files, and Windows deletes none that is open.
    for _ in range(_REMOVAL_ATTEMPTS):
        shutil.rmtree(folder, ignore_errors=True)
        if not folder.exists():
            return
        time.sleep(_POLL_SECONDS)


if __name__ == "__main__":
    main(sys.argv[1:])
