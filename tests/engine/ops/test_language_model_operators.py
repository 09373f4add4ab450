"""Packed tables, rotary and sparse attention and cache updates, with ONNX Runtime's CPU provider as the oracle."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

from language_models import write_folder
from onnxscope.engine import ModelError
from onnxscope.engine.graph.shapes import infer_shapes
from support.microsoft import check_everywhere, node_model
from support.models import assert_same, ints, noise, on_gpu, on_onnxruntime, to_ir
from support.nodes import one_node, packed

ANGLES = [np.cos(noise(64, 8)), np.sin(noise(64, 8))]


def nibbles(dtype, *shape):
    return (packed(*shape) % 16).view(dtype)


INDICES = np.array([[3, -1], [0, 3]])
INT4 = ml_dtypes.int4
UINT4 = ml_dtypes.uint4
GATHERS = {
    "4 bits": ([packed(7, 24), INDICES, noise(7, 3)], {}),
    "zero points in half a byte": ([packed(7, 24), INDICES.astype(np.int32), noise(7, 3), packed(7, 2)], {}),
    "8 bits, a short block": ([packed(7, 24), INDICES, noise(7, 2), packed(7, 2)], {"bits": 8}),
    "2 bits": ([packed(7, 8), INDICES, noise(7, 2)], {"bits": 2}),
    "int4": ([nibbles(INT4, 7, 33), INDICES, noise(7, 3), nibbles(INT4, 7, 3)], {}),
    "uint4": ([nibbles(UINT4, 7, 32), INDICES, noise(7, 2)], {}),
    "other axes": ([nibbles(INT4, 20, 3, 5), INDICES, noise(2, 3, 5)], {"gather_axis": 2, "quantize_axis": 0}),
    "one axis": ([nibbles(UINT4, 3, 20), INDICES, noise(3, 2), nibbles(UINT4, 3, 2)], {"gather_axis": 1}),
}


@pytest.mark.parametrize("name", GATHERS)
def test_quantized_gather(device, name):
    operands, attributes = GATHERS[name]
    check_everywhere(device, *node_model("GatherBlockQuantized", operands, (0, 2, 3), block_size=16, **attributes))


def test_a_table_above_the_binding_limit_comes_in_parts(device, monkeypatch):
    operands = [packed(50, 32), ints(49, 0, 17, -20), noise(50, 2), packed(50, 1)]
    monkeypatch.setattr(device, "capabilities", replace(device.capabilities, binding_bytes=1024))
    check_everywhere(device, *node_model("GatherBlockQuantized", operands, (0, 2, 3), block_size=32))


def test_a_row_beyond_the_table_is_reported(device):
    model, feeds = node_model("GatherBlockQuantized", [packed(7, 24), ints(7), noise(7, 3)], (0, 2), block_size=16)
    with pytest.raises(ModelError, match="out of range"):
        on_gpu(model, feeds, device)


@pytest.mark.parametrize(("rows", "depth", "quant_type"), [((1,), 64, 1), ((2, 9), 21, 0)])
def test_matmul_bnb4(device, rows, depth, quant_type):
    weights = depth * 7
    operands = [noise(*rows, depth), packed(-(-weights // 2)), noise(-(-weights // 16))]
    sizes = {"K": depth, "N": 7, "block_size": 16, "quant_type": quant_type}
    check_everywhere(device, *node_model("MatMulBnb4", operands, (1, 2), **sizes))


@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((2, 5, 32), {"num_heads": 2}),
        ((2, 5, 48), {"num_heads": 2, "rotary_embedding_dim": 16, "mrope_layout": 1, "scale": 1.5}),
        ((2, 3, 5, 16), {"interleaved": 1, "mrope_layout": 1}),
    ],
)
def test_multimodal_rotary_embedding(device, shape, attributes):
    operands = [noise(*shape), (packed(3, 2, 5) // 4).astype(np.int64), *ANGLES]
    check_everywhere(device, *node_model("MRotaryEmbedding", operands, (2, 3), mrope_section=[3, 3, 2], **attributes))


def with_shared_cache(model, feeds):
    """ONNX Runtime's results for SparseAttention, which needs the present to be the past's own memory."""
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(array.copy()) for name, array in feeds.items()}
    binding = session.io_binding()
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_output("y0")
    binding.bind_ortvalue_output("y1", values["x3"])
    binding.bind_ortvalue_output("y2", values["x4"])
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


@pytest.mark.parametrize(("length", "totals"), [(56, [56, 56]), (1, [50, 35])])
def test_sparse_attention(device, length, totals):
    row_starts = np.array([[0, 1, 3, 5, 7], [0, 1, 2, 4, 6]], np.int32)
    columns = np.array([[0, 0, 1, 1, 2, 1, 3], [0, 1, 0, 2, 0, 3, -1]], np.int32)
    caches = noise(2, 2, 2, 64, 16)
    for sequence, total in enumerate(totals):
        caches[:, sequence, :, total - length :] = 0
    new = [noise(2, length, 64), noise(2, length, 32), noise(2, length, 32, seed=1)]
    lengths = [np.array(max(totals), np.int32), np.array(totals, np.int32)]
    operands = [*new, *caches, row_starts, columns, *lengths, *ANGLES]
    attributes = {"num_heads": 4, "kv_num_heads": 2, "sparse_block_size": 16, "do_rotary": 1}

    def model_of(given):
        return node_model("SparseAttention", given, (5, 6, 9, 10), 3, **attributes)

    # In a batch of unequal lengths the CPU provider's results differ from its own for each sequence alone.
    alone = []
    for sequence, total in enumerate(totals):
        own = [x[sequence : sequence + 1] for x in operands[:5]]
        own_lengths = [np.array(total, np.int32), np.array([total], np.int32)]
        alone.append(with_shared_cache(*model_of([*own, row_starts, columns, *own_lengths, *ANGLES])))
    check_everywhere(device, *model_of(operands), [np.concatenate(parts) for parts in zip(*alone, strict=True)])


@pytest.mark.parametrize(
    ("update", "starts", "attributes"),
    [
        (noise(2, 3, 2, 5), None, {}),
        (noise(2, 3, 2, 5), ints(2, 0), {}),
        (noise(2, 3, 2, 5), ints(3, 6), {"mode": "circular"}),
        (noise(2, 1, 4, 5), ints(2, 1), {"axis": 1}),
    ],
)
def test_tensor_scatter(device, update, starts, attributes):
    model, feeds = one_node("TensorScatter", [noise(2, 3, 4, 5), update, starts], opset=24, **attributes)
    assert_same(on_gpu(model, feeds, device), on_onnxruntime(model, feeds))


@pytest.mark.parametrize("start", [-1, 3])
def test_a_write_outside_the_cache_is_reported(device, start):
    model, feeds = one_node("TensorScatter", [noise(1, 4, 5), noise(1, 2, 5), ints(start)], opset=24)
    with pytest.raises(ModelError, match="out of range"):
        on_gpu(model, feeds, device)


def test_shapes_are_inferred_through_a_quantized_decoder(tmp_path):
    model = onnx.load(write_folder("genai-q4", tmp_path) / "model.onnx")
    facts = infer_shapes(to_ir(model))
    assert facts["logits"].shape == ("batch_size", "sequence_length", 512)
    assert facts["present.1.key"].shape == ("batch_size", 2, None, 16)
