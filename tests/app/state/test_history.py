"""Steps and measurements outlive changes of the pipeline and the inputs, which can be undone."""

from dataclasses import replace
from pathlib import Path

from onnxscope.app.state.archive import InputSet
from onnxscope.app.worker.window_jobs import CaptureOpened
from onnxscope.engine.records.backends import AdapterInfo, BackendInfo, RunOptions
from onnxscope.engine.records.captures import Capture, CapturedStep
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.engine.records.measuring import MeasuringSettings
from onnxscope.engine.records.steps import Gain, PassChoice, RunCost
from support.state import DEFAULT_NAMES, NAMES, NUMPY, RUNTIME, figure_of, names_of, opened


def step_names(state):
    return [step.info.name for step in state.steps]


def titles(state):
    return [choice.title.partition(":")[0] for choice in state.comparisons.choices]


def toggle(state, position):
    state.set_pipeline(state.pipeline.with_toggled(position))


def other_inputs(document):
    return InputSet(InputOptions(seed=1), document.inputs, "other values")


def gain(before, after):
    return Gain("NumPy", RunCost(before, 1, 1), RunCost(after, 1, 1), runs=9, beyond_noise=True)


def test_unticking_a_pass_that_changed_nothing_loses_nothing(state, document, profile):
    verification = document.verify()
    state.set_verification(3, verification)
    state.set_profile(state.results, profile)
    toggle(state, 1)
    assert step_names(state) == ["original", "clean-up", "fuse-conv"]
    assert state.results.profile is profile
    assert state.steps.current.info.verification is verification
    assert titles(state) == ["Step 2, fuse-conv"]


def test_steps_and_measurements_come_back_with_their_pipeline(state, document, profile):
    state.set_profile(state.results, profile)
    toggle(state, 0)
    assert step_names(state) == ["original"]
    assert state.results.profile is None
    for number in (2, 3):
        state.add_step(document.steps[number], figure_of(document, number))
    assert state.results.profile is None
    state.set_profile(state.results, replace(profile))
    assert titles(state) == ["Step 2, fuse-conv", "With clean-up, up to fuse-conv"]
    assert state.comparisons.baseline.profile is profile

    toggle(state, 0)
    assert step_names(state) == ["original", *NAMES]
    assert state.results.profile is profile
    assert titles(state) == ["Step 3, fuse-conv", "Without clean-up, up to fuse-conv"]


def test_other_options_make_another_step(state, profile):
    state.set_profile(state.results, profile)
    state.set_pipeline(state.pipeline.with_choice(PassChoice("fuse-conv", {"some": 1})))
    assert step_names(state) == ["original", "clean-up", "fold-bn"]
    assert titles(state) == ["With fuse-conv (default options), up to fuse-conv"]


def test_figures_of_other_inputs_are_set_aside_and_labelled(state, document, profile):
    first = state.archive.inputs
    state.set_verification(3, document.verify())
    state.set_profile(state.results, profile)
    state.set_inputs(other_inputs(document))
    assert state.steps.number == 3
    assert state.steps.current.info.verification is None
    assert state.saved.current_measurements() == []
    assert titles(state) == ["Other inputs 1 (x 1×2×4×4), up to fuse-conv"]
    assert state.results_of(2) is state.results_of(1)

    state.set_inputs(replace(first, digest="the same options, but the file has changed"))
    assert state.results.profile is None
    state.set_inputs(first)
    assert state.results.profile is profile
    assert state.steps.current.info.verification.verdict == "passed"


def test_an_interleaved_comparison_says_when_its_inputs_are_not_the_current_ones(state, document):
    state.comparisons.set_interleaved_result(object(), "Without", "With")
    state.set_inputs(other_inputs(document))
    assert state.comparisons.interleaved_models == ("Other inputs: Without", "Other inputs: With")


def test_a_step_that_froze_the_shapes_holds_only_for_those(state, document):
    first = state.archive.inputs
    state.set_pipeline(state.pipeline.with_inserted(PassChoice("freeze-shapes"), after_step=3))
    state.add_step(replace(document.steps[3], name="freeze-shapes"), figure_of(document, 3))
    wider = replace(document.inputs[0], shape=(2, 2, 4, 4))
    state.set_inputs(InputSet(InputOptions(dims={"batch": 2}), (wider,), "wider"))
    assert step_names(state) == ["original", *NAMES]
    state.set_inputs(first)
    assert step_names(state)[-1] == "freeze-shapes"


def test_old_graphs_are_dropped_and_their_measurements_are_not(state, document, profile, monkeypatch):
    monkeypatch.setattr("onnxscope.app.state.archive._MAX_SPARE_NODES", 0)
    figures = {id(step.figure) for step in state.steps[1:]}
    state.set_profile(state.results, profile)
    toggle(state, 0)
    assert set(map(id, state.steps.take_discarded())) == figures
    toggle(state, 0)
    assert step_names(state) == ["original"]
    for number in (1, 2, 3):
        state.add_step(document.steps[number], figure_of(document, number))
    assert state.results.profile is profile


def test_undo_and_redo_walk_through_pipelines_and_inputs(state, document, profile):
    first = state.archive.inputs
    state.set_profile(state.results, profile)
    state.set_inputs(other_inputs(document))
    toggle(state, 0)
    state.move_in_history(None, back=True)
    assert state.steps.number == 3
    assert state.undo.nearest(back=True).inputs == first.options
    state.move_in_history(first, back=True)
    assert state.results.profile is profile
    assert state.undo.earlier == []

    state.move_in_history(other_inputs(document), back=False)
    assert state.recipe.inputs.seed == 1
    toggle(state, 2)
    assert state.undo.later == []


def test_a_capture_saves_only_the_listed_steps_measurements(state, profile):
    state.set_profile(state.results_of(1), profile)
    state.set_gain(state.results, gain(2, 1))
    assert state.saved.count_unsaved() == 2
    toggle(state, 2)
    assert state.saved.count_unsaved(after_saving=True) == 1
    state.saved.add(state.saved.current_measurements())
    assert state.saved.count_unsaved() == 1
    state.set_profile(state.results_of(1), replace(profile))
    assert state.saved.count_unsaved() == 2


def test_two_captured_profiles_of_one_device_are_both_kept(state, document, profile):
    step = CapturedStep(document.steps[0], document.graph(step=0), profiles=(profile, replace(profile)))
    capture = Capture(document.info, document.inputs, (step,))
    state.open_capture(CaptureOpened(Path("run.oxs"), capture, (figure_of(document, 0),)))
    assert state.backends.titles == ["Captured: NumPy on the CPU", "Captured: NumPy on the CPU (2)"]


def test_unticked_passes_stay_through_a_reload_and_not_into_the_next_model(state, document):
    toggle(state, 0)
    state.open_model(opened(document))
    assert names_of(state.pipeline.entries) == NAMES[1:]
    state.open_model(opened(document, "other.onnx"))
    assert names_of(state.pipeline.entries) == DEFAULT_NAMES


def test_each_side_of_the_export_has_its_total(state):
    totals = state.totals
    assert totals.exported_nodes == 2
    assert totals.total("standard", NUMPY) is None
    state.set_gain(state.results_of(1), gain(10, 8))
    state.set_gain(state.results_of(3), gain(20, 10))
    assert totals.total("standard", NUMPY).ratio == 0.8
    assert totals.total("engine", NUMPY).ratio == 0.5
    assert totals.total("engine", RUNTIME) is None
    assert totals.to_measure() == []


def test_a_standard_pass_after_a_fusion_makes_an_export_that_no_step_shows(state, document):
    state.set_gain(state.results_of(1), gain(10, 8))
    state.set_pipeline(state.pipeline.with_inserted(PassChoice("fold-bn"), after_step=3))
    state.add_step(document.steps[2], None)
    assert state.totals.exported_nodes is None
    assert state.totals.total("standard", NUMPY) is None
    assert state.totals.to_measure() == ["standard", "engine"]


def test_a_memory_strategy_holds_for_adapters_and_has_its_own_results(state, profile):
    adapter = AdapterInfo("GPU", "discrete", "Vulkan", "", ())
    state.backends.set_available((BackendInfo("GPU", RunOptions(backend="wgpu"), adapter), BackendInfo("NumPy", NUMPY)))
    state.set_profile(state.results, profile)
    state.set_measuring(MeasuringSettings(memory="pool", fallback=False))
    assert state.backends.options == RunOptions(backend="wgpu", memory="pool", fallback=False)
    assert state.backends.titles == ["GPU, memory pool, no fallback", "NumPy"]
    assert state.results.profile is None
    state.set_measuring(MeasuringSettings())
    assert state.results.profile is profile
