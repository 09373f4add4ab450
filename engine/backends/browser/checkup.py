"""Says which parts of the browser backend this machine has, for `doctor`."""

import shutil
import webbrowser
from collections.abc import Callable
from pathlib import Path

from onnxscope.engine.backends.browser.launch import find_chromium
from onnxscope.engine.backends.browser.package import NAME, find_package
from onnxscope.engine.records.backends import OrtWebSearch
from onnxscope.engine.records.doctor import Check, Section
from onnxscope.engine.records.errors import OrtWebMissingError, UsageError
from onnxscope.engine.records.measuring import ReportProgress


def check_browsers(progress: ReportProgress) -> Section:
    """Looks for each part, and starts nothing. A part that is missing comes with what to install."""
    progress("Looking for browsers")
    parts: dict[str, Callable[[], str]] = {
        NAME: lambda: search_for_ort_web().description,
        "npm": lambda: shutil.which("npm") or f"It is not installed. It comes with Node.js, and can fetch {NAME}.",
        "default browser": _describe_default_browser,
        "headless browser": find_chromium,
    }
    return Section("Browsers", tuple(Check(name, "passed", _outcome(find)) for name, find in parts.items()))


def search_for_ort_web(folder: str | None = None, model_folder: Path | None = None) -> OrtWebSearch:
    """Says which onnxruntime-web a run would use."""
    try:
        package = find_package(folder, model_folder)
    except UsageError as error:
        return OrtWebSearch(str(error), can_install=isinstance(error, OrtWebMissingError))
    return OrtWebSearch(f"Version {package.version}, in {package.folder}")


def _describe_default_browser() -> str:
    try:
        return f"Pages open with {webbrowser.get().name or 'the system default'}"
    except webbrowser.Error:
        return "There is none. Install Chromium, Chrome or Edge; where there is no display, use --headless."


def _outcome(find: Callable[[], str]) -> str:
    try:
        return find()
    except UsageError as error:
        return str(error)
