"""Holds placement and memory against ONNX Runtime itself.

    python benchmarks/providers.py placement FOLDER... [--providers cpu,webgpu,qnn] [--freeze]
    python benchmarks/providers.py memory FOLDER|MODEL...

A folder holds model.onnx and inputs.npz. A model without inputs gets generated ones.

`placement` opens a bare session on the file, and checks that each node in its record has the same provider here, and
that a node which we list on the CPU alone is not on the device there. --freeze fixes the shapes first, as QNN needs.
A model may be refused only if the bare session refuses it too.
`memory` compares peak_bytes with the growth of a bare Python process that loads the file and runs it three times.
"""

import argparse
import importlib
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx

from onnxscope.engine import Document, InputOptions, ModelError, RunOptions
from onnxscope.engine.text.providers import describe_partitions

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"

MAX_MEMORY_ERROR = 0.25
PLUG_INS = {"webgpu": "onnxruntime_ep_webgpu", "qnn": "onnxruntime_qnn"}
BARE_PROCESS = """
import sys, numpy, onnxruntime, psutil
feeds = dict(numpy.load(sys.argv[2]))
before = psutil.Process().memory_info().rss
session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
for _ in range(3):
    session.run(None, feeds)
print(psutil.Process().memory_info().rss - before)
"""


def open_document(path: Path) -> Document:
    if not path.is_dir():
        return Document(path)
    document = Document(path / "model.onnx")
    document.set_inputs(InputOptions(sources=(str(path / "inputs.npz"),)))
    return document


def own_record(model: Path, provider: str) -> list[tuple[str, str, int]]:
    """The name, the provider and the row of each node in ONNX Runtime's record."""
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4
    settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    if provider in PLUG_INS:  # Finding our own placement has registered it.
        package = importlib.import_module(PLUG_INS[provider])
        options = {}
        if provider == "qnn":
            options = {"backend_path": package.get_qnn_htp_path(), "soc_model": "60", "htp_arch": "73"}
        devices = [each for each in onnxruntime.get_ep_devices() if each.ep_name == package.get_ep_name()]
        settings.add_provider_for_devices(devices[:1], options)
    session = onnxruntime.InferenceSession(str(model), settings, enable_fallback=False)
    return [
        (node.name, subgraph.ep_name.removesuffix("ExecutionProvider").lower(), row)
        for row, subgraph in enumerate(session.get_provider_graph_assignment_info())
        for node in subgraph.get_nodes()
    ]


def refuses(model: Path, provider: str) -> bool:
    try:
        own_record(model, provider)
    except Exception:  # ONNX Runtime's errors have no base class of their own.
        return True
    return False


def check_placement(path: Path, provider: str, freeze: bool, scratch: Path) -> bool:
    document = open_document(path)
    if freeze:
        document.apply("freeze-shapes")
        document.export(scratch / "frozen.onnx", verify=False)
        document = Document(scratch / "frozen.onnx")
    model = Path(document.info.path)
    try:
        partitions = document.placement(RunOptions(backend="onnxruntime", provider=provider)).partitions
    except ModelError as error:
        is_refused = refuses(model, provider)
        verdict = "refused by a bare session too" if is_refused else "REFUSED HERE ALONE"
        print(f"{path.name} on {provider}: {verdict}. {error}")
        return is_refused
    ours = {(name, each.provider) for each in partitions for name in each.nodes}
    names = {node.name for node in onnx.load(model, load_external_data=False).graph.node} | {name for name, _ in ours}
    record = own_record(model, provider)
    theirs = {(name if name in names else re.sub(r"_token_\d+$", "", name), where) for name, where, _ in record}
    theirs = {(name, where) for name, where in theirs if name and name in names}
    recorded = {name for name, _ in theirs}
    wrong = theirs ^ {(name, where) for name, where in ours if name in recorded}
    is_equal = not wrong
    if provider == "qnn":
        compiled = {row for _, where, row in record if where == provider}
        is_equal &= len(compiled) == Counter(each.provider for each in partitions)[provider]
    verdict = "equal" if is_equal else f"DIFFERENT {sorted(wrong)[:4]}"
    print(f"{path.name} on {provider}: {verdict} in {len(theirs):,} named nodes. {describe_partitions(partitions)}")
    return is_equal


def check_memory(path: Path, scratch: Path) -> bool:
    document = open_document(path)
    np.savez(scratch / "inputs.npz", **{each.name: document.tensor(each.name) for each in document.inputs})
    command = [sys.executable, "-c", BARE_PROCESS, document.info.path, str(scratch / "inputs.npz")]
    bare = int(subprocess.run(command, capture_output=True, check=True).stdout)
    memory = document.profile(RunOptions(backend="onnxruntime"), runs=1, warmup=0).memory
    error = memory.peak_bytes / bare - 1
    print(
        f"{path.name}: {memory.peak_bytes / 2**20:.1f} MiB against {bare / 2**20:.1f} MiB ({error:+.1%}); "
        f"loading passes through {memory.load_peak_bytes / 2**20:.1f} MiB"
    )
    return abs(error) <= MAX_MEMORY_ERROR


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", choices=("placement", "memory"))
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--providers", default="cpu,webgpu")
    parser.add_argument("--freeze", action="store_true")
    arguments = parser.parse_args()
    passed = []
    with tempfile.TemporaryDirectory() as folder:
        for path in arguments.paths:
            if arguments.check == "memory":
                passed.append(check_memory(path, Path(folder)))
            else:
                for provider in arguments.providers.split(","):
                    passed.append(check_placement(path, provider, arguments.freeze, Path(folder)))
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
