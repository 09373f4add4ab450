"""Points to the guessed sizes of inputs when a run fails, since those are the usual cause."""

from collections.abc import Iterator
from contextlib import contextmanager

from onnxscope.engine.records.errors import RunError
from onnxscope.engine.text.wording import format_shape, listed
from onnxscope.engine.workflows.workspace import StepContext


@contextmanager
def assumed_sizes_context(context: StepContext) -> Iterator[None]:
    """Adds to the error of a failed run which inputs have default sizes, and how to set them."""
    try:
        yield
    except RunError as error:
        guessed = [f"'{each.name}' at {format_shape(each.shape)}" for each in context.inputs if each.assumed]
        if not guessed:
            raise
        raise RunError(
            f"{str(error).rstrip('.')}. Default sizes were used for {listed(guessed, 3)}. "
            "Set the real ones with --shape, or under Inputs in the window."
        ) from error
