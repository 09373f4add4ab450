"""Small models that between them fill the lists and optional records of every result."""

import numpy as np
import onnx

from support.models import floats, make_model, named_like_modules, noise, save_model, with_bodies


def convolutional():
    """Gives passes something to rewrite and to decline, and has a dynamic batch and a node that falls back."""
    body = """
        net__conv = Conv<pads = [1, 1, 1, 1]>(x, w)
        net__norm = BatchNormalization(net__conv, scale, bias, mean, variance)
        net__relu = Relu(net__norm)
        late = BatchNormalization(net__relu, scale, bias, mean, variance)
        soft = Softmax(late)
        y = Det(soft)
    """
    weights = {
        "w": noise(2, 2, 3, 3),
        "scale": floats(1, 2),
        "bias": floats(0.5, -0.5),
        "mean": floats(0.1, 0.2),
        "variance": floats(4, 9),
    }
    model = make_model(body, {"x": noise(1, 2, 2, 2)}, weights, shapes={"x": ["batch", 2, 2, 2]})
    onnx.helper.set_model_props(model, {"purpose": "pins"})
    return named_like_modules(model)


def overflowing():
    """Is right in float32, and infinite in float16."""
    body = "large = Mul(x, factor) larger = Mul(large, large) y = Log(larger)"
    return make_model(body, {"x": noise(4, 8)}, {"factor": floats(3000)})


def cancelling():
    """Overflows once its cast moves before the Add, which both adds and removes nodes."""
    body = "a = Mul(x, large) b = Mul(x, opposite) sum = Add(a, b) half = Cast<to=10>(sum) y = Sin(half)"
    return make_model(body, {"x": noise(4, 8)}, {"large": floats(2**20), "opposite": floats(-(2**20))})


def layers(damage=0.0):
    """Two matmuls. `damage` spoils their weights."""
    weights = {"w": noise(8, 8) + np.float32(damage) * noise(8, 8, seed=2), "v": noise(8, 8, seed=1)}
    weights["v"] += np.float32(damage) * noise(8, 8, seed=4)
    return make_model("h = MatMul(x, w) r = Relu(h) y = MatMul(r, v)", {"x": noise(4, 8)}, weights)


def deep():
    """Has enough matmuls that a diagnosis restores several at once."""
    body = "a = MatMul(x, w0) b = MatMul(a, w1) c = MatMul(b, w2) d = MatMul(c, w3) y = MatMul(d, w4)"
    weights = {f"w{index}": noise(8, 8, seed=index) for index in range(5)}
    return make_model(body, {"x": noise(4, 8)}, weights)


def edited_layers():
    """Differs from `layers` by a renamed, a changed, a removed and an added node, and by an output."""
    body = "first = MatMul(x, w) y = MatMul(first, v) z = Neg(x)"
    weights = {"w": noise(8, 8), "v": noise(8, 8, seed=3)}
    return make_model(body, {"x": noise(4, 8)}, weights, outputs="y, z")


def unsupported():
    return make_model("d = Det(x) y = custom.Mystery(d)", {"x": noise(2, 2)}, outputs="float y")


def write_models(folder):
    """Saves every model as NAME.onnx."""
    models = {
        "conv": convolutional(),
        "overflowing": overflowing(),
        "cancelling": cancelling(),
        "layers": layers(),
        "damaged": layers(damage=0.2),
        "deep": deep(),
        "edited": edited_layers(),
        "unsupported": unsupported(),
        "bodies": with_bodies(),
    }
    for name, model in models.items():
        save_model(folder, model, f"{name}.onnx")
