"""Types and ranks of the results that onnx's inference does not know, or gets wrong.

Such a node is swapped for a stand-in operator, whose inference applies the rules here. A rule holds for every input
that the operator accepts, and says nothing where it would have to guess.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import onnx
from onnx.defs import OpSchema

from onnxscope.engine.graph import language_model_shapes as sized
from onnxscope.engine.records.graph import Dim, Shape

STAND_IN_DOMAIN = "onnxscope.inference"
_STAND_IN = "StandIn"

_InputShapes = Sequence[Shape | None]
_ShapeRule = Callable[[_InputShapes], Shape | None]


def _unknown(shapes: _InputShapes) -> Shape | None:
    return None


def _same_shape(shapes: _InputShapes) -> Shape | None:
    return shapes[0]


def _same_rank(shapes: _InputShapes) -> Shape | None:
    return None if shapes[0] is None else (None,) * len(shapes[0])


def _fixed_sizes(shapes: _InputShapes) -> Shape | None:
    return None if shapes[0] is None else tuple(dim if isinstance(dim, int) else None for dim in shapes[0])


def _rank(rank: int) -> _ShapeRule:
    return lambda shapes: (None,) * rank


def _broadcast_rank(*inputs: int) -> _ShapeRule:
    def rule(shapes: _InputShapes) -> Shape | None:
        ranks = [len(shape) for index, shape in enumerate(shapes) if index in inputs and shape is not None]
        return (None,) * max(ranks) if len(ranks) == len(inputs) else None

    return rule


def _matmul_rank(shapes: _InputShapes) -> Shape | None:
    # A vector among the operands takes an axis away.
    if any(shape is None or len(shape) < 2 for shape in shapes[:2]):
        return None
    return _broadcast_rank(0, 1)(shapes)


def _rank_of_target(shapes: _InputShapes) -> Shape | None:
    target = shapes[1]
    if target is None or len(target) != 1 or not isinstance(target[0], int):
        return None
    return (None,) * target[0]


@dataclass(frozen=True)
class _Result:
    """What is certain of one of an operator's outputs."""

    shape: _ShapeRule = _unknown
    type_of: int | None = 0  # the input whose element type it has
    element: int = onnx.TensorProto.UNDEFINED  # its type where that input is left out, or where none decides it
    sizes: Callable[[sized.Operands], Shape | None] | None = None  # in place of `shape`, if attributes decide it


_LIKE_INPUT = _Result(_same_shape)
_OF_INPUTS_RANK = _Result(_same_rank)
_STATISTIC = _Result(_same_rank, type_of=None)
_FLOAT = onnx.TensorProto.FLOAT
_MASK_INDEX = _Result(_rank(1), type_of=None, element=onnx.TensorProto.INT32)
_SKIP_NORM = (_LIKE_INPUT, _STATISTIC, _STATISTIC, _LIKE_INPUT)

# The standard's operators, for the nodes whose sizes onnx gets wrong or whose rank it misses.
_STANDARD: dict[str, tuple[_Result, ...]] = {
    **dict.fromkeys(("Resize", "Upsample", "Slice", "ConvTranspose", "AveragePool", "LpPool"), (_OF_INPUTS_RANK,)),
    "MaxPool": (_OF_INPUTS_RANK, _Result(_same_rank, type_of=None, element=onnx.TensorProto.INT64)),
    "Loop": (_Result(_fixed_sizes),),  # for one item of a scan output
    "Range": (_Result(_rank(1)),),
    "Reshape": (_Result(_rank_of_target),),
    "Squeeze": (_Result(),),
}
# ONNX Runtime files these in the standard domain. Their result has the scale's type, which may not be the input's.
_NORMS: dict[str, tuple[_Result, ...]] = {
    "LayerNormalization": (_Result(_same_shape, type_of=1), _STATISTIC, _STATISTIC),
    "SimplifiedLayerNormalization": (_Result(_same_shape, type_of=1), _STATISTIC),
}
_MICROSOFT: dict[str, tuple[_Result, ...]] = {
    **dict.fromkeys(("Gelu", "BiasGelu", "FastGelu", "QuickGelu", "RotaryEmbedding"), (_LIKE_INPUT,)),
    **dict.fromkeys(("QLinearLeakyRelu", "QLinearSigmoid", "QLinearSoftmax"), (_LIKE_INPUT,)),
    **dict.fromkeys(("FusedConv", "QLinearAveragePool", "QLinearGlobalAveragePool"), (_OF_INPUTS_RANK,)),
    **dict.fromkeys(("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"), _SKIP_NORM),
    **dict.fromkeys(("FusedMatMul", "DynamicQuantizeMatMul"), (_Result(_matmul_rank),)),
    **dict.fromkeys(("QLinearAdd", "QLinearMul"), (_Result(_broadcast_rank(0, 3)),)),
    "Attention": (_Result(_rank(3)), _Result(_rank(5))),
    "QAttention": (_Result(_rank(3), type_of=3), _Result(_rank(5), type_of=3)),
    "MultiHeadAttention": (_Result(_rank(3)), _Result(_rank(4)), _Result(_rank(4))),
    "EmbedLayerNormalization": (_Result(_rank(3), type_of=2), _MASK_INDEX, _Result(_rank(3), type_of=2)),
    "QEmbedLayerNormalization": (_Result(_rank(3), type_of=8), _MASK_INDEX),
    "FusedGemm": (_Result(_rank(2)),),
    "QGemm": (_Result(_rank(2), type_of=8, element=_FLOAT),),
    "MatMulIntegerToFloat": (_Result(_matmul_rank, type_of=2),),
    "DynamicQuantizeLSTM": (_Result(_rank(4)), _Result(_rank(3)), _Result(_rank(3))),
    "QuantizeLinear": (_Result(_same_shape, type_of=2, element=onnx.TensorProto.UINT8),),
    "DequantizeLinear": (_Result(_same_shape, type_of=1),),
    "QLinearConcat": (_Result(_broadcast_rank(2), type_of=1),),
    "QLinearWhere": (_Result(_broadcast_rank(0, 1, 4), type_of=1),),
}
_GROUPED_ATTENTION = (
    _Result(sizes=sized.grouped_attention),
    _Result(sizes=sized.grouped_cache, type_of=3),
    _Result(sizes=sized.grouped_cache, type_of=4),
)
_LANGUAGE_MODELS: dict[str, tuple[_Result, ...]] = {
    **dict.fromkeys(("MoE", "QMoE", "GatedAdd", "GatedRMSNorm", "MRotaryEmbedding"), (_LIKE_INPUT,)),
    **dict.fromkeys(("MatMulNBits", "MatMulBnb4"), (_Result(sizes=sized.packed_matmul),)),
    **dict.fromkeys(("GroupQueryAttention", "SparseAttention"), _GROUPED_ATTENTION),
    "GatherBlockQuantized": (_Result(sizes=sized.quantized_gather, type_of=2),),
    "LinearAttentionGate": (_LIKE_INPUT, _LIKE_INPUT),
    "LinearAttention": (_Result(sizes=sized.linear_attention), _Result(sizes=sized.linear_attention_state, type_of=3)),
    "GatedDeltaNet": (
        _Result(sizes=sized.delta_net),
        _Result(sizes=sized.delta_net_state, type_of=None, element=_FLOAT),
    ),
    "CausalConvWithState": (_Result(sizes=sized.causal_conv), _Result(sizes=sized.causal_conv_state)),
    "VarlenCausalConvWithState": (_LIKE_INPUT, _Result(sizes=sized.varlen_conv_state)),
}
_RULES = {"": _STANDARD | _NORMS, "com.microsoft": _MICROSOFT | _LANGUAGE_MODELS}


def is_extension(domain: str, op: str, opset: int) -> bool:
    """Whether ONNX Runtime defines the operator at this opset of the standard, and a rule here covers it."""
    if domain:
        return op in _RULES.get(domain, {})
    return op in _NORMS and not onnx.defs.has(op, opset)


def make_stand_in(node: onnx.NodeProto) -> None:
    """Has the node's results inferred by the rules here. Without a rule, nothing is known of them."""
    original = {"domain": node.domain, "op": node.op_type}
    integers = [attribute for attribute in node.attribute if attribute.type == onnx.AttributeProto.INT]
    del node.attribute[:]
    node.attribute.extend(each for each in integers if each.name in sized.ATTRIBUTES)
    node.attribute.extend(onnx.helper.make_attribute(key, text) for key, text in original.items())
    # To inference, an input of unknown type looks like one that is left out.
    given = [index for index, name in enumerate(node.input) if name]
    node.attribute.add(name="given", type=onnx.AttributeProto.INTS, ints=given)
    node.domain = STAND_IN_DOMAIN
    node.op_type = _STAND_IN


def forget_names_in_scan_outputs(loop: onnx.NodeProto) -> None:
    """Keeps named sizes out of a Loop's scan outputs, where each becomes 0 if there is no iteration."""
    for body in (attribute.g for attribute in loop.attribute):
        # The body's inputs are the counter, and one for each output that is not a scan output.
        for index, output in enumerate(body.output[len(body.input) - 1 :]):
            item = onnx.helper.make_node("Loop", [output.name], [f"{output.name}:{STAND_IN_DOMAIN}:{index}"])
            make_stand_in(item)
            body.node.append(item)
            if output.HasField("type"):
                body.value_info.append(output)
            output.CopyFrom(onnx.ValueInfoProto(name=item.output[0]))


def _infer_stand_in(context: onnx.shape_inference.InferenceContext) -> None:
    domain, op = (context.get_attribute(key).s.decode() for key in ("domain", "op"))
    inputs = [context.get_input_type(index) for index in range(context.get_num_inputs())]
    given = list(context.get_attribute("given").ints)
    shapes = [_shape_of(each) for each in inputs]
    attributes = {name: context.get_attribute(name) for name in sized.ATTRIBUTES}
    integers = {name: attribute.i for name, attribute in attributes.items() if attribute is not None}
    is_uint8 = bool(inputs and inputs[0] and inputs[0].tensor_type.elem_type == onnx.TensorProto.UINT8)
    operands = sized.Operands({index: shapes[index] for index in given}, integers, is_uint8)
    # No rule reads more than two shapes by position, and a faulty node may have fewer inputs.
    shapes += [None, None]
    results = _RULES.get(domain, {}).get(op, ())
    for index, result in enumerate(results[: context.get_num_outputs()]):
        element = result.element
        if result.type_of is not None and result.type_of in given:
            source = inputs[result.type_of]
            element = onnx.TensorProto.UNDEFINED if source is None else source.tensor_type.elem_type
        if element != onnx.TensorProto.UNDEFINED:
            shape = result.shape(shapes) if result.sizes is None else result.sizes(operands)
            context.set_output_type(index, onnx.helper.make_tensor_type_proto(element, shape))


def _shape_of(value_type: onnx.TypeProto | None) -> Shape | None:
    if value_type is None or not value_type.tensor_type.HasField("shape"):
        return None
    return tuple(map(_dim_of, value_type.tensor_type.shape.dim))


def _dim_of(dim: onnx.TensorShapeProto.Dimension) -> Dim:
    return dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None


def _register_stand_in() -> None:
    variadic = OpSchema.FormalParameterOption.Variadic
    any_values = OpSchema.FormalParameter("values", "T", param_option=variadic, is_homogeneous=False, min_arity=0)
    schema = OpSchema(
        _STAND_IN,
        STAND_IN_DOMAIN,
        since_version=1,
        inputs=[any_values],
        outputs=[any_values],
        type_constraints=[("T", ["tensor(float)"], "Never checked.")],
    )
    schema.set_type_and_shape_inference_function(_infer_stand_in)
    onnx.defs.register_schema(schema)


_register_stand_in()
