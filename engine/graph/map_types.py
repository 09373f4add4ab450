"""Carries map types through onnx-ir, which refuses them.

In memory a map is an opaque type whose name describes it. So call `hide_maps` on a proto before onnx-ir reads it, and
`restore_maps` on one that onnx-ir wrote, before it is saved or ONNX's own tools see it.
"""

from collections.abc import Iterable, Iterator
from functools import cache

import onnx
import onnx_ir as ir
from google.protobuf import text_format

from onnxscope.engine.graph.protos import subgraphs_in

_MAP_DOMAIN = "onnxscope.map"


def hide_maps(model: onnx.ModelProto) -> None:
    """Replaces each map type with the opaque type that stands for it."""
    for each in _innermost_types(model):
        if each.HasField("map_type"):
            elements = {each.map_type.key_type, each.map_type.value_type.tensor_type.elem_type}
            if not each.map_type.key_type or not elements <= set(ir.DataType):
                raise ValueError("a map's keys or values are of an unknown type")
            description = text_format.MessageToString(each.map_type, as_one_line=True)
            each.opaque_type.domain = _MAP_DOMAIN
            each.opaque_type.name = description


def restore_maps(model: onnx.ModelProto) -> None:
    """Undoes `hide_maps`."""
    for each in _innermost_types(model):
        if each.opaque_type.domain == _MAP_DOMAIN:
            described = _described(each.opaque_type.name)
            each.map_type.CopyFrom(described)


def hidden_map(annotation: object) -> onnx.TypeProto.Map | None:
    """The map that one of onnx-ir's types stands for, if it stands for one."""
    if isinstance(annotation, ir.OpaqueType) and annotation.domain == _MAP_DOMAIN:
        return _described(annotation.name or "")
    return None


@cache
def _described(description: str) -> onnx.TypeProto.Map:
    described = onnx.TypeProto.Map()
    text_format.Parse(description, described)
    return described


def _innermost_types(model: onnx.ModelProto) -> Iterator[onnx.TypeProto]:
    """Every type in the model, or for a sequence or an optional the type of what it holds."""
    types = list(_types_in_graph(model.graph))
    for function in model.functions:
        types.extend(value.type for value in function.value_info)
        types.extend(_types_in_nodes(function.node))
    for each in types:
        while (container := each.WhichOneof("value")) in ("sequence_type", "optional_type"):
            each = getattr(each, container).elem_type
        yield each


def _types_in_graph(graph: onnx.GraphProto) -> Iterator[onnx.TypeProto]:
    for value in (*graph.input, *graph.output, *graph.value_info):
        yield value.type
    yield from _types_in_nodes(graph.node)


def _types_in_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TypeProto]:
    for node in nodes:
        for graph in subgraphs_in(node):
            yield from _types_in_graph(graph)
