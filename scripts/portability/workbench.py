"""What the checks share: a folder for their tools, a current Mesa, and the shaders that the kernel tests make."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent.parent
ROOT = SCRIPTS.parent
_KERNEL_TESTS = "tests/engine/gpu"


class CannotCheck(Exception):
    """A check lacks a tool, or missed a fault that was planted for it. The message says what to do."""


def run(command: Sequence[str | Path], environment: Mapping[str, str] | None = None) -> str:
    """Runs a command that must succeed, in the project's root and able to import this package. Returns its output."""
    path = os.pathsep.join(filter(None, [str(SCRIPTS), os.environ.get("PYTHONPATH")]))
    variables = {**os.environ, "PYTHONPATH": path, "ORT_DISABLE_TELEMETRY": "1", **(environment or {})}
    done = subprocess.run(
        command, cwd=ROOT, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )
    if done.returncode:
        raise CannotCheck(f"{' '.join(map(str, command[:4]))} failed:\n{done.stdout[-3000:]}")
    return done.stdout


def require_program(name: str, remedy: str) -> str:
    if (found := shutil.which(name)) is None:
        raise CannotCheck(f"{name} is needed. {remedy}")
    return found


def require_file(path: Path, package: str) -> Path:
    if not path.exists():
        raise CannotCheck(f"{path} is needed. Install Debian's package {package}.")
    return path


@dataclass
class Workbench:
    folder: Path  # keeps the tools between runs
    mesa: Path
    tests: Sequence[str]  # arguments for pytest, in place of a check's own
    has_shaders: bool = False

    def subfolder(self, name: str, *, empty: bool = False) -> Path:
        path = self.folder / name
        if empty:
            shutil.rmtree(path, ignore_errors=True)
        path.mkdir(parents=True, exist_ok=True)
        return path

    def on_new_mesa(self) -> dict[str, str]:
        """The environment that selects a current lavapipe, which is installed from conda-forge if it is missing."""
        manifests = self.mesa / "share/vulkan/icd.d"
        if not manifests.exists():
            installer = require_program("micromamba", "Install it, or give --mesa a folder with Mesa 26's lavapipe.")
            run([installer, "create", "-qy", "-p", self.mesa, "-c", "conda-forge", "mesa-lavapipe>=26"])
        return {"VK_ICD_FILENAMES": str(next(manifests.glob("lvp_icd*.json")))}

    def shaders(self) -> list[Path]:
        """The WGSL files that the kernel tests make. The first call runs the tests."""
        if not self.has_shaders:
            recording = {"RECORDED_SHADERS": str(self.subfolder("shaders", empty=True)), "CI": "1"}
            pytest = [sys.executable, "-m", "pytest", "-n0", "-q", "--tb=short", "-p", "portability.recorder"]
            run([*pytest, *(self.tests or [_KERNEL_TESTS])], {**self.on_new_mesa(), **recording})
            self.has_shaders = True
        found = sorted(self.subfolder("shaders").glob("*.wgsl"))
        if not found:
            raise CannotCheck(f"There are no shaders in {self.subfolder('shaders')}.")
        return found
