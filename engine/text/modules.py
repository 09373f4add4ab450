"""A profile's time, memory and FLOPs, added up in the tree of the model's modules."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from heapq import nlargest
from itertools import groupby
from operator import attrgetter

from onnxscope.engine.records.graph import shared_scope
from onnxscope.engine.records.profile import KernelRecord, Profile
from onnxscope.engine.text.wording import counted, format_bytes, format_flops, format_ms

# A module with more than this share of the time is too coarse an answer to "what is slow?".
_DOMINANT_SHARE = 0.5
_MAX_OWN_KERNELS = 2000
_RUNS = 100  # how many, and the fewest kernels in each


class Measure(Enum):
    """What modules are sized and ranked by. The values are titles."""

    TIME = "Time"
    MEMORY = "Memory"
    FLOPS = "FLOPs"


_FORMATS: dict[Measure, Callable[[float], str]] = {
    Measure.TIME: format_ms,
    Measure.MEMORY: format_bytes,
    Measure.FLOPS: format_flops,
}


@dataclass(frozen=True, eq=False)
class Module:
    """The whole model, one of its modules, or, as a leaf, one node. Its children's figures add up to its own.

    Children and totals are computed when they are asked for, so a large profile costs only what is shown of it.
    """

    label: str  # within its parent
    path: str  # a module's scope, or a node's name
    kernels: Sequence[KernelRecord]  # at any depth, in running order
    written_bytes: Sequence[int]  # for each kernel of the profile, the activations that start with it
    is_node: bool = False
    is_part: bool = False  # whether it holds only some of the kernels of the module at `path`

    @cached_property
    def time_ms(self) -> float:
        return sum([kernel.time_ms for kernel in self.kernels])

    @cached_property
    def flops(self) -> int:
        return sum([kernel.flops for kernel in self.kernels])

    @cached_property
    def has_uncounted_flops(self) -> bool:
        return any(map(attrgetter("flops_partial"), self.kernels))

    @cached_property
    def weight_bytes(self) -> int:
        return sum([kernel.weight_bytes for kernel in self.kernels])

    @cached_property
    def activation_bytes(self) -> int:
        """The size of all tensors that it writes, which are not all alive at once."""
        return sum([self.written_bytes[kernel.number] for kernel in self.kernels])

    @cached_property
    def members(self) -> tuple[str, ...]:
        """The nodes in it that ran a kernel."""
        return tuple(dict.fromkeys([kernel.name for kernel in self.kernels]))

    @cached_property
    def submodules(self) -> list["Module"]:
        """The modules directly in it, in running order."""
        if self.is_node:
            return []
        prefix = f"{self.path}/" if self.path else ""
        kernels: dict[str, list[KernelRecord]] = defaultdict(list)
        # A module that holds nothing but one other is joined with it, as in "attention/self".
        paths: dict[str, str] = {}
        for scope, run in groupby(self.kernels, attrgetter("scope")):
            if scope != self.path:
                name = scope.removeprefix(prefix).partition("/")[0]
                kernels[name] += run
                paths[name] = _shared_path(paths.get(name, scope), scope)
        modules = []
        for name, inside in kernels.items():
            path = paths[name]
            is_nameless = path == self.path  # as in "/a" and "/b", which could not be told from this module
            modules.append(Module(path.removeprefix(prefix), path, inside, self.written_bytes, is_node=is_nameless))
        return modules

    @cached_property
    def children(self) -> list["Module"]:
        """Its modules and its own nodes, in running order. Very many nodes are gathered in runs."""
        if self.is_node:
            return []
        own = [kernel for kernel in self.kernels if kernel.scope == self.path]
        leaves = self._runs_of(own) if len(own) > _MAX_OWN_KERNELS else self._nodes_of(own)
        return sorted(self.submodules + leaves, key=lambda child: child.kernels[0].number)

    def amount(self, measure: Measure) -> float:
        match measure:
            case Measure.TIME:
                return self.time_ms
            case Measure.MEMORY:
                return self.weight_bytes + self.activation_bytes
            case Measure.FLOPS:
                return self.flops

    def part(self, label: str, kernels: Sequence[KernelRecord]) -> "Module":
        """Some of its kernels, as one row."""
        return Module(label, self.path, kernels, self.written_bytes, is_part=True)

    def _nodes_of(self, kernels: Sequence[KernelRecord]) -> list["Module"]:
        by_node = defaultdict(list)
        for kernel in kernels:
            by_node[kernel.name].append(kernel)
        return [
            Module(name.rpartition("/")[2] or name, name, own, self.written_bytes, is_node=True)
            for name, own in by_node.items()
        ]

    def _runs_of(self, kernels: Sequence[KernelRecord]) -> list["Module"]:
        size = max(len(kernels) // _RUNS, _RUNS)
        runs = (kernels[start : start + size] for start in range(0, len(kernels), size))
        return [self.part(f"{run[0].name} … {run[-1].name}", run) for run in runs]


def _shared_path(one: str, other: str) -> str:
    """The innermost module that holds both of these."""
    if other == one or other.startswith(f"{one}/"):
        return one
    if one.startswith(f"{other}/"):
        return other
    return "/".join(shared_scope([tuple(one.split("/")), tuple(other.split("/"))]))


def module_tree(profile: Profile) -> Module:
    """The root of a profile's modules, which is the whole model."""
    inputs = {each.name for each in profile.inputs}
    written_bytes = [0] * len(profile.kernels)
    for allocation in profile.allocations:
        if allocation.tensor not in inputs:
            written_bytes[allocation.first_kernel] += allocation.bytes
    return Module("Whole model", "", profile.kernels, written_bytes)


def top_modules(root: Module) -> list[Module]:
    """Modules that do not overlap, slowest first. One that takes most of the time gives way to those inside it."""
    modules = root.submodules
    while modules:
        modules.sort(key=lambda module: -module.time_ms)
        slowest = modules[0]
        is_dominant = slowest.time_ms > _DOMINANT_SHARE * root.time_ms
        if not is_dominant or sum(each.time_ms for each in slowest.submodules) < slowest.time_ms / 2:
            break
        modules[:1] = slowest.submodules
    return modules


def top_nodes(root: Module, count: int) -> list[Module]:
    """The slowest nodes, wherever they lie."""
    times: dict[str, float] = defaultdict(float)
    for kernel in root.kernels:
        times[kernel.name] += kernel.time_ms
    slowest: dict[str, list[KernelRecord]] = {name: [] for name in nlargest(count, times, key=times.__getitem__)}
    for kernel in root.kernels:
        if kernel.name in slowest:
            slowest[kernel.name].append(kernel)
    return [Module(name, name, kernels, root.written_bytes, is_node=True) for name, kernels in slowest.items()]


def format_amount(module: Module, measure: Measure) -> str:
    text = _FORMATS[measure](module.amount(measure))
    is_lower_bound = measure is Measure.FLOPS and module.has_uncounted_flops
    return f"≥ {text}" if is_lower_bound else text


def format_share(module: Module, root: Module, measure: Measure = Measure.TIME) -> str:
    return f"{module.amount(measure) / (root.amount(measure) or 1):.1%}"


def describe_contents(module: Module) -> str:
    """A node's operator, or the number of a module's kernels."""
    return module.kernels[0].op if module.is_node else counted(len(module.kernels), "kernel")


def describe_module(module: Module, root: Module) -> str:
    """A module's name and all of its figures, on several lines."""
    lines = [
        module.path if module.path and not module.is_part else module.label,
        f"{describe_contents(module)}: {format_ms(module.time_ms)}, {format_share(module, root)} of the kernels' time",
        format_amount(module, Measure.FLOPS),
    ]
    if module.weight_bytes:
        lines.append(f"Reads {format_bytes(module.weight_bytes)} of weights")
    if module.activation_bytes:
        lines.append(f"Writes {format_bytes(module.activation_bytes)} of activations")
    return "\n".join(lines)
