"""Dispatches the kernels that build on `rows.wgsl`."""

from collections.abc import Mapping
from typing import Any

from onnxscope.engine.gpu.builder import Builder, Parameter
from onnxscope.engine.gpu.tensors import Tensor

# Past this, one thread would sum too imprecisely, and come near the drivers' limit on loops.
_LONGEST_ROW_FOR_ONE_THREAD = 4096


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
    """`layout` is (outer, length, inner); the kernel goes along each row `sweeps` times."""
    outer, length, inner = layout
    # In a workgroup, neighbouring lanes read neighbouring elements.
    usable = ["256"] if length > _LONGEST_ROW_FOR_ONE_THREAD else ["1", "64"] if length >= 64 else ["1"]
    if not k.capabilities.software and inner == 1:
        usable.reverse()
    lanes = int(k.choose("rows", (template, *layout), usable))
    k.dispatch(
        template,
        inputs,
        outputs,
        {**parameters, "length": length, "inner": inner},
        threads=outer * inner * lanes,
        workgroup=lanes if lanes > 1 else 64,
        workgroup_bytes=lanes * 16,
        loop_trips=sweeps * (length // lanes + 10),
        variant=f"{template}, {'workgroup' if lanes > 1 else 'thread'} per row",
        by_group=lanes > 1,
        lanes=lanes,
        **settings,
    )
