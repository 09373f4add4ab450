"""Changes the model's opset with ONNX's version converter."""

from typing import Annotated

import onnx
import onnx.version_converter
import onnx_ir as ir

from onnxscope.engine.graph.identity import assign_identities, origins_of, set_origins
from onnxscope.engine.graph.old_opsets import OLDEST_OPSET
from onnxscope.engine.graph.shapes import without_large_weights
from onnxscope.engine.graph.values import ENGINE_DOMAIN, default_of, name_of, set_default
from onnxscope.engine.graph.weights import WeightReader
from onnxscope.engine.passes.definition import Option, graph_pass
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.inline_functions import inline, own_functions
from onnxscope.engine.passes.opset_repairs import repair_conversion
from onnxscope.engine.records.errors import UnsupportedError, UsageError

_VERSION = Option("The opset to convert to.", minimum=OLDEST_OPSET, maximum=onnx.defs.onnx_opset_version())


@graph_pass("set-opset", "standard", "Convert to another opset", default=False, reveals_shapes=True)
def set_opset(editor: Editor, *, version: Annotated[int, _VERSION] = 21) -> None:
    """Each node → its equivalent in the other opset, as one rewrite."""
    if version == editor.opset or "" not in editor.model.opset_imports:
        return
    # The converter silently drops local functions.
    inline(editor, own_functions(editor.model))
    model = editor.model
    if any(node.domain == ENGINE_DOMAIN or node.op_identifier() in model.functions for node in editor.nodes()):
        raise UsageError("The opset cannot change around fused nodes, or functions that do not inline. Set it first.")
    editor.begin()
    graph = _converted_graph(editor, version)
    old_nodes = {node.name: node for node in editor.nodes()}
    _inherit_origins(graph, old_nodes)
    model.graph = graph
    lowest_ir_version = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", version)])
    model.ir_version = max(model.ir_version, lowest_ir_version)
    editor.log(old_nodes.values(), graph.all_nodes(), (), f"ONNX's converter rewrote opset {editor.opset} as {version}")


def _converted_graph(editor: Editor, version: int) -> ir.Graph:
    """Runs the converter on a copy without the large weights, and puts them back."""
    light = editor.model.clone()
    weights = without_large_weights(light)
    try:
        proto = onnx.version_converter.convert_version(ir.serde.serialize_model(light), version)
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        cause = str(error).rpartition("failed: ")[2].strip()
        raise UnsupportedError(f"ONNX's converter cannot go from opset {editor.opset} to {version}: {cause}") from error
    converted = ir.serde.deserialize_model(proto)
    WeightReader(None).read_all(converted)
    graph = converted.graph
    for value in [each for each in graph.inputs if each.name in weights]:
        graph.inputs.remove(value)
        value.const_value = weights[name_of(value)]
        graph.register_initializer(value)
    for value, old in zip(graph.inputs, editor.model.graph.inputs, strict=False):
        set_default(value, default_of(old))
    graph.metadata_props.update(editor.model.graph.metadata_props)
    repair_conversion(editor, graph, version)
    assign_identities(converted)
    return graph


def _inherit_origins(graph: ir.Graph, old_nodes: dict[str | None, ir.Node]) -> None:
    """Gives each node the origins of the old one with its name or its output, or else those of its consumer."""
    by_output = {value.name: node for node in old_nodes.values() for value in node.outputs}
    for node in reversed(list(graph.all_nodes())):
        consumer = next((each for value in node.outputs for each in value.consumers()), node)
        source = old_nodes.get(node.name) or by_output.get(node.outputs[0].name) or consumer
        set_origins(node, origins_of(source))
        node.metadata_props.update(source.metadata_props)
