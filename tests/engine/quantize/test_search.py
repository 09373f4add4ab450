"""The search, its held-out samples, and the verdicts and recipes of its steps."""

import itertools
import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from onnxscope.engine import Document, InputOptions, RunOptions, UsageError, read_capture
from onnxscope.engine.backends.numpy import NumpyBackend
from onnxscope.engine.profile.comparison import exact_change
from onnxscope.engine.profile.reports.schema import quantize_fields
from onnxscope.engine.quantize import search, timing
from onnxscope.engine.quantize.sensitivity import estimate_errors
from onnxscope.engine.quantize.target import host_backend, may_saturate
from onnxscope.engine.quantize.trials import Bench
from onnxscope.engine.quantize.units import Unit
from onnxscope.engine.records.export_request import ExportRequest
from onnxscope.engine.records.quantization import Precision, QuantizeRequest
from onnxscope.engine.records.recipe import Recipe
from onnxscope.engine.records.requirements import Accuracy, Requirement
from onnxscope.engine.records.steps import PassChoice
from onnxscope.engine.text.quantization import candidate_cells, describe_candidate, describe_outcome
from onnxscope.engine.text.steps import format_ratio
from onnxscope.engine.workflows.recipe_export import quantize_and_export
from onnxscope.engine.workflows.replay import Replayer
from onnxscope.engine.workflows.workspace import Workspace
from support.models import make_model, noise, on_onnxruntime, save_model
from support.quantizing import cnn, mlp, relative_error, run_file, with_samples, write_samples

ONE_THREAD = RunOptions(threads=1)


@pytest.fixture(autouse=True)
def few_timed_runs(monkeypatch):
    monkeypatch.setattr(timing, "_MAX_PAIRS", 3)


def test_the_smallest_model_gives_more_bits_to_the_fragile_layer_alone(tmp_path):
    model, inputs = mlp(fragile=2)
    path, samples = with_samples(tmp_path, (model, inputs))
    document = Document(path)
    result = document.quantize(samples, ONE_THREAD, require="sqnr=15", goal="size")
    best = result.best
    assert best.layers[Precision.WEIGHTS_4] == 3
    assert "layer2" in str(best.steps[-1].options)
    assert best.held_out[0].samples == result.held_out_samples == 8
    assert best.accuracy[0].samples == result.calibration_samples == 24
    assert document.steps[-1].verification.accuracy == best.held_out
    report = document.export(tmp_path / "small.onnx")
    assert report.verification.verdict == "passed"
    assert report.size_bytes == pytest.approx(best.size_bytes, rel=0.1)
    assert relative_error(run_file(tmp_path / "small.onnx", inputs)[0], run_file(path, inputs)[0]) < 10 ** (-14 / 20)

    document.capture(tmp_path / "kept.oxs")
    assert read_capture(tmp_path / "kept.oxs").steps[-1].info.verification.accuracy == best.held_out


def test_the_fastest_model_follows_the_measured_time_of_each_layer(tmp_path, monkeypatch):
    """On this made-up target only dynamic int8 gains, and it slows layer0 down."""

    def shares(assignment, units):
        def cost(unit):
            precision = assignment.get(unit)
            if precision is Precision.DYNAMIC_INT8:
                return 0.3 if unit.layers[0].name == "layer0" else 0.1
            return 0.25 if precision is None else 0.5

        return {unit: cost(unit) for unit in units}

    def measure(self, assignment, *others):
        trial = real(self, assignment)
        times = shares(assignment, self.planner.units)
        trial.time_ratio = sum(times.values())
        trial.latency_change = exact_change(1, trial.time_ratio)
        trial.time_shares = {unit: time / trial.time_ratio for unit, time in times.items()}
        return trial

    real = Bench.measure
    monkeypatch.setattr(Bench, "measure", measure)
    monkeypatch.setattr(search, "time_shares", lambda _, __, units: shares({}, units))
    path, samples = with_samples(tmp_path, mlp(fragile=2))
    result = Document(path).quantize(samples, ONE_THREAD, require="cosine=0.995")
    assert result.best.steps[-1].name == "quantize-dynamic"
    assert result.best.steps[-1].options["keep"] == ("layer0", "layer2")


@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize(
    ("table_ms", "is_fragile", "reason"), [(0, False, ""), (0.1, False, "slower"), (0, True, "margin")]
)
def test_the_fastest_model_gets_an_8_bit_table_if_that_is_as_fast_and_accurate(
    tmp_path, monkeypatch, is_tied, table_ms, is_fragile, reason
):
    def open_and_price(self, choices):
        nonlocal latency
        latency = 0.5 + table_ms * (choices[-1].name == "quantize-weights")
        return real(self, choices)

    latency = None
    real = Bench._open
    monkeypatch.setattr(Bench, "_open", open_and_price)
    monkeypatch.setattr("onnxscope.engine.quantize.trials.time_pairs", lambda *_: ([1.0] * 20, [latency] * 20))
    monkeypatch.setitem(search._METHODS, "latency", (Precision.DYNAMIC_INT8,))
    table = noise(200, 32)
    # The output depends on how the table was rounded only if `gain` amplifies a column that is tiny.
    table[:, 0] /= 1000
    weights = {"table": table, "gain": np.float32([1000 if is_fragile else 1, *[1] * 31])}
    weights |= {} if is_tied else {"w": noise(200, 32, seed=1)}
    head = f"bias = Mul(e, gain)  y = Gemm<transB=1>(e, {'table' if is_tied else 'w'})  z = Tanh(bias)"
    inputs = {"x": np.arange(4)}
    path = save_model(tmp_path, make_model(f"e = Gather(table, x)  {head}", inputs, weights, outputs="y, z"))
    result = Document(path).quantize(None, ONE_THREAD, require="sqnr=25", seconds=1e-3)
    assert result.best.layers == {Precision.DYNAMIC_INT8: 1, Precision.FLOAT32 if reason else Precision.WEIGHTS_8: 1}
    assert (result.best.size_bytes < table.nbytes) == (not reason)
    assert [reason in note for note in result.notes if "stay in float32" in note] == ([True] if reason else [])


def test_a_miss_after_the_time_ran_out_still_tries_the_safer_methods(tmp_path, monkeypatch):
    def check(self, trial, held_out):
        real(self, trial, held_out)
        if Precision.FLOAT16 not in trial.assignment.values():
            trial.held_out = (replace(trial.held_out[0], value=0.0),)

    real = Bench.check
    monkeypatch.setattr(Bench, "check", check)
    path, samples = with_samples(tmp_path, mlp(16), count=8)
    result = Document(path).quantize(samples, ONE_THREAD, require="cosine=0.9", goal="size", seconds=1e-3)
    assert result.best.layers == {Precision.FLOAT16: 4}


def test_a_miss_on_the_held_out_samples_falls_back_to_a_safer_candidate(tmp_path):
    # The second output matters only in the held-out samples, and its weight takes 4 bits badly.
    weight = noise(64, 64)
    weight[::32] = 8
    inputs = {"x": noise(1, 4, 64), "z": noise(1, 4, 64)}
    model = make_model(
        "seen = MatMul(x, v)  unseen = MatMul(z, w)  y = Add(seen, unseen)", inputs, {"v": noise(64, 64), "w": weight}
    )
    path = save_model(tmp_path, model)
    (samples := tmp_path / "samples").mkdir()
    for number in range(32):
        z = noise(1, 4, 64, seed=number) * np.float32(10 if number % 4 == 3 else 0.01)
        z[..., ::32] = 0
        np.savez(samples / f"{number:02}.npz", x=noise(1, 4, 64, seed=50 + number), z=z)
    result = Document(path).quantize(samples, ONE_THREAD, require="sqnr=18", goal="size")
    smallest = result.candidates[0]
    assert smallest.accuracy[0].passed
    assert not smallest.held_out[0].passed
    assert result.best.held_out[0].passed
    assert any("fell back to a safer one" in warning for warning in result.warnings)


@pytest.mark.parametrize(("price", "is_narrow"), [(10, False), (1, True)])
def test_a_narrow_pass_gives_way_to_a_safer_candidate_unless_that_costs_too_much(
    tmp_path, monkeypatch, price, is_narrow
):
    def check(self, trial, held_out):
        real(self, trial, held_out)
        if Precision.WEIGHTS_4 in trial.assignment.values():
            trial.held_out = (replace(trial.held_out[0], standard_error=0.1),)

    real = Bench.check
    monkeypatch.setattr(Bench, "check", check)
    monkeypatch.setattr(search, "_MAX_PRICE_OF_MARGIN", price)
    path, samples = with_samples(tmp_path, mlp(32))
    result = Document(path).quantize(samples, ONE_THREAD, require="cosine=0.9", goal="size")
    assert result.best.passed
    assert (Precision.WEIGHTS_4 in result.best.layers) == is_narrow
    assert any("only narrowly" in warning for warning in result.warnings) == is_narrow


@pytest.mark.parametrize(("safer_ratio", "is_narrow"), [(0.6, False), (0.98, True)])
def test_a_narrow_pass_gives_way_to_any_safer_candidate_that_is_faster_than_the_original(safer_ratio, is_narrow):
    def made(ratio, held_out_value):
        accuracy = replace(exact, value=held_out_value, standard_error=0.01)
        timings = {"time_ratio": ratio, "latency_change": exact_change(1, ratio)}
        guide = SimpleNamespace(loss=held_out_value)
        return SimpleNamespace(**timings, size_bytes=1, guide=guide, passed=True, accuracy=(), held_out=(accuracy,))

    exact = Accuracy(Requirement("kl", 0.08), 0.0, "y", samples=8, worst_sample="", worst_value=0.0, judged=("y",))
    ended = search.Search(SimpleNamespace(check=lambda *_: None), "latency", 0, lambda _: None)
    narrow = made(0.2, 0.078)
    ended.trials = [narrow, made(safer_ratio, 0.01)]
    assert (ended.run(["a sample"]) is narrow) == is_narrow


def test_held_out_samples_do_not_reach_the_ranges(tmp_path):
    model, inputs = cnn()
    path, samples = with_samples(tmp_path, (model, inputs))
    np.savez(samples / "03.npz", x=inputs["x"] * 1000)
    shutil.copy(samples / "00.npz", samples / "07.npz")
    document = Document(path)
    (step,) = document.optimize("quantize-static", require="cosine=0.5", samples=samples)
    assert document.tensor("x.scale") < 0.05
    assert step.verification.accuracy[0].worst_sample == "03.npz"
    assert step.verification.accuracy[0].samples == 7
    assert "held out" in step.verification.note


@pytest.mark.parametrize(("count", "warning"), [(0, "are generated"), (1, "only one sample"), (5, "too few samples")])
def test_poor_samples_get_a_warning(tmp_path, count, warning):
    model, inputs = mlp(16)
    samples = write_samples(tmp_path / "samples", inputs, count) if count else None
    result = Document(save_model(tmp_path, model)).quantize(samples, ONE_THREAD, goal="size", seconds=1e-3)
    assert warning in result.warnings[0]
    assert any("time ran out" in each for each in result.warnings)
    assert result.generated_inputs == (count == 0)
    assert bool(result.best.held_out) == (count != 1)
    assert "cosine=0.99" in result.notes[-1]


def test_full_agreement_on_few_samples_says_how_little_it_shows(tmp_path):
    inputs = {"x": noise(1, 16)}
    weights = {"w": noise(16, 4), "b": np.float32([100, 0, 0, 0])}
    path, samples = with_samples(tmp_path, (make_model("y = Gemm(x, w, b)", inputs, weights), inputs))
    result = Document(path).quantize(samples, ONE_THREAD, require="top1=0.98", goal="size", seconds=1e-3)
    assert any("top-1 agreement of at least 69%" in warning for warning in result.warnings)


def test_what_cannot_be_searched_is_refused(tmp_path):
    inputs = {"x": noise(4)}
    with pytest.raises(UsageError, match="nothing to quantize"):
        Document(save_model(tmp_path, make_model("y = Relu(x)", inputs))).quantize()
    fused = Document(save_model(tmp_path, cnn()[0]))
    fused.apply("fuse-conv")
    with pytest.raises(UsageError, match="fused nodes of fuse-conv"):
        fused.quantize()
    with pytest.raises(UsageError, match="latency or size"):
        fused.quantize(goal="power")


def test_the_probe_for_saturation_agrees_with_the_target():
    inputs = {"x": np.full((7, 32), 250, np.uint8)}
    model = make_model("y = MatMulInteger(x, w)", inputs, {"w": np.full((32, 48), -120, np.int8)})
    is_wrong = (on_onnxruntime(model, inputs)[0] != -250 * 120 * 32).any()
    assert may_saturate(host_backend()) == is_wrong
    assert not may_saturate(NumpyBackend())


def test_few_probes_find_the_sensitive_units_among_many():
    class Layered(Unit):
        role = property(lambda self: units.index(self) % 5)
        weights = 1

    units = [Layered((), {Precision.WEIGHTS_4: 1.0}) for _ in range(200)]
    truth = {unit: (20 if number % 5 == 2 else 1) * (10 if number >= 175 else 1) for number, unit in enumerate(units)}
    probes = []

    def probe(part):
        probes.append(part)
        return sum(truth[unit] for unit in part)

    errors = estimate_errors(dict.fromkeys(units, Precision.WEIGHTS_4), probe, lambda: 16 - len(probes))
    assert len(probes) == 16
    assert errors == pytest.approx(truth, rel=0.05)


def test_the_command_writes_a_model_and_a_recipe_that_replays_on_another_export(quick, tmp_path):
    model, inputs = cnn()
    path, samples = with_samples(tmp_path, (model, inputs))
    output = tmp_path / "out.onnx"
    recipe = tmp_path / "recipe.json"
    search = ("quantize", path, "-o", output, "--input", samples, "--threads", 1, "--seconds", 20)
    result = quick.json(*search, "--require", "kl=0.01", "--require", "top1=0.8", "--save-recipe", recipe)
    assert result["written"]
    assert result["verdict"] == "passed"
    found = result["search"]
    chosen = found["candidates"][found["chosen"]]
    assert chosen["held_out"][0]["value"] <= 0.01
    assert json.loads(recipe.read_text())["steps"][-1]["budget"]["inputs"]["sources"] == ["samples"]

    again = tmp_path / "again.onnx"
    replayed = quick("optimize", path, "-o", again, "--recipe", recipe)
    assert "KL divergence" in replayed.stdout
    assert again.read_bytes() == output.read_bytes()
    again.unlink()
    strict = quick("quantize", path, "-o", again, "--recipe", recipe, "--require", "kl=1e-20", status=1)
    assert "must be at most 1e-20" in strict.stderr
    assert not again.exists()
    assert "must not replace" in quick("quantize", path, "-o", path, "--input", samples, status=2).stderr


def test_nothing_is_written_if_only_the_original_is_accurate_enough(quick, tmp_path):
    path, samples = with_samples(tmp_path, mlp(16), count=4)
    output = tmp_path / "out.onnx"
    done = quick("quantize", path, "-o", output, "--input", samples, "--require", "sqnr=150", "--seconds", 10, status=1)
    assert "Only the original meets" in done.stdout
    assert "too few samples" in done.stderr
    assert not output.exists()


@pytest.mark.parametrize(("scale", "is_warned"), [((), True), ((255,), False), ((1,), False)])
def test_images_at_the_default_scale_get_a_warning(tmp_path, scale, is_warned):
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 17]> g (float[1, 3, 2, 2] x) => (float[1, 3, 2, 2] y) { y = Relu(x) }'
    )
    for level in range(4):
        (tmp_path / f"{level}.ppm").write_bytes(b"P6 2 2 255 " + bytes([100 + level] * 12))
    options = InputOptions(sources=(str(tmp_path),), scale=scale)
    workspace = Workspace(save_model(tmp_path, model))
    samples = workspace.samples.samples(workspace.steps[0], options)
    assert any("from 0 to 1" in each for each in samples.warnings) == is_warned


def test_a_slower_result_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr("onnxscope.engine.quantize.trials.time_pairs", lambda *_: ([1.0] * 20, [1.5] * 20))
    path, samples = with_samples(tmp_path, mlp(16))
    result = Document(path).quantize(samples, ONE_THREAD, require="cosine=0.9")
    assert not result.is_faster
    assert result.warnings[0] == "The result is slower than the original: it takes 1.50 times as long."


@pytest.mark.parametrize(
    ("before", "after", "cell", "value"),
    [
        ([2.0] * 20, [1.0] * 20, "2.00×", 2),
        ([2.0, *[5.0] * 19], [1.0, *[5.5] * 19], "0.91–2.00×?", None),  # All pairs but one were interrupted.
        ([2.0, 3.6] * 10, [1.0] * 20, "1.92–3.88×?", None),
        ([1.0] * 20, [0.9, 1.1] * 10, "0.89–1.14×?", None),
    ],
)
def test_only_a_proven_speed_up_is_shown_as_a_figure(tmp_path, monkeypatch, before, after, cell, value):
    monkeypatch.setattr("onnxscope.engine.quantize.trials.time_pairs", lambda *_: (before, after))
    path, samples = with_samples(tmp_path, mlp(16), count=4)
    result = Document(path).quantize(samples, ONE_THREAD, require="cosine=0.9", seconds=1e-3)
    assert candidate_cells(result, result.best)[1] == cell
    assert ("Speed-up unproven" in describe_outcome(result)) == (value is None)
    assert ("Latency: unproven" in describe_candidate(result, result.best)) == (value is None)
    assert quantize_fields(result, None, path)["search"]["candidates"][result.chosen]["speed_up"]["value"] == value


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        ([1.3, 1.4, 1.5], [1.0] * 3, "1.30× and 1.50×, in too few undisturbed runs"),
        ([2.0, 3.6] * 10, [1.0] * 20, "too wide a range"),
        ([1.0] * 20, [0.9, 1.1] * 10, "includes no change"),
    ],
)
def test_an_unproven_speed_up_says_why(tmp_path, monkeypatch, before, after, reason):
    monkeypatch.setattr("onnxscope.engine.quantize.trials.time_pairs", lambda *_: (before, after))
    path, samples = with_samples(tmp_path, mlp(16), count=4)
    result = Document(path).quantize(samples, ONE_THREAD, require="cosine=0.9", seconds=1e-3)
    assert reason in describe_outcome(result)
    assert "idle" in str(result.warnings)


def test_a_conv_with_8_bit_weights_is_only_smaller(tmp_path, monkeypatch):
    monkeypatch.setattr("onnxscope.engine.quantize.trials.time_pairs", lambda *_: ([1.0] * 20, [0.8, 1.2] * 10))
    inputs = {"x": noise(1, 16, 8, 8)}
    model = make_model("y = Conv(x, w)", inputs, {"w": noise(32, 16, 3, 3)})
    path, samples = with_samples(tmp_path, (model, inputs), count=4)
    result = Document(path).quantize(samples, ONE_THREAD, require="sqnr=40", goal="size")
    assert result.best.layers == {Precision.WEIGHTS_8: 1}
    assert "only smaller" in str(result.warnings)
    assert "idle" not in str(result.warnings)


@pytest.mark.parametrize(("seconds", "timings"), [(1e-3, 1), (1e4, 2)])
def test_a_slow_model_is_timed_again_only_within_the_limit(tmp_path, monkeypatch, caplog, seconds, timings):
    def time_pairs(*arguments):
        counts.append(arguments[-1])
        return [2000.0] * counts[-1], [1000.0] * counts[-1]

    counts = []
    monkeypatch.setattr("onnxscope.engine.quantize.trials.time_pairs", time_pairs)
    monkeypatch.setattr("onnxscope.engine.workflows.quantize.run_ms", lambda *_: 2000.0)
    path, samples = with_samples(tmp_path, mlp(16), count=4)
    result = Document(path).quantize(samples, ONE_THREAD, require="cosine=0.9", seconds=seconds)
    assert len(set(counts)) == timings
    assert result.best.speed_up.value == (2 if timings == 2 else None)
    assert ("24 runs of about 2,000 ms. So expect 48 s or more" in caplog.text) == (timings == 1)


def test_the_export_takes_over_the_calibration_of_the_search(tmp_path):
    inputs = {"x": noise(1, 16)}
    model = make_model("v = Neg(w)  y = MatMul(x, v)", inputs, {"w": noise(16, 16)})
    path, samples = with_samples(tmp_path, (model, inputs), count=4)
    options = InputOptions(sources=(str(samples),))
    progress = []
    request = QuantizeRequest(inputs=options, seconds=1e-3, running=ONE_THREAD)
    export = ExportRequest((), tmp_path / "out.onnx", "standard", save_to=tmp_path / "recipe.json")
    opened = Recipe(path, options).pinned_to(Document(path).info)
    _, report = quantize_and_export(Replayer(progress.append), opened, request, export)
    assert [step.name for step in report.steps] == ["fold-constants", "quantize-static"]
    assert progress.count("Calibrating ranges, sample 1 of 3") == 1


@pytest.mark.parametrize(("ratio", "text"), [(0.999, "0%"), (1.001, "0%"), (0.9, "−10%"), (2, "+100%")])
def test_a_gain_that_rounds_to_zero_has_no_sign(ratio, text):
    assert format_ratio(ratio) == text


@pytest.mark.parametrize("time_runs_out", [False, True])
def test_a_candidate_that_was_fastest_by_luck_is_not_chosen(tmp_path, monkeypatch, time_runs_out):
    def time_pairs(*_):
        latency = next(latencies)
        return [1.0] * 20, [latency * 0.72, latency * 1.28] * 10

    def measure(self, assignment, *_):
        nonlocal latencies
        latencies = iter([0.1 if Precision.FLOAT16 in assignment.values() else 0.5])
        trial = real(self, assignment)
        latencies = itertools.chain([2.0], itertools.repeat(0.4))
        return trial

    def has_time(self):
        return not any(Precision.FLOAT16 in trial.assignment.values() for trial in self.trials)

    if time_runs_out:
        monkeypatch.setattr(search.Search, "_has_time", has_time)
    latencies = None
    real = Bench.measure
    monkeypatch.setattr(Bench, "measure", measure)
    monkeypatch.setattr("onnxscope.engine.quantize.trials.time_pairs", time_pairs)
    path, samples = with_samples(tmp_path, mlp(16), count=8)
    result = Document(path).quantize(samples, ONE_THREAD, require="cosine=0.9")
    assert result.candidates[-1].layers == {Precision.FLOAT16: 4}
    assert result.chosen == 0
    assert any("do not prove by how much" in warning for warning in result.warnings)


@pytest.mark.parametrize(
    ("before", "after"),
    [([2, 30, 2, 31, 32], [1, 1, 1, 1, 1]), ([2, 30, 2], [30, 1, 30]), ([20, 24, 28], [10, 12, 14])],
)
def test_interrupted_runs_do_not_decide_a_speed_up(before, after):
    assert timing.median_ratio(*timing.without_interruptions(before, after)) == 0.5


def test_a_requirement_takes_the_place_of_the_tolerance(quick, tmp_path):
    path, samples = with_samples(tmp_path, mlp())
    output = tmp_path / "out.onnx"
    command = ("optimize", path, "-o", output, "--passes", "quantize-weights", "--set", "quantize-weights.bits=4")
    assert quick.json(*command, status=1)["error"] > 0.01
    result = quick.json(*command, "--input", samples, "--require", "cosine=0.98")
    assert result["accuracy"][0]["samples"] == 8
    assert quick.json(*command, "--input", samples, "--require", "cosine=0.9999", status=1)["verdict"] == "failed"


def test_a_step_that_was_calibrated_on_the_current_inputs_follows_them(tmp_path):
    model, inputs = cnn()
    path = save_model(tmp_path, model)
    replayer = Replayer(lambda _: None)
    scales = []
    for factor in (1, 10):
        np.savez(tmp_path / f"{factor}.npz", x=inputs["x"] * factor)
        recipe = Recipe(
            path, InputOptions(sources=(str(tmp_path / f"{factor}.npz"),)), (PassChoice("quantize-static"),)
        )
        scales.append(replayer.step(recipe).step.program.constants["x.scale"])
    assert scales[1] == pytest.approx(10 * scales[0], rel=0.1)


@pytest.mark.parametrize(
    ("noise_share", "rivals", "chosen"),
    [
        (0.05, [(0.52, 0.52, 50, 0.1)], 1),
        (0.05, [(0.52, 0.52, 50, 0.2), (0.51, 0.51, 50, 0.1)], 2),
        (0.05, [(0.52, 0.52, 200, 0.0)], 0),
        (0.02, [(0.52, 0.52, 50, 0.1)], 0),
        (0.05, [(0.52, 0.7, 50, 0.1)], 0),
        (9.0, [(0.6, 0.6, 50, 0.1)], 0),
    ],
)
def test_of_equally_fast_candidates_the_smallest_wins_and_then_the_most_accurate(noise_share, rivals, chosen):
    def time_again(trial):
        trial.time_ratio = trial.second
        trial.latency_change = SimpleNamespace(high=trial.second * (1 + noise_share) - 1)

    def made(first, second, size, loss):
        timings = {"time_ratio": first, "second": second, "latency_change": None}
        return SimpleNamespace(**timings, size_bytes=size, guide=SimpleNamespace(loss=loss), passed=True, accuracy=())

    ended = search.Search(SimpleNamespace(time_again=time_again), "latency", 0, lambda _: None)
    ended.trials = [made(*each) for each in [(0.5, 0.5, 100, 0.1), *rivals]]
    assert ended.run(()) is ended.trials[chosen]


def test_a_note_that_two_passes_share_is_printed_once(quick, tmp_path):
    path, samples = with_samples(tmp_path, mlp(16), count=4)
    passes = ("--passes", "quantize-static,quantize-dynamic", "--set", "quantize-static.keep=layer3")
    widths = [f"--set=quantize-{name}.reduce_range=0" for name in ("static", "dynamic")]
    done = quick("optimize", path, "-o", tmp_path / "out.onnx", *passes, *widths, "--input", samples, "--no-verify")
    assert done.stderr.count("can saturate") == 1


def test_the_search_goes_past_a_cliff_that_the_estimates_missed(tmp_path, monkeypatch):
    """The estimates take the fragile layer for the most harmless, so every mix on the first path has it in 4 bits."""

    def estimate_errors(assignment, *_):
        return {unit: 1e-9 if unit.layers[0].name == "layer2" else 1e-3 for unit in assignment}

    monkeypatch.setattr(search, "estimate_errors", estimate_errors)
    path, samples = with_samples(tmp_path, mlp(fragile=2))
    best = Document(path).quantize(samples, ONE_THREAD, require="sqnr=15", goal="size").best
    assert best.layers.get(Precision.WEIGHTS_4) == 3
    assert "layer2" in str(best.steps[-1].options)
    assert best.held_out[0].passed
