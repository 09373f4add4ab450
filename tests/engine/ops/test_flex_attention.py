"""FlexAttention with subgraphs. ONNX's node cases check its values."""

import onnx
import pytest

from onnxscope.engine import Document, RunOptions

MODEL = """
<ir_version: 10, opset_import: ["" : 23, "ai.onnx.preview" : 1]>
g (float[1,4,8,16] q, float[1,2,8,16] k, float[1,2,8,16] v) => (float[1,4,8,16] y) {
    [flex] y = ai.onnx.preview.FlexAttention<
        score_mod = m (float[1,4,8,8] s) => (float[1,4,8,8] t) { i = Identity(s) t = Tanh(i) }
    >(q, k, v)
}
"""


@pytest.mark.parametrize("backend", ["numpy", "wgpu"])
def test_its_own_matmuls_are_in_the_profile(tmp_path, adapter, backend):
    onnx.save(onnx.parser.parse_model(MODEL), tmp_path / "model.onnx")
    document = Document(tmp_path / "model.onnx")
    assert document.apply("clean-up").rewrites
    assert document.verify(RunOptions(backend=backend)).verdict == "passed"
    kernels = document.profile(RunOptions(backend=backend), runs=1).kernels
    matmuls = [each for each in kernels if each.op == "MatMul"]
    assert [each.nodes for each in matmuls] == [("flex",), ("flex",)]
    assert sum(each.flops for each in matmuls) == 2 * 2 * 4 * 8 * 8 * 16
