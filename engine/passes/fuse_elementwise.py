"""Fusion of chains of element-wise nodes, so that one generated kernel computes each chain."""

import onnx_ir as ir

from onnxscope.engine.graph.values import ENGINE_DOMAIN, attribute_values, constant_of, is_op
from onnxscope.engine.ops.fused.elementwise import Instruction
from onnxscope.engine.ops.operators import Trait, names_with
from onnxscope.engine.passes.definition import graph_pass
from onnxscope.engine.passes.editor import Editor

# Mod has no GPU kernel for floats, so it would take its whole chain to the CPU.
_FUSABLE = names_with(Trait.ELEMENTWISE) - {"Mod"}
_RESULT_TYPES = ("float32", "float16", "bool")
# With its output, a kernel then stays within WebGPU's default of 8 storage bindings.
_MAX_INPUTS = 7
_MAX_STEPS = 24

_Chain = dict[ir.Node, None]  # an ordered set, from the last node backwards


@graph_pass(
    "fuse-elementwise", "engine", "Fuse chains of element-wise nodes into one kernel each", removes_kernels=True
)
def fuse_elementwise(editor: Editor) -> None:
    """h(g(f(a, b), c)) → Elementwise(a, b, c), with f, g and h as its steps, if nothing else reads f or g."""
    positions = {node: index for index, node in enumerate(editor.nodes(*_FUSABLE)) if _is_fusable(editor, node)}
    for last in reversed(positions):
        if last.graph is None:
            continue
        chain = _grow(editor, last, positions)
        if len(chain) > 1:
            _fuse(editor, sorted(chain, key=positions.__getitem__), _inputs_of(chain))


def _fuse(editor: Editor, nodes: list[ir.Node], inputs: list[ir.Value]) -> None:
    # A step names its operands by number: first the chain's inputs, and then the steps' results.
    values = inputs + [node.outputs[0] for node in nodes]
    numbers = {value: number for number, value in enumerate(values)}
    steps = []
    for node in nodes:
        operands = [numbers[value] if value else None for value in node.inputs]
        steps.append(Instruction(node.op_type, operands, attribute_values(node)).to_text())
    reason = "each result is read only by the next nodes of the chain, element by element"
    editor.replace(nodes, "Elementwise", inputs, {"steps": steps}, reason, domain=ENGINE_DOMAIN)


def _is_fusable(editor: Editor, node: ir.Node) -> bool:
    """Whether a chain can hold the node. Integer results are mostly shape arithmetic, which is left to the host."""
    inputs = [value for value in node.inputs if value]
    if all(constant_of(value) is not None for value in inputs):
        return False
    input_types = [*_RESULT_TYPES, "int32"]
    if is_op(node, "Cast"):
        input_types += ["int64", "int8", "uint8"]
    return editor.dtype(node.outputs[0]) in _RESULT_TYPES and all(editor.dtype(x) in input_types for x in inputs)


def _inputs_of(chain: _Chain) -> list[ir.Value]:
    return list(dict.fromkeys(x for node in reversed(chain) for x in node.inputs if x and x.producer() not in chain))


def _grow(editor: Editor, last: ir.Node, positions: dict[ir.Node, int]) -> _Chain:
    """Returns the chain that ends in this node. It takes in fusable producers, latest first."""
    chain: _Chain = {last: None}
    refused: set[ir.Node] = set()
    while True:
        producers = filter(None, (value.producer() for value in _inputs_of(chain)))
        frontier = [node for node in producers if node in positions and node not in refused]
        if not frontier:
            return chain
        producer = max(frontier, key=positions.__getitem__)
        if reason := _why_it_stays_outside(producer, chain):
            refused.add(producer)
            editor.decline(producer, reason)
        else:
            chain[producer] = None


def _why_it_stays_outside(producer: ir.Node, chain: _Chain) -> str | None:
    result = producer.outputs[0]
    read_outside = any(node not in chain or node.graph is not producer.graph for node in result.consumers())
    if result.is_graph_output() or read_outside:
        return "its output is also read outside the chain"
    longer = {**chain, producer: None}
    if len(longer) > _MAX_STEPS or len(_inputs_of(longer)) > _MAX_INPUTS:
        return f"the chain after it would have more than {_MAX_INPUTS} inputs or {_MAX_STEPS} steps"
    return None
