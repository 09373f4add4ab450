"""The result shapes of ONNX Runtime's operators for language models, from their inputs' shapes and their attributes.

Like the other rules for inference, each holds for every input that its operator accepts.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from onnxscope.engine.records.graph import Dim, Shape

# All that the rules read.
ATTRIBUTES = (
    "K", "N", "transB", "bits", "gather_axis", "num_heads", "q_num_heads", "kv_num_heads", "kv_cache_bit_width",
    "ndim", "dilation", "channels_last", "input_channels", "state_channels_last", "state_length", "state_window",
)  # fmt: skip


@dataclass(frozen=True)
class Operands:
    """What inference knows of a node."""

    shapes: Mapping[int, Shape | None]  # of each input that is given, by its position
    integers: Mapping[str, int]  # the attributes that are single integers
    is_uint8: bool = False  # of the first input

    def shape(self, index: int) -> Shape | None:
        return self.shapes.get(index)

    def dims(self, index: int, rank: int) -> Shape:
        """The input's sizes if it has this rank, or else as many unknown ones."""
        shape = self.shape(index)
        return shape if shape is not None and len(shape) == rank else (None,) * rank


def _scaled(dim: Dim, times: int | None, divisor: int | None) -> Dim:
    if not isinstance(dim, int) or times is None or not divisor or dim * times % divisor:
        return None
    return dim * times // divisor


def packed_matmul(node: Operands) -> Shape | None:
    a = node.shape(0)
    columns = node.integers.get("N" if node.integers.get("transB", 1) else "K")
    return (*a[:-1], columns) if a else None


def quantized_gather(node: Operands) -> Shape | None:
    table = node.shape(0)
    indices = node.shape(1)
    axis = node.integers.get("gather_axis", 0)
    if table is None or indices is None or not -len(table) <= axis < len(table):
        return None
    if node.is_uint8:
        table = (*table[:-1], _scaled(table[-1], 8, node.integers.get("bits", 4)))
    axis %= len(table)
    return (*table[:axis], *indices, *table[axis + 1 :])


def _head_size(node: Operands) -> Dim:
    heads = node.integers.get("num_heads", 0)
    packed_heads = 0 if 1 in node.shapes else 2 * node.integers.get("kv_num_heads", 0)
    return _scaled(node.dims(0, 3)[2], 1, heads + packed_heads)


def grouped_attention(node: Operands) -> Shape:
    return (*node.dims(0, 3)[:2], _scaled(_head_size(node), node.integers.get("num_heads"), 1))


def grouped_cache(node: Operands) -> Shape:
    """Its length depends on the value of an input. A cache in 4 bits is narrower than its heads."""
    size = None if node.integers.get("kv_cache_bit_width") else _head_size(node)
    return (node.dims(0, 3)[0], node.integers.get("kv_num_heads"), None, size)


def linear_attention(node: Operands) -> Shape:
    heads = node.integers.get("kv_num_heads", 0)
    output_heads = max(heads, node.integers.get("q_num_heads", 0))
    return (*node.dims(0, 3)[:2], _scaled(node.dims(2, 3)[2], output_heads, heads))


def linear_attention_state(node: Operands) -> Shape:
    batch, _, width = node.dims(0, 3)
    heads = node.integers.get("kv_num_heads")
    state = (batch, heads, _scaled(width, 1, node.integers.get("q_num_heads")), _scaled(node.dims(2, 3)[2], 1, heads))
    window = node.integers.get("state_window", 0)
    return (window, *state) if window else state


def delta_net(node: Operands) -> Shape | None:
    if 2 in node.shapes:
        return node.shape(2)
    packed = node.shape(0)
    return (*packed[:-1], *node.dims(6, 4)[1:3]) if packed else None


def delta_net_state(node: Operands) -> Shape:
    if 6 in node.shapes:
        return node.dims(6, 4)
    q = node.shape(0) or (None,)
    v = (None, None, *(node.shape(2) or ()))
    return (None, *v[-2:], q[-1])


def causal_conv(node: Operands) -> Shape | None:
    x = node.shape(0)
    return (*x[:-1], None) if x and node.integers.get("input_channels") else x


def causal_conv_state(node: Operands) -> Shape | None:
    if 3 in node.shapes:
        return node.shape(3)
    x = node.shape(0)
    is_plain = node.integers.get("ndim", 1) == 1 and node.integers.get("state_channels_last", -1) == -1
    if x is None or not is_plain or any(map(node.integers.get, ("state_window", "state_length", "input_channels"))):
        return None
    taps = node.dims(1, 3)[2]
    kept = (taps - 1) * node.integers.get("dilation", 1) if isinstance(taps, int) else None
    axis = 1 if node.integers.get("channels_last") else 2
    return (*x[:axis], kept, *x[axis + 1 :])


def varlen_conv_state(node: Operands) -> Shape:
    return node.dims(4, 3)
