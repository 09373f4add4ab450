"""What a pass did, and whether the result is still right."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from onnxscope.engine.records.backends import RuntimeName
from onnxscope.engine.records.budgets import AccuracyBudget
from onnxscope.engine.records.faults import Fault
from onnxscope.engine.records.profile import MemoryMethod
from onnxscope.engine.records.requirements import Accuracy

OptionValue = bool | int | float | str | tuple[str, ...] | tuple[float, ...]
FlatValue = int | float | str  # an option's value in JSON and in captures: a switch is 0 or 1, and names are one text
OptionType = Literal["boolean", "integer", "float", "choice", "names", "text", "numbers"]
PassKind = Literal["standard", "engine"]
Target = Literal["standard", "engine"]
Verdict = Literal["passed", "failed", "unverified", "inconclusive", "changed"]  # only an edit's can be "changed"
# An edit keeps the results, changes them on purpose, or keeps them and has a proof of its own for what it adds.
EditEffect = Literal["keeps", "changes", "proves"]

# The options with which an edit names a file of values, and that file's hash.
FILE_OPTION = "file"
HASH_OPTION = "sha256"


@dataclass(frozen=True)
class PassOption:
    """An option of a pass, with all that a front needs to present and check it."""

    name: str
    type: OptionType
    default: OptionValue
    help: str = ""
    choices: tuple[int | str, ...] = ()  # of a choice
    minimum: float | None = None  # of a number
    maximum: float | None = None
    names_nodes: bool = False  # whether its value holds only for one model
    required: bool = False  # as some options of edits are. Its default is then empty


@dataclass(frozen=True)
class PassInfo:
    """A pass, as the fronts list it."""

    name: str
    kind: PassKind
    summary: str
    options: Mapping[str, FlatValue]  # with their defaults
    default: bool  # whether the default pipeline has it
    typed_options: tuple[PassOption, ...] = ()
    lossy: bool = False  # whether it loses precision with its default options
    freezes_shapes: bool = False  # whether its step holds only for the inputs' current shapes
    effect: EditEffect | None = None  # of an edit; None for a pass
    calibrates: bool = False  # whether its step depends on the inputs' values, unless it has samples of its own


@dataclass(frozen=True)
class PassChoice:
    """A pass or an edit to apply, with the options that were set."""

    name: str
    options: Mapping[str, OptionValue] = field(default_factory=dict)
    budget: AccuracyBudget | None = None  # a pass that is not lossy has only the samples, to be checked on


@dataclass(frozen=True)
class PipelineEntry:
    """A pass in the window's list, where it can be switched off."""

    choice: PassChoice
    enabled: bool


@dataclass(frozen=True)
class Rewrite:
    """One change that a pass made to the graph."""

    removed: tuple[str, ...]
    added: tuple[str, ...]
    changed: tuple[str, ...]
    reason: str


@dataclass(frozen=True)
class NewerOpset:
    """The remedy for a skipped rewrite whose operator the model's opset lacks."""

    version: int


@dataclass(frozen=True)
class Declined:
    """A skipped rewrite: a node that a pass left alone, with the reason."""

    node: str
    reason: str
    remedy: NewerOpset | None = None


@dataclass(frozen=True)
class GraphDiff:
    """The nodes that a step removed, added and changed."""

    removed: tuple[str, ...] = ()
    added: tuple[str, ...] = ()
    changed: tuple[str, ...] = ()


@dataclass(frozen=True)
class OutputError:
    """How far one output is from its reference."""

    name: str
    error: float  # max|got − reference| / max|reference|
    relative_l2: float
    cosine: float
    tolerance: float
    problem: str = ""  # a mismatch that no number describes, such as another shape
    wrong_shape: bool = False  # or another type, or no output at all, which rounding never excuses
    part_of: str = ""  # the output's name, if this is only a small part of a packed output

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance


@dataclass(frozen=True)
class Culprit:
    """A node whose result is off. It is a `source` if what it read was still right."""

    node: str
    op: str
    nodes: tuple[str, ...]  # the original nodes
    tensor: str
    error: float
    problem: str
    source: bool


@dataclass(frozen=True)
class FaultyRewrite:
    """The rewrite before which the results are right, and after which they are not."""

    pass_name: str
    number: int  # from 1, in the pass's log
    rewrite: Rewrite


@dataclass(frozen=True)
class Verification:
    """The result of checking outputs against the reference run."""

    verdict: Verdict
    generated_inputs: bool
    outputs: tuple[OutputError, ...] = ()
    shapes_checked: int = 0
    note: str = ""
    culprits: tuple[Culprit, ...] = ()  # worst first
    first_divergence: Culprit | None = None
    first_non_finite: Culprit | None = None
    faulty_rewrite: FaultyRewrite | None = None
    judges: tuple[RuntimeName, ...] = ()  # the runtimes that ran the original to check against
    cases: tuple[str, ...] = ()  # the sets of inputs that were tried beyond the first
    never_ran: tuple[str, ...] = ()  # changed nodes, in subgraphs that no case reached
    reference_step: int = 0  # the step that it was checked against, which after an edit is not the original
    reference_runtime: str = ""  # in words, where a backend was held against one
    faults: tuple[Fault, ...] = ()  # of that backend, worst first
    accuracy: tuple[Accuracy, ...] = ()  # in the place of `outputs`, for a lossy step with requirements

    @property
    def error(self) -> float | None:
        return max((output.error for output in self.outputs), default=None)


@dataclass(frozen=True)
class RunCost:
    """The cost of one run of a step."""

    latency_ms: float
    dispatches: int  # with the CPU calls
    peak_bytes: int
    memory_method: MemoryMethod = "counted"


@dataclass(frozen=True)
class Gain:
    """The cost of a step against the one before it, in interleaved runs."""

    device: str
    before: RunCost
    after: RunCost
    runs: int
    beyond_noise: bool  # whether the change in latency is more than chance would give

    @property
    def ratio(self) -> float:
        """The latency after, as a multiple of that before."""
        return self.after.latency_ms / self.before.latency_ms


@dataclass(frozen=True)
class TotalGain:
    """The change in latency over several steps."""

    ratio: float
    beyond_noise: bool
    measured: Gain | None  # None where the ratio is only the product of the steps' own gains


@dataclass(frozen=True)
class StepInfo:
    """What one step did, with its verdict and its gain where they are known."""

    name: str  # of the pass, or "original"
    nodes_before: int
    nodes_after: int
    diff: GraphDiff = GraphDiff()
    rewrites: tuple[Rewrite, ...] = ()
    declined: tuple[Declined, ...] = ()
    notes: tuple[str, ...] = ()
    verification: Verification | None = None
    gain: Gain | None = None
    effect: EditEffect | None = None  # of an edit; None for a pass

    @property
    def is_eventful(self) -> bool:
        return bool(self.rewrites or self.declined)


@dataclass(frozen=True)
class ExportReport:
    """The outcome of writing a step to a file."""

    path: str
    written: bool
    steps: tuple[StepInfo, ...]
    left_out: tuple[str, ...]  # engine passes, which a standard export cannot hold; none that was seen to do nothing
    verification: Verification | None  # of the file itself
    data_file: str | None = None  # the external data that was written beside it
    size_bytes: int = 0  # of what was written, with its external data
    source_size_bytes: int = 0
    folder_note: str | None = None  # which of a language model's other files were copied, or why they were not

    @property
    def first_unproven_step(self) -> StepInfo | None:
        """The first step that could not be verified by itself, whatever the file's verdict."""
        for step in self.steps:
            if step.verification and step.verification.verdict in ("unverified", "inconclusive"):
                return step
        return None

    @property
    def has_unproven_step(self) -> bool:
        return self.first_unproven_step is not None

    @property
    def has_changed_results(self) -> bool:
        """Whether an edit changed the results on purpose, so that `verification` is not against the original."""
        return any(step.verification and step.verification.verdict == "changed" for step in self.steps)
