"""Random graphs through the quantizing passes with random keep lists, on ONNX Runtime and on our engine."""

from random import Random

import onnx
import onnx_ir as ir
from hypothesis import settings

from onnxscope.engine.backends.numpy import NumpyBackend
from onnxscope.engine.inputs.feeds import make_feeds
from onnxscope.engine.ops.interpreter import Interpreter
from onnxscope.engine.passes.history import Step
from onnxscope.engine.passes.quantize.layers import layers_in
from onnxscope.engine.quantize.calibrate import calibrate
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.engine.records.steps import PassChoice
from support.models import on_onnxruntime, to_ir
from support.quantizing import relative_error
from support.random_graphs import ALL_FORMS, inputs_for, random_model

NAMES = ["quantize-static", "quantize-dynamic", "quantize-weights"]
LAYER_FORMS = [form for form in ALL_FORMS if any(op in form for op in ("Conv", "MatMul", "Gemm"))]


def check_seed(seed):
    """Returns the passes that changed something."""
    random = Random(seed)
    model = random_model(random, including=LAYER_FORMS[seed % len(LAYER_FORMS)])
    inputs = inputs_for(3, seed % 2 == 0)
    step = Step.original(to_ir(model))
    feeds = make_feeds(step.model, InputOptions(), inputs)
    calibration = calibrate(step, [("", feeds)], NumpyBackend(), lambda _: None)
    fired = set()
    for name in random.sample(NAMES, len(NAMES)):
        keep = tuple(layer.name for layer in layers_in(step.model) if random.random() < 0.3)
        step = step.then(PassChoice(name, {"keep": keep}), calibration=calibration)
        if step.info.rewrites:
            fired.add(name)
    quantized = ir.to_proto(step.model)
    onnx.checker.check_model(quantized)
    expected = on_onnxruntime(model, inputs)
    for results in (on_onnxruntime(quantized, inputs), Interpreter().run(step.program, list(inputs.values()))):
        for got, want in zip(results, expected, strict=True):
            assert got.shape == want.shape
            assert not want.any() or relative_error(got, want) < 0.1
    return fired


def test_any_mix_of_the_passes_gives_a_valid_model_that_stays_close():
    fired = set()
    for seed in range(settings().max_examples):
        try:
            fired |= check_seed(seed)
        except Exception as error:
            error.add_note(f"The seed is {seed}.")
            raise
    assert fired == set(NAMES)
