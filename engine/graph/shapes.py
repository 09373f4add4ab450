"""Types and symbolic shapes of all values: onnx's own inference merged with onnx-shape-inference.

Only the inputs' annotations are trusted, because those inside a file are often stale. onnx-shape-inference finds many
more sizes, but by assuming the usual: that x[:10] has 10 elements, or that two dynamic sizes which broadcast are equal.
So its sizes are only shown, and rewrites get just its ranks and types.
"""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir
from onnx_shape_inference import infer_symbolic_shapes

from onnxscope.engine.graph.summary import declared
from onnxscope.engine.graph.value_types import DeclaredValue, TensorType, ValueType, tensor_dtype
from onnxscope.engine.graph.values import (
    Array,
    DType,
    constant_of,
    declared_shape,
    is_op,
    name_of,
    stored_tensor,
    values_of,
)
from onnxscope.engine.records.graph import Dim, Shape


@dataclass(frozen=True)
class Fact:
    """What inference knows of a value."""

    type: ValueType | None = None
    shape: Shape | None = None  # holds for every input
    likely_shape: Shape | None = None  # holds for the usual inputs, so it is only displayed

    @property
    def dtype(self) -> DType | None:
        """The NumPy dtype, if the value is known to be a tensor."""
        return tensor_dtype(self.type)


Facts = Mapping[str, Fact]

# Inference reads the values of shape parameters only, and those are short.
_MAX_SHAPE_PARAMETER_SIZE = 256
_HIDDEN_DOMAIN = "onnxscope.hidden"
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
    proto = ir.serde.serialize_model(skeleton)
    doubtful = _doubtful(model)
    try:
        infer_symbolic_shapes(skeleton, warn_on_missing=False, adopt_declared_symbols=False)
    except Exception:  # A young library: what it found before failing still holds.
        _log.debug("symbolic shape inference stopped early", exc_info=True)
    # It also guesses which dynamic sizes a Squeeze without axes removes.
    knows_ranks = not any(map(_is_squeeze_without_axes, model.graph.all_nodes()))
    facts = dict(earlier or {})
    by_library = _annotations(skeleton)
    _hide_from_onnx(proto.graph, {name: by_library[name] for name in doubtful if name in by_library})
    by_onnx = _infer_with_onnx(proto)
    for name, symbolic in by_library.items():
        plain = by_onnx.get(name, DeclaredValue(name))
        known = facts.get(name, Fact())
        shape = _merge(_in_terms_of(plain.shape, symbols), known.shape)
        likely = _merge(_merge(shape, _in_terms_of(symbolic.shape, symbols)), known.likely_shape)
        if shape is None and likely is not None and knows_ranks:
            shape = (None,) * len(likely)
        facts[name] = Fact(plain.type or symbolic.type or known.type, shape, likely)
    return facts


def _is_squeeze_without_axes(node: ir.Node) -> bool:
    return is_op(node, "Squeeze") and len(node.inputs) + len(node.attributes) < 2


def sizes_for(model: ir.Model, inputs: Mapping[str, Array]) -> Facts:
    """What onnx alone can tell of the tensors in a run on these inputs. It is quick, and assumes nothing."""
    skeleton = skeleton_of(model, None, {name: array.shape for name, array in inputs.items()})
    proto = ir.serde.serialize_model(skeleton)
    for name, array in inputs.items():
        if array.size <= _MAX_SHAPE_PARAMETER_SIZE and array.dtype.kind in "if":
            proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    _hide_from_onnx(proto.graph, {name: DeclaredValue(name) for name in _doubtful(model)})
    return {name: Fact(each.type, _in_terms_of(each.shape, set())) for name, each in _infer_with_onnx(proto).items()}


def skeleton_of(
    model: ir.Model, earlier: Facts | None = None, input_shapes: Mapping[str, tuple[int, ...]] | None = None
) -> ir.Model:
    """A copy without annotations, in which large weights are inputs and so cost nothing to serialize."""
    skeleton = model.clone()
    earlier = earlier or {}
    input_shapes = input_shapes or {}
    for value in skeleton.graph.inputs:
        # Some exporters write 0 for a dynamic size, so no rewrite may count on one.
        written = declared_shape(value)
        sizes = None if written is None else tuple(dim or None for dim in written)
        _set_shape(value, input_shapes.get(name_of(value), sizes))
    for graph in list(skeleton.graphs()):
        if graph is not skeleton.graph:
            for value in graph.inputs:
                value.shape = None
        for node in graph:
            for value in node.outputs:
                known = earlier.get(name_of(value)) if node.domain else None
                _set_shape(value, known.shape if known else None)
                if not node.domain:
                    value.type = None
                elif known and isinstance(known.type, TensorType) and value.type is None:
                    value.type = known.type.to_ir()
    without_large_weights(skeleton)
    return skeleton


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


def _doubtful(model: ir.Model) -> set[str]:
    """The names of the results whose sizes onnx may get wrong."""
    return {name_of(node.outputs[0]) for node in model.graph.all_nodes() if node.outputs and _is_misjudged(node, model)}


def _is_misjudged(node: ir.Node, model: ir.Model) -> bool:
    """Whether onnx's inference can give this node other sizes than runtimes do."""
    if (function := model.functions.get(node.op_identifier())) is not None:
        return any(_is_misjudged(inner, model) for inner in function.all_nodes())
    if not is_op(node, "Resize", "Upsample", "ConvTranspose", "MaxPool", "AveragePool", "LpPool"):
        return False
    given = {name: attribute.value for name, attribute in node.attributes.items()}
    if is_op(node, "Resize", "Upsample"):
        scales = [given.get("scales", ()), *(constant_of(value) for value in node.inputs[1:])]
        # Scales that are exact in a few bits give the same sizes however they are rounded.
        return any(np.any(np.asarray(each, np.float64) * 1024 % 1) for each in scales if each is not None)
    if is_op(node, "ConvTranspose"):
        return str(given.get("auto_pad")).startswith("SAME")
    return bool(given.get("ceil_mode"))


def _hide_from_onnx(graph: onnx.GraphProto, results: Mapping[str, DeclaredValue]) -> None:
    """Makes the nodes with these results unknown operators, of which only the type and the rank are given."""
    if not results:
        return
    for node in graph.node:
        if node.output and (known := results.get(node.output[0])):
            node.domain = _HIDDEN_DOMAIN
            if isinstance(known.type, TensorType) and known.shape is not None:
                rank_only = [None] * len(known.shape)
                graph.value_info.append(onnx.helper.make_tensor_value_info(known.name, known.type.element, rank_only))
        for attribute in node.attribute:
            _hide_from_onnx(attribute.g, results)


def _infer_with_onnx(proto: onnx.ModelProto) -> dict[str, DeclaredValue]:
    proto.opset_import.add(domain=_HIDDEN_DOMAIN, version=1)
    try:
        inferred = onnx.shape_inference.infer_shapes(proto, data_prop=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError):
        _log.debug("onnx's shape inference failed", exc_info=True)
        return {}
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
