"""Compiles the shaders with Tint, the browsers' compiler, which is stricter than naga about uniformity."""

import json
import shutil
from pathlib import Path

from portability.workbench import CannotCheck, Workbench, require_program, run

_PACKAGE = "webgpu@0.6"
_NOT_UNIFORM = """
@compute @workgroup_size(2)
fn main(@builtin(local_invocation_index) lane: u32) {
    if (lane == 0) { workgroupBarrier(); }
}
"""


def check(bench: Workbench) -> list[str]:
    folder = bench.subfolder("tint")
    if not (folder / "node_modules/webgpu").exists():
        run([require_program("npm", "Install Node.js 20 or newer."), "install", "--prefix", folder, _PACKAGE])
    planted = folder / "not-uniform.wgsl"
    planted.write_text(_NOT_UNIFORM)
    every = [*bench.shaders(), *sorted(bench.subfolder("shaders").glob("old-drivers/*.wgsl"))]
    # Browsers have no 64-bit integers, and kernels use them only where the adapter has.
    shaders = [path for path in every if not _has_int64(path.read_text(encoding="utf-8"))]
    errors = _compile(bench, folder, [planted, *shaders])
    if errors.pop(str(planted), None) is None:
        raise CannotCheck("Tint accepted a barrier that only some lanes reach.")
    print("A barrier that only some lanes reach is refused, as it must be.")
    print(f"Tint read {len(shaders)} shaders. {len(every) - len(shaders)} more have 64-bit integers.")
    return [f"{path}: {message}" for path, message in errors.items()]


def _has_int64(source: str) -> bool:
    return "i64" in source or "u64" in source


def _compile(bench: Workbench, folder: Path, shaders: list[Path]) -> dict[str, str]:
    """The error of each shader that has one."""
    # Node finds packages beside the script.
    script = shutil.copy(Path(__file__).with_suffix(".mjs"), folder)
    paths = folder / "shaders.json"
    paths.write_text(json.dumps([str(path) for path in shaders]))
    errors = folder / "errors.json"
    run([require_program("node", "Install Node.js 20 or newer."), script, paths, errors], bench.on_new_mesa())
    return json.loads(errors.read_text(encoding="utf-8"))
