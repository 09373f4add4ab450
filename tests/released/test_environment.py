"""The documented environment variables keep their names.

ONNXSCOPE_CONFIG_DIR is pinned with the settings, and ONNXSCOPE_CACHE_DIR with the command line.
"""

import pytest

from onnxscope.engine import Document, OnnxscopeError, RunOptions
from released.pins import DATA
from released.private import read_capture
from support.models import make_model, noise, save_model


def run_a_loop(folder):
    body = """
        trips = Constant<value_int = 3>()
        y = Loop(trips, "", x) <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] w) {
            d = Identity(c) w = Neg(v)
        }>
    """
    path = save_model(folder, make_model(body, {"x": noise(2)}, outputs="float[2] y"))
    Document(path).run(RunOptions(backend="numpy"))


@pytest.mark.parametrize(
    "variable",
    ["ONNXSCOPE_MAX_NESTING", "ONNXSCOPE_MAX_NODES", "ONNXSCOPE_MAX_LOOP_TRIPS", "ONNXSCOPE_MAX_MEMORY_MIB"],
)
def test_a_limit_on_models_is_obeyed(tmp_path, monkeypatch, variable):
    run_a_loop(tmp_path)
    monkeypatch.setenv(variable, "0")
    with pytest.raises(OnnxscopeError, match=variable):
        run_a_loop(tmp_path)


def test_the_limit_on_captures_is_obeyed(monkeypatch):
    monkeypatch.setenv("ONNXSCOPE_MAX_CAPTURE_MIB", "0")
    with pytest.raises(OnnxscopeError, match="ONNXSCOPE_MAX_CAPTURE_MIB"):
        read_capture(DATA / "format1.oxs")
