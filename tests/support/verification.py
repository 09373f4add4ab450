"""Verifies hand-made pairs of models, and plants wrong passes."""

from onnxscope.engine import InputOptions
from onnxscope.engine.inputs.feeds import make_feeds
from onnxscope.engine.passes import catalog
from onnxscope.engine.verify.verifier import Verifier
from support.models import to_ir, to_program


def verify(original, candidate, inputs=None, dims=None, **options):
    """Inputs that are not given are generated."""
    model = to_ir(original)
    feeds = make_feeds(model, InputOptions(dims=dims or {}), inputs)
    return Verifier(model, to_program(original), feeds).check(to_program(candidate), **options)


def plant_pass(monkeypatch, name, rewrite):
    monkeypatch.setitem(catalog.PASSES, name, catalog.Pass(name, "standard", rewrite, ""))
