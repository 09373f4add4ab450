"""Dispatches flash attention, which stores no scores and so needs memory only for its result."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from onnxscope.engine.gpu.builder import Builder, Parameter
from onnxscope.engine.gpu.kernels.attention_problem import Attention, Matrices, transposed_result
from onnxscope.engine.gpu.tensors import Tensor, ceil_div, round_up

# The longest rows of Q and of V that a thread keeps in variables.
_MAX_ROW_IN_REGISTERS = 128
# A system's watchdog ends a dispatch that runs for seconds, so more work than this is cut into several.
_MAX_DISPATCH_FLOPS = 2**35


@dataclass(frozen=True)
class Blocking:
    """How a variant shares the result among workgroups."""

    template: str
    lanes: int
    queries: int  # of each workgroup
    quads: int  # the vec4s of each query's result that a workgroup sums
    workgroup_bytes: int
    loop_iterations: int
    settings: Mapping[str, Any]


def blockings(k: Builder, attention: Attention) -> dict[str, Blocking]:
    """The variants that can run this attention, by name, with the best for the device first."""
    found = {"workgroup tiles": _in_workgroup_memory(attention)}
    if k.capabilities.software and max(attention.depth, attention.width) <= _MAX_ROW_IN_REGISTERS:
        found = {"registers": _in_registers(attention), **found}
    quirks = k.capabilities.quirks
    return {name: each for name, each in found.items() if quirks.allows_loop(each.loop_iterations)}


def _in_workgroup_memory(attention: Attention) -> Blocking:
    # Wider results go to several workgroups, whose threads would otherwise run out of registers.
    quads = min(round_up(attention.width, 32), 128) // 4
    tiles = ceil_div(attention.keys, 32) * (ceil_div(attention.depth, 32) + quads // 8)
    workgroup_bytes = 16 * (2 * 32 * 9 + 32 * 8 + 8 * 8 + 1)
    settings = {"whole_rows": False}
    return Blocking("flash_attention_tiles", 64, 32, quads, workgroup_bytes, 11 * tiles + 100, settings)


def _in_registers(attention: Attention) -> Blocking:
    # With two queries for each thread, each load of K or V serves two multiplications. More compile too slowly.
    settings = {"whole_rows": True, "depth_quads": ceil_div(attention.depth, 4)}
    quads = ceil_div(attention.width, 4)
    return Blocking("flash_attention_registers", 8, 16, quads, 0, attention.keys + 500, settings)


def flash_attention(k: Builder, attention: Attention, blocking: Blocking, variant: str) -> Tensor:
    shape, y_strides = transposed_result((*attention.batch, attention.queries, attention.width), attention.order)
    result = k.new(shape, attention.q.tensor.dtype)
    operands = {"q": attention.q, "k": attention.k.transposed(), "v": attention.v}
    batch_strides = {name: each.batch_strides(len(attention.batch)) for name, each in operands.items()}
    parameters, settings = attention.shader_arguments(**batch_strides, y=y_strides[:-2])
    query_blocks = ceil_div(attention.queries, blocking.queries)
    column_blocks = ceil_div(attention.width, 4 * blocking.quads)
    layout: dict[str, Parameter] = {
        **{f"{name}_stride": each.strides[-2:] for name, each in operands.items()},
        "y_stride": y_strides[-2:],
        "depth": attention.depth,
        "width": attention.width,
        "scale": float(attention.scale),
        "query_blocks": query_blocks,
        "column_blocks": column_blocks,
    }
    groups = math.prod(attention.batch) * query_blocks * column_blocks
    step = ceil_div(groups, ceil_div(attention.flops, _MAX_DISPATCH_FLOPS))
    for first in range(0, groups, step):
        end = min(first + step, groups)
        k.dispatch(
            blocking.template,
            {**{name: each.tensor for name, each in operands.items()}, **attention.mask_inputs()},
            {"y": result},
            {**parameters, **layout, "first_group": first},
            threads=(end - first) * blocking.lanes,
            workgroup=blocking.lanes,
            workgroup_bytes=blocking.workgroup_bytes,
            loop_iterations=blocking.loop_iterations,
            vectors=[name for name, each in operands.items() if _has_aligned_rows(each)],
            variant=f"flash attention, {variant}",
            flops=attention.flops * end // groups - attention.flops * first // groups,
            by_group=True,
            block_queries=blocking.queries,
            block_quads=blocking.quads,
            **settings,
            **blocking.settings,
        )
    return result


def _has_aligned_rows(x: Matrices) -> bool:
    """Whether each row is made of whole vectors of four."""
    return x.strides[-1] == 1 and x.shape[-1] % 4 == 0
