"""Models shaped like scikit-learn's exports, with maps, strings and an input per column, through each workflow."""

import io

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from onnxscope.engine import Document, InputOptions, RunOptions, read_capture
from onnxscope.engine.graph.wire import read_without_weights
from onnxscope.engine.records.errors import ModelError, UsageError
from onnxscope.engine.verify.metrics import named_arrays
from support.command import as_json, onnxscope
from support.models import assert_same, floats, ints, noise, on_onnxruntime, save_model
from support.nodes import ML, model_of, strings

NUMPY = RunOptions(backend="numpy")
X = noise(4, 2)


def ml_node(op, inputs, outputs, **attributes):
    return helper.make_node(op, inputs.split(), outputs.split(), name=op, domain=ML, **attributes)


def map_type(key, value=TensorProto.FLOAT):
    return helper.make_map_type_proto(key, helper.make_tensor_type_proto(value, []))


def classifier(front, inputs, features, opsets=None):
    """`front` makes the features `f` of the inputs. The classes are not in ascending order."""
    weights = {"coefficients": noise(3 * features).tolist(), "intercepts": [0.0, 0.1, 0.2], "post_transform": "SOFTMAX"}
    nodes = [
        *front,
        ml_node("LinearClassifier", "f", "label p", classlabels_strings=["z", "b", "m"], **weights),
        ml_node("ZipMap", "p", "scores", classlabels_strings=["z", "b", "m"]),
    ]
    outputs = [
        helper.make_tensor_value_info("label", TensorProto.STRING, [None]),
        helper.make_value_info("scores", helper.make_sequence_type_proto(map_type(TensorProto.STRING))),
    ]
    return model_of(nodes, inputs, outputs, {ML: 1, **(opsets or {})})


def of_doubles():
    """It has no node, and no opset, of the standard domain."""
    scaler = ml_node("Scaler", "x", "f", offset=[0.5], scale=[2.0])
    return classifier([scaler], [helper.make_tensor_value_info("x", TensorProto.DOUBLE, [None, 2])], 2)


def of_a_map():
    vectorizer = ml_node("DictVectorizer", "x", "f", string_vocabulary=["b", "a"])
    return classifier([vectorizer], [helper.make_value_info("x", map_type(TensorProto.STRING))], 2)


def of_columns():
    """Its encoders refuse unknown categories, and one gets its column out of a concatenation."""
    kinds = {
        "age": TensorProto.FLOAT,
        "floor": TensorProto.INT64,
        "sex": TensorProto.STRING,
        "city": TensorProto.STRING,
    }
    front = [
        helper.make_node("Concat", ["sex", "city"], ["texts"], axis=1),
        helper.make_node("Constant", [], ["second"], value_ints=[1]),
        helper.make_node("Gather", ["texts", "second"], ["picked"], axis=1),
        ml_node("OneHotEncoder", "picked", "cities", cats_strings=["Köln", "Oslo"], zeros=0),
        helper.make_node("Identity", ["floor"], ["copy"]),
        helper.make_node("OneHotEncoder", ["copy"], ["floors"], domain=ML, cats_int64s=[7, 9], zeros=0),
        ml_node("FeatureVectorizer", "age cities floors", "f", inputdimensions=[1, 2, 2]),
    ]
    inputs = [helper.make_tensor_value_info(name, kind, ["n", 1]) for name, kind in kinds.items()]
    return classifier(front, inputs, 5, {"": 17})


def of_text():
    counting = {"mode": "TF", "min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0, "ngram_counts": [0]}
    splitting = {"tokenexp": "[a-z]+", "mark": 0, "mincharnum": 1, "pad_value": "#"}
    front = [
        helper.make_node("Tokenizer", ["x"], ["tokens"], domain="com.microsoft", **splitting),
        helper.make_node(
            "TfIdfVectorizer", ["tokens"], ["f"], pool_strings=["a", "b"], ngram_indexes=[0, 1], **counting
        ),
    ]
    inputs = [helper.make_tensor_value_info("x", TensorProto.STRING, ["n"])]
    return classifier(front, inputs, 2, {"": 17, "com.microsoft": 1})


COLUMNS = {"age": floats(1, 2), "floor": ints(9, 7), "sex": strings("f", "m"), "city": strings("Oslo", "Köln")}
MODELS = {
    "doubles": (of_doubles, {"x": X.astype(np.float64)}),
    "map": (of_a_map, {"x": {"a": 1.5, "other": 2.0}}),
    "columns": (of_columns, {name: column[:, None] for name, column in COLUMNS.items()}),
    "text": (of_text, {"x": strings("a b, b", "c")}),
}


@pytest.fixture(params=MODELS)
def opened(request, tmp_path):
    """A model, its document, and inputs for it that the document has not been given."""
    build, inputs = MODELS[request.param]
    model = build()
    return model, Document(save_model(tmp_path, model)), inputs


def assert_like_onnx_runtime(outputs, model, inputs):
    labels, maps = on_onnxruntime(model, inputs)
    assert list(outputs) == ["label", "scores", "scores.keys"]
    table = np.array([[each[key] for key in "bmz"] for each in maps], np.float32)
    assert_same(list(outputs.values()), [labels, table, strings("b", "m", "z")])


@pytest.mark.parametrize("backend", ["numpy", "wgpu", "onnxruntime"])
def test_running_and_profiling(opened, backend, request, tmp_path):
    if backend == "wgpu":
        request.getfixturevalue("adapter")
    model, document, inputs = opened
    options = RunOptions(backend=backend)
    document.set_inputs(arrays=inputs)
    assert_like_onnx_runtime(document.run(options), model, inputs)

    profile = document.profile(options, runs=1)
    assert {"LinearClassifier", "ZipMap"} <= {node for kernel in profile.kernels for node in kernel.nodes}
    document.capture(tmp_path / "run.oxs", [profile])
    assert read_capture(tmp_path / "run.oxs").model.outputs[1].dtype == "sequence<map<string, float32>>"


def test_an_export_keeps_its_maps_and_both_judges_pass_it_on_generated_inputs(opened, tmp_path):
    model, document, inputs = opened
    document.optimize()
    report = document.export(tmp_path / "out.onnx")
    assert report.verification.verdict == "passed"
    assert "onnxruntime" in report.verification.judges
    exported = onnx.load(tmp_path / "out.onnx")
    onnx.checker.check_model(exported)
    assert list(exported.graph.input) == list(model.graph.input)
    assert list(exported.graph.output) == list(model.graph.output)
    assert_like_onnx_runtime(named_arrays(("label", "scores"), on_onnxruntime(exported, inputs)), model, inputs)


@pytest.mark.parametrize(
    ("name", "options"), [("set-opset", {"version": 21}), ("to-float16", {}), ("freeze-shapes", {})]
)
@pytest.mark.parametrize("build", [of_a_map, of_columns])
def test_optional_passes_keep_maps(build, tmp_path, name, options):
    model = build()
    document = Document(save_model(tmp_path, model))
    document.apply(name, **options)
    assert document.export(tmp_path / "out.onnx").verification.verdict == "passed"
    assert onnx.load(tmp_path / "out.onnx").graph.output[1] == model.graph.output[1]


def test_a_text_export_of_a_model_that_gains_its_first_standard_node(tmp_path):
    model = of_doubles()
    model.graph.node.append(helper.make_node("Scaler", ["x"], ["twin"], domain=ML, offset=[0.5], scale=[2.0]))
    model.graph.output.extend(
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, 2]) for name in ("f", "twin")
    )
    document = Document(save_model(tmp_path, model))
    document.optimize()
    assert document.export(tmp_path / "out.textproto").verification.verdict == "passed"
    exported = onnx.load(tmp_path / "out.textproto")
    onnx.checker.check_model(exported)
    assert "Identity" in [node.op_type for node in exported.graph.node]
    assert exported.graph.output[1] == model.graph.output[1]


def test_a_map_that_only_inference_or_an_annotation_names(tmp_path):
    model = of_doubles()
    model.graph.value_info.append(model.graph.output[1])
    model.graph.node.append(ml_node("ZipMap", "p", "other", classlabels_int64s=[2, 1, 0]))
    del model.graph.output[1]
    document = Document(save_model(tmp_path, model))
    tensors = document.graph().tensors
    assert tensors["scores"].dtype == "sequence<map<string, float32>>"
    assert tensors["other"].dtype == "sequence<map<int64, float32>>"
    assert document.tensor("other", NUMPY).keys.tolist() == [0, 1, 2]


def test_generated_text_is_made_of_known_words(tmp_path):
    document = Document(save_model(tmp_path, of_text()))
    assert document.tensor("f", NUMPY).sum() > 1
    assert document.inputs[0].source == "words that the model knows"


def test_the_command_line(tmp_path):
    model = of_a_map()
    path = save_model(tmp_path, model)
    assert as_json("info", path)["inputs"][0]["dtype"] == "map<string, float32>"
    onnxscope("render", path, "-o", tmp_path / "graph.svg")
    assert "ZipMap" in (tmp_path / "graph.svg").read_text("utf-8")
    onnxscope("run", path, "--backend", "numpy", "--input", 'x={"a": 1.5, "b": 2}', "-o", tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as saved:
        outputs = {name: array.astype(object) if array.dtype.kind == "U" else array for name, array in saved.items()}
    assert_like_onnx_runtime(outputs, model, {"x": {"a": 1.5, "b": 2.0}})


def test_a_map_from_a_file_and_maps_that_do_not_fit(tmp_path):
    document = Document(save_model(tmp_path, of_a_map()))
    (tmp_path / "x.json").write_text('{"a": 3}')
    for source in (f"x={tmp_path / 'x.json'}", str(tmp_path / "x.json")):
        document.set_inputs(InputOptions(sources=(source,)))
        assert document.tensor("f", NUMPY).tolist() == [[0, 3]]
    for text, cause in (('{"a": "text"}', "do not fit"), ('{"a": ', "JSON object")):
        with pytest.raises(UsageError, match=cause):
            document.set_inputs(InputOptions(sources=(f"x={text}",)))
    with pytest.raises(UsageError, match="as a dict"):
        document.set_inputs(arrays={"x": X})


def test_a_map_of_an_unknown_type_is_refused(tmp_path):
    model = of_a_map()
    model.graph.input[0].type.map_type.key_type = 99
    with pytest.raises(ModelError, match="unknown type"):
        Document(save_model(tmp_path, model))


def test_long_lists_in_attributes_are_not_read_item_by_item():
    class CountingFile(io.BytesIO):
        reads = 0

        def read(self, size=-1):
            self.reads += 1
            return super().read(size)

    count = 20_000
    node = ml_node("Trees", "x", "y", ids=list(range(count)), values=[0.5] * count, modes=["LEAF"] * count)
    data = model_of([node], [], [], {ML: 1}).SerializeToString()
    file = CountingFile(data)
    assert read_without_weights(file, None) == data
    assert file.reads < 200


def test_onnx_runtimes_dicts_as_named_arrays():
    arrays = named_arrays(("rows", "one", "uneven"), [[{5: 0.25, 1: 0.75}], {"k": 2}, [{1: 1.0}, {2: 1.0}]])
    assert list(arrays) == [
        "rows",
        "rows.keys",
        "one",
        "one.keys",
        "uneven.0",
        "uneven.0.keys",
        "uneven.1",
        "uneven.1.keys",
    ]
    assert_same([arrays["rows"], arrays["rows.keys"]], [floats(0.75, 0.25)[None], ints(1, 5)])
