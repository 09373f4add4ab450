"""Fuses chains of element-wise nodes, so that one generated kernel computes each."""

import onnx_ir as ir

from onnxscope.engine.graph.values import ENGINE_DOMAIN, attribute_values, constant_of, is_op
from onnxscope.engine.ops.fused import ChainStep
from onnxscope.engine.ops.operators import Trait, names_with
from onnxscope.engine.passes.definition import graph_pass
from onnxscope.engine.passes.editor import Editor

# Mod has no GPU kernel for floats, so it would take its whole chain to the CPU.
_FUSABLE = names_with(Trait.ELEMENTWISE) - {"Mod"}
_RESULT_TYPES = ("float32", "float16", "bool")
# With its output, a kernel then stays within WebGPU's default of 8 storage bindings.
_MAX_INPUTS, _MAX_STEPS = 7, 24


@graph_pass(
    "fuse-elementwise", "engine", "Fuse chains of element-wise nodes into one kernel each", removes_kernels=True
)
def fuse_elementwise(editor: Editor) -> None:
    candidates = {node: index for index, node in enumerate(editor.nodes(*_FUSABLE)) if _is_fusable(editor, node)}
    for last in reversed(candidates):
        if last.graph is None:
            continue
        chain = _grow(editor, last, candidates)
        if len(chain) > 1:
            nodes, inputs = sorted(chain, key=candidates.__getitem__), _inputs_of(chain)
            numbers = {value: at for at, value in enumerate([*inputs, *(node.outputs[0] for node in nodes)])}
            steps = [
                ChainStep(n.op_type, [numbers[x] if x else None for x in n.inputs], attribute_values(n)) for n in nodes
            ]
            reason = "each result is read only by the next nodes of the chain, element by element"
            attributes = {"steps": [step.to_text() for step in steps]}
            editor.replace(nodes, "Elementwise", inputs, attributes, reason, domain=ENGINE_DOMAIN)


def _is_fusable(editor: Editor, node: ir.Node) -> bool:
    """Integer arithmetic is left out, because it is mostly shape arithmetic, which the host works out."""
    given = [value for value in node.inputs if value]
    takes = (*_RESULT_TYPES, "int32", *(("int64", "int8", "uint8") if is_op(node, "Cast") else ()))
    variable = any(constant_of(value) is None for value in given)
    return variable and editor.dtype(node.outputs[0]) in _RESULT_TYPES and all(editor.dtype(x) in takes for x in given)


def _inputs_of(chain: dict[ir.Node, None]) -> list[ir.Value]:
    return list(dict.fromkeys(x for node in reversed(chain) for x in node.inputs if x and x.producer() not in chain))


def _grow(editor: Editor, last: ir.Node, candidates: dict[ir.Node, int]) -> dict[ir.Node, None]:
    """Takes in producers, latest first, while nothing outside the chain reads them."""
    chain, refused = {last: None}, set[ir.Node]()
    while frontier := [p for x in _inputs_of(chain) if (p := x.producer()) in candidates and p and p not in refused]:
        producer = max(frontier, key=candidates.__getitem__)
        value, larger = producer.outputs[0], {**chain, producer: None}
        if (
            value.is_graph_output()
            or producer.graph is not last.graph
            or any(n not in chain for n in value.consumers())
        ):
            reason = "its output is also read outside the chain"
        elif len(larger) > _MAX_STEPS or len(_inputs_of(larger)) > _MAX_INPUTS:
            reason = f"the chain after it would have more than {_MAX_INPUTS} inputs or {_MAX_STEPS} steps"
        else:
            chain = larger
            continue
        refused.add(producer)
        editor.decline(producer, reason)
    return chain
