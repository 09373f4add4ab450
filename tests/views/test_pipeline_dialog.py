"""The dialog that chooses passes and sets their options."""

import pytest
from PySide6.QtWidgets import QCheckBox, QComboBox, QDialogButtonBox, QLineEdit, QSpinBox

from onnxscope.engine.records.steps import PassChoice, PassInfo, PassOption, PipelineEntry
from onnxscope.views.dialogs.pipeline import PipelineDialog

OPTIONS = (
    PassOption("exact", "boolean", True),
    PassOption("count", "integer", 2, minimum=1, maximum=9),
    PassOption("ratio", "float", 0.5, maximum=1),
    PassOption("level", "choice", 1, choices=(0, 1, 2)),
    PassOption("names", "names", ()),
)
SAMPLE = PassInfo("sample", "standard", "Has an option of each type", {}, default=False, typed_options=OPTIONS)


@pytest.fixture
def open_dialog(qtbot):
    def opened(**options):
        dialog = PipelineDialog([SAMPLE], [PipelineEntry(PassChoice("sample", options), True)], None)
        qtbot.addWidget(dialog)
        return dialog

    return opened


def submit(dialog):
    """Presses OK, and returns the entries that the dialog hands over."""
    entries = []
    dialog.submitted.connect(entries.extend)
    dialog.buttons.button(QDialogButtonBox.StandardButton.Ok).click()
    return entries


def test_each_type_has_its_field_and_gives_a_typed_value(open_dialog):
    dialog = open_dialog()
    exact, count, ratio, level, names = dialog.fields.values()
    QCheckBox.click(exact)
    QSpinBox.setValue(count, 7)
    QLineEdit.setText(ratio, "1e-7")
    QComboBox.setCurrentText(level, "2")
    QLineEdit.setText(names, "a,b\\,c")
    [entry] = submit(dialog)
    assert entry.choice.options == {"exact": False, "count": 7, "ratio": 1e-7, "level": 2, "names": ("a", "b,c")}


def test_untouched_options_come_back_as_they_were(open_dialog):
    options = {"count": 2, "level": "0", "names": (" spaced ", *(f"node{number}" for number in range(9000)))}
    assert submit(open_dialog(**options)) == [PipelineEntry(PassChoice("sample", options), True)]


def test_a_wrong_value_is_named_and_nothing_is_submitted(open_dialog):
    dialog = open_dialog()
    dialog.fields[0, "ratio"].setText("3")
    assert submit(dialog) == []
    assert "sample.ratio takes a number of at most 1" in dialog.banner.label.text()


def test_defaults_resets_the_switches_and_the_options(open_dialog):
    dialog = open_dialog(exact=False, count=5, ratio=0.1, level=2, names=("a",))
    dialog.defaults.click()
    assert submit(dialog) == [PipelineEntry(PassChoice("sample"), False)]
