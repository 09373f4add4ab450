"""An embedding that reads the weight of the logits' matmul, in the layout that the matmul has given it."""

from onnxscope.engine.gpu.builder import Builder, NotOnGpu, kernel
from onnxscope.engine.gpu.kernels.gemm import Gemm, column_blocks
from onnxscope.engine.gpu.kernels.kv_cache import DECODER_DOMAIN
from onnxscope.engine.gpu.kernels.matmul import matmul_gemm
from onnxscope.engine.gpu.kernels.matmul_bits import block_quantized_gemm
from onnxscope.engine.gpu.tensors import Tensor
from onnxscope.engine.ops.operators import Trait, declare, no_flops
from onnxscope.engine.records.operators import Kind
from onnxscope.engine.records.profile import FallbackCause

declare(
    "TiedEmbedding",
    "TiedEmbeddingNBits",
    kind=Kind.INDEXING,
    cost=no_flops,
    traits=Trait.GATHERS,
    domain=DECODER_DOMAIN,
)


@kernel("TiedEmbedding", domain=DECODER_DOMAIN)
def tied_embedding(k: Builder, tokens: Tensor, weight: Tensor, *, transB: int) -> Tensor:
    k.require_float(weight)
    row = Tensor.new((1, weight.shape[transB]), weight.dtype)
    return _gather_columns(k, tokens, matmul_gemm(row, weight, weight.dtype, b_transposed=bool(transB)), bits=0)


@kernel("TiedEmbeddingNBits", domain=DECODER_DOMAIN)
def tied_embedding_n_bits(
    k: Builder,
    tokens: Tensor,
    weight: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int,
) -> Tensor:
    k.require_float(scales)
    row = Tensor.new((1, K), scales.dtype)
    gemm = block_quantized_gemm(row, weight, scales, zero_points, K=K, N=N, block_size=block_size, bits=bits)
    return _gather_columns(k, tokens, gemm, bits)


def _gather_columns(k: Builder, tokens: Tensor, gemm: Gemm, bits: int) -> Tensor:
    """Each token's column of the GEMM's B. `bits` is 0 for floats."""
    if not gemm.packs_b:
        raise NotOnGpu(FallbackCause.UNSUPPORTED_ARGUMENT, "its weight is not in panels")
    result = k.new((*tokens.shape, gemm.k), gemm.dtype)
    written = result.size * result.dtype.itemsize
    read = result.size * bits // 8 if bits else written
    quantization = {name: gemm.parameters[name] for name in ("blocks", "block_shift") if bits}
    for block in column_blocks(k, gemm):
        layout = {"k": gemm.k, "all_n": gemm.n, "first_n": block.first, "n": block.n, "b_n_stride": block.n_stride}
        k.dispatch(
            "tied_embedding",
            {"tokens": tokens, "b": block.b, **gemm.b_operands},
            {"y": result},
            layout | quantization,
            threads=result.size,
            workgroup=64,
            checks_indices=True,
            variant="gather from the logits' weight",
            moved_bytes=0 if block.first else read + written,
            bits=bits,
        )
    return result
