"""Finds the onnxruntime-web package that the user ships, or installs one into the cache."""

import logging
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from onnxscope.engine.gpu.cache import cache_folder
from onnxscope.engine.graph.scratch import ScratchFolder
from onnxscope.engine.records.errors import OrtWebMissingError, UsageError
from onnxscope.engine.records.measuring import ReportProgress

NAME = "onnxruntime-web"
_INSTALLED_VERSIONS = "~1.31.0"
_INSTALL_SECONDS = 600
# Its place in a node_modules folder: as npm puts it, as transformers.js's own copy, and as pnpm hoists it.
_PLACES = (NAME, f"@huggingface/transformers/node_modules/{NAME}", f".pnpm/node_modules/{NAME}")
_ENTRY_POINTS = {"webgpu": "ort.webgpu.min.mjs", "wasm": "ort.wasm.min.mjs", "webnn": "ort.webgpu.min.mjs"}
_NPM_ADVICE = "Install Node.js, which comes with npm"

_log = logging.getLogger("onnxscope")


@dataclass(frozen=True)
class OrtWebPackage:
    folder: Path
    version: str

    def entry_point(self, provider: str) -> Path:
        """The module that a page imports for this provider."""
        path = self.folder / "dist" / _ENTRY_POINTS[provider]
        if not path.is_file():
            raise UsageError(f"{NAME} {self.version} in {self.folder} has no dist/{path.name}. Use 1.19 or newer.")
        return path

    def runtime_files(self) -> list[Path]:
        """The WebAssembly builds with their loaders, of which an entry point fetches one."""
        return [path for path in (self.folder / "dist").glob("ort-wasm*") if path.suffix in (".mjs", ".wasm")]


@dataclass(frozen=True)
class _Manifest:
    name: str
    version: str


def find_package(given: str | None = None, model_folder: Path | None = None) -> OrtWebPackage:
    """The package in the given folder, else in the nearest node_modules, else in the cache."""
    if given:
        return _given_package(Path(given).expanduser())
    for folder in _candidates(model_folder):
        if package := _package_in(folder):
            return package
    missing = f"{NAME} was not found in a node_modules folder near the model or near here."
    if shutil.which("npm") is None:
        raise UsageError(f"{missing} Name its folder with --ort-web. Or get a copy: {_NPM_ADVICE}, and try again.")
    raise OrtWebMissingError(
        f"{missing} Name its folder with --ort-web, or let npm install a copy with "
        "`onnxscope doctor --install-ort-web`. In the window, Run > Browser Options does both."
    )


def install_ort_web(progress: ReportProgress = _log.debug) -> Path:
    """Downloads onnxruntime-web into onnxscope's cache with npm, without running its scripts. Returns its folder."""
    npm = shutil.which("npm")
    if npm is None:
        raise UsageError(f"Installing {NAME} needs npm, which is not on PATH. {_NPM_ADVICE}.")
    progress(f"Installing {NAME} with npm")
    target = cache_folder() / NAME
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # It is moved into place only once it is whole.
        with ScratchFolder(".npm-", target.parent) as staging:
            _run_npm(npm, staging)
            shutil.rmtree(target, ignore_errors=True)
            Path(staging, "node_modules", NAME).replace(target)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UsageError(f"{NAME} could not be installed into {target}: {error}") from error
    return target


def _run_npm(npm: str, prefix: str) -> None:
    flags = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-package-lock", "--no-update-notifier"]
    done = subprocess.run(
        [npm, "install", *flags, "--prefix", prefix, f"{NAME}@{_INSTALLED_VERSIONS}"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=_INSTALL_SECONDS,
    )
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())
        raise UsageError(f"npm could not install {NAME}: {said[:400]}")


def _given_package(folder: Path) -> OrtWebPackage:
    """The folder may also be the package's dist, a node_modules, or a project that has one."""
    within = (base / place for base in (folder, folder / "node_modules") for place in _PLACES)
    above = [folder.parent] if folder.name == "dist" else []
    for candidate in (folder, *above, *within):
        if package := _package_in(candidate):
            return package
    raise UsageError(f"{folder} holds no {NAME}. Name the package's folder, such as node_modules/{NAME}.")


def _candidates(model_folder: Path | None) -> Iterator[Path]:
    for start in filter(None, (model_folder and model_folder.absolute(), Path.cwd())):
        for folder in (start, *start.parents):
            yield from (folder / "node_modules" / place for place in _PLACES)
    yield cache_folder() / NAME


def _package_in(folder: Path) -> OrtWebPackage | None:
    try:
        manifest = msgspec.json.decode((folder / "package.json").read_text(encoding="utf-8-sig"), type=_Manifest)
    except (OSError, ValueError):
        return None
    return OrtWebPackage(folder.resolve(), manifest.version) if manifest.name == NAME else None
