"""Stand-ins for onnxruntime-web, its console and npm, and what a real browser may leave behind."""

import json
import sys

import psutil

_NPM = """#!{python}
import pathlib, sys
if not {works}:
    sys.exit("npm error: offline")
assert "--ignore-scripts" in sys.argv
folder = pathlib.Path(sys.argv[sys.argv.index("--prefix") + 1], "node_modules", "onnxruntime-web")
folder.mkdir(parents=True)
(folder / "package.json").write_text('{{"name": "onnxruntime-web", "version": "9.9.9"}}')
"""


def make_package(parent, version="1.31.0"):
    folder = parent / "onnxruntime-web"
    (folder / "dist").mkdir(parents=True)
    (folder / "dist" / "ort.webgpu.min.mjs").touch()
    (folder / "package.json").write_text(json.dumps({"name": "onnxruntime-web", "version": version}))
    return folder


def put_npm_on_path(folder, works):
    folder.mkdir(exist_ok=True)
    (folder / "npm").write_text(_NPM.format(python=sys.executable, works=works))
    (folder / "npm").chmod(0o755)


def printed_profile(times_us):
    """The lines that endProfiling prints after three runs of `ISLAND` in which its nodes take these times."""
    launches = [
        ("a", "Relu"),
        ("Memcpy_token_0", "MemcpyToHost"),
        ("b", "Hardmax"),
        ("Memcpy", "MemcpyFromHost"),
        ("c", "Add"),
        ("y", "Tanh"),
    ]
    shapes = {"input_type_shape": [{"float": [2, 8]}], "output_type_shape": [{"float": [2, 8]}], "output_size": "64"}
    on_host = [_event("Session", "model_loading_array", 0, 50)]
    on_gpu = []
    for run_start in (10_000, 20_000, 30_000):
        for position, (name, op) in enumerate(launches, start=1):
            start = run_start + 1000 * position
            provider = "CPUExecutionProvider" if op == "Hardmax" else "WebGpuExecutionProvider"
            arguments = {"op_name": op, "provider": provider, **shapes}
            on_host.append(_event("Node", f"{name}_kernel_time", start, times_us["b"], arguments))
            if name in ("a", "c", "y"):
                on_gpu.append(_event("Api", f"{name}&{op}&{op}", start + 1500, times_us[name]))
        on_host.append(_event("Session", "model_run", run_start, 9000))
    *events, last = on_host + on_gpu
    return ["[", *(f"{event}," for event in events), last, "]"]


def _event(category, name, start, duration, arguments=None):
    fields = {"cat": category, "pid": 42, "tid": 1_441_464, "dur": duration, "ts": start, "ph": "X", "name": name}
    return json.dumps({**fields, "args": arguments or {}}, separators=(",", " : "))


def browser_processes(parent=None):
    """The processes of the browsers that this process, or that one, has started."""
    guards = [each for each in psutil.Process(parent).children(recursive=True) if "guard.py" in _command(each)]
    return [process for guard in guards for process in guard.children(recursive=True)]


def of_type(processes, kind):
    return [each for each in processes if f"--type={kind}" in _command(each)]


def still_running(processes):
    return [each for each in processes if _command(each)]


def _command(process):
    try:
        return " ".join(process.cmdline()) if process.is_running() else ""
    except psutil.Error:
        return ""
