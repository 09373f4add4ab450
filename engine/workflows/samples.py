"""The samples that a step is judged on."""

from collections.abc import Iterator
from pathlib import Path

from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.inputs.samples import SampleSet, split_samples
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.engine.workflows.workspace import StepContext, workflow


@workflow
def find_samples(context: StepContext, inputs: InputOptions) -> tuple[Path | None, InputOptions]:
    """The source among these inputs that holds many samples, if one does, and what is left for every sample."""
    return split_samples(inputs, {each.name for each in context.workspace.info.inputs})


def sample_set(context: StepContext, source: Path) -> SampleSet:
    """The samples in a folder or a text file, read with the workspace's input options."""
    workspace = context.workspace
    return SampleSet(context.step.reference.model, Path(workspace.info.path), source, workspace.feeder.options)


def samples_of(context: StepContext, source: Path | None) -> Iterator[tuple[str, Feeds]]:
    """Each sample's name and feeds. Without a source, the step's own inputs are the only sample, which has no name."""
    if source is None:
        yield "", context.feeds()
        return
    for name, feeds in sample_set(context, source):
        context.require_consistent_sizes(feeds)
        yield name, feeds
