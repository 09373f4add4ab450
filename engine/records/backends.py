"""Where a model runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

RuntimeName = Literal["wgpu", "numpy", "onnxruntime", "browser"]
BackendName = Literal["auto", RuntimeName]
Level = Literal["none", "basic", "extended", "all"]
MemoryStrategy = Literal["plan", "pool", "none"]
# Whose defaults the kernels take: a GPU's or a software adapter's. "auto" follows the adapter's type.
KernelFamily = Literal["auto", "hardware", "software"]
ProviderOptions = tuple[tuple[str, str], ...]  # keys and values
WEB_PROVIDERS = ("webgpu", "wasm", "webnn")  # a browser's, the default first


@dataclass(frozen=True)
class AdapterInfo:
    """A WebGPU adapter: a GPU, or a software driver."""

    name: str
    type: Literal["discrete", "integrated", "software", "unknown"]
    api: str
    driver: str
    features: tuple[str, ...]  # of the optional ones that the engine uses


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """Where and how a model runs."""

    backend: BackendName = "auto"
    adapter: str | None = None
    fallback: bool = True
    memory: MemoryStrategy = "plan"
    kernels: KernelFamily = "auto"
    provider: str = "cpu"  # this and what follows are ONNX Runtime's
    threads: int = 0  # 0 leaves it the choice
    level: Level = "all"
    provider_options: ProviderOptions = ()
    ort_web: str | None = None  # the folder of the browser backend's onnxruntime-web; None for the nearest
    headless: bool = False  # whether that backend starts a Chromium of its own, and not the default browser

    def __post_init__(self) -> None:
        # Results are filed under these options, so a dict, or the same pairs in another order, become equal pairs.
        pairs = sorted((key, str(value)) for key, value in dict(self.provider_options).items())
        object.__setattr__(self, "provider_options", tuple(pairs))
        if self.ort_web is not None:
            object.__setattr__(self, "ort_web", str(self.ort_web))  # It may be a Path.


@dataclass(frozen=True)
class BackendInfo:
    """One entry in the list of places where a model can run."""

    title: str
    options: RunOptions  # that choose it
    adapter: AdapterInfo | None = None
    can_tune: bool = False
    has_settings: bool = False  # whether it has options of its own, for which the window has a dialog
    imports_profiles: bool = False  # whether profiles that its runtime wrote elsewhere can be read
    has_providers: bool = False  # whether it shares a model out among execution providers
    uses_browser: bool = False  # whether it needs a browser and onnxruntime-web, for which the window has a dialog


@dataclass(frozen=True)
class OrtWebSearch:
    """The outcome of looking for onnxruntime-web."""

    description: str  # the version and the folder, or why there is none
    can_install: bool = False  # whether there is none, and npm could fetch one


@dataclass(frozen=True)
class NodeProblem:
    """A node that falls back to the CPU or cannot run, with the reason."""

    node: str
    op: str
    reason: str


@dataclass(frozen=True)
class NodeCost:
    """The estimated cost of one node."""

    flops: int  # in a whole run, so over all of a loop's iterations
    result_bytes: int
    dispatches: int  # none for a view, for shape arithmetic and on the CPU
    shaders: tuple[int, ...] = ()  # places in the estimate's list
    calls: int = 1  # in a run; 0 in a branch that is not taken
    flops_per_call: int | None = 0  # on average, or if it were called; None where that is unknown
    partial: bool = False  # whether only a run can tell all its calls, so that `flops` is a lower bound


@dataclass(frozen=True)
class CostEstimate:
    """What a run would cost and where its nodes would run, worked out without running."""

    adapter: AdapterInfo | None  # None: WebGPU's default limits and no optional features
    flops: int
    fallbacks: tuple[NodeProblem, ...]
    unsupported: tuple[NodeProblem, ...]
    unsized_nodes: int  # that `flops` counts in part or not at all, since their shapes or iterations are unknown
    costs: Mapping[str, NodeCost] = field(default_factory=dict)  # of the sized nodes, where asked for
    shaders: tuple[str, ...] = ()  # WGSL
    assumed_branches: tuple[str, ...] = ()  # the Ifs whose condition is unknown, and whose larger branch is counted

    @property
    def flops_partial(self) -> bool:
        return self.unsized_nodes > 0


@dataclass(frozen=True)
class Tuned:
    """The outcome of autotuning one kernel at one shape."""

    problem: str
    default: str
    winner: str
    times_ms: Mapping[str, float]  # of the whole node, by variant
