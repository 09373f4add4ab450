"""Random graphs through all passes in random order, with ONNX Runtime's results for the original as the oracle."""

from random import Random

import numpy as np
import onnx
import onnx_ir as ir
from hypothesis import settings

from onnxscope.engine.graph.snapshot import snapshot
from onnxscope.engine.ops.fused.export import with_definitions
from onnxscope.engine.ops.interpreter import Interpreter
from onnxscope.engine.ops.operators import kind_of
from onnxscope.engine.passes.catalog import PASSES
from onnxscope.engine.passes.history import Step
from onnxscope.engine.records.steps import PassChoice
from support.models import on_onnxruntime, to_ir
from support.random_graphs import ALL_FORMS, inputs_for, random_model

# The thorough profile tries many more.
SEEDS = range(4 * settings().max_examples)
LOSSLESS = [name for name, each in PASSES.items() if each.default or each.kind == "engine"]
TOLERANCE = 1e-3
FLOAT16_TOLERANCE = 2e-2


def random_pipeline(random):
    """Every lossless pass once, and now and then the opt-in ones."""
    choices = [PassChoice(name) for name in random.sample(LOSSLESS, len(LOSSLESS))]
    if random.random() < 0.3:
        choices.insert(random.randrange(len(choices)), PassChoice("to-float16"))
    if random.random() < 0.2:
        choices.insert(random.randrange(len(choices)), PassChoice("freeze-shapes"))
    if random.random() < 0.15:
        choices.insert(0, PassChoice("set-opset", {"version": 23}))
    if random.random() < 0.2:
        ops = ("Gelu", "HardSwish", "LayerNormalization", "LeakyRelu", "Relu", "Softmax")
        choices.insert(random.randrange(len(choices)), PassChoice("decompose", {"ops": ops}))
    if random.random() < 0.7:
        choices.insert(random.randrange(len(choices)), PassChoice("narrow-types"))
    return choices


def assert_close(actual, expected, tolerance):
    for got, want in zip(actual, expected, strict=True):
        assert got.shape == want.shape
        assert got.dtype == want.dtype
        # The inputs are of the order of 1, so a smaller result may carry rounding errors of their size.
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * max(1, np.abs(want).max()))


def contents(step):
    return snapshot(step.model, {}, {}, kind_of), ir.to_proto(step.model)


def check_seed(seed):
    """Holds each step, on our engine, and the export, on ONNX Runtime, to the oracle. Returns the passes that fired."""
    random = Random(seed)
    model = random_model(random, including=ALL_FORMS[seed % len(ALL_FORMS)])
    batch = random.choice([1, 3])
    samples = [inputs_for(batch, flag) for flag in (True, False)]
    expected = [on_onnxruntime(model, inputs) for inputs in samples]
    tolerance = TOLERANCE
    steps = [Step.original(to_ir(model))]
    at_first = [contents(steps[0])]
    for choice in random_pipeline(random):
        step = steps[-1].then(choice, {"x": (batch, 4, 4, 4)})
        if not step.info.rewrites:
            continue
        steps.append(step)
        at_first.append(contents(step))
        if choice.name == "to-float16":
            tolerance = FLOAT16_TOLERANCE
        assert step.program.outputs == steps[0].program.outputs
        assert {name for each in step.info.rewrites for name in each.removed} >= set(step.info.diff.removed)
        for inputs, results in zip(samples, expected, strict=True):
            assert_close(Interpreter().run(step.program, list(inputs.values())), results, tolerance)
    assert list(map(contents, steps)) == at_first

    exported = ir.to_proto(with_definitions(steps[-1].model))
    onnx.checker.check_model(exported)
    for inputs, results in zip(samples, expected, strict=True):
        assert_close(on_onnxruntime(exported, inputs), results, tolerance)
    return {step.info.name for step in steps[1:]}


def test_every_pass_fires_and_keeps_the_outputs_and_the_earlier_steps():
    fired = set()
    for seed in SEEDS:
        try:
            fired |= check_seed(seed)
        except Exception as error:
            error.add_note(f"The seed is {seed}.")
            raise
    # No tolerance holds across quantization, so tests/engine/quantize has random graphs of its own.
    assert fired == {name for name, each in PASSES.items() if each.calibration is None}
