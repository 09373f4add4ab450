"""Where a model runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from onnxscope.engine.records.text import counted

Backend = Literal["auto", "wgpu", "numpy", "onnxruntime"]
Level = Literal["none", "basic", "extended", "all"]
MemoryStrategy = Literal["plan", "pool", "none"]

DRIVER_ADVICE = (
    "Install your GPU's Vulkan, Metal or DirectX 12 driver. On Debian and Ubuntu, "
    "`apt-get install libvulkan1 mesa-vulkan-drivers` covers AMD and Intel, and adds a software adapter."
)


@dataclass(frozen=True)
class AdapterInfo:
    name: str
    type: Literal["discrete", "integrated", "software", "unknown"]
    api: str
    driver: str
    features: tuple[str, ...]  # of the optional ones that the engine uses

    def describe(self) -> str:
        return f"{self.name} [{self.api}, {self.type}]"


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    backend: Backend = "auto"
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
class Forecast:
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


def describe_tuning(results: Sequence[Tuned]) -> str:
    changed = sum(each.winner != each.default for each in results)
    return f"Tuning timed {counted(len(results), 'kernel shape')}, and found a faster one for {changed:,}."


def describe_device(adapter: AdapterInfo | None) -> str:
    return f"wgpu on {adapter.describe()}" if adapter else "NumPy on the CPU"
