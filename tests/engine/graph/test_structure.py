"""Groups that are found from a graph's structure, where it has no module names."""

from onnxscope.engine import Document, RunOptions
from support.detector import detector
from support.models import make_model, noise, save_model

_LAYER = """
    q# = MatMul(x#, w) k# = MatMul(x#, w) t# = Transpose(k#) s# = MatMul(q#, t#) m# = Add(s#, bias) p# = Softmax(m#)
    o# = MatMul(p#, x#) a# = Add(o#, x#)
    u# = MatMul(a#, w) r# = Relu(u#) d# = MatMul(r#, w) x@ = Add(d#, a#)
"""


def transformer(layers):
    body = "".join(_LAYER.replace("#", str(at)).replace("@", str(at + 1)) for at in range(layers))
    inputs = {"x0": noise(4, 4), "mask": noise(4)}
    return make_model(f"bias = Neg(mask) {body}", inputs, {"w": noise(4, 4)}, f"x{layers}")


def scopes_in(folder, model):
    return {node.name: node.scope for node in Document(save_model(folder, model)).graph(shapes=False).nodes}


def test_a_detector_has_stages_a_neck_and_a_head(tmp_path):
    scopes = scopes_in(tmp_path, detector())
    stages = dict.fromkeys(scope[0] for scope in scopes.values())
    assert list(stages) == ["Stage 1", "Stage 2", "Stage 3", "Neck", "Head"]
    assert scopes["down2_conv"] == ("Stage 2", "Conv–Relu")
    assert scopes["block2_1_a_conv"] == ("Stage 2", "Residual ×2", "Residual #2", "Conv–Relu #1")
    assert scopes["lateral3_conv"][0] == "Neck"


def test_layers_that_share_a_mask_are_found_as_repeats(tmp_path):
    scopes = scopes_in(tmp_path, transformer(8))
    assert scopes["p4"][:3] == ("(Attention + Feed-forward) ×8", "Block #5", "Attention")
    assert scopes["r4"][:3] == ("(Attention + Feed-forward) ×8", "Block #5", "Feed-forward")


def test_module_names_win_and_small_graphs_get_no_groups(tmp_path):
    model = transformer(8)
    model.graph.node[5].name = "/encoder/masked"
    assert scopes_in(tmp_path, model)["/encoder/masked"] == ("encoder",)
    for node in model.graph.node[:60]:
        node.name = f"/encoder/{node.output[0]}"
    assert set(scopes_in(tmp_path, model).values()) == {("encoder",), ()}
    assert set(scopes_in(tmp_path, transformer(2)).values()) == {()}


def test_kernels_have_the_groups_of_their_original_nodes(tmp_path):
    document = Document(save_model(tmp_path, detector()))
    document.apply("fuse-conv")
    kernels = document.profile(RunOptions(backend="numpy"), runs=1, warmup=0).kernels
    assert next(kernel.scope for kernel in kernels if "down2_conv" in kernel.nodes) == "Stage 2/Conv–Relu"
