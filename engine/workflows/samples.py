"""The samples that a step is judged on."""

from collections.abc import Iterator
from pathlib import Path

from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.inputs.samples import split_samples
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.engine.workflows.workspace import StepContext, workflow


@workflow
def find_samples(context: StepContext, inputs: InputOptions) -> tuple[Path | None, InputOptions]:
    """The source among these inputs that holds many samples, if one does, and what is left for every sample."""
    return split_samples(inputs, {each.name for each in context.workspace.info.inputs})


def samples_of(context: StepContext, source: Path | None) -> Iterator[tuple[str, Feeds]]:
    """Each sample's name and feeds. Without a source, the step's own inputs are the only sample, which has no name."""
    if source is None:
        yield "", context.feeds()
        return
    workspace = context.workspace
    for name, feeds in workspace.sample_set(context.step.reference, source, workspace.feeder.options):
        context.require_consistent_sizes(feeds)
        yield name, feeds
