"""The Inspector's rows."""

from onnx_ir import from_proto

from onnxscope.engine.inputs.feeds import make_feeds
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.views.panes.detail_rows import default_size_rows
from support.models import make_model, noise


def test_a_default_size_without_a_name_says_which_input_it_belongs_to():
    inputs = {"a": noise(1, 4), "b": noise(1, 4)}
    model = make_model("y = Add(a, b)", inputs, shapes={"a": ("batch", None), "b": ("batch", None)})
    rows = default_size_rows(make_feeds(from_proto(model), InputOptions()).infos)
    assert list(rows) == [("batch", "1"), ("a, axis 1", "128"), ("b, axis 1", "128")]
