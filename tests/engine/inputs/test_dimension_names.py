"""Inputs that give one dimension name two sizes."""

import pytest

from onnxscope.engine import Document, RunOptions, UsageError
from support.models import assert_same, ints, make_model, noise, on_onnxruntime, save_model

NUMPY = RunOptions(backend="numpy")
X = {"x": noise(2, 5)}
SWAP = "s = Shape(x) a = Gather(s, first) b = Gather(s, second) t = Concat<axis=0>(b, a) y = Reshape(x, t)"
INDICES = {"first": ints(0), "second": ints(1)}


def opened(folder, body, name="edge"):
    document = Document(save_model(folder, make_model(body, X, INDICES, shapes={"x": [name, name]})))
    document.set_inputs(arrays=X)
    return document


def test_a_pass_that_relied_on_the_name_is_refused_everywhere(tmp_path, caplog):
    document = opened(tmp_path, SWAP)
    assert "'edge' is 2 on axis 0 of 'x', but 5 on axis 1 of 'x'" in caplog.text
    assert document.run(NUMPY)["y"].shape == (5, 2)
    document.optimize(verify=False)
    for work in (
        lambda: document.run(NUMPY),
        lambda: document.profile(NUMPY, runs=1),
        document.verify,
        lambda: document.export(tmp_path / "out.onnx"),
        lambda: document.export(tmp_path / "out.onnx", verify=False),
    ):
        with pytest.raises(UsageError, match=r"'edge'.*relies on"):
            work()
    assert not (tmp_path / "out.onnx").exists()
    document.set_inputs(arrays={"x": noise(3, 3)})
    assert document.run(NUMPY)["y"].shape == (3, 3)


@pytest.mark.parametrize(
    ("body", "name", "passes"),
    [
        ("i = Identity(x) y = Relu(i)", "sequence_length", "default"),
        (SWAP, "?", "default"),
        (SWAP, "edge", "freeze-shapes,default"),
    ],
)
def test_passes_that_do_not_rely_on_the_name_run(tmp_path, body, name, passes):
    document = opened(tmp_path, body, name)
    assert any(step.rewrites for step in document.optimize(passes, verify=False)) or name == "?"
    assert_same(list(document.run(NUMPY).values()), on_onnxruntime(tmp_path / "model.onnx", X))
