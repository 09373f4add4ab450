"""Generating in the window: from a folder and a typed prompt to the panes, the comparison and a capture."""

from dataclasses import replace

import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFileDialog, QGroupBox

from onnxscope.app.state.events import Event
from onnxscope.engine.records.generation import GenerationPhase
from onnxscope.views.dialogs.inputs import InputsDialog
from onnxscope.views.selection import Selection
from support.greedy import greedy
from support.language import TEXT, forbid_token
from support.window import SHIFT


def generate(user, text, tokens=6):
    user.keys("F6")
    form = user.panes.generate.form
    form.tokens.setValue(tokens)
    user.qtbot.keyClicks(user.window.focusWidget(), text)
    user.keys("Return")
    return user.state.results.generation


def open_quickly(user, path):
    user.open(path).use_numpy()
    user.state.set_measuring(replace(user.state.measuring, runs=1, warmup=0))


def choose_phase(user, title):
    box = user.window.phase_choice.box
    box.setCurrentText(title)
    box.activated.emit(box.currentIndex())
    user.wait()


def test_a_prompt_streams_and_fills_every_pane(user, language_folders, monkeypatch, tmp_path):
    folder = language_folders["genai"]
    user.wait()
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(folder))
    user.keys("Ctrl+Shift+O")
    pane = user.panes.generate
    assert pane.isVisible()
    assert not user.window.phase_choice.isVisible()
    assert "past_key_values.*.* (4 cache tensors)" in user.details
    assert "past_key_values.1.value" not in user.details
    assert "a tokenizer and a chat template" in user.details
    boxes = [terminal.label for terminal in user.graph.figure.topology.terminals]
    assert boxes == [
        "input_ids",
        "attention_mask",
        "past_key_values.*.* (4 cache tensors)",
        "logits",
        "present.*.* (4 cache tensors)",
    ]
    user.click(Selection("past_key_values.1.key", role="input"))
    assert "past_key_values.1.value" in user.details

    user.use_numpy().state.set_measuring(replace(user.state.measuring, runs=1, warmup=0))
    counts = []
    user.state.events.subscribe(Event.TOKENS, lambda: counts.append(len(user.state.stream.tokens)))
    generation = generate(user, TEXT)
    assert counts == [0, 1, 2, 3, 4, 5, 6, 0]
    assert list(generation.token_ids) == greedy(folder, generation.prompt_ids, 6).token_ids
    assert pane.text.toPlainText() == generation.text
    assert min(pane.time_plot.width(), pane.memory_plot.width()) > pane.width() / 4
    assert "tokens/s" in pane.result.summary.text()
    contexts, times = pane.step_times.getData()
    assert list(contexts) == [len(generation.prompt_ids) + count for count in range(1, 6)]
    assert list(times) == [step.time_ms for step in generation.steps]
    assert list(pane.cache.getData()[1]) == [step.cache_bytes / pane_unit(pane) for step in generation.steps]

    for title, profile in (("Prefill", generation.prefill), ("Decode step", generation.decode)):
        choose_phase(user, title)
        for name in ("summary", "modules", "kernels", "timeline", "buffers", "findings"):
            assert user.show(getattr(user.panes, name)).drawn is profile
        assert title in user.window.status.facts.text()

    # A single run takes the panes, and the generation stays on offer.
    user.press(user.actions.profile)
    assert user.window.phase_choice.box.currentText() == "One run"
    assert "not decoding" in user.show(user.panes.summary).summary.text()
    choose_phase(user, "Decode step")
    assert user.panes.summary.drawn is generation.decode

    capture = user.answer(tmp_path / "run.oxs")
    user.keys("Ctrl+S")
    assert user.state.saved.count_unsaved() == 0
    user.open(capture)
    assert pane.isVisible()
    assert pane.text.toPlainText() == generation.text
    assert pane.form.prompt.text == TEXT
    assert not pane.form.start.isEnabled()
    assert user.state.results.phases == [GenerationPhase.PREFILL, GenerationPhase.DECODE, None]


def pane_unit(pane):
    label = pane.memory_plot.getAxis("left").labelText
    return {"KiB": 2**10, "MiB": 2**20}[label]


def test_steps_and_models_are_compared_by_their_tokens(user, language_folders, tmp_path):
    open_quickly(user, language_folders["optimum"])
    first = generate(user, TEXT)
    user.press(user.actions.step)
    assert user.panes.generate.result.is_empty
    generate(user, TEXT)
    assert "Tokens the same, over 6 new tokens" in user.show(user.panes.compare).result.summary.text()

    user.answer(forbid_token(language_folders.copy("optimum", tmp_path), first.token_ids[1]) / "model.onnx")
    user.keys("Ctrl+Shift+D")
    assert "first differ at new token 2" in user.panes.compare.result.summary.text()


def test_a_cancelled_generation_keeps_its_text_and_an_error_the_last_result(user, language_folders):
    open_quickly(user, language_folders["merged"])
    pane = user.panes.generate
    generation = generate(user, "rain")
    choose_phase(user, "Encoder")
    assert user.show(user.panes.kernels).drawn is generation.encoder

    user.keys("F6")
    pane.form.tokens.setValue(5000)
    user.qtbot.keyClicks(pane.form.prompt, "rain")
    user.qtbot.keyClick(pane.form.prompt, Qt.Key.Key_Return, SHIFT)
    assert pane.form.prompt.text == "rain\n"
    user.qtbot.keyClick(pane.form.prompt, Qt.Key.Key_Return)
    user.qtbot.waitUntil(
        lambda: "so far" in pane.result.summary.text() and bool(pane.text.toPlainText()), timeout=60_000
    )
    user.actions.cancel.trigger()
    user.wait()
    assert pane.result.summary.text().startswith("Stopped after")
    assert pane.text.toPlainText() == "".join(token.text for token in user.state.stream.tokens)

    pane.form.source.setText("missing.npy")
    generate(user, "rain")
    assert "missing.npy" in user.message
    assert pane.generation is generation


def test_only_an_encoder_of_arrays_is_offered_an_input_file(user, language_folders):
    form = user.panes.generate.form
    user.open(language_folders["speech"])
    assert form.source.isVisible()
    user.open(language_folders["merged"])
    assert form.prompt.isVisible()
    assert not form.source.isVisible()


def test_the_outputs_of_a_cache_share_a_row_until_it_is_clicked(user, language_folders):
    user.open(language_folders["genai"]).use_numpy().press(user.actions.run)
    pane = user.show(user.panes.outputs)
    logits, *cache = user.state.results.outputs
    first, group = pane.table.records
    assert first == logits
    assert group.name == "present.*.* (4 cache tensors)"
    assert group.minimum == min(each.minimum for each in cache)
    assert group.maximum == max(each.maximum for each in cache)
    assert group.mean == pytest.approx(sum(each.mean for each in cache) / 4)

    user.click(Selection("present.1.key", role="output"))
    assert pane.table.selected_records == [group]
    user.click_row(pane.table, lambda output: output == group)
    assert pane.table.records == [logits, *cache]
    pane.list_cache.click()
    assert pane.table.records == [logits, group]


def test_the_step_is_plotted_against_peak_bandwidth(user, language_folders, adapter, tmp_path):
    bare = tmp_path / "bare.onnx"
    bare.write_bytes((language_folders["genai"] / "model.onnx").read_bytes())
    user.open(bare)
    user.state.set_measuring(replace(user.state.measuring, runs=1))
    user.keys("Ctrl+I")
    dialog = user.window.findChild(InputsDialog)
    titles = [group.title() for group in dialog.findChildren(QGroupBox)]
    assert [title for title in titles if title.startswith("past")] == ["past_key_values.*.* (4 cache tensors)"]
    dialog.reject()
    user.window.activateWindow()
    user.qtbot.waitUntil(user.window.isActiveWindow)

    generation = generate(user, "9", tokens=3)
    pane = user.panes.generate
    assert len(generation.prompt_ids) == 9
    assert pane.text.toPlainText().startswith("Token ids: ")
    middle_ms = generation.step_bytes / generation.decode.ceilings.gbps / 1e6
    assert pane.bound.getData()[1][1] == pytest.approx(middle_ms)
    assert user.show(user.panes.roofline).shown


def test_the_export_dialog_gives_the_name_that_makes_a_whole_model(user, language_folders, monkeypatch, tmp_path):
    def save_as_told(_parent, title, *_):
        name = next(word for word in title.split() if word.endswith(".onnx"))
        return str(tmp_path / "whole" / name), ""

    (tmp_path / "whole").mkdir()
    open_quickly(user, language_folders["merged"])
    monkeypatch.setattr(QFileDialog, "getSaveFileName", save_as_told)
    user.keys("Ctrl+E")
    assert (tmp_path / "whole" / "encoder_model.onnx").is_file()
