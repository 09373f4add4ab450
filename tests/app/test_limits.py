"""Each file here would take far more memory or time than there is, unless it is refused first."""

import os
import zipfile

import numpy as np
import onnx
import pytest

from onnxscope.engine import DeviceError, Document, ModelError, RunOptions, UsageError
from support.command import on_linux, onnxscope
from support.models import ints, make_model, noise, save_model

X = {"x": noise(1)}
NUMPY = RunOptions(backend="numpy")
MEMORY_CAP = 1500 * 2**20


def nested_functions(depth, calls):
    def function(level):
        call = f"custom.F{level + 1}" if level + 1 < depth else "Neg"
        body = " ".join(f"v{at + 1} = {call}(v{at})" for at in range(calls))
        return f'<domain: "custom", opset_import: ["" : 17, "custom" : 1]> F{level} (v0) => (v{calls}) {{ {body} }}'

    model = make_model("y = Neg(x)", X)
    model.graph.node[0].domain = "custom"
    model.graph.node[0].op_type = "F0"
    model.functions.extend(onnx.parser.parse_function(function(level)) for level in range(depth))
    return model


def nested_branches(depth):
    model = make_model("y = Neg(x)", {"c": np.array(True), **X})
    graph = model.graph
    del graph.node[:]
    for level in range(depth):
        node = graph.node.add(op_type="If", input=["c"], output=[graph.output[0].name])
        other = f"e{level}"
        node.attribute.append(
            onnx.helper.make_attribute(
                "else_branch", onnx.parser.parse_graph(f"e () => (float[1] {other}) {{ {other} = Abs(x) }}")
            )
        )
        graph = node.attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        graph.output.add(name=f"t{level}")
    graph.node.add(op_type="Neg", input=["x"], output=[graph.output[0].name])
    return model


def looping(iterations, condition="d = Identity(c)"):
    body = f"b (int64 i, bool c, float[1] v) => (bool d, float[1] w) {{ {condition} w = Neg(v) }}"
    weights = {"yes": np.array(True)}
    limit = '""'
    if iterations is not None:
        weights["n"] = np.array(iterations)
        limit = "n"
    return make_model(f"y = Loop({limit}, yes, x) <body = {body}>", X, weights)


def many_alive(count, elements):
    body = " ".join(f"t{at} = Tile(x, n)" for at in range(count))
    return make_model(f"{body} y = Sum({', '.join(f't{at}' for at in range(count))})", X, {"n": ints(elements)})


def sparse_weight():
    model = make_model("y = Add(x, w)", X)
    one = onnx.numpy_helper.from_array(np.float32([5]), "w")
    model.graph.sparse_initializer.append(
        onnx.helper.make_sparse_tensor(one, onnx.numpy_helper.from_array(ints(0)), [2**32])
    )
    return model


@on_linux
@pytest.mark.parametrize(
    ("make", "status", "message"),
    [
        (lambda: nested_functions(40, calls=2), 2, "ONNXSCOPE_MAX_NODES"),
        (lambda: nested_functions(2000, calls=1), 2, "ONNXSCOPE_MAX_NESTING"),
        (lambda: nested_branches(60), 2, "nested deeper"),
        (lambda: looping(10**12), 2, "ONNXSCOPE_MAX_LOOP_TRIPS"),
        (lambda: looping(None), 2, "would never end"),
        (lambda: many_alive(100, 2**26), 3, "(Tile) makes, the run needs at least"),
        (sparse_weight, 3, "The sparse weight 'w' needs"),
    ],
    ids=["nodes", "functions", "subgraphs", "iterations", "endless", "activations", "sparse"],
)
def test_refused_under_a_memory_cap(tmp_path, make, status, message):
    path = tmp_path / "model.onnx"
    path.write_bytes(make().SerializeToString())
    done = onnxscope("run", path, "--backend", "numpy", status=status, caps={"DATA": MEMORY_CAP}, OMP_NUM_THREADS="1")
    assert message in done.stderr


@on_linux
def test_a_size_that_depends_on_data_is_held_to_the_limit_too(tmp_path):
    path = save_model(tmp_path, make_model("s = Abs(n) y = ConstantOfShape(s)", {"n": ints(1)}))
    beyond_any_reserve = f"n={(2 + os.cpu_count()) * 2**27}"
    done = onnxscope(
        "run", path, "--input", beyond_any_reserve, "--backend", "numpy", status=3, ONNXSCOPE_MAX_MEMORY_MIB="50"
    )
    assert "node 'y' (ConstantOfShape) ran out of memory" in done.stderr


@on_linux
def test_archives_that_unpack_to_too_much_are_refused_under_a_memory_cap(tmp_path):
    for name, member in (("big.oxs", "capture.json"), ("big.npz", "x.npy")):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr(member, b"")
            archive.getinfo(member).file_size = 2**33
    for arguments in ([tmp_path / "big.oxs"], [save_model(tmp_path, looping(1)), "--input", tmp_path / "big.npz"]):
        done = onnxscope("profile", *arguments, status=2, caps={"DATA": MEMORY_CAP}, OMP_NUM_THREADS="1")
        assert "unpacks to 8.00 GiB, over the limit" in done.stderr


@pytest.mark.parametrize(
    ("variable", "needed", "make"),
    [
        ("NODES", 1 + 2 + 4 + 8, lambda: nested_functions(3, calls=2)),
        ("NESTING", 64, lambda: nested_functions(64, calls=1)),
        ("NESTING", 20, lambda: nested_branches(20)),
        ("LOOP_TRIPS", 30, lambda: looping(30)),
        ("LOOP_TRIPS", 30, lambda: looping(None, "last = Constant<value_int = 29>() d = Less(i, last)")),
        ("MEMORY_MIB", 3, lambda: many_alive(2, 2**18)),
    ],
)
def test_each_limit_is_exact_and_adjustable(tmp_path, monkeypatch, variable, needed, make):
    path = save_model(tmp_path, make())
    name = f"ONNXSCOPE_MAX_{variable}"
    monkeypatch.setenv(name, str(needed))
    assert Document(path).run(NUMPY)["y"].any()
    for value, error in ((needed - 1, (ModelError, DeviceError)), ("lots", UsageError)):
        monkeypatch.setenv(name, str(value))
        with pytest.raises(error, match=name):
            Document(path).run(NUMPY)


def test_a_model_too_large_to_run_is_still_viewed_counted_and_exported(tmp_path):
    document = Document(save_model(tmp_path, make_model("t = Expand(x, n) y = Exp(t)", X, {"n": ints(10**6, 10**6)})))
    assert len(document.graph().nodes) == 2
    assert document.forecast().flops == 10**12
    report = document.export(tmp_path / "out.onnx")
    assert report.written is True
    assert report.verification.verdict == "unverified"
    assert "float32 1000000×1000000" in report.verification.note
