"""The jobs that the welcome page offers to try, each on a sample."""

from dataclasses import dataclass
from functools import partial

from onnxscope.app.window.actions.spec import Handler
from onnxscope.app.window.controllers import Controllers
from onnxscope.resources import CNN, LANGUAGE_MODEL, TRANSFORMER, Sample


@dataclass(frozen=True)
class SampleJob:
    title: str
    summary: str
    sample: Sample
    begin: Handler = lambda _: None  # called once the sample is open

    def start(self, app: Controllers) -> None:
        app.model.open(self.sample.path, then=partial(self.begin, app))


SAMPLE_JOBS = (
    SampleJob("Read a model", "Its graph, shapes and weights", TRANSFORMER),
    SampleJob("Profile", "Where its time and memory go", CNN, lambda app: app.running.profile()),
    SampleJob(
        "Optimize",
        "Passes, each with a diff and a verdict",
        CNN,
        lambda app: app.passes.apply_up_to(len(app.state.pipeline.passes)),
    ),
    SampleJob("Quantize", "The fastest model within an accuracy", CNN, lambda app: app.quantization.try_out()),
    SampleJob("Check a runtime", "The node that it gets wrong, if any", CNN, lambda app: app.wrong_node.check()),
    SampleJob(
        "Generate text",
        "Tokens per second and the KV cache",
        LANGUAGE_MODEL,
        lambda app: app.generation.ask_for_prompt(),
    ),
)
