"""The job that generates, for both fronts. It sends each token as soon as it is chosen."""

from onnxscope.app.worker.context import JobContext
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.records.generation import Generation, GenerationRequest
from onnxscope.engine.records.measuring import MeasureOptions
from onnxscope.engine.records.recipe import Recipe


def generate(
    context: JobContext, recipe: Recipe, request: GenerationRequest, options: RunOptions, measuring: MeasureOptions
) -> Generation:
    from onnxscope.engine.workflows import generate_step  # Here, because the fronts import this module too.

    return generate_step(context.replayer.step(recipe), request, options, measuring, context.send)
