"""An edit's verdict covers the branch that the chosen inputs do not take."""

import numpy as np
import pytest

from support.edits import opened
from support.models import ints, make_model, noise


@pytest.mark.parametrize(("sizes", "verdict"), [((1, 4), "inconclusive"), ((-1, 4), "passed")])
def test_a_size_that_is_baked_into_the_other_branch_is_found(tmp_path, sizes, verdict):
    body = """y = If<then_branch = a () => (float[] p) { p = Neg(x) },
                     else_branch = b () => (float[] q) { q = Reshape(x, sizes) }>(flag)"""
    inputs = {"x": noise(1, 4), "flag": np.array(True)}
    document = opened(tmp_path, make_model(body, inputs, {"sizes": ints(*sizes)}, "float[1,4] y"))
    document.set_inputs(arrays=inputs)
    result = document.edit("set-shapes", inputs=["x"], shapes=["Nx4"]).verification
    assert result.verdict == verdict
    assert "flag negated" in result.note
