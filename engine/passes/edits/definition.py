"""How an edit declares itself: `@graph_edit` gives its effect on the results, and its signature gives its options."""

from collections.abc import Callable

from onnxscope.engine.passes.definition import Pass, PassFunction
from onnxscope.engine.records.steps import EditEffect


def graph_edit(name: str, effect: EditEffect, summary: str) -> Callable[[PassFunction], Pass]:
    """Makes an edit of a function that takes a ModelEditor, and its options as keywords.

    effect: "keeps" if its results must equal those of the step before, and "changes" if they differ on purpose.
        "proves" is "keeps" with a further check of its own, in `engine/verify/edits/proofs.py`.
    """

    def declare(run: PassFunction) -> Pass:
        return Pass(name, "standard", run, summary, default=False, effect=effect)

    return declare
