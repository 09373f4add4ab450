"""Linear models, support vector machines, scalers and encoders, held against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from onnxscope.engine import backend
from onnxscope.engine.ops.operators import NodeShapes, find_operator
from onnxscope.engine.records.errors import ModelError
from support.models import assert_same, floats, ints, noise, on_numpy, on_onnxruntime
from support.nodes import ML, check_node, model_of, one_node, strings, tensor

TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
KERNELS = ["LINEAR", "POLY", "RBF", "SIGMOID"]
NUMBERS = [np.float32, np.float64, np.int64, np.int32]
X = noise(30, 3)


def check(op, *inputs, **attributes):
    return check_node(op, inputs, domain=ML, **attributes)


def listed(count, seed=0):
    return (noise(count, seed=seed) / 2).tolist()


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("targets", [1, 2])
@pytest.mark.parametrize("has_intercepts", [False, True])
def test_linear_regressor(transform, targets, has_intercepts):
    model = {"coefficients": listed(3 * targets), "intercepts": listed(targets) if has_intercepts else None}
    check("LinearRegressor", X, targets=targets, post_transform=transform, tolerance=1e-3, **model)


@pytest.mark.parametrize("transform", TRANSFORMS[:-1])
@pytest.mark.parametrize(("scores", "classes"), [(1, 2), (2, 2), (3, 3)])
@pytest.mark.parametrize("labels", [{"classlabels_ints": [7, 3, 5]}, {"classlabels_strings": ["c", "a", "b"]}])
def test_linear_classifier(transform, scores, classes, labels):
    model = {name: values[:classes] for name, values in labels.items()}
    model |= {"coefficients": listed(3 * scores), "intercepts": listed(scores)}
    check("LinearClassifier", X, outputs=2, post_transform=transform, **model)


@pytest.mark.parametrize("x", [X[0], *((3 * X).astype(dtype) for dtype in NUMBERS)])
def test_a_classifiers_types_and_a_lone_sample(x):
    model = {"coefficients": listed(9), "intercepts": listed(3), "classlabels_ints": [0, 1, 2], "multi_class": 1}
    check("LinearClassifier", x, outputs=2, **model)
    check("SVMClassifier", x, outputs=2, **machine(3, "RBF"))


def machine(classes, kernel):
    counts = [2, 3, 1, 2][:classes]
    return {
        "classlabels_ints": [7, 3, 5, 1][:classes],
        "vectors_per_class": counts,
        "support_vectors": listed(3 * sum(counts)),
        "coefficients": listed((classes - 1) * sum(counts), seed=1),
        "rho": [each / 5 for each in listed(classes * (classes - 1) // 2)],
        "kernel_type": kernel,
        "kernel_params": [0.5, 0.2, 3.0],
    }


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("classes", [2, 3, 4])
def test_svm_margins_and_probabilities(kernel, classes):
    pairs = classes * (classes - 1) // 2
    check("SVMClassifier", X, outputs=2, **machine(classes, kernel))
    platt = {"prob_a": [-2.5] * pairs, "prob_b": listed(pairs)}
    _, probabilities = check("SVMClassifier", X, outputs=2, **machine(classes, kernel), **platt)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-5)


@pytest.mark.parametrize("transform", TRANSFORMS[1:-1])
@pytest.mark.parametrize("classes", [2, 3])
def test_svm_post_transforms(transform, classes):
    check("SVMClassifier", X, outputs=2, post_transform=transform, **machine(classes, "RBF"))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("change", [np.abs, np.negative])
def test_svm_without_support_vectors(classes, change):
    model = {"coefficients": change(listed(3 * classes)).tolist(), "rho": [0.1], "kernel_params": [0.0, 0.0, 0.0]}
    check("SVMClassifier", X, outputs=2, classlabels_strings=["c", "a", "b"][:classes], **model)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("options", [{}, {"one_class": 1}, {"post_transform": "LOGISTIC"}], ids=str)
@pytest.mark.parametrize("supports", [0, 4])
def test_svm_regressor(kernel, options, supports):
    model = {"coefficients": listed(supports or 3), "support_vectors": listed(3 * supports) or None, "rho": [0.1]}
    kernel_options = {"kernel_type": kernel, "kernel_params": [0.5, 0.2, 3.0]}
    check("SVMRegressor", X, n_supports=supports, **model, **kernel_options, **options)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_distances(metric, dtype):
    check_node("CDist", [X.astype(dtype), noise(5, 3, dtype=dtype)], domain="com.microsoft", metric=metric)


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize("norm", ["MAX", "L1", "L2"])
def test_normalizer(dtype, norm):
    x = np.array([[-4, 1, 2], [0, 0, 0], [-3, -1, -2], [-5, 0, -1]], dtype)
    check("Normalizer", x, norm=norm)
    check("Normalizer", x[0], norm=norm)


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize("count", [1, 3])
def test_scaler(dtype, count):
    x = (3 * X).astype(dtype)
    check("Scaler", x, offset=listed(count), scale=listed(count, seed=1))
    check("Scaler", x[0], offset=listed(count), scale=listed(count, seed=1))


def test_binarizer():
    check("Binarizer", floats(-1, 0, 0.5, 0.6)[None], threshold=0.5)
    check("Binarizer", X)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_imputer(count):
    x = floats(np.nan, 1, 0, 0, np.nan, np.nan).reshape(2, 3)
    for replaced in (np.nan, 0.0):
        check("Imputer", x, imputed_value_floats=listed(count), replaced_value_float=replaced)
    check("Imputer", ints(1, -1, -1)[None], imputed_value_int64s=[7, 8, 9][:count], replaced_value_int64=-1)


@pytest.mark.parametrize("x", [X, X[0], noise(2, 2, 3), ints(5, 6, 7), strings("a", "b", "c")])
@pytest.mark.parametrize("indices", [np.array(1), ints(2, 0), ints(2, 0, 1, 1).reshape(2, 2)])
def test_array_feature_extractor(x, indices):
    check("ArrayFeatureExtractor", x, indices)


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize("widths", [[3, 2], [2, 4]])
def test_feature_vectorizer(dtype, widths):
    x = (3 * X).astype(dtype)
    check("FeatureVectorizer", x, x[:, :2].copy(), inputdimensions=widths)
    check("FeatureVectorizer", x[0], x[1], inputdimensions=widths)


def test_one_hot_encoder():
    check("OneHotEncoder", strings("b", "é", "?", "b").reshape(2, 2), cats_strings=["é", "b", "c"])
    check("OneHotEncoder", ints(5, 9, 1), cats_int64s=[9, 5, 5])
    check("OneHotEncoder", floats(5.7, -2.5)[:, None], cats_int64s=[-2, 5], zeros=0)


def test_category_mapper_and_the_first_label_encoder():
    categories = {"cats_strings": ["a", "b", "a", "c"], "cats_int64s": [4, 5, 6, 5]}
    for x in (strings("b", "?", "a")[None], ints(5, 1, 4, -1)):
        check("CategoryMapper", x, **categories)
        check("CategoryMapper", x, default_int64=7, default_string="none", **categories)
        check("LabelEncoder", x, classes_strings=["a", "b"])


COLUMNS = {"strings": ["a", "b", "a"], "int64s": [4, 5, 4], "floats": [0.5, np.nan, 0.5]}
KEYS = {"strings": strings("b", "?", "a"), "int64s": ints(5, 1, 4), "floats": floats(np.nan, 1, 0.5)}
VALUES = {"strings": ["x", "y", "z"], "int64s": [7, 8, 9], "floats": [1.5, 2.5, 3.5]}


@pytest.mark.parametrize("opset", [2, 4])
@pytest.mark.parametrize("keys", COLUMNS)
@pytest.mark.parametrize("values", VALUES)
def test_label_encoder(opset, keys, values):
    table = {f"keys_{keys}": COLUMNS[keys], f"values_{values}": VALUES[values]}
    check("LabelEncoder", KEYS[keys][:, None], opset=opset, **table)
    check("LabelEncoder", KEYS[keys], opset=opset, default_string="d", default_int64=3, default_float=0.25, **table)


def test_label_encoder_with_tensors():
    table = {"keys_tensor": tensor([0.1, 0.2], np.float64), "values_tensor": tensor([3, 4], np.int64)}
    check("LabelEncoder", np.array([0.2, 0.3]), opset=4, default_tensor=tensor([9], np.int64), **table)


def check_map(op, given, key_type, value_type, expected=None, **attributes):
    """`expected` is for the kinds of map that ONNX Runtime cannot be fed from Python."""
    map_type = helper.make_map_type_proto(key_type, helper.make_tensor_type_proto(value_type, None))
    node = helper.make_node(op, ["x"], ["y"], domain=ML, **attributes)
    model = model_of([node], [helper.make_value_info("x", map_type)], [onnx.ValueInfoProto(name="y")], {ML: 1})
    actual = backend.prepare(model, backend="numpy").run([given])
    assert_same(actual, on_onnxruntime(model, {"x": given}) if expected is None else [expected[None]])


def test_dict_vectorizer():
    words = {"string_vocabulary": ["c", "a", "b"]}
    check_map("DictVectorizer", {"b": 2.5, "?": 1.0, "c": -1.0}, TensorProto.STRING, TensorProto.FLOAT, **words)
    check_map("DictVectorizer", {"a": 3}, TensorProto.STRING, TensorProto.INT64, ints(0, 3, 0), **words)
    check_map(
        "DictVectorizer", {5: "x"}, TensorProto.INT64, TensorProto.STRING, strings("", "x"), int64_vocabulary=[9, 5]
    )


@pytest.mark.parametrize("cast_to", ["TO_FLOAT", "TO_INT64", "TO_STRING"])
@pytest.mark.parametrize("form", [{}, {"map_form": "SPARSE", "max_map": 5}], ids=str)
def test_cast_map(cast_to, form):
    check_map("CastMap", {3: 2.75, 1: -1.5, 8: 4.0}, TensorProto.INT64, TensorProto.FLOAT, cast_to=cast_to, **form)


def test_cast_map_of_strings():
    results = {"TO_FLOAT": floats(-1, 2.75), "TO_INT64": ints(-1, 2), "TO_STRING": strings("-1", "2.75")}
    for cast_to, expected in results.items():
        check_map("CastMap", {3: "2.75", 1: "-1"}, TensorProto.INT64, TensorProto.STRING, expected, cast_to=cast_to)


@pytest.mark.parametrize("labels", [{"classlabels_int64s": [7, -3, 5]}, {"classlabels_strings": ["é", "a", "B"]}])
@pytest.mark.parametrize("x", [X, X[0], X[:0]])
def test_zip_map(labels, x):
    model, feeds = one_node("ZipMap", [x], domain=ML, **labels)
    (actual,) = backend.prepare(model, backend="numpy").run(feeds)
    (expected,) = on_onnxruntime(model, feeds)
    assert [list(each.items()) for each in actual] == [list(each.items()) for each in expected]


@pytest.mark.parametrize(
    ("op", "x", "attributes", "cause"),
    [
        ("OneHotEncoder", strings("?"), {"cats_strings": ["a"], "zeros": 0}, "'\\?' is not one of its categories"),
        ("LinearRegressor", X, {"coefficients": listed(4)}, "it takes 4 features"),
        ("LinearRegressor", X, {"coefficients": listed(3), "post_transform": "ODD"}, "'ODD' is unknown"),
        ("Scaler", X, {"offset": listed(2), "scale": listed(2)}, "it takes 2 features"),
        ("SVMClassifier", noise(2, 5), machine(3, "RBF"), "it takes 3 features"),
        ("ZipMap", X, {"classlabels_int64s": [0, 1]}, "it has 2 labels"),
        ("DictVectorizer", X, {"int64_vocabulary": [0]}, "it takes one map"),
    ],
)
def test_refusals_name_the_cause(op, x, attributes, cause):
    with pytest.raises(ModelError, match=cause):
        on_numpy(*one_node(op, [x], domain=ML, **attributes))


def test_costs_count_multiply_adds():
    linear = NodeShapes([(10, 3)], [(10, 2)], {"coefficients": listed(6)})
    assert find_operator("LinearRegressor", ML).cost(linear) == 2 * 10 * 6
    svm = NodeShapes([(10, 3)], [(10,), (10, 3)], machine(3, "RBF"))
    assert find_operator("SVMClassifier", ML).cost(svm) == 2 * 10 * (6 * 3 + 6 * 2)
