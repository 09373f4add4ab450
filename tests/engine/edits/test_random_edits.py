"""Random edits, passes and undos on random graphs. ONNX's checker and ONNX Runtime judge every file."""

import tempfile
from pathlib import Path
from random import Random

import numpy as np
import onnx
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st

from onnxscope.engine import Document, RunOptions
from onnxscope.engine.passes.catalog import PASSES
from onnxscope.engine.records.errors import EditRefused
from support.models import noise, on_onnxruntime, save_model
from support.random_graphs import ALL_FORMS, random_model

NUMPY = RunOptions(backend="numpy")
LOSSLESS = [name for name, each in PASSES.items() if each.default]
INSERTIONS = [
    {"op": "Tanh"},
    {"op": "Mul", "inputs": "0.5"},
    {"op": "Softmax", "attributes": "axis=1"},
    {"op": "Transpose"},
    {"op": "Unsqueeze", "inputs": "[0]"},
]
ATTRIBUTES = {
    "axis": [0, 1, 2, 7],
    "perm": [(0, 1, 3, 2), (1, 0)],
    "pads": [(0, 0, 0, 0)],
    "keepdims": [1],
    "alpha": [2],
}


def random_edit(random, graph, number):
    """An edit's name and options, with names from this graph. Many make no sense, and must be refused."""
    tensor = random.choice(list(graph.tensors))
    results = [name for node in graph.nodes if node.parent is None for name in node.outputs] or [tensor]
    output = random.choice(graph.outputs)
    edits = [
        ("rename", {"old": (tensor,), "new": (f"name {number}",)}),
        ("rename", {"old": (output, tensor), "new": (tensor, output)}),
        ("add-outputs", {"tensors": (random.choice(results),)}),
        ("drop-outputs", {"outputs": (output,)}),
        ("cut", {"outputs": (random.choice(results),)}),
        ("set-output-type", {"output": output, "dtype": random.choice(["float16", "float64"])}),
        ("insert", {"after": random.choice(results), **random.choice(INSERTIONS)}),
        ("set-metadata", {"entries": (f"step={number}",)}),
        ("store-weights", {"where": random.choice(["inside", "external"])}),
    ]
    if graph.inputs:
        name = random.choice(graph.inputs)
        edits += [
            ("rename", {"old": (name,), "new": (f"input {number}",)}),
            ("cut", {"inputs": (*graph.inputs, random.choice(results))}),
            ("set-input-type", {"input": name, "dtype": random.choice(["float16", "int32"])}),
            ("set-shapes", {"inputs": (name,), "shapes": (random.choice(["2x4x4x4", "Nx4x4x4", "Nx4xHxW"]),)}),
            ("set-dimensions", {"names": "batch", "values": random.choice(["3", "n"])}),
        ]
    if graph.nodes:
        node = random.choice(graph.nodes)
        edits += [
            ("rename", {"old": (node.name,), "new": (f"node {number}",), "what": "node"}),
            ("remove", {"nodes": (node.name,)}),
            ("rewire", {"node": node.name, "input": 0, "tensor": random.choice(results)}),
        ]
    if settable := [(node, key) for node in graph.nodes for key, _ in node.attributes if key in ATTRIBUTES]:
        node, key = random.choice(settable)
        edits.append(("set-attribute", {"node": node.name, "key": key, "value": random.choice(ATTRIBUTES[key])}))
    return random.choice(edits)


def take_a_random_step(random, document):
    graph = document.graph()
    weights = [each for each in graph.tensors.values() if each.constant and each.dtype == "float32"]
    draw = random.random()
    if draw < 0.1 and len(document.steps) > 1:
        document.back()
    elif draw < 0.3:
        document.apply(random.choice(LOSSLESS))
    elif draw < 0.35 and weights:
        weight = random.choice(weights)
        document.set_weight(weight.name, np.abs(noise(*weight.shape, seed=3)) + 0.5, verify=False)
    else:
        name, options = random_edit(random, graph, len(document.steps))
        document.edit(name, verify=False, **options)


def check_file(document, path):
    """The file passes the checker, and ONNX Runtime loads it and computes what the step does."""
    onnx.checker.check_model(path)
    names = [each.name for each in onnx.load(path).graph.output]
    feeds = {each.name: document.tensor(each.name, NUMPY) for each in document.inputs}
    expected = document.run(NUMPY)
    for name, value in zip(names, on_onnxruntime(path, feeds), strict=True):
        if isinstance(value, np.ndarray):
            want = expected[name]
            scale = np.abs(want[np.isfinite(want)].astype(float)).max(initial=1)
            np.testing.assert_allclose(value, want, rtol=0, atol=0.05 * scale, strict=True)


def check_history(number, folder):
    """Takes random steps on a random model, and checks the export after each."""
    random = Random(number)
    source = save_model(folder, random_model(random, including=random.choice(ALL_FORMS)))
    original = source.read_bytes()
    document = Document(source)
    for _ in range(8):
        count = len(document.steps)
        try:
            take_a_random_step(random, document)
        except EditRefused:
            assert len(document.steps) == count
            continue
        verification = document.verify()
        if verification.verdict == "failed":
            # Only a run can show that some changes make no sense. An edit that keeps the results never fails.
            assert document.steps[-1].effect == "changes" or document.steps[-1].name == "set-shapes", verification
            document.back()
            continue
        try:
            report = document.export(folder / "edited.onnx", verify=False)
        except EditRefused:
            assert any(step.name in PASSES and PASSES[step.name].kind == "engine" for step in document.steps)
            report = document.export(folder / "edited.onnx", verify=False, target="engine")
        check_file(document, report.path)
    assert source.read_bytes() == original


@seed(15)
@settings(max_examples=settings().max_examples // 2, phases=[Phase.generate])
@given(st.integers(0, 2**32))
def test_every_file_passes_the_checker_and_runs_on_onnx_runtime(number):
    with tempfile.TemporaryDirectory() as folder:
        check_history(number, Path(folder))
