"""Teaches onnx-shape-inference the operators that it lacks. Without them it would lose all that follows one."""

from collections.abc import Callable

import onnx_ir as ir
from onnx_shape_inference import ShapeInferenceContext, registry

from onnxscope.engine.graph.language_model_shapes import Operands, packed_matmul, quantized_gather
from onnxscope.engine.graph.values import declared_shape
from onnxscope.engine.records.graph import Shape


def _teach(op: str, rule: Callable[[Operands], Shape | None], type_of: int) -> None:
    def infer(context: ShapeInferenceContext, node: ir.Node) -> None:
        given = {index: value for index, value in enumerate(node.inputs) if value is not None}
        if 0 not in given or type_of not in given:
            return
        integers = {name: each.value for name, each in node.attributes.items() if isinstance(each.value, int)}
        shapes = {index: declared_shape(value) for index, value in given.items()}
        shape = rule(Operands(shapes, integers, given[0].dtype == ir.DataType.UINT8))
        context.set_shape_and_dtype(node.outputs[0], None if shape is None else ir.Shape(shape), given[type_of].dtype)

    registry.register("com.microsoft", op, since_version=1)(infer)


_teach("GatherBlockQuantized", quantized_gather, type_of=2)
_teach("MatMulBnb4", packed_matmul, type_of=0)
