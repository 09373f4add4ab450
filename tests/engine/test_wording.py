"""Sentences about figures must not say more than the figures do."""

from onnxscope.engine.records.comparisons import Change
from onnxscope.engine.records.requirements import Accuracy, Requirement
from onnxscope.engine.text.comparisons import describe_change
from onnxscope.engine.text.requirements import describe_accuracy


def test_a_value_that_misses_its_requirement_is_not_rounded_to_it():
    accuracy = Accuracy(Requirement("top1", 0.98), 0.97996, "y", 1, "", 0.97996, ("y",))
    assert "is 97.996%, and must be at least 98%" in describe_accuracy(accuracy)


def test_a_large_change_that_noise_could_explain_is_not_called_small():
    assert describe_change(Change(100, 39, "same", -0.8, 0.2)) == "-61.0%, but too noisy to tell"
    assert describe_change(Change(100, 99, "same", -0.1, 0.1)) == "-1.0%, within noise"
