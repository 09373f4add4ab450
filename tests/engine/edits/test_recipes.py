"""Recipe files, and edits in captures."""

import json
import zipfile
from random import Random

import numpy as np
import pytest

from onnxscope.engine import RunOptions, UsageError, read_capture
from onnxscope.engine.workflows import read_recipe
from support.edits import B, W, X, opened

RECIPE = '{"format_version": 1, "steps": [{"name": "rename", "options": {"old": ["y"], "new": ["größe"]}}]}'
LOSSY_RECIPE = """{"format_version": 1, "steps": [{"name": "quantize-static", "rewrites": 2, "budget": {
    "require": ["kl=0.1"], "inputs": {"sources": ["samples"], "dims": {"n": 1}}, "running": {"threads": 1}}}]}"""


def test_a_documents_steps_are_replayed_with_a_weight_from_memory(tmp_path):
    first = opened(tmp_path)
    first.set_weight("b", 2 * B, verify=False)
    first.edit("rename", old=("y",), new=("a,b",), verify=False)
    first.apply("fold-affine")
    first.save_recipe(tmp_path / "steps.json")

    second = opened(tmp_path)
    second.set_inputs(arrays={"x": X})
    assert [step.verification.verdict for step in second.replay(tmp_path / "steps.json")] == [
        "changed",
        "passed",
        "passed",
    ]
    np.testing.assert_allclose(second.run(RunOptions(backend="numpy"))["a,b"], np.maximum(X @ W + 2 * B, 0), atol=1e-6)
    with pytest.raises(UsageError, match="Step 1 of the recipe, set-weight, no longer applies"):
        second.replay(tmp_path / "steps.json")
    assert len(second.steps) == 4


def test_a_capture_holds_edits_and_only_the_hash_of_a_weight(tmp_path):
    np.save(tmp_path / "private.npy", np.full(3, 1234.5, np.float32))
    document = opened(tmp_path)
    document.edit("set-weight", weight="b", file=tmp_path / "private.npy")
    document.edit("cut", inputs="m")
    document.capture(tmp_path / "run.oxs")
    _, weight, cut = read_capture(tmp_path / "run.oxs").steps
    assert weight.info.verification.verdict == "changed"
    assert weight.options.keys() == {"weight", "sha256"}
    assert cut.graph.inputs == ("m",)
    text = zipfile.ZipFile(tmp_path / "run.oxs").read("capture.json").decode()
    assert "private" not in text
    assert "1234.5" not in text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_that_windows_saved_reads_the_same(tmp_path, encoding):
    (tmp_path / "steps.json").write_text(RECIPE.replace(", ", ",\r\n"), encoding=encoding)
    assert read_recipe(tmp_path / "steps.json")[0].choice.options == {"old": ("y",), "new": ("größe",)}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 1', '"format_version": 2', "from a newer onnxscope"),
        ('"options"', '"option"', "unknown field `option`"),
        ('"new"', '"old"', "the key 'old' is given 2 times"),
        ('"new"', '"to"', "step 1: The edit rename has no option 'to'"),
        ('"rename"', '"renames"', "step 1: There is no pass"),
    ],
)
def test_a_wrong_recipe_is_refused_with_the_cause(tmp_path, old, new, message):
    (tmp_path / "steps.json").write_text(RECIPE.replace(old, new), encoding="utf-8")
    with pytest.raises(UsageError, match=message):
        read_recipe(tmp_path / "steps.json")


def test_a_value_that_is_too_long_for_a_file_name_is_kept(tmp_path):
    source = f"x={[0.5] * 100}"
    (tmp_path / "steps.json").write_text(LOSSY_RECIPE.replace("samples", source))
    assert read_recipe(tmp_path / "steps.json")[0].choice.budget.inputs.sources == (source,)


@pytest.mark.parametrize("recipe", [RECIPE, LOSSY_RECIPE], ids=["edit", "lossy"])
def test_a_damaged_recipe_is_read_or_refused(tmp_path, recipe):
    random = Random(0)
    pieces = ["", "null", "[]", "{}", "1e999", "true", '"\\ud800"', "[" * 5000, '[["y"]]', "-1"]
    tokens = json.dumps(json.loads(recipe), indent=0).replace(": ", ":\n").replace(",", "\n,").splitlines()
    refused = 0
    for _ in range(200):
        damaged = list(tokens)
        damaged[random.randrange(len(damaged))] = random.choice(pieces)
        (tmp_path / "steps.json").write_text("".join(damaged))
        try:
            read_recipe(tmp_path / "steps.json")
        except UsageError:
            refused += 1
    assert refused > 100
