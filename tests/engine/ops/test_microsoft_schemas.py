"""The com.microsoft operators take what ONNX Runtime's schemas give them, with the same defaults."""

import numpy as np
import onnx
import pytest

from onnxscope.engine import UnsupportedError
from onnxscope.engine.ops.registry import MICROSOFT_DOMAIN, OPERATORS
from support.microsoft import SCHEMAS, default_attributes
from support.models import make_model, node_text, noise, on_numpy

ENTRIES = {entry.op: entry for entry in OPERATORS if entry.domain == MICROSOFT_DOMAIN}


@pytest.mark.parametrize("op", ENTRIES)
def test_every_attribute_is_known(op):
    entry = ENTRIES[op]
    assert SCHEMAS[op].attributes.keys() <= {*entry.parameters, *entry.also, *entry.only_default}


@pytest.mark.parametrize("op", ENTRIES)
def test_the_defaults_are_onnxruntimes(op):
    entry = ENTRIES[op]
    # An attribute that a function passes on has its default elsewhere. The operators' own tests spell those out.
    ours = {name: each.default for name, each in entry.parameters.items()} | dict(entry.only_default)
    for name, default in default_attributes(op).items():
        if name in ours:
            assert onnx.helper.make_attribute(name, ours[name]) == default


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"qk_output": 1}, "'qk_output' is supported only at its default, 0"),
        ({"k_quant_type": "PER_TENSOR"}, "'k_quant_type' is supported only at its default, NONE"),
        ({"causal": 0, "local_window_size": 2}, "local window"),
    ],
)
def test_a_value_that_cannot_be_honoured_is_unsupported(attributes, reason):
    inputs = {"x": noise(1, 3, 8), "last": np.array([2], np.int32), "total": np.array(3, np.int32)}
    operands = 'x, x, x, "", "", last, total'
    body = node_text("com.microsoft.GroupQueryAttention", operands, num_heads=1, kv_num_heads=1, **attributes)
    with pytest.raises(UnsupportedError, match=reason):
        on_numpy(make_model(body, inputs), inputs)
