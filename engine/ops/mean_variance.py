"""MeanVarianceNormalization. The standard's body subtracts two large squares, and so loses the variance's digits."""

from collections.abc import Sequence

import numpy as np

from onnxscope.engine.ops.composing import as_type, as_wide
from onnxscope.engine.ops.context import Composer, Operand
from onnxscope.engine.ops.operators import per_element
from onnxscope.engine.ops.registry import op
from onnxscope.engine.records.operators import Kind


@op("MeanVarianceNormalization", kind=Kind.NORMALIZATION, cost=per_element(5), since=9, composite=True)
def mean_variance_normalization(
    x: Operand, *, context: Composer, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Operand:
    reduced = np.array(axes, np.int64)
    wide = as_wide(context, x)
    centered = context.apply("Sub", wide, context.apply("ReduceMean", wide, reduced))
    variance = context.apply("ReduceMean", context.apply("Mul", centered, centered), reduced)
    deviation = context.apply("Add", context.apply("Sqrt", variance), np.array(epsilon, wide.dtype))
    return as_type(context, context.apply("Div", centered, deviation), x.dtype)
