"""Groups the kinds of operators into the few that colours can tell apart."""

from onnxscope.engine.records.operators import Kind

_GROUPS = {
    "GEMM, conv": (Kind.MATMUL, Kind.CONVOLUTION, Kind.ATTENTION, Kind.RECURRENT),
    "Norm": (Kind.NORMALIZATION,),
    "Activation": (Kind.ACTIVATION,),
    "Reduction": (Kind.REDUCTION, Kind.POOLING),
    "Movement": (Kind.LAYOUT, Kind.INDEXING, Kind.RESIZE, Kind.CAST, Kind.SHAPE, Kind.CREATION, Kind.SEQUENCE),
    "Element-wise": (Kind.ELEMENTWISE,),
    "Other": (Kind.CONTROL_FLOW, Kind.RANDOM, Kind.OTHER),
}
# The groups' labels, in the legend's order.
KINDS = tuple(_GROUPS)
# For each kind, its group's place in KINDS.
KIND_PLACES = {kind: place for place, kinds in enumerate(_GROUPS.values()) for kind in kinds}
