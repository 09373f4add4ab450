"""What a device can do, as far as kernels need to know."""

from collections.abc import Mapping
from dataclasses import dataclass, field

# In `Capabilities.avoided`, this takes the place of a family before the name of an operator.
WHOLE_OPERATOR = "operator"


@dataclass(frozen=True)
class Quirks:
    """The faults of one driver that kernels work around, whichever family of defaults they take."""

    # The driver silently ends an invocation's loops after about this many iterations in all.
    max_loop_iterations: int | None = None
    # The driver compiles a shader again for each value of a uniform that bounds a loop.
    inlines_uniforms: bool = False
    # The driver makes a loop over the lanes of each load, so a kernel with many loads takes seconds to compile.
    loads_lane_by_lane: bool = False

    def allows_loop(self, iterations: int) -> bool:
        return self.max_loop_iterations is None or iterations <= self.max_loop_iterations


@dataclass(frozen=True)
class Capabilities:
    """A device's limits and features. The defaults are WebGPU's guaranteed limits, with no optional features."""

    # Whether kernels take the defaults that suit a CPU. `--kernels` sets it, so it says nothing about the driver.
    software: bool = False
    quirks: Quirks = Quirks()
    float16: bool = False
    int64: bool = False
    subgroups: bool = False  # of any size from 4 to 128, which only a shader can tell
    binding_bytes: int = 128 * 2**20
    buffer_bytes: int = 256 * 2**20
    storage_bindings: int = 8
    workgroup_bytes: int = 16 * 2**10
    groups_per_dimension: int = 65535
    # The variant that won autotuning, by problem. A family's name stands for all of its problems.
    choices: Mapping[str, str] = field(default_factory=dict, hash=False)
    # The variants that gave wrong results on this driver, each after its family's name.
    avoided: frozenset[tuple[str, str]] = frozenset()

    def avoids(self, family: str, variant: str) -> bool:
        """Whether a variant is known to be wrong. Counts above 1, such as split-K's, run the same code."""
        if _is_several(variant):
            return any(name == family and _is_several(other) for name, other in self.avoided)
        return (family, variant) in self.avoided


def _is_several(variant: str) -> bool:
    return variant.isdecimal() and variant != "1"
