"""Dispatches the kernels that build on `rows.wgsl`."""

from collections.abc import Mapping, Sequence
from typing import Any

from onnxscope.engine.gpu.builder import Builder, Parameter
from onnxscope.engine.gpu.tensors import Tensor

# Past this, one thread would sum too imprecisely, and come near the drivers' limit on loops.
_MAX_ROW_FOR_ONE_THREAD = 4096
# Below this, a card has lanes to spare for each row.
_FEW_ROWS = 256


def dispatch_rows(
    k: Builder,
    template: str,
    inputs: Mapping[str, Tensor | None],
    outputs: Mapping[str, Tensor | None],
    layout: tuple[int, int, int],
    parameters: Mapping[str, Parameter],
    *,
    sweeps: int,
    **settings: Any,
) -> None:
    """Runs a kernel that folds rows, with a thread or a workgroup for each.

    `layout` is (outer, length, inner); the kernel goes along each row `sweeps` times.
    """
    outer, length, inner = layout
    if length > _MAX_ROW_FOR_ONE_THREAD:
        usable = ["256"]
    elif length < 64:
        usable = ["1"]
    elif inner == 1 and not k.capabilities.software:
        # In a workgroup, neighbouring lanes then read neighbouring elements.
        usable = ["256", "64", "1"] if length >= 1024 and outer < _FEW_ROWS else ["64", "1"]
    else:
        usable = ["1", "64"]
    lanes = int(k.choose("rows", (template, *layout), usable))
    # WGSL's subgroup functions take no 64-bit integers.
    narrow = all(x is None or x.dtype.itemsize <= 4 for x in inputs.values())
    subgroups = lanes > 1 and narrow and folds_in_subgroups(k, (template, *layout))
    variant = f"{template}, {'workgroup' if lanes > 1 else 'thread'} per row"
    k.dispatch(
        template,
        inputs,
        outputs,
        {**parameters, "length": length, "inner": inner},
        threads=outer * inner * lanes,
        workgroup=lanes if lanes > 1 else 64,
        workgroup_bytes=lanes * 16,
        loop_iterations=sweeps * (length // lanes + 70),
        variant=f"{variant}, subgroups" if subgroups else variant,
        by_group=lanes > 1,
        lanes=lanes,
        subgroups=subgroups,
        **settings,
    )


def folds_in_subgroups(k: Builder, sizes: Sequence[object]) -> bool:
    """Whether a workgroup's lanes combine their values through subgroups, which takes fewer barriers."""
    if not k.capabilities.subgroups or k.capabilities.software:
        return False
    return k.choose("fold", sizes, ["subgroups", "workgroup memory"]) == "subgroups"
