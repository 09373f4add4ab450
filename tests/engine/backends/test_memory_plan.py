"""The memory plan comes near the bytes that are alive at once, also where best fit alone does not."""

from onnxscope.engine.backends.trace import Trace
from onnxscope.engine.backends.wgpu.session import WgpuSession
from support.models import assert_same, make_model, noise, on_onnxruntime
from support.passes import apply

BLOCK = """
    n# = LayerNormalization(x#, gain) q# = MatMul(n#, wq) k# = MatMul(n#, wk) v# = MatMul(n#, wv)
    a# = Attention<q_num_heads=2, kv_num_heads=2>(q#, k#, v#) p# = MatMul(a#, wo) r# = Add(p#, x#)
    m# = LayerNormalization(r#, gain) u# = MatMul(m#, up) h# = Relu(u#) d# = MatMul(h#, down) NEXT = Add(d#, r#)
"""


def test_a_vision_transformer_stays_near_its_lower_bound(devices):
    blocks = 4
    body = "".join(BLOCK.replace("#", str(at)).replace("NEXT", f"x{at + 1}") for at in range(blocks))
    weights = {name: noise(16, 16, seed=at) / 4 for at, name in enumerate(["wq", "wk", "wv", "wo"])}
    weights |= {"gain": noise(16), "up": noise(16, 64) / 4, "down": noise(64, 16) / 8}
    inputs = {"x0": noise(1, 16, 16)}
    model = make_model(body, inputs, weights, f"x{blocks}", opset=23)
    trace = Trace(True)
    session = WgpuSession(apply(model, "gemm-to-fc").program, devices["minimal"], fallback=False)
    assert_same(session.run([inputs["x0"]], trace=trace), on_onnxruntime(model, inputs))
    assert trace.memory.activation_bytes <= 1.25 * trace.memory.activation_lower_bound_bytes
