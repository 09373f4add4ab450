"""The kernel behind every element-wise operator."""

from collections.abc import Mapping

from onnxscope.engine.gpu.builder import Builder, Parameter, broadcast_shape
from onnxscope.engine.gpu.tensors import Tensor, broadcast_strides, merge_axes
from onnxscope.engine.graph.values import DType


def map_elements(
    k: Builder, expression: str, dtype: DType, operands: Mapping[str, Tensor], **parameters: Parameter
) -> Tensor:
    """`expression` is WGSL over the operands' names, the flat position `i` and the parameters as `p.NAME`."""
    result = k.new(broadcast_shape(*operands.values()), dtype)
    access = {
        name: "dense" if x.size == result.size else "scalar" if x.size == 1 else "strided"
        for name, x in operands.items()
    }
    strided = [name for name in operands if access[name] == "strided"]
    sizes, strides = merge_axes(result.shape, [broadcast_strides(operands[n].shape, result.shape) for n in strided])
    if strided:
        parameters |= {"size": sizes} | {f"{name}_stride": each for name, each in zip(strided, strides, strict=True)}
    k.dispatch(
        "map",
        operands,
        {"y": result},
        parameters,
        threads=result.size,
        variant="element-wise",
        expression=expression,
        operands=tuple(access.items()),
        rank=len(sizes) if strided else 0,
    )
    return result
