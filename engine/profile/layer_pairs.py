"""Pairs a float model's nodes with those of its quantized form, whatever the quantizer named them.

Conversions are left out of both graphs, and a quantized operator counts as its float form. Layers are then paired by
how their weights correlate, and the other nodes as `diff` pairs them: by name, and by their neighbours.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.matching import Pairing, Side, match_models
from onnxscope.engine.graph.values import Array, constant_of, name_of, stored_tensor
from onnxscope.engine.ops.operators import Trait, operator_of
from onnxscope.engine.records.comparisons import NodePairs
from onnxscope.engine.records.differences import ModelDiff
from onnxscope.engine.records.operators import Kind

_LAYER_KINDS = (Kind.CONVOLUTION, Kind.MATMUL)
_QUANTIZERS = ("QuantizeLinear", "DynamicQuantizeLinear")
_DEQUANTIZE = "DequantizeLinear"
_INTEGER_SUMS = ("MatMulInteger", "ConvInteger")
# Two weights are compared by their first elements. Unrelated ones of 64 correlate by about 0.12.
_MIN_ELEMENTS = 64
_MAX_ELEMENTS = 512
_MIN_CORRELATION = 0.7
_MAX_STEPS_TO_A_WEIGHT = 3


def is_quantized(model: ir.Model) -> bool:
    """Whether any of its weights or activations are."""
    nodes = model.graph.all_nodes()
    return any(node.op_type == _DEQUANTIZE or operator_of(node).has(Trait.QUANTIZED) for node in nodes)


def pair_nodes(old: ir.Model, new: ir.Model) -> tuple[ModelDiff, NodePairs]:
    """How two models differ, and which of their nodes to compare, whether they are quantized or not."""
    differences, renamed = match_models(old, new)
    if is_quantized(old) or is_quantized(new):
        return differences, pair_layers(old, new)
    return differences, NodePairs(renamed, {}, {})


def pair_layers(old: ir.Model, new: ir.Model) -> NodePairs:
    """Pairs the nodes of two models, either or both of which are quantized."""
    before = _FloatView(old)
    after = _FloatView(new)
    pairing = Pairing(before, after, _by_weights(before.nodes, after.nodes))
    # Folding can change a weight beyond recognition, and removes the neighbours. That leaves shapes and order.
    pairing.pair_the_rest(_weight_shape, unique=False)
    renamed = {name_of(earlier): name_of(later) for earlier, later in pairing.pairs.items()}
    return NodePairs(renamed, before.served(), after.served())


class _FloatView(Side):
    """A model without its conversions."""

    def __init__(self, model: ir.Model) -> None:
        self._conversions: dict[ir.Node, None] = {}
        for node in model.graph.all_nodes():
            if self._converts(node):
                self._conversions[node] = None
        super().__init__(model, left_out=self._conversions)

    def _converts(self, node: ir.Node) -> bool:
        """Whether the node quantizes or dequantizes, in one step or as Mul(Cast(sums), Mul(scale, scale))."""
        if node.op_type in (*_QUANTIZERS, _DEQUANTIZE):
            return True
        sources = [source for value in node.inputs if value and (source := value.producer()) is not None]
        if node.op_type == "Cast":
            return any(source.op_type in _INTEGER_SUMS for source in sources)
        scaling = (source for source in sources if source.op_type in ("Cast", "DynamicQuantizeLinear"))
        return node.op_type == "Mul" and any(source in self._conversions for source in scaling)

    def operator(self, node: ir.Node) -> Hashable:
        kind = operator_of(node).kind
        if kind in _LAYER_KINDS:
            return kind
        return node.op_type.removeprefix("QLinear").removesuffix("BlockQuantized")

    def predecessors(self, node: ir.Node) -> list[ir.Node]:
        return list(self._beyond_conversions(node, ir.Node.predecessors))

    def successors(self, node: ir.Node) -> list[ir.Node]:
        return list(self._beyond_conversions(node, _readers_of_the_result))

    def _beyond_conversions(self, node: ir.Node, step: Callable[[ir.Node], Iterable[ir.Node]]) -> Iterator[ir.Node]:
        for neighbour in step(node):
            if neighbour in self._conversions:
                yield from self._beyond_conversions(neighbour, step)
            elif neighbour in self.fingerprints:
                yield neighbour

    def served(self) -> dict[str, str]:
        """For each conversion, the node that it quantizes for, or else the one whose result it dequantizes."""
        served = {}
        for node in self._conversions:
            readers = self.successors(node)
            layers = [each for each in readers if operator_of(each).kind in _LAYER_KINDS]
            makers = self.predecessors(node)
            if node.op_type in _QUANTIZERS:
                choices = [*layers, *readers, *makers]
            elif node.op_type == _DEQUANTIZE:
                choices = [*layers, *makers, *readers]
            else:
                # The product of two scales has only the way to its Mul in common with its layer.
                scaling = node.successors()[0] if _multiplies_scales(node) and node.successors() else node
                choices = [each for each in self.predecessors(scaling) if each.op_type in _INTEGER_SUMS]
            if choices:
                served[name_of(node)] = name_of(choices[0])
        return served


def _multiplies_scales(node: ir.Node) -> bool:
    return node.op_type == "Mul" and all(source.op_type != "Cast" for source in node.predecessors())


def _readers_of_the_result(node: ir.Node) -> Sequence[ir.Node]:
    """A node's successors, without those that read only the scale which it found."""
    return node.outputs[0].consumers() if node.op_type == "DynamicQuantizeLinear" else node.successors()


def _by_weights(old: Sequence[ir.Node], new: Sequence[ir.Node]) -> list[tuple[ir.Node, ir.Node]]:
    """Pairs the layers whose weights correlate with each other's, and with no third one's nearly as well."""
    old_layers, old_rows = _weight_starts(old)
    new_layers, new_rows = _weight_starts(new)
    if not old_layers or not new_layers:
        return []
    # A quantizer may store a matrix transposed.
    correlations = np.maximum.reduce([old_rows[:, a] @ new_rows[:, b].T for a in (0, 1) for b in (0, 1)])
    is_close = correlations > _MIN_CORRELATION
    is_unique = is_close & (is_close.sum(0, keepdims=True) == 1) & (is_close.sum(1, keepdims=True) == 1)
    return [(old_layers[row], new_layers[column]) for row, column in np.argwhere(is_unique)]


def _weight_shape(_: Side, node: ir.Node) -> Hashable:
    weight = _weight_of(node) if operator_of(node).kind is Kind.CONVOLUTION else None
    return None if weight is None else weight.shape


def _weight_starts(nodes: Sequence[ir.Node]) -> tuple[list[ir.Node], Array]:
    """The layers that have weights, with the first elements of each and of its transpose, as unit vectors."""
    layers = []
    rows = []
    for node in nodes:
        weight = _weight_of(node) if operator_of(node).kind in _LAYER_KINDS else None
        if weight is not None and weight.size >= _MIN_ELEMENTS:
            layers.append(node)
            rows.append([_unit_start(weight), _unit_start(weight.T if weight.ndim == 2 else weight)])
    return layers, np.array(rows)


def _unit_start(weight: Array) -> Array:
    # A convolution's filters are scaled one by one, so each is brought to the same spread.
    length = min(weight[0].size, _MAX_ELEMENTS) if weight.ndim > 2 else min(weight.size, _MAX_ELEMENTS)
    count = min(weight.size, _MAX_ELEMENTS) // length
    filters = np.nan_to_num(weight.flat[: count * length].astype(np.float64), posinf=0, neginf=0).reshape(count, length)
    filters -= filters.mean(1, keepdims=True)
    spreads = filters.std(1, keepdims=True)
    start = (filters / np.where(spreads > 0, spreads, 1)).reshape(-1)
    start = np.pad(start, (0, _MAX_ELEMENTS - start.size))
    return np.asarray(start / (np.linalg.norm(start) or 1))


def _weight_of(layer: ir.Node) -> Array | None:
    """The largest constant that the layer reads, directly or through conversions. Of packed ones, only the start."""
    values = [value for value in layer.inputs[1:] if value]
    for _ in range(_MAX_STEPS_TO_A_WEIGHT):
        values = [_before_conversion(value) for value in values]
    sizes = {value: tensor.size for value in values if (tensor := stored_tensor(value)) is not None}
    weight = constant_of(max(sizes, key=sizes.__getitem__)) if sizes else None
    if weight is None or weight.dtype.kind == "O":
        return None
    if layer.op_type != "MatMulNBits":
        return weight
    bits = layer.attributes.get_int("bits", 4) or 4
    packed = weight.reshape(-1)[:_MAX_ELEMENTS].view(np.uint8)
    return np.ravel((packed[:, None] >> np.arange(0, 8, bits)) & (2**bits - 1))


def _before_conversion(value: ir.Value) -> ir.Value:
    producer = value.producer()
    if producer is None or producer.op_type not in (_DEQUANTIZE, "QuantizeLinear", "Cast", "Transpose", "Identity"):
        return value
    return producer.inputs[0] or value
