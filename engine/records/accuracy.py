"""Where a model lost the accuracy of its reference. Errors here are relative L2, unless they are an OutputError's."""

from dataclasses import dataclass

from onnxscope.engine.records.steps import OutputError, Verdict
from onnxscope.engine.records.text import describe_inputs, join_names, listed


@dataclass(frozen=True)
class Suspect:
    node: str  # in the reference
    op: str
    nodes: tuple[str, ...]  # the reference's nodes that are restored together
    candidate_node: str
    gain: float | None  # the share of the output error that goes when they are restored; None if time ran out
    restored_error: float | None  # what then remains
    own_error: float  # of their result, given the reference's inputs
    weight_error: float | None  # that error's two parts, where they can be told apart
    compute_error: float | None
    overflow: bool = False

    @property
    def cause(self) -> str:
        if self.overflow:
            return "overflow"
        if self.weight_error is None or self.compute_error is None:
            return ""
        if self.weight_error > 3 * self.compute_error:
            return "weights"
        return "computing" if self.compute_error > 3 * self.weight_error else "both"


@dataclass(frozen=True)
class Restoration:
    count: int  # of the top suspects
    predicted_error: float  # if each removes its own share of what the others leave
    measured_error: float


@dataclass(frozen=True)
class Diagnosis:
    verdict: Verdict
    generated_inputs: bool
    outputs: tuple[OutputError, ...]  # of the worst sample, on which all below was found
    sample: str = ""
    samples: int = 1
    relative_l2: float = 0.0
    culprits: tuple[Suspect, ...] = ()
    drift: tuple[tuple[str, float], ...] = ()  # the candidate's nodes in running order, with the error reached there
    restorations: tuple[Restoration, ...] = ()
    keep: tuple[str, ...] | None = None  # the smallest list found that meets the tolerance on every sample
    notes: tuple[str, ...] = ()

    @property
    def error(self) -> float:
        return max((each.error for each in self.outputs), default=0.0)

    @property
    def keep_option(self) -> str:
        """As to-float16 takes it."""
        return join_names(self.keep or ())

    def describe(self) -> str:
        inputs = describe_inputs(self.generated_inputs)
        problem = next((f" Output {each.name}: {each.problem}." for each in self.outputs if each.problem), "")
        worst = f", the worst of {self.samples:,} samples ({self.sample})" * (self.samples > 1)
        return (
            f"{self.verdict}: error {self.error:.1e}, relative L2 {self.relative_l2:.1e}, on {inputs}{worst}.{problem}"
        )

    def describe_remedy(self) -> str:
        top = ""
        for each in self.restorations[-1:]:
            top = f"Restoring the top {each.count} should leave {each.predicted_error:.1e}, "
            top += f"and leaves {each.measured_error:.1e}. "
        if not self.keep:
            return top
        return f"{top}Keeping {len(self.keep):,} of the reference's nodes meets the tolerance: {listed(self.keep, 4)}."


SUSPECT_COLUMNS = ("Node", "Operator", "Error that goes", "Cause", "From weights", "From computing")


def suspect_cells(suspect: Suspect) -> tuple[str, ...]:
    gain = "not tried" if suspect.gain is None else f"{suspect.gain:.1%}"
    parts = ("" if each is None else f"{each:.1e}" for each in (suspect.weight_error, suspect.compute_error))
    return suspect.node, suspect.op, gain, suspect.cause, *parts
