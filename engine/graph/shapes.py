"""Types and symbolic shapes of all values: what is proven, for rewrites, and what is likely, for display.

Only the inputs' annotations are trusted, because those inside a file are often stale. The proof is onnx's inference,
with the rules of inference_rules.py. onnx-shape-inference finds much more, but by assuming the usual: that x[:10] has
10 elements, that both branches of an If give one rank, or that a Loop keeps its values' shapes. So it is only shown.
"""

import logging
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir
from onnx_shape_inference import infer_symbolic_shapes

import onnxscope.engine.graph.likely_rules  # noqa: F401
from onnxscope.engine.graph.inference_gaps import is_beyond_onnx, is_unbind, misses_rank, standard_opset
from onnxscope.engine.graph.inference_rules import (
    STAND_IN_DOMAIN,
    forget_names_in_scan_outputs,
    is_extension,
    make_stand_in,
)
from onnxscope.engine.graph.map_types import hide_maps, restore_maps
from onnxscope.engine.graph.summary import declared
from onnxscope.engine.graph.value_types import DeclaredValue, TensorType, ValueType, tensor_dtype
from onnxscope.engine.graph.values import (
    ENGINE_DOMAIN,
    Array,
    DType,
    constant_of,
    declared_shape,
    is_op,
    name_of,
    root_graphs,
    stored_tensor,
    subgraphs_of,
    values_of,
)
from onnxscope.engine.records.graph import Dim, Shape


@dataclass(frozen=True)
class Fact:
    """What inference knows of a value."""

    type: ValueType | None = None  # holds for every input
    shape: Shape | None = None  # and so does this
    likely_shape: Shape | None = None  # holds for the usual inputs, so it is only displayed
    likely_type: ValueType | None = None  # a guess for display, where the type is not proven

    @property
    def dtype(self) -> DType | None:
        """The NumPy dtype, if the value is known to be a tensor."""
        return tensor_dtype(self.type)


Facts = Mapping[str, Fact]

# Inference reads the values of shape parameters only, and those are short.
_MAX_SHAPE_PARAMETER_SIZE = 256
_FAR_SLICE_END = 10**7
_INVENTED_SYMBOL = re.compile(r"\b(unk__|_d)\d+\b")

_log = logging.getLogger(__name__)
logging.getLogger("onnx_shape_inference").setLevel(logging.CRITICAL)


def infer_shapes(
    model: ir.Model, earlier: Facts | None = None, input_shapes: Mapping[str, tuple[int, ...]] | None = None
) -> Facts:
    """Infers the type and the shape of every value.

    `earlier` holds an earlier step's facts, which still hold, and stand in where an operator is not ONNX's.
    """
    skeleton = skeleton_of(model, earlier, input_shapes)
    symbols = {dim for value in skeleton.graph.inputs for dim in declared_shape(value) or () if isinstance(dim, str)}
    proven = _infer_with_onnx(_proto_for_inference(skeleton))
    _open_far_slice_ends(skeleton, proven)
    try:
        infer_symbolic_shapes(skeleton, warn_on_missing=False, adopt_declared_symbols=False)
    except Exception:  # A young library: what it found before failing is still worth showing.
        _log.debug("symbolic shape inference stopped early", exc_info=True)
    facts = dict(earlier or {})
    for name, guessed in _annotations(skeleton).items():
        found = proven.get(name, DeclaredValue(name))
        known = facts.get(name, Fact())
        shape = _merge(_in_terms_of(found.shape, symbols), known.shape)
        likely = _merge(_merge(shape, _in_terms_of(guessed.shape, symbols)), known.likely_shape)
        facts[name] = Fact(found.type or known.type, shape, likely, guessed.type or known.likely_type)
    return facts


def _open_far_slice_ends(skeleton: ir.Model, proven: Mapping[str, DeclaredValue]) -> None:
    """Turns each Slice's end that means "all", such as tf2onnx's 10⁹, into the one that the library knows as that."""
    for node in skeleton.graph.all_nodes():
        if not is_op(node, "Slice") or len(node.inputs) < 3 or not node.outputs:
            continue
        ends = constant_of(node.inputs[2])
        if ends is None or ends.dtype.kind != "i":
            continue
        is_far = ends >= _FAR_SLICE_END
        shape = proven.get(name_of(node.outputs[0]), DeclaredValue("")).shape
        is_sized = shape is not None and all(isinstance(dim, int) for dim in shape)
        if is_far.any() and not is_sized:
            opened = ir.tensor(np.where(is_far, np.iinfo(ends.dtype).max, ends).astype(ends.dtype))
            node.replace_input_with(2, ir.Value(type=ir.TensorType(opened.dtype), const_value=opened))


def sizes_for(model: ir.Model, inputs: Mapping[str, Array]) -> Facts:
    """What onnx alone can tell of the tensors in a run on these inputs. It is quick, and assumes nothing."""
    skeleton = skeleton_of(model, None, {name: array.shape for name, array in inputs.items()})
    proto = _proto_for_inference(skeleton)
    for name, array in inputs.items():
        if array.size <= _MAX_SHAPE_PARAMETER_SIZE and array.dtype.kind in "if":
            proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return {name: Fact(each.type, _in_terms_of(each.shape, set())) for name, each in _infer_with_onnx(proto).items()}


def completed_annotations(model: ir.Model) -> dict[str, DeclaredValue]:
    """The model's own annotations with what onnx infers from them, which is what ONNX Runtime knows of each value."""
    light = model.clone()
    without_large_weights(light)
    return _infer_with_onnx(ir.serde.serialize_model(light))


def skeleton_of(
    model: ir.Model, earlier: Facts | None = None, input_shapes: Mapping[str, tuple[int, ...]] | None = None
) -> ir.Model:
    """A copy without annotations, in which large weights are inputs and so cost nothing to serialize."""
    skeleton = model.clone()
    earlier = earlier or {}
    input_shapes = input_shapes or {}
    for value in skeleton.graph.inputs:
        if isinstance(value.type, ir.OpaqueType):  # Such as a map, which has no shape.
            continue
        # Some exporters write 0 for a dynamic size, so no rewrite may count on one.
        written = declared_shape(value)
        sizes = None if written is None else tuple(dim or None for dim in written)
        _set_shape(value, input_shapes.get(name_of(value), sizes))
    for graph in list(skeleton.graphs()):
        if graph is not skeleton.graph:
            for value in graph.inputs:
                value.shape = None
        for node in graph:
            if is_op(node, "Loop"):
                _detach_condition(node)
            if is_unbind(node):
                node.resize_inputs(1)
            is_opaque = _is_opaque(node, skeleton)
            for value in node.outputs:
                known = earlier.get(name_of(value)) if is_opaque else None
                _set_shape(value, known.shape if known else None)
                if not is_opaque:
                    value.type = None
                elif known and isinstance(known.type, TensorType) and value.type is None:
                    value.type = known.type.to_ir()
    without_large_weights(skeleton)
    return skeleton


def _detach_condition(loop: ir.Node) -> None:
    """Keeps onnx from taking the first condition's shape for that of every iteration's."""
    if len(loop.inputs) < 2:
        return
    loop.replace_input_with(1, None)
    for body in subgraphs_of(loop):
        for condition in list(body.inputs)[1:2]:
            condition.type = ir.TensorType(ir.DataType.BOOL)


def _is_opaque(node: ir.Node, model: ir.Model) -> bool:
    """Whether inference has no definition of the node, so that only its declaration can tell its results' types."""
    if node.domain == ENGINE_DOMAIN:
        return True
    if not node.domain or node.op_identifier() in model.functions:
        return False
    return not onnx.defs.has(node.op_type, node.domain) and not is_extension(
        node.domain, node.op_type, standard_opset(model)
    )


def without_large_weights(model: ir.Model) -> dict[str, ir.TensorProtocol]:
    """Turns large weights into inputs, so that ONNX's tools can take a model of any size. Returns them by name."""
    weights = {}
    for graph in list(model.graphs()):
        for value in list(values_of(graph)):
            if (tensor := stored_tensor(value)) is None:
                continue
            value.type = ir.TensorType(tensor.dtype)
            value.shape = ir.Shape(tensor.shape.numpy())
            if tensor.size > _MAX_SHAPE_PARAMETER_SIZE and not value.is_graph_output():
                weights[name_of(value)] = tensor
                _turn_into_input(value, graph, model.graph)
    return weights


def _turn_into_input(weight: ir.Value, graph: ir.Graph, main: ir.Graph) -> None:
    stand_in = ir.Value(name=weight.name, type=weight.type, shape=weight.shape)
    weight.replace_all_uses_with(stand_in)
    producer = weight.producer()
    if producer is not None and is_op(producer, "Constant"):
        graph.remove(producer)
    else:
        del graph.initializers[name_of(weight)]
    main.inputs.append(stand_in)


def _set_shape(value: ir.Value, shape: Shape | None) -> None:
    value.shape = None if shape is None else ir.Shape(shape)


def serialized(
    model: ir.Model, is_chosen: Callable[[ir.Node], bool], change: Callable[[onnx.NodeProto], None]
) -> onnx.ModelProto:
    """The model as a protobuf, with the chosen nodes changed, in subgraphs and functions too."""
    proto = ir.serde.serialize_model(model)
    restore_maps(proto)

    def visit(graph: ir.Graph, nodes: Iterable[onnx.NodeProto]) -> None:
        for node, written in zip(graph, nodes, strict=True):
            for attribute in written.attribute:
                if attribute.HasField("g"):
                    visit(node.attributes[attribute.name].as_graph(), attribute.g.node)
            if is_chosen(node):
                change(written)

    roots: list[onnx.GraphProto | onnx.FunctionProto] = [proto.graph, *proto.functions]
    for graph, root in zip(root_graphs(model), roots, strict=True):
        visit(graph, root.node)
    for importer in (proto, *proto.functions):
        importer.opset_import.add(domain=STAND_IN_DOMAIN, version=1)
    return proto


def _proto_for_inference(skeleton: ir.Model) -> onnx.ModelProto:
    def needs_rule(node: ir.Node) -> bool:
        return is_op(node, "Loop") or is_beyond_onnx(node, skeleton) or misses_rank(node, skeleton)

    def apply_rule(node: onnx.NodeProto) -> None:
        if node.op_type == "Loop":
            forget_names_in_scan_outputs(node)
        else:
            make_stand_in(node)

    return serialized(skeleton, needs_rule, apply_rule)


def _infer_with_onnx(proto: onnx.ModelProto) -> dict[str, DeclaredValue]:
    try:
        inferred = onnx.shape_inference.infer_shapes(proto, data_prop=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError):
        _log.debug("onnx's shape inference failed", exc_info=True)
        return {}
    hide_maps(inferred)
    return _annotations(ir.serde.deserialize_model(inferred))


def _annotations(model: ir.Model) -> dict[str, DeclaredValue]:
    return {value.name: declared(value) for graph in model.graphs() for value in values_of(graph) if value.name}


def _in_terms_of(shape: Shape | None, symbols: set[str]) -> Shape | None:
    """Forgets the names that inference made up, which mean nothing to a user and differ between runs."""

    def kept(dim: Dim) -> Dim:
        invented = isinstance(dim, str) and dim not in symbols and _INVENTED_SYMBOL.search(dim)
        return None if invented else dim

    return None if shape is None else tuple(map(kept, shape))


def _merge(plain: Shape | None, symbolic: Shape | None) -> Shape | None:
    """Combines two accounts of one shape. Where their ranks differ, `plain` wins."""
    if plain is None or symbolic is None or len(plain) != len(symbolic):
        return symbolic if plain is None else plain
    return tuple(map(_merge_dim, plain, symbolic))


def _merge_dim(plain: Dim, symbolic: Dim) -> Dim:
    """Prefers a size to a name, and a name to nothing. Sizes that disagree are unknown."""
    if isinstance(plain, int) and isinstance(symbolic, int) and plain != symbolic:
        return None
    return symbolic if plain is None or isinstance(symbolic, int) else plain
