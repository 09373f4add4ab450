"""The window's state alone: it is fed records, with no Qt and no worker."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from onnxscope.app.state.backends import CapturedDevice
from onnxscope.app.state.comparison import ProfileChoice
from onnxscope.app.state.events import Event
from onnxscope.app.state.view import ColourMode
from onnxscope.app.worker.window_jobs import CaptureOpened
from onnxscope.engine.profile.comparison import compare_profiles
from onnxscope.engine.records.captures import Capture, CapturedStep
from onnxscope.engine.records.steps import PassChoice, PipelineEntry
from onnxscope.views.selection import Selection
from support.state import DEFAULT_NAMES, NAMES, NUMPY, RUNTIME, figure_of, names_of, opened


def record_events(state):
    heard = set()
    for event in Event:
        state.events.subscribe(event, partial(heard.add, event))
    return heard


def test_a_step_that_changed_nothing_shares_its_results_and_is_stepped_over(state):
    assert state.results_of(2) is state.results_of(1)
    assert state.results_of(3) is not state.results_of(2)
    assert state.steps.previous_eventful() == 1
    state.steps.go_to(1)
    assert state.steps.next_eventful() == 3


def test_results_are_kept_for_each_backend(state, profile):
    state.set_profile(state.results, profile)
    state.backends.select_next()
    assert state.results.profile is None
    state.backends.select_next()
    assert state.results.profile is profile


def test_a_change_announces_itself_and_nothing_else(state):
    heard = record_events(state)
    state.set_outputs(state.results, ())
    state.steps.go_to(3)
    assert heard == {Event.OUTPUTS}
    heard.clear()
    state.steps.go_to(1)
    assert heard == {Event.CURRENT_STEP, Event.SELECTION}


def test_the_pipeline_is_rearranged(state):
    pipeline = state.pipeline
    assert names_of(pipeline.with_toggled(1)) == ["clean-up", "fuse-conv"]
    assert names_of(pipeline.with_moved(0, onto=2)) == ["fold-bn", "fuse-conv", "clean-up"]
    pipeline.set_entries(pipeline.with_toggled(2))
    assert names_of(pipeline.with_next("fuse-conv", after_step=0)) == ["fuse-conv", "clean-up", "fold-bn"]
    assert names_of(pipeline.with_next("fuse-conv", after_step=1)) == ["clean-up", "fuse-conv", "fold-bn"]


def test_a_pass_can_appear_twice(state):
    pipeline = state.pipeline
    pipeline.set_entries(pipeline.with_next("clean-up", after_step=2))
    assert names_of(pipeline.entries) == ["clean-up", "fold-bn", "clean-up", "fuse-conv"]
    assert names_of(pipeline.with_toggled(2)) == NAMES
    assert names_of(pipeline.with_toggled(0)) == ["fold-bn", "clean-up", "fuse-conv"]


def test_the_selection_follows_a_node_into_its_fusion_before_any_listener_sees_it(state):
    state.steps.go_to(0)
    state.select(Selection("y"))
    seen = []
    state.events.subscribe(Event.CURRENT_STEP, lambda: seen.append(state.selection.current))
    state.steps.go_to(3)
    (selection,) = seen
    assert set(selection.origins) == {"c", "y"}
    assert not state.selection.reveal


def test_a_log_line_that_removed_nodes_is_selected_side_by_side(state):
    (rewrite,) = state.steps.current.info.rewrites
    state.select_log_line(rewrite)
    assert state.earlier.figure is state.steps[2].figure
    assert state.selection.earlier.members == {"c", "y"}
    assert state.selection.current.members == set(rewrite.added)
    assert state.selection.reveal


def test_the_colour_mode_follows_the_work_unless_the_user_chose_one(state, document, profile):
    assert state.view.colour_mode is ColourMode.CHANGES
    state.set_profile(state.results, profile)
    assert state.view.colour_mode is ColourMode.TIME
    state.view.set_colour_mode(ColourMode.MEMORY)
    state.set_profile(state.results, profile)
    assert state.view.colour_mode is ColourMode.MEMORY


def test_a_reload_keeps_the_selection_and_another_model_does_not(state, document):
    state.steps.go_to(0)
    state.select(Selection("c"))
    heard = record_events(state)
    state.open_model(opened(document))
    assert state.selection.current.name == "c"
    assert Event.MODEL_OPENED not in heard
    state.open_model(opened(document, "other.onnx"))
    assert state.selection.current is None
    assert Event.MODEL_OPENED in heard


def test_a_keep_list_follows_only_into_the_model_that_it_is_for(state, document):
    choice = PassChoice("to-float16", {"keep": ("c",)})
    state.pipeline.set_entries((PipelineEntry(choice, enabled=True),))
    state.pipeline.keep_lists_are_for = Path("reference.onnx")
    state.open_model(opened(document, "reference.onnx"))
    assert state.pipeline.passes == (choice,)
    state.open_model(opened(document, "other.onnx"))
    assert PipelineEntry(PassChoice("to-float16"), enabled=False) in state.pipeline.entries


def test_a_capture_brings_its_devices_and_passes_and_gives_the_users_backend_back(state, document, profile):
    state.backends.select(RUNTIME)
    steps = (
        CapturedStep(document.steps[0], document.graph(step=0), profiles=(profile,)),
        CapturedStep(document.steps[1], document.graph(step=1)),
    )
    figures = (figure_of(document, 0), figure_of(document, 1))
    state.open_capture(CaptureOpened(Path("run.oxs"), Capture(document.info, document.inputs, steps), figures))
    assert not state.can_run
    assert state.steps.number == 0
    assert state.results.profile is profile
    assert state.backends.choices == [CapturedDevice("NumPy on the CPU")]
    assert names_of(state.pipeline.entries) == ["clean-up"]

    assert state.saved.count_unsaved() == 0

    state.close_model()
    assert state.backends.selected == RUNTIME
    assert names_of(state.pipeline.entries) == DEFAULT_NAMES


def test_a_backends_settings_are_in_its_title_and_its_options(state):
    options = replace(RUNTIME, threads=2, level="none")
    state.backends.configure(options)
    assert state.backends.selected == options
    assert state.backends.titles == [
        "NumPy (no GPU adapter was found)",
        "ONNX Runtime: cpu, level none, 2 threads",
    ]


def test_a_new_profile_is_the_candidate_and_a_new_capture_the_baseline(state, profile):
    comparisons = state.comparisons
    state.set_profile(state.results_of(3), profile)
    assert comparisons.baseline is None
    state.set_profile(state.results_of(0), profile)
    assert comparisons.candidate.title.startswith("Step 0")
    assert comparisons.baseline.title.startswith("Step 3")
    capture = ProfileChoice("run.oxs", profile, 0)
    comparisons.add_capture(capture)
    state.set_profile(state.results_of(1), profile)
    assert comparisons.baseline is capture
    assert comparisons.candidate.title.startswith("Step 1")


def test_latencies_chain_the_ratios_of_gains(state, document):
    measured = document.gain(NUMPY, step=1, runs=1)

    def gain(before, after):
        return replace(
            measured,
            before=replace(measured.before, latency_ms=before),
            after=replace(measured.after, latency_ms=after),
        )

    state.set_gain(state.results_of(1), gain(10, 8))
    state.set_gain(state.results_of(3), gain(20, 10))
    assert state.steps.latencies(NUMPY) == {0: 10, 1: 8, 3: 4}


def test_a_comparison_never_stands_under_the_names_of_another_pair(state, profile):
    comparisons = state.comparisons
    result = compare_profiles(profile, profile)
    for number in (0, 1, 3):
        state.set_profile(state.results_of(number), profile)
    first, second, third = comparisons.choices
    comparisons.set_result(result)
    comparisons.choose(first, third)
    assert comparisons.result is result
    comparisons.choose(second, third)
    assert comparisons.result is None
    comparisons.set_interleaved_result(result, "old.onnx", "new.onnx")
    comparisons.choose(first, None)
    assert comparisons.result is None
