"""Document, the public Python API."""

import gc
import logging
import runpy
from pathlib import Path

import onnx
import onnx_ir as ir
import pytest
import wgpu

from onnxscope import engine
from onnxscope.engine import DeviceError, Document, InputOptions, RunOptions, UsageError, backend
from onnxscope.engine.passes import catalog
from onnxscope.resources import LANGUAGE_MODEL, SAMPLES
from support.faults import lose_the_device
from support.models import assert_same, make_model, noise, on_onnxruntime, save_model
from support.verification import plant_pass

NUMPY = RunOptions(backend="numpy")
each_sample = pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.path.stem)


def optimized(path):
    document = Document(path)
    document.optimize(verify=False)
    return document


def test_the_public_names():
    names = {"Document", "InputOptions", "RunOptions", "check_budgets", "check_machine", "read_capture"}
    errors = {"OnnxscopeError", "ModelError", "UsageError", "UnsupportedError", "FallbackError", "DeviceError"}
    assert set(engine.__all__) == names | errors | {"InternalError"}
    assert all(callable(getattr(engine, name)) for name in engine.__all__)


def test_the_samples_are_what_their_script_makes(tmp_path):
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "make_samples.py"))
    for sample in SAMPLES:
        assert script[sample.path.stem]() == onnx.load(sample.path)
    made = {path.name: path.read_bytes() for path in script["language_model"](tmp_path).iterdir()}
    assert made == {path.name: path.read_bytes() for path in LANGUAGE_MODEL.path.parent.iterdir()}


# The samples have none of the operators and types that providers lack.
@pytest.mark.parametrize("name", [name for name in catalog.PASSES if name not in ("decompose", "narrow-types")])
def test_every_pass_has_something_to_do_on_a_sample(name):
    def rewrites(sample):
        document = Document(sample.path)
        for each in catalog.PASSES.values():
            if each.name == name:
                return document.apply(name).rewrites
            if each.default:
                document.apply(each.name)

    assert any(map(rewrites, SAMPLES))


@each_sample
def test_the_optimized_samples_run_on_the_gpu(sample, adapter):
    document = optimized(sample.path)
    fallback = "shader-f16" not in adapter.info.features
    assert document.verify(RunOptions(backend="wgpu", fallback=fallback)).verdict == "passed"


@each_sample
def test_earlier_steps_stay_untouched(sample):
    document = Document(sample.path)
    graph = document.graph()
    outputs = document.run(NUMPY)
    quantizing = [name for name, each in catalog.PASSES.items() if each.calibration]
    for name in quantizing:
        document.apply(name)
        document.back()
    others = [name for name in catalog.PASSES if name not in quantizing]
    for name in others:
        document.apply(name)
    assert document.verify().verdict == "passed"
    assert document.graph(step=0) == graph
    assert_same(list(document.run(NUMPY, step=0).values()), list(outputs.values()), 1e-30)
    for _ in others:
        document.back()
    assert document.graph() == graph
    with pytest.raises(UsageError):
        document.back()


@each_sample
@pytest.mark.parametrize("target", ["standard", "engine"])
def test_exports_run_on_onnxruntime(sample, target, tmp_path):
    document = optimized(sample.path)
    path = tmp_path / "out.onnx"
    report = document.export(path, target=target)
    assert report.written is True
    assert report.verification.verdict == "passed"
    assert ("fuse-conv" in report.left_out) == (target == "standard")
    onnx.checker.check_model(path, full_check=True)
    assert ("onnxscope" in {node.domain for node in onnx.load(path).graph.node}) == (target == "engine")
    inputs = {info.name: noise(2, *info.shape[1:]) for info in document.inputs}
    tolerance = 1e-1 if "transformer" in sample.path.name else 1e-4
    assert_same(on_onnxruntime(path, inputs), on_onnxruntime(sample.path, inputs), tolerance)

    again = tmp_path / "again.onnx"
    assert Document(path).export(again).verification.verdict == "passed"
    assert {node.domain for node in onnx.load(again).graph.node} == {""}


def test_a_standard_export_replays_around_engine_passes(tmp_path):
    document = Document(SAMPLES[0].path)
    for name in ("fuse-attention", "gemm-to-fc", "fold-bn"):  # The first changes nothing here.
        document.apply(name)
    report = document.export(tmp_path / "out.onnx")
    operators = Document(tmp_path / "out.onnx").info.operators
    assert [step.name for step in report.steps] == ["fold-bn"]
    assert report.left_out == ("gemm-to-fc",)
    assert "Gemm" in operators
    assert "BatchNormalization" not in operators


@pytest.mark.parametrize("wrong", [0, 4, 8])
def test_a_wrong_rewrite_is_named_and_nothing_is_written(tmp_path, monkeypatch, wrong):
    def drop_relu(editor):
        for node in editor.nodes("Relu"):
            editor.bypass(node, "its input is never negative")

    plant_pass(monkeypatch, "drop-relu", drop_relu)
    lines = (f"a{at} = {'Sin' if at == wrong else 'Abs'}(r{at}) r{at + 1} = Relu(a{at})" for at in range(9))
    body = f"r0 = Mul(x, k) {' '.join(lines)} i = Identity(r9) y = Neg(i)"
    path = save_model(tmp_path, make_model(body, {"x": noise(50)}, {"k": noise(50) * 9}))
    document = Document(path)
    for name in ("clean-up", "drop-relu", "fuse-elementwise"):
        document.apply(name)
    report = document.export(tmp_path / "out.onnx")
    assert report.written is False
    assert list(tmp_path.iterdir()) == [path]
    for result in (report.verification, document.verify()):
        fault = result.faulty_rewrite
        assert fault.pass_name == "drop-relu"
        assert fault.number == wrong + 1
        assert fault.rewrite.removed == (f"r{wrong + 1}",)


def test_a_gain_compares_a_step_with_the_one_before(adapter):
    document = Document(SAMPLES[0].path)
    removed = document.apply("fold-bn").diff.removed
    gain = document.gain(RunOptions(backend="wgpu"), runs=2)
    assert gain.before.dispatches - gain.after.dispatches == len(removed)
    assert gain.runs == 2
    assert gain.beyond_noise is False
    assert gain.after.latency_ms > 0


def test_frozen_steps_refuse_other_shapes(tmp_path):
    document = Document(SAMPLES[0].path)
    document.set_inputs(InputOptions(dims={"batch": 3}))
    document.apply("freeze-shapes")
    assert document.export(tmp_path / "out.onnx").verification.verdict == "passed"
    frozen = Document(tmp_path / "out.onnx").info
    assert [each.shape[0] for each in (*frozen.inputs, *frozen.outputs)] == [3, 3, 3]
    document.set_inputs()
    with pytest.raises(UsageError, match="takes 3×3×64×64"):
        document.run(NUMPY)


def test_an_unknown_operator_is_optimized_around(tmp_path, caplog):
    model = make_model(
        "i = Identity(x) b = custom.Blur<radius=2>(i) n = Neg(w) y = Add(b, n)", {"x": noise(3)}, {"w": noise(3)}
    )
    model.metadata_props.add(key="licence", value="kept")
    with caplog.at_level(logging.INFO, "onnxscope"):
        report = optimized(save_model(tmp_path, model)).export(tmp_path / "out.onnx")
    assert report.written is True
    assert report.verification.verdict == "unverified"
    assert "clean-up: removed i; changed b: Identity passes its input on" in caplog.messages
    written = ir.load(tmp_path / "out.onnx")
    assert [node.op_type for node in written.graph] == ["Blur", "Add"]
    assert written.metadata_props == {"licence": "kept"}


def test_the_backend_takes_lists_and_mappings_and_leaves_the_model_alone():
    inputs = {"a": noise(2), "b": noise(2, seed=1)}
    model = make_model("y = Sub(a, b)", inputs)
    before = model.SerializeToString()
    prepared = backend.prepare(model)
    for given in (list(inputs.values()), dict(reversed(inputs.items()))):
        assert_same([prepared.run(given)["y"]], [inputs["a"] - inputs["b"]])
    assert model.SerializeToString() == before
    with pytest.raises(UsageError, match="takes the inputs"):
        prepared.run([inputs["a"]])


def test_a_lost_device_is_replaced(adapter):
    document = Document(SAMPLES[1].path)
    options = RunOptions(backend="wgpu")
    expected = document.run(options)
    lose_the_device(None, options)
    with pytest.raises(DeviceError, match="The GPU refused"):
        document.run(options)
    assert_same(list(document.run(options).values()), list(expected.values()))


def test_cycles_of_work_leave_no_gpu_object_and_no_model_behind(tmp_path, adapter):
    path = save_model(tmp_path, make_model("i = Identity(x) y = Relu(i)", {"x": noise(4)}))

    def cycle():
        document = Document(path)
        document.apply("clean-up")
        document.profile(RunOptions(backend="wgpu"), runs=1)
        del document
        gc.collect()
        models = len([each for each in gc.get_objects() if type(each) is ir.Model])
        return wgpu.diagnostics.object_counts.get_dict()["total"]["count"], models

    gc.collect()  # A device that an earlier test lost takes two collections to go.
    first = cycle()
    assert [cycle() for _ in range(3)] == [first] * 3
