"""Attributes a model's weights to the kernels that read them."""

from collections.abc import Container, Sequence

import onnx_ir as ir

from onnxscope.engine.graph.values import name_of, stored_tensor
from onnxscope.engine.inputs.language.context_length import ROTARY_TABLES
from onnxscope.engine.ops.operators import Trait, operator_of
from onnxscope.engine.records.profile import KernelRecord


def weight_bytes_by_kernel(model: ir.Model, kernels: Sequence[KernelRecord], *, with_tables: bool = True) -> list[int]:
    """The stored size of the weights that each kernel is the first to read.

    A weight may reach it through nodes that run no kernel, such as views and those that are computed while planning.
    Without `with_tables`, a kernel does not count a weight of which it only picks some rows, and a
    mixture of experts counts only as many experts as one token takes.
    """
    nodes = {name_of(node): node for node in ir.traversal.RecursiveGraphIterator(model.graph)}
    nodes_by_kernel = [_nodes_run_by(kernel, nodes) for kernel in kernels]
    running = {name for names in nodes_by_kernel for name in names}
    seen: set[ir.Value] = set()
    sizes = []
    for names in nodes_by_kernel:
        pending = [value for name in names if name in nodes for value in _inputs(nodes[name], with_tables)]
        size = 0
        while pending:
            value = pending.pop()
            if value is None or value in seen:
                continue
            seen.add(value)
            tensor = stored_tensor(value)
            producer = value.producer()
            if tensor is not None:
                size += tensor.nbytes
            elif producer is not None and name_of(producer) not in running:
                pending += producer.inputs
        if not with_tables:
            size = int(size * min((_share_of_experts(nodes[name]) for name in names if name in nodes), default=1))
        sizes.append(size)
    return sizes


def _inputs(node: ir.Node, with_tables: bool) -> Sequence[ir.Value | None]:
    if with_tables:
        return node.inputs
    if operator_of(node).has(Trait.GATHERS):
        return ()
    cosines = ROTARY_TABLES.get(node.op_type)
    if cosines is None or node.domain != "com.microsoft":
        return node.inputs
    return (*node.inputs[:cosines], *node.inputs[cosines + 2 :])


def _share_of_experts(node: ir.Node) -> float:
    experts = node.inputs[2] if node.op_type in ("MoE", "QMoE") and len(node.inputs) > 2 else None
    tensor = None if experts is None else stored_tensor(experts)
    return 1.0 if tensor is None else node.attributes.get_int("k", 1) / tensor.shape.numpy()[0]


def _nodes_run_by(kernel: KernelRecord, known: Container[str]) -> Sequence[str]:
    """A kernel in a function's body is no node of the graph, so its call stands for it."""
    if kernel.counted_nodes:
        return kernel.counted_nodes
    return (kernel.name,) if kernel.name in known else kernel.nodes
