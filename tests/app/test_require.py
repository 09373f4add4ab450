"""`--require` on `verify --against` and `compare`, in the command line and in Python."""

import pytest

from onnxscope.engine import Document, RunOptions, UsageError, check_budgets
from support.requiring import COSINE, rounding_pair


@pytest.fixture
def files(tmp_path):
    return rounding_pair(tmp_path)


@pytest.mark.parametrize(("required", "status"), [(0.995, 0), (0.999, 1)])
def test_both_commands_judge_the_mean_over_the_samples(quick, files, required, status):
    old, new, samples = files
    options = "--input", samples, "--require", f"cosine={required}", "--backend", "numpy"
    for command in (("verify", new, "--against", old), ("compare", old, new, "--runs", "1")):
        found = quick.json(*command, *options, status=status)
        (accuracy,) = found["accuracy"]
        assert accuracy["value"] == pytest.approx(COSINE)
        assert accuracy["worst_sample"] == "rounded.npz"
        assert found["verdict"] == ("failed" if status else "passed")


def test_a_requirement_needs_a_model_to_compare_with(quick, files):
    assert "--against" in quick("verify", files[1], "--require", "kl=0.1", status=2).stderr


def test_python_gates_a_comparison_on_it(files):
    old, new, samples = files
    options = RunOptions(backend="numpy")
    result = Document(new).compare(Document(old), options, runs=1, require="cosine=0.999", samples=samples)
    assert check_budgets(result, []).verdict == "failed"
    with pytest.raises(UsageError, match="holds no outputs"):
        Document(new).compare("old.oxs", options, require="kl=1")
