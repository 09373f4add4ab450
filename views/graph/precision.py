"""Tells from a graph alone at which precision each node works, whichever tool quantized it."""

from onnxscope.engine.records.graph import GraphSnapshot, NodeInfo
from onnxscope.engine.records.quantization import Precision

_BLOCK_OPS = ("MatMulNBits", "GatherBlockQuantized")
_DYNAMIC_OPS = ("ConvInteger", "IntegerFullyConnected", "MatMulInteger", "MatMulIntegerToFloat", "QAttention")
_FLOATS = {"float32": Precision.FLOAT32, "float16": Precision.FLOAT16}
_WEIGHTS = {
    "int4": Precision.WEIGHTS_4,
    "uint4": Precision.WEIGHTS_4,
    "int8": Precision.WEIGHTS_8,
    "uint8": Precision.WEIGHTS_8,
}
# What lies between a stored integer weight and the layer that reads it.
_UNPACKING_OPS = ("Cast", "DequantizeLinear", "Mul", "Transpose")


def node_precisions(graph: GraphSnapshot) -> dict[str, Precision]:
    """By name, for the nodes that compute with activations or weights. Shape arithmetic has none."""
    reader = _Reader(graph)
    found = {node.name: reader.precision(node) for node in graph.nodes}
    return {name: precision for name, precision in found.items() if precision is not None}


class _Reader:
    def __init__(self, graph: GraphSnapshot) -> None:
        self._tensors = graph.tensors
        self._producers = {name: node for node in graph.nodes for name in node.outputs}
        self._consumers: dict[str, list[NodeInfo]] = {}
        self._weights: dict[str, Precision] = {}  # the float tensors that are unpacked from integer weights
        for name, tensor in graph.tensors.items():
            if tensor.constant and tensor.dtype in _WEIGHTS:
                self._weights[name] = _WEIGHTS[tensor.dtype]
        for node in graph.nodes:
            for name in node.inputs:
                self._consumers.setdefault(name, []).append(node)
            if node.op in _UNPACKING_OPS and node.inputs[0] in self._weights:
                self._weights[node.outputs[0]] = self._weights[node.inputs[0]]

    def precision(self, node: NodeInfo) -> Precision | None:
        if node.op in _BLOCK_OPS:
            return Precision.WEIGHTS_8 if dict(node.attributes).get("bits") == "8" else Precision.WEIGHTS_4
        if node.op in _DYNAMIC_OPS or node.op.startswith("DynamicQuantize"):
            return Precision.DYNAMIC_INT8
        if node.op in ("QuantizeLinear", "QGemm") or node.op.startswith("QLinear"):
            return Precision.STATIC_INT8
        if node.op == "DequantizeLinear":
            # A weight's DQ belongs to its layer.
            readers = self._consumers.get(node.outputs[0], ())
            if node.outputs[0] not in self._weights or any(map(self._is_between_q_and_dq, readers)):
                return Precision.STATIC_INT8
        elif self._is_between_q_and_dq(node) or self._is_absorbed(node):
            return Precision.STATIC_INT8
        if weight := next((self._weights[name] for name in node.inputs[:2] if name in self._weights), None):
            return weight
        result = self._tensors.get(node.outputs[0]) if node.outputs else None
        return _FLOATS.get(result.dtype or "") if result else None

    def _is_between_q_and_dq(self, node: NodeInfo) -> bool:
        """Whether it reads only dequantized tensors, and has a quantized weight or a quantized result."""
        floats = [name for name in node.inputs[:2] if name in self._tensors and self._tensors[name].dtype != "int64"]
        if all(name in self._weights for name in floats) or not all(map(self._is_dequantized, floats)):
            return False
        return node.op != "Sum" and (any(name in self._weights for name in floats) or self._is_quantized_next(node))

    def _is_absorbed(self, node: NodeInfo) -> bool:
        """Whether it is an activation that runtimes leave to the QuantizeLinear after it."""
        producer = self._producers.get(node.inputs[0]) if node.op in ("Relu", "Clip") else None
        return producer is not None and self._is_between_q_and_dq(producer) and self._is_quantized_next(node)

    def _is_dequantized(self, name: str) -> bool:
        return name in self._producers and self._producers[name].op == "DequantizeLinear"

    def _is_quantized_next(self, node: NodeInfo) -> bool:
        readers = self._consumers.get(node.outputs[0], [])
        if len(readers) == 1 and readers[0].op in ("Relu", "Clip"):
            readers = self._consumers.get(readers[0].outputs[0], [])
        return bool(readers) and all(reader.op == "QuantizeLinear" for reader in readers)
