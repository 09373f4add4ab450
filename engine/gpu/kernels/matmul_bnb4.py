"""MatMulBnb4: a matmul whose weights are 4-bit codes into a table of 16 values, with a scale for each block."""

from dataclasses import replace

from onnxscope.engine.gpu.builder import Builder, NotOnGpu, kernel
from onnxscope.engine.gpu.kernels.epilogue import Epilogue
from onnxscope.engine.gpu.kernels.gemm import multiply
from onnxscope.engine.gpu.kernels.matmul import matmul_gemm
from onnxscope.engine.gpu.tensors import Tensor
from onnxscope.engine.ops.microsoft.blocks import bnb4_codes
from onnxscope.engine.ops.registry import MICROSOFT_DOMAIN
from onnxscope.engine.records.profile import FallbackCause


@kernel("MatMulBnb4", domain=MICROSOFT_DOMAIN)
def matmul_bnb4(
    k: Builder,
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
) -> Tensor:
    """The weights stay packed on the device, and are dequantized as they are loaded."""
    k.require_float(a, scales)
    codes = bnb4_codes(quant_type, N * K, block_size, b.size, scales.size)
    if N * K >= 2**31:
        raise NotOnGpu(FallbackCause.DEVICE_LIMIT, "its sizes do not fit 32-bit indices")
    plain = matmul_gemm(a, Tensor.new((N, K), a.dtype), a.dtype, b_transposed=True)
    packed = replace(
        plain,
        template="matmul_bnb4",
        b=b.view(1, 1, b.size),
        b_operands={"scales": scales, "codes": Tensor.of(codes)},
        parameters={**plain.parameters, "depth": K, "block_size": block_size},
    )
    return multiply(k, packed, Epilogue())
