"""What a device can do, as far as kernels need to know."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Capabilities:
    """A device's limits and features. The defaults are WebGPU's guaranteed limits, with no optional features."""

    software: bool = False
    float16: bool = False
    int64: bool = False
    binding_bytes: int = 128 * 2**20
    buffer_bytes: int = 256 * 2**20
    storage_bindings: int = 8
    workgroup_bytes: int = 16 * 2**10
    groups_per_dimension: int = 65535
    # The variant that won autotuning, by problem. A family's name stands for all of its problems.
    choices: Mapping[str, str] = field(default_factory=dict, hash=False)
