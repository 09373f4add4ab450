import pytest

from onnxscope.app.state.window_state import WindowState
from onnxscope.engine import Document
from onnxscope.engine.passes.catalog import PASSES
from onnxscope.engine.records.backends import BackendInfo
from onnxscope.engine.records.steps import PassChoice, PipelineEntry
from support.models import make_model, noise, save_model
from support.state import NAMES, NUMPY, RUNTIME, figure_of, opened


@pytest.fixture(scope="module")
def document(tmp_path_factory):
    model = make_model("i = Identity(x) c = Conv(i, w) y = Relu(c)", {"x": noise(1, 2, 4, 4)}, {"w": noise(2, 2, 1, 1)})
    document = Document(save_model(tmp_path_factory.mktemp("state"), model))
    for name in NAMES:
        document.apply(name)
    return document


@pytest.fixture(scope="module")
def profile(document):
    return document.profile(NUMPY, runs=1)


@pytest.fixture
def state(document):
    """With the model open, and all three passes applied."""
    state = WindowState()
    state.pipeline.set_catalog(tuple(each.info for each in PASSES.values()))
    state.pipeline.set_entries(tuple(PipelineEntry(PassChoice(name), enabled=True) for name in NAMES))
    state.backends.set_available((BackendInfo("NumPy", NUMPY), BackendInfo("ONNX Runtime", RUNTIME, has_settings=True)))
    state.open_model(opened(document))
    for number in (1, 2, 3):
        state.add_step(document.steps[number], figure_of(document, number))
    return state
