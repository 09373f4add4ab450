"""Transposes through tiles in workgroup memory, so that both the reads and the writes are contiguous."""

import math
from collections.abc import Sequence

from onnxscope.engine.gpu.builder import Builder, Parameter
from onnxscope.engine.gpu.tensors import Tensor, ceil_div

_SIDE = 32
_LANES = 256
# A narrower matrix leaves most of a tile empty, and the cache holds all the lines that a plain copy reads from.
_MIN_SIDE = 16


def wants_tiles(k: Builder, sizes: Sequence[int], x_strides: Sequence[int], y_strides: Sequence[int]) -> bool:
    """Whether to copy this box in tiles. That needs x to be contiguous along one axis, and y along another."""
    if 1 not in x_strides[:-1] or y_strides[-1] != 1 or min(sizes[x_strides.index(1)], sizes[-1]) < _MIN_SIDE:
        return False
    usable = ["elements", "tiles"] if k.capabilities.software else ["tiles", "elements"]
    return k.choose("transpose", (*sizes, *x_strides), usable) == "tiles"


def copy_in_tiles(
    k: Builder,
    sizes: Sequence[int],
    x: Tensor,
    x_start: int,
    x_strides: Sequence[int],
    y: Tensor,
    y_start: int,
    y_strides: Sequence[int],
) -> None:
    """Copies a box of elements from x to y, with a workgroup for each tile."""
    down = x_strides.index(1)
    # The other axes, with one more of size 1 so that a single matrix needs no shader of its own.
    others = [(sizes[axis], x_strides[axis], y_strides[axis]) for axis in range(len(sizes) - 1) if axis != down]
    batch, x_batch, y_batch = zip(*(others or [(1, 0, 0)]), strict=True)
    tiles_down = ceil_div(sizes[down], _SIDE)
    tiles_across = ceil_div(sizes[-1], _SIDE)
    parameters: dict[str, Parameter] = {
        "size": batch, "x_batch": x_batch, "y_batch": y_batch, "x_start": x_start, "y_start": y_start,
        "rows": sizes[down], "columns": sizes[-1], "tiles_down": tiles_down, "tiles_across": tiles_across,
        "x_column_stride": x_strides[-1], "y_row_stride": y_strides[down],
    }  # fmt: skip
    # The box may be a part of either tensor.
    moved_bytes = (min(math.prod(sizes), x.size) + math.prod(sizes)) * x.dtype.itemsize
    k.dispatch(
        "transpose",
        {"x": x},
        {"y": y},
        parameters,
        threads=math.prod(batch) * tiles_down * tiles_across * _LANES,
        workgroup=_LANES,
        workgroup_bytes=_SIDE * (_SIDE + 1) * max(x.dtype.itemsize, 4),
        variant="transpose, tiles",
        moved_bytes=moved_bytes,
        by_group=True,
        rank=len(batch),
        side=_SIDE,
    )
