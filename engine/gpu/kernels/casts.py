"""Conversions between element types."""

from onnxscope.engine.gpu.builder import Builder, NotOnGpu, kernel
from onnxscope.engine.gpu.kernels.map import map_elements
from onnxscope.engine.gpu.shaders import WORD_PAIR
from onnxscope.engine.gpu.tensors import Tensor
from onnxscope.engine.graph.values import DType, numpy_dtype
from onnxscope.engine.records.profile import FallbackCause


@kernel("Cast")
def cast(k: Builder, x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return converted(k, x, numpy_dtype(to))


@kernel("CastLike")
def cast_like(k: Builder, x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return converted(k, x, like.dtype)


def converted(k: Builder, x: Tensor, dtype: DType) -> Tensor:
    """x in another element type. A constant is converted on the host."""
    if x.dtype == dtype:
        return x
    if x.constant is not None:
        return Tensor.of(x.constant.astype(dtype), x.storage.label)
    return map_elements(k, _conversion(k.stored_type(x.dtype), k.stored_type(dtype), dtype), dtype, {"a": x})


def _conversion(source: str, target: str, dtype: DType) -> str:
    """The WGSL expression that converts `a` between two WGSL types. `dtype` is the result's."""
    if source == WORD_PAIR:
        low = "bitcast<i32>(a.x)"
        high = "bitcast<i32>(a.y)"
        as_float = f"select(f32({high}) * 4294967296.0 + f32(a.x), f32({low}), {high} == {low} >> 31u)"
        return {"bool": "(a.x | a.y) != 0u", "i32": low, "u32": "a.x", "f32": as_float}[target]
    if target == WORD_PAIR:
        if source == "f32":
            raise NotOnGpu(
                FallbackCause.MISSING_FEATURE, "float to int64 needs the feature shader-int64, which the adapter lacks"
            )
        high = "u32(a >> 31u)" if source == "i32" else "0u"
        return f"vec2(u32(a), {high})"
    if target == "bool":
        return "!is_zero(a)" if source == "f32" else f"a != {source}(0)"
    if source in ("i32", "u32") and target in ("i64", "u64"):
        # Converting in one step extends the sign by the target's type, not the source's.
        return f"{target}({source[0]}64(a))"
    if source == "f32" and target == "u32" and dtype.itemsize < 4:
        # Negative floats wrap around in narrow unsigned types, as they do on the CPU.
        return "u32(i32(a))"
    return f"{target}(a)"
