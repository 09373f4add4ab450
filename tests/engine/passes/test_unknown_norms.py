"""A normalization in a form that the passes do not know gets a reason, and other uses of a root get none."""

import numpy as np
import pytest

from onnxscope.engine import Document
from support.models import make_model, noise, save_model

CENTRED = "m = ReduceMean<axes=[-1]>(x) d = Sub(x, m) q = Mul(d, d) v = ReduceMean<axes=[-1]>(q) "
FORMS = {
    "epsilon after the root": (CENTRED + "r = Sqrt(v) e = Add(r, eps) y = Div(d, e)", "its variance"),
    "a floor for the variance": (CENTRED + "e = Max(v, eps) r = Sqrt(e) y = Div(d, r)", "its variance"),
    "a cast root": (CENTRED + "e = Add(v, eps) r = Sqrt(e) c = Cast<to=1>(r) y = Div(d, c)", "its root"),
    "an uncentred numerator": (CENTRED + "e = Add(v, eps) r = Sqrt(e) y = Div(x, r)", "another value"),
    "a standard deviation": (CENTRED + "y = Sqrt(v)", None),
    "any other root": ("a = Abs(x) r = Sqrt(a) y = Div(x, r)", None),
}


@pytest.mark.parametrize("form", FORMS)
def test_only_what_looks_like_a_normalization_gets_a_reason(tmp_path, form):
    nodes, reason = FORMS[form]
    model = make_model(nodes, {"x": noise(2, 4)}, {"eps": np.float32(1e-5)}, opset=13)
    document = Document(save_model(tmp_path, model))
    document.apply("fuse-norms")
    step = document.steps[-1]
    assert not step.rewrites
    if reason is None:
        assert not step.declined
    else:
        (skipped,) = step.declined
        assert reason in skipped.reason
