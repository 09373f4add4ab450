"""Where a model runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

BackendName = Literal["auto", "wgpu", "numpy", "onnxruntime"]
Level = Literal["none", "basic", "extended", "all"]
MemoryStrategy = Literal["plan", "pool", "none"]


@dataclass(frozen=True)
class AdapterInfo:
    name: str
    type: Literal["discrete", "integrated", "software", "unknown"]
    api: str
    driver: str
    features: tuple[str, ...]  # of the optional ones that the engine uses


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    backend: BackendName = "auto"
    adapter: str | None = None
    fallback: bool = True
    memory: MemoryStrategy = "plan"
    provider: str = "cpu"  # these three are ONNX Runtime's
    threads: int = 0  # 0 leaves it the choice
    level: Level = "all"


@dataclass(frozen=True)
class NodeProblem:
    node: str
    op: str
    reason: str


@dataclass(frozen=True)
class NodeCost:
    flops: int
    result_bytes: int
    dispatches: int  # none for a view, for shape arithmetic and on the CPU
    shaders: tuple[int, ...] = ()  # places in the forecast's list


@dataclass(frozen=True)
class CostEstimate:
    """What a run would do, worked out without running."""

    adapter: AdapterInfo | None  # None: WebGPU's default limits and no optional features
    flops: int
    fallbacks: tuple[NodeProblem, ...]
    unsupported: tuple[NodeProblem, ...]
    unsized_nodes: int  # behind data-dependent shapes: left out of `flops`, and placed by operator alone
    costs: Mapping[str, NodeCost] = field(default_factory=dict)  # of the sized nodes, where asked for
    shaders: tuple[str, ...] = ()  # WGSL


@dataclass(frozen=True)
class Tuned:
    problem: str
    default: str
    winner: str
    times_ms: Mapping[str, float]  # of the whole node, by variant
