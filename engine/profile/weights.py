"""Attributes a model's weights to the kernels that read them."""

from collections.abc import Container, Sequence

import onnx_ir as ir

from onnxscope.engine.graph.values import name_of, stored_tensor
from onnxscope.engine.records.profile import KernelRecord


def weight_bytes_by_kernel(model: ir.Model, kernels: Sequence[KernelRecord]) -> list[int]:
    """The stored size of the weights that each kernel is the first to read.

    A weight may reach it through nodes that run no kernel, such as views and those that are computed while planning.
    """
    nodes = {name_of(node): node for node in ir.traversal.RecursiveGraphIterator(model.graph)}
    nodes_by_kernel = [_nodes_run_by(kernel, nodes) for kernel in kernels]
    running = {name for names in nodes_by_kernel for name in names}
    seen: set[ir.Value] = set()
    sizes = []
    for names in nodes_by_kernel:
        pending = [value for name in names if name in nodes for value in nodes[name].inputs]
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
        sizes.append(size)
    return sizes


def _nodes_run_by(kernel: KernelRecord, known: Container[str]) -> Sequence[str]:
    """A kernel in a function's body is no node of the graph, so its call stands for it."""
    if kernel.counted_nodes:
        return kernel.counted_nodes
    return (kernel.name,) if kernel.name in known else kernel.nodes
