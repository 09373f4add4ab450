"""Names a unit after what it computes."""

from onnxscope.engine.graph.structure.dataflow import ANCHORS, Dataflow
from onnxscope.engine.graph.structure.regions import Unit
from onnxscope.engine.records.operators import Kind

_TELLING_KINDS = ANCHORS | {Kind.NORMALIZATION, Kind.ACTIVATION, Kind.REDUCTION}
_ABBREVIATIONS = {"BatchNormalization": "BN", "LayerNormalization": "LN", "InstanceNormalization": "IN"}
# x · gate(x), by the operator in the gate.
_GATED_ACTIVATIONS = {"Erf": "GELU", "Sigmoid": "SiLU", "HardSigmoid": "HardSwish", "Clip": "HardSwish"}
_POOLS = {"GlobalAveragePool", "ReduceMean"}
_MAX_WORDS = 4


def name_of_unit(flow: Dataflow, unit: Unit) -> str:
    """A block's role, such as "Attention", or a layer's operators, such as "Conv–BN–Relu"."""
    if len(unit.core) > 1 and flow.anchors_in(unit.core.start, unit.core.stop):
        return _block_name(flow, unit.core)
    words = [word for region in (unit.core, *unit.trailing) for word in _words(flow, region)]
    distinct = list(dict.fromkeys(words)) or [flow.ops[unit.core[-1]]]
    # A slash would read as a level of the scope.
    return "–".join(distinct[:_MAX_WORDS]).replace("/", " ")


def _words(flow: Dataflow, region: range) -> list[str]:
    ops = [flow.ops[node] for node in region]
    if len(region) > 1:
        if "ReduceMean" in ops and "Sqrt" in ops:
            return ["Norm"]
        gates = [_GATED_ACTIVATIONS[op] for op in ops if op in _GATED_ACTIVATIONS]
        if len(gates) == 1 and ops[-1] == "Mul":
            return gates
    telling = [flow.ops[node] for node in region if flow.kinds[node] in _TELLING_KINDS]
    return [_ABBREVIATIONS.get(op, op) for op in telling]


def _block_name(flow: Dataflow, region: range) -> str:
    ops = {flow.ops[node] for node in region}
    kinds = [flow.kinds[node] for node in region]
    join = flow.ops[region[-1]]
    if Kind.ATTENTION in kinds or ("Softmax" in ops and kinds.count(Kind.MATMUL) > 1):
        return "Attention"
    if join == "Mul" and ops & _POOLS and ops & {"Sigmoid", "HardSigmoid", "Clip"}:
        return "Squeeze-excite"
    if join == "Concat":
        return "Branches"
    if join not in ("Add", "Sum"):
        return "Block"
    if kinds.count(Kind.MATMUL) > 1 and Kind.CONVOLUTION not in kinds:
        return "Feed-forward"
    return "Residual"
