"""The operators that ONNX's own code runs, and those taken over from it, held against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnxruntime.capi import _pybind_state

from onnxscope.engine.ops.interpreter import implementation_of
from onnxscope.engine.ops.operators import NodeShapes, find_operator
from onnxscope.engine.ops.program import Call
from support.models import assert_same, floats, ints, make_model, noise, on_numpy, on_onnxruntime
from support.nodes import check_node, one_node, strings

IMAGE = noise(2, 3, 4, 5)
SCORES = noise(4, 3, 2)
CLASSES = ints(0, 2, 1, 1, 2, 0, 0, 1).reshape(4, 2)
CLASS_WEIGHTS = floats(0.5, 1, 2)
REPEATS = ints(2, 1, 1, 3, 2, 1, 0, 0, 2, 1, 1, 3).reshape(3, 4)
POOLED = noise(1, 2, 2, 2)
POOL_INDICES = ints(5, 7, 13, 15, 16, 18, 25, 31).reshape(POOLED.shape)
HALVING = {"kernel_shape": [2, 2], "strides": [2, 2]}


def case(op, opset, *inputs, **attributes):
    return pytest.param(op, opset, inputs, attributes, id=f"{op}-{opset}")


def mel_inputs(bins, length, rate, low, high):
    return *map(np.array, (bins, length, rate)), np.array(low, np.float32), np.array(high, np.float32)


CASES = [
    *(case("AffineGrid", 20, noise(2, 2, 3), ints(2, 3, 4, 5), align_corners=each) for each in (0, 1)),
    *(case("AffineGrid", 20, noise(2, 3, 4), ints(2, 3, 2, 4, 5), align_corners=each) for each in (0, 1)),
    # An axis of size 1 has no corners to align, and there each runtime has an answer of its own.
    case("AffineGrid", 20, noise(1, 2, 3), ints(1, 1, 49, 1)),
    *(case("AffineGrid", 20, noise(1, 2, 3), ints(1, 1, size, size + 1), align_corners=1) for size in (6, 28, 98)),
    case("AffineGrid", 20, noise(2, 2, 3, dtype=np.float64), ints(2, 3, 4, 5)),
    *(
        case(f"{name}Window", 17, np.array(9), periodic=periodic, output_datatype=dtype)
        for name in ("Blackman", "Hamming", "Hann")
        for periodic in (0, 1)
        for dtype in (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)
    ),
    case("CenterCropPad", 18, IMAGE, ints(3, 2, 7, 2)),
    case("CenterCropPad", 18, IMAGE, ints(8, 1), axes=[-1, 1]),
    case("Col2Im", 18, noise(2, 12, 12), ints(4, 5), ints(2, 2)),
    case("Col2Im", 18, noise(1, 6, 12), ints(5, 6), ints(2, 3), strides=[2, 1], dilations=[1, 2], pads=[1, 0, 0, 2]),
    case("Col2Im", 18, noise(1, 8, 12), ints(3, 3, 4), ints(2, 2, 2)),
    case("Col2Im", 18, noise(2, 6, 3), ints(7), ints(3), strides=[2]),
    *(case("Det", opset, x) for opset in (11, 22) for x in (noise(3, 3), noise(2, 4, 3, 3))),
    *(case("MaxUnpool", opset, POOLED, POOL_INDICES, **HALVING) for opset in (9, 11, 22)),
    case("MaxUnpool", 11, POOLED, POOL_INDICES, ints(1, 2, 5, 5), **HALVING),
    case("MaxUnpool", 11, POOLED, POOL_INDICES, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 0, 0, 1]),
    case("MaxUnpool", 11, noise(1, 1, 3), ints(0, 1, 3)[None, None], kernel_shape=[2], strides=[1]),
    *(case("MeanVarianceNormalization", opset, IMAGE, axes=axes) for opset in (9, 13) for axes in (None, [1], [2, 3])),
    case("MeanVarianceNormalization", 13, IMAGE + 100),
    case("MelWeightMatrix", 17, *mel_inputs(8, 16, 8192, 0, 4096)),
    case("MelWeightMatrix", 17, *mel_inputs(80, 400, 16000, 20, 7600)),
    case("MelWeightMatrix", 17, *mel_inputs(40, 512, 22050, 0, 8000), output_datatype=onnx.TensorProto.DOUBLE),
    *(
        case(op, opset, SCORES, CLASSES, *weights, reduction=reduction, ignore_index=ignored)
        for op, opset in (("NegativeLogLikelihoodLoss", 22), ("SoftmaxCrossEntropyLoss", 13))
        for weights in ((), (CLASS_WEIGHTS,))
        for reduction in ("none", "sum", "mean")
        for ignored in (None, 1)
    ),
    case("SoftmaxCrossEntropyLoss", 13, SCORES, CLASSES, outputs=2),
    case("SoftmaxCrossEntropyLoss", 13, 200 * SCORES, CLASSES),
    *(case("ReverseSequence", opset, IMAGE, ints(1, 2, 2)) for opset in (10, 28)),
    case("ReverseSequence", 10, IMAGE, ints(3, 1), batch_axis=0, time_axis=1),
    case("ReverseSequence", 10, strings(*"abcdef").reshape(2, 3), ints(3, 2), batch_axis=0, time_axis=1),
    case("TensorScatter", 24, IMAGE, noise(2, 3, 2, 5)),
    case("TensorScatter", 24, IMAGE, noise(2, 3, 2, 5), ints(1, 2)),
    case("TensorScatter", 24, IMAGE, noise(2, 3, 2, 5), ints(3, 6), mode="circular"),
    case("TensorScatter", 24, IMAGE, noise(2, 2, 4, 5), ints(2, 0), mode="circular", axis=1),
    case("TensorScatter", 24, noise(3, 4, 2, 1), noise(3, 4, 1, 1), ints(1, 0, 3), mode="circular"),
    *(
        case("Unique", opset, REPEATS, outputs=outputs, axis=axis, sorted=is_sorted)
        for opset, outputs in ((11, 1), (11, 4), (28, 2))
        for axis in (None, 0, -1)
        for is_sorted in (0, 1)
    ),
    *(case("Unique", 11, strings("b", "é", "a", "b"), outputs=4, sorted=each) for each in (0, 1)),
    case("Unique", 11, floats(), outputs=4),
]


@pytest.mark.parametrize(("op", "opset", "inputs", "attributes"), CASES)
def test_against_onnx_runtime(op, opset, inputs, attributes):
    check_node(op, inputs, opset=opset, **attributes)


def test_swiglu_against_its_formula_since_onnx_runtime_cannot_expand_it():
    inputs = {"x0": IMAGE, "x1": IMAGE + 1}
    formula = make_model(
        "a = Mul(x0, alpha) s = Sigmoid(a) g = Mul(x0, s) y = Mul(g, x1)", inputs, {"alpha": floats(0.5)}
    )
    actual = on_numpy(*one_node("SwiGLU", list(inputs.values()), opset=28, alpha=0.5))
    assert_same(actual, on_onnxruntime(formula, inputs))


def test_whatever_is_left_to_onnx_reference_is_checked_here_if_onnx_runtime_has_it():
    kernels = {(kernel.domain, kernel.op_name) for kernel in _pybind_state.get_all_opkernel_def()}
    # ONNX Runtime runs an operator without a kernel by its function body, if its own ONNX has that version.
    known = {(each.domain, each.name, each.since_version) for each in _pybind_state.get_all_operator_schema()}
    unchecked = set()
    for schema in onnx.defs.get_all_schemas_with_history():
        # With all its attributes, since a node also goes there if our function lacks one of them.
        attributes = dict.fromkeys(schema.attributes)
        call = Call("", schema.name, schema.domain, {schema.domain: schema.since_version}, (), (), attributes, ())
        has_body = schema.has_function or schema.has_context_dependent_function
        is_known = (schema.domain, schema.name, schema.since_version) in known
        runs_there = (schema.domain, schema.name) in kernels or (has_body and is_known)
        if runs_there and implementation_of(call) == "onnx.reference":
            unchecked.add(schema.name)
    assert unchecked - {each.values[0] for each in CASES} == {"SwiGLU"}


@pytest.mark.parametrize(
    ("geometry", "output"),
    [
        ({}, (5, 7)),
        ({"strides": [2, 1], "pads": [1, 0, 2, 1]}, (4, 8)),
        ({"dilations": [2, 3], "kernel_shape": [3, 2]}, (3, 5)),
    ],
)
@pytest.mark.parametrize(("group", "offset_group"), [(1, 1), (2, 3), (3, 2)])
@pytest.mark.parametrize("has_mask", [False, True])
def test_deform_conv(geometry, output, group, offset_group, has_mask):
    offset = 2 * noise(2, offset_group * 12, *output)
    optional = [noise(6), noise(2, offset_group * 6, *output)] if has_mask else []
    inputs = [noise(2, 6, 7, 8), noise(6, 6 // group, 3, 2), offset, *optional]
    check_node("DeformConv", inputs, opset=19, group=group, offset_group=offset_group, **geometry)


def test_deform_conv_costs_a_convolution_and_its_sampling():
    node = NodeShapes([(1, 8, 10, 10), (16, 8, 3, 3), (1, 18, 8, 8)], [(1, 16, 8, 8)], {})
    samples = 8 * 9 * 64
    assert find_operator("DeformConv").cost(node) == 2 * 16 * samples + 2 * 4 * samples
