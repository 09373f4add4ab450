"""An export is also run on ONNX Runtime, beside the original."""

from dataclasses import replace

import numpy as np
import onnx

from onnxscope.engine import Document, RunOptions
from onnxscope.engine.backends.onnxruntime import isolated
from onnxscope.engine.ops.registry import OPERATORS
from onnxscope.engine.verify import ort_judge
from support.models import floats, make_model, noise, save_model
from support.verification import plant_pass

X = {"x": noise(3, 4)}
MODEL = make_model("i = Identity(x) s = Softsign(i) y = Neg(s)", X)


def exported(folder, model, passes="clean-up"):
    document = Document(save_model(folder, model))
    document.optimize(passes, verify=False)
    return document.export(folder / "out.onnx")


def test_the_verdict_names_its_judges(tmp_path, quick):
    path = save_model(tmp_path, MODEL)
    result = quick.json("optimize", path, "-o", tmp_path / "out.onnx", "--passes", "clean-up")
    assert result["verdict"] == "passed"
    assert result["judges"] == ["numpy", "onnxruntime"]
    assert result["passes"][0]["judges"] == ["numpy"]
    assert "judged by NumPy and ONNX Runtime" in quick("optimize", path, "-o", tmp_path / "out.onnx").stdout


def test_a_mistake_that_the_engine_shares_with_a_rewrite_is_caught(tmp_path, monkeypatch):
    def drop_softsign(editor):
        for node in editor.nodes("Softsign"):
            editor.bypass(node, "it does nothing")

    entries = OPERATORS._entries["", "Softsign"]
    monkeypatch.setitem(OPERATORS._entries, ("", "Softsign"), [replace(entries[0], function=lambda x: x)])
    plant_pass(monkeypatch, "drop-softsign", drop_softsign)
    report = exported(tmp_path, MODEL, "clean-up,drop-softsign")
    assert [step.verification.verdict for step in report.steps] == ["passed", "passed"]
    assert not report.written
    assert not (tmp_path / "out.onnx").exists()
    assert "differs from the original on ONNX Runtime" in report.verification.note
    assert report.verification.faulty_rewrite.pass_name == "drop-softsign"


def test_a_file_that_only_our_engine_runs_is_not_written(tmp_path, monkeypatch):
    def mix_types(editor):
        for node in editor.nodes("Neg"):
            patch = editor.patch(node)
            product = patch.add("Mul", node.inputs[0], np.array(-1, np.float16))
            patch.commit({node.outputs[0]: product}, "NumPy widens the factor")

    plant_pass(monkeypatch, "mix-types", mix_types)
    report = exported(tmp_path, MODEL, "mix-types")
    assert not report.written
    assert "runs the original, but not the export" in report.verification.note


def test_it_is_no_judge_if_it_cannot_run_the_original(tmp_path):
    # It has no kernel for this operator in float64.
    report = exported(tmp_path, make_model("i = Identity(x) y = Softsign(i)", {"x": noise(3, dtype=np.float64)}))
    assert report.verification.verdict == "passed"
    assert report.verification.judges == ("numpy",)
    assert "ONNX Runtime is no judge" in report.verification.note


def test_it_is_the_only_judge_of_an_operator_that_we_lack(tmp_path):
    report = exported(
        tmp_path, make_model("i = Identity(x) y = com.microsoft.Inverse(i)", {"x": noise(3, 3)}, outputs="float[3,3] y")
    )
    assert report.verification.verdict == "passed"
    assert report.verification.judges == ("onnxruntime",)


def test_it_is_no_judge_where_it_is_not_installed(tmp_path, monkeypatch):
    monkeypatch.setattr(ort_judge, "is_installed", lambda: False)
    assert exported(tmp_path, MODEL).verification.judges == ("numpy",)


def test_it_judges_an_original_in_a_form_that_it_cannot_read(tmp_path):
    onnx.save(MODEL, tmp_path / "model.textproto")
    report = Document(tmp_path / "model.textproto").export(tmp_path / "out.onnx")
    assert report.verification.judges == ("numpy", "onnxruntime")


def test_it_never_takes_a_changed_file_for_the_original(tmp_path):
    document = Document(save_model(tmp_path, MODEL))
    save_model(tmp_path, make_model("y = Add(x, w)", X, {"w": floats(5)}))
    assert document.export(tmp_path / "out.onnx").verification.verdict == "passed"


def test_random_outputs_are_held_only_to_their_type_and_rank(tmp_path):
    model = make_model("i = Identity(x) r = RandomNormalLike(i) y = Add(r, i) z = Neg(i)", X, outputs="y, z")
    verification = exported(tmp_path, model).verification
    assert verification.verdict == "passed"
    assert "type and rank of the random y" in verification.note


def test_a_hang_ends_its_process_and_nothing_else(tmp_path):
    body = "g (int64 i, bool c, float[3,4] v) => (bool d, float[3,4] w) { d = Identity(c) w = Neg(v) }"
    path = save_model(tmp_path, make_model(f'y = Loop<body = {body}>("", yes, x)', X, {"yes": np.array(True)}))
    (outcome,) = isolated.run_isolated(isolated.Request(str(path), [X], optimized=False), seconds=1)
    assert "did not finish" in outcome


def test_a_large_model_is_judged_too(tmp_path, monkeypatch):
    monkeypatch.setattr(ort_judge, "_LARGE_MODEL_BYTES", 0)
    weights = {"w": noise(2, 2, 1, 1), "k": noise(2, 1, 1)}
    model = make_model("c = Conv(x, w) y = Mul(c, k)", {"x": noise(1, 2, 3, 3)}, weights)
    verification = exported(tmp_path, model, "fold-affine").verification
    assert verification.verdict == "passed"
    assert verification.judges == ("numpy", "onnxruntime")


def test_an_export_tells_its_size_and_warns_of_growth(tmp_path, caplog):
    source = save_model(tmp_path, make_model("y = MatMul(x, w)", X, {"w": noise(4, 50_000)}))
    report = Document(source).export(tmp_path / "same.onnx", verify=False)
    assert report.size_bytes == (tmp_path / "same.onnx").stat().st_size
    assert report.source_size_bytes == source.stat().st_size
    assert not caplog.messages
    Document(source).export(tmp_path / "text.textproto", verify=False)
    assert "larger than its source" in caplog.text


def test_a_dropout_that_is_switched_off_is_not_random(tmp_path):
    weights = {"ratio": floats(0.5)[0, ...], "training": np.array(False)}
    result = exported(tmp_path, make_model("d = Dropout(x, ratio, training) y = Neg(d)", X, weights)).verification
    assert result.verdict == "passed"
    assert "random" not in result.note


def test_random_numbers_do_not_fail_the_onnxruntime_backend(tmp_path):
    model = make_model("r = RandomNormalLike(x) y = Add(x, r) z = Neg(x)", X, outputs="y, z")
    result = Document(save_model(tmp_path, model)).verify(RunOptions(backend="onnxruntime"))
    assert result.verdict == "passed"
    assert result.note.endswith("the random y")
