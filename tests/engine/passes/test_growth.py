"""The default pipeline adds at most 1 MiB to a file, whichever passes add it, and keeps narrow weights narrow."""

import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir
import pytest

from onnxscope.engine.graph.values import SparseWeight
from onnxscope.engine.passes.catalog import PASSES
from onnxscope.engine.records.steps import PassChoice
from support.models import assert_same, floats, ints, make_model, noise, on_onnxruntime, to_ir
from support.passes import apply, checked, ops_of, reasons_of

STANDARD = [name for name, each in PASSES.items() if each.default and each.kind == "standard"]
MIB = 2**20
X = {"x": noise(2, 256)}
WEIGHTS = {
    "square": ints(256, 256), "w": noise(256, 256) / 16, "one": floats(1), "variance": noise(256) ** 2 + 1,
    **{f"c{at}": 1 + noise(256, seed=at) / 10 for at in range(12)},
}  # fmt: skip


def chain(link, count=12):
    """`count` links from x to y. In each, IN and OUT are its ends and # is its number."""
    ends = ["x", *(f"v{at}" for at in range(count - 1)), "y"]
    links = (link.replace("IN", ends[at]).replace("OUT", ends[at + 1]).replace("#", str(at)) for at in range(count))
    return " ".join(links)


def function(name, body):
    return f'<domain: "custom", opset_import: ["" : 17, "custom" : 1]> {name} (p) => (q) {{ {body} }}'


def growth(model, step):
    return ir.to_proto(step.model).ByteSize() - ir.to_proto(to_ir(model)).ByteSize()


EXPAND = "e# = Expand(c#, square) OUT = MatMul(IN, e#)"
# Each link can add 256 KiB.
LINKS = {
    "folded constants": EXPAND,
    "constants from fold-shapes": "s# = Shape(x) t# = Gather(s#, twice) e# = Expand(c#, t#) OUT = MatMul(IN, e#)",
    "a shared weight, transposed": "a# = Add(w, c#) t# = Transpose(a#) OUT = MatMul(IN, t#)",
    "a shared weight before a norm": "g# = Gemm(IN, w) OUT = BatchNormalization(g#, c#, c#, c#, variance)",
    "a shared weight before a scale": "g# = Gemm(IN, w) m# = Mul(g#, c#) OUT = Tanh(m#)",
    "a shared weight after a scale": "m# = Mul(IN, c#) g# = Gemm(m#, w) OUT = Tanh(g#)",
    "several passes": "e# = Expand(c#, square) p# = MatMul(IN, e#) t# = Tanh(p#) g# = Gemm(t#, w) OUT = Mul(g#, c#)",
}


@pytest.mark.parametrize("link", LINKS.values(), ids=LINKS)
def test_one_budget_holds_for_all_passes_however_often_they_run(link):
    model = make_model(chain(link), X, WEIGHTS | {"twice": ints(1, 1)}, shapes={"x": ["batch", 256]})
    step = checked(model, X, *STANDARD, *STANDARD, tolerance=1e-3)
    assert MIB / 2 < growth(model, step) <= MIB


def test_what_is_removed_makes_room():
    model = make_model(chain(EXPAND) + " dead = Add(x, large)", X, WEIGHTS | {"large": noise(3 * 1024, 1, 256)})
    assert "Expand" in ops_of(apply(model, "fold-constants"))
    assert "Expand" not in ops_of(apply(model, "clean-up", "fold-constants"))


def test_a_layers_own_weight_folds_when_the_budget_is_spent():
    body = chain(EXPAND) + " g = Gemm(y, w) z = BatchNormalization(g, c0, c0, c0, variance)"
    model = make_model(body, X, WEIGHTS, "z")
    step = apply(model, "fold-constants", max_growth_bytes=0).then(PassChoice("fold-bn"))
    assert "BatchNormalization" not in ops_of(step)


@pytest.mark.parametrize("limit", [0, 2 * MIB])
def test_the_option_holds_for_the_passes_after_it(limit):
    model = make_model(chain(LINKS["several passes"]), X, WEIGHTS)
    step = apply(model, "fold-constants", max_growth_bytes=limit).then(PassChoice("fold-affine"))
    assert limit - MIB / 2 < growth(model, step) <= limit


def test_casts_move_only_while_there_is_room_for_copies_of_shared_weights():
    tables = {f"t{at}": noise(512, 256, dtype=np.float16, seed=at).astype(np.float32) for at in range(12)}
    link = "g# = Gather(t#, rows) h# = Cast<to=10>(g#) f# = Cast<to=1>(h#) s# = ReduceSum(t#) OUT = Sum(IN, f#, s#)"
    model = make_model(chain(link), X | {"rows": ints(0, 1)}, tables)
    assert MIB / 2 < growth(model, apply(model, "propagate-casts")) <= MIB


@pytest.mark.parametrize("body", ["t = Transpose(w) y = MatMul(x, t)", "g = Gemm(x, w) y = Mul(g, c)"])
def test_a_sparse_weight_counts_at_its_stored_size(body):
    model = make_model(body, {"x": noise(2, 1024)}, {"c": noise(1024)}, "float[2,1024] y")
    values = onnx.numpy_helper.from_array(floats(1, 2), "w")
    indices = onnx.numpy_helper.from_array(ints(0, 7))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [1024, 1024]))
    step = apply(model, *STANDARD)
    assert len(ops_of(step)) == 2
    assert isinstance(step.model.graph.initializers["w"].const_value, SparseWeight)


def test_strings_count_with_their_length():
    weights = {"text": np.array(["long" * 500], object), "size": ints(1000)}
    model = make_model("e = Expand(text, size) y = Gather(e, x)", {"x": ints(3)}, weights)
    assert ops_of(apply(model, "fold-constants")) == ["Expand", "Gather"]


def test_a_function_with_a_large_weight_stays_while_others_are_inlined():
    functions = function("Heavy", "k = Constant<value=float[1]{0}>() q = MatMul(p, k)") + function(
        "Light", "q = Tanh(p)"
    )
    body = chain("h# = custom.Heavy(IN) OUT = custom.Light(h#)")
    model = make_model(body, X, outputs="float[2,256] y", functions=functions)
    model.functions[0].node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(WEIGHTS["w"]))
    step = checked(model, X, "inline-functions")
    assert set(ops_of(step)) == {"Heavy", "Tanh"}
    assert "would grow" in reasons_of(step)
    assert growth(model, step) <= MIB


def test_nested_calls_count_as_often_as_they_are_made():
    functions = function("F0", "q = Neg(p)")
    for level in range(1, 9):
        functions += function(f"F{level}", f"h = custom.F{level - 1}(p) q = custom.F{level - 1}(h)")
    model = make_model("y = custom.F8(x)", X, functions=functions)
    model.functions[0].node[0].doc_string = "a stack trace " * 1000
    assert growth(model, apply(model, "inline-functions")) <= MIB


def test_a_sequence_of_very_many_items_stays():
    inputs = {"x": noise(50_000, 2)}
    model = make_model("q = SplitToSequence<keepdims=0>(x) y = ConcatFromSequence<axis=0>(q)", inputs)
    assert growth(model, apply(model, "remove-sequences")) <= MIB


def stored_types(step):
    return {
        value.const_value.dtype.numpy() for value in step.model.graph.initializers.values() if value.shape.rank() == 2
    }


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.int8, ml_dtypes.int4])
@pytest.mark.parametrize("widen", ["f = Cast<to=1>(n)", "f = CastLike(n, one)", "f = CastLike(n, x)"])
@pytest.mark.parametrize("before", ["n = Identity(w)", "n = Transpose(w)", "n = Reshape(w, square)"])
def test_narrow_weights_stay_narrow(dtype, widen, before):
    weights = {"w": (3 * noise(4, 4)).astype(dtype), "square": ints(4, 4), "one": floats(1), "c": noise(4)}
    body = f"{before} {widen} t = Transpose(f) g = Gemm(x, t) y = Mul(g, c)"
    model = make_model(body, {"x": noise(2, 4)}, weights, opset=21)
    assert stored_types(apply(model, *STANDARD)) == {np.dtype(dtype)}


@pytest.mark.parametrize("operator", ["DequantizeLinear", "com.microsoft.DequantizeLinear"])
def test_quantized_weights_stay_quantized(operator):
    inputs = {"x": noise(2, 4)}
    weights = {"w": (30 * noise(4, 4)).astype(np.int8), "s": np.float32(0.1)}
    body = f"n = Transpose(w) f = {operator}(n, s) t = Transpose(f) y = MatMul(x, t)"
    model = make_model(body, inputs, weights, "float[2,4] y")
    step = apply(model, *STANDARD)
    assert stored_types(step) == {np.dtype(np.int8)}
    assert_same(on_onnxruntime(ir.to_proto(step.model), inputs), on_onnxruntime(model, inputs))


def test_a_narrow_scalar_is_folded():
    model = make_model("f = Cast<to=1>(h) y = Mul(x, f)", X, {"h": np.float16([2])})
    assert ops_of(checked(model, X, "fold-constants")) == ["Mul"]
