"""Where a model lost the accuracy of its reference. Errors here are relative L2, unless they are an OutputError's."""

import math
from dataclasses import dataclass
from typing import Literal

from onnxscope.engine.records.names import join_names
from onnxscope.engine.records.requirements import Accuracy
from onnxscope.engine.records.steps import OutputError, Verdict

# How a model was made from its reference.
Conversion = Literal["float16", "quantization", "other"]
# The output error that an ablation reduces: the worst output's relative L2 error, or its KL divergence.
ErrorMeasure = Literal["relative_l2", "kl"]

# An error reduction below this share is as good as none.
MIN_ERROR_REDUCTION = 0.001


@dataclass(frozen=True)
class Sensitivity:
    """How much of the output error one node, or a few together, account for."""

    node: str  # in the reference
    op: str
    nodes: tuple[str, ...]  # the reference's nodes that are restored together
    candidate_node: str
    gain: float | None  # the error reduction from restoring them, as a share; None if time ran out
    restored_error: float | None  # what then remains
    own_error: float  # of their result, given the reference's inputs
    weight_error: float | None  # that error's two parts, where they can be told apart
    compute_error: float | None
    overflow: bool = False
    tensor: str = ""  # the reference's name for their result

    @property
    def cause(self) -> str:
        if self.overflow:
            return "overflow"
        if self.weight_error is None or self.compute_error is None:
            return ""
        if self.weight_error > 3 * self.compute_error:
            return "weights"
        if self.compute_error > 3 * self.weight_error:
            return "computing"
        return "both"


@dataclass(frozen=True)
class Ablation:
    """The error that remains when the most sensitive nodes are restored together."""

    count: int  # of the most sensitive nodes
    predicted_error: float  # if each removes its own share of what the others leave
    measured_error: float


@dataclass(frozen=True)
class Diagnosis:
    """The result of a sensitivity analysis of a model against its reference."""

    verdict: Verdict
    generated_inputs: bool
    outputs: tuple[OutputError, ...]  # of the worst sample, on which all below was found
    sample: str = ""
    samples: int = 1
    relative_l2: float = 0.0
    culprits: tuple[Sensitivity, ...] = ()
    drift: tuple[tuple[str, float], ...] = ()  # the candidate's nodes in running order, with the error reached there
    restorations: tuple[Ablation, ...] = ()
    keep: tuple[str, ...] | None = None  # the smallest list found, of nodes that were tried, that makes it pass
    notes: tuple[str, ...] = ()
    accuracy: tuple[Accuracy, ...] = ()  # one for each requirement, over all samples
    ranked_by: ErrorMeasure = "relative_l2"  # also the unit of `restorations` and of each `restored_error`
    conversion: Conversion = "other"
    keep_is_checked: bool = True  # on all samples, and not only on the worst
    out_of_time: bool = False  # whether more time would rank more

    @property
    def error(self) -> float:
        return max((each.error for each in self.outputs), default=0.0)

    @property
    def untried(self) -> int:
        """How many ablations there was no time for."""
        return sum(1 for each in self.culprits if each.gain is None)

    @property
    def sensitive(self) -> tuple[Sensitivity, ...]:
        """The nodes that were shown to matter. Some overflows matter only together, so that none helps alone."""
        kept = set(self.keep or ())
        is_broken = not math.isfinite(self.relative_l2)
        return tuple(
            each
            for each in self.culprits
            if (each.gain or 0) >= MIN_ERROR_REDUCTION or (each.overflow and (is_broken or each.node in kept))
        )

    @property
    def keep_option(self) -> str:
        """The keep list as a value for a pass's option."""
        return join_names(self.keep or ())
