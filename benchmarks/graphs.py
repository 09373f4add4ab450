"""Generated models that the benchmarks share."""

from collections.abc import Sequence

import numpy as np
import onnx

# 25 nodes, in which most passes find work. # is the layer's number, and @ the next one's.
LAYER = """
    m# = ReduceMean<axes=[-1]>(x#) d# = Sub(x#, m#) s# = Mul(d#, d#) v# = ReduceMean<axes=[-1]>(s#) e# = Add(v#, half)
    r# = Sqrt(e#) n# = Div(d#, r#) k# = Transpose<perm=[0,2,1]>(n#) a# = MatMul(n#, k#) b# = Add(a#, mask)
    p# = Softmax(b#) o# = MatMul(p#, n#) z# = Shape(o#) i# = Reshape(o#, z#) t# = Transpose(w#) u# = MatMul(i#, t#)
    c# = Add(u#, bias)
    f# = Div(c#, root) g# = Erf(f#) h# = Add(g#, one) j# = Mul(c#, h#) l# = Mul(j#, half) q# = Identity(l#)
    y# = Tanh(q#) x@ = Add(y#, x#)
"""


def _parsed(signature: str, body: str, opset: int = 14) -> onnx.ModelProto:
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}]> g {signature} {{ {body} }}')


def transformer_like(layers: int) -> onnx.ModelProto:
    body = "".join(LAYER.replace("#", str(at)).replace("@", str(at + 1)) for at in range(layers))
    signature = f"(float[b,n,8] x0, float[b,1,n] mask) => (float[b,n,8] x{layers})"
    model = _parsed(signature, body)
    random = np.random.default_rng(0)
    weights = {"half": 0.5, "one": 1, "root": 2**0.5, "bias": random.normal(size=8)}
    weights |= {f"w{at}": random.normal(size=(8, 8)) for at in range(layers)}
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.float32(each), name) for name, each in weights.items()
    )
    return model


def chain(length: int, operators: Sequence[str] = ("Tanh",)) -> onnx.ModelProto:
    """A line of nodes that cycles through the operators."""
    body = " ".join(f"x{at + 1} = {operators[at % len(operators)]}(x{at})" for at in range(length))
    return _parsed(f"(float[8] x0) => (float[8] x{length})", body)


def fan(consumers: int) -> onnx.ModelProto:
    names = [f"y{at}" for at in range(consumers)]
    branches = " ".join(f"{name} = Relu(s)" for name in names)
    return _parsed("(float[8] x0) => (float[8] z)", f"s = Neg(x0) {branches} z = Sum({', '.join(names)})")


def perceptron(layers: int, rows: int = 64, width: int = 256) -> onnx.ModelProto:
    body = " ".join(f"m{at} = MatMul(x{at}, w{at}) x{at + 1} = Tanh(m{at})" for at in range(layers))
    signature = f"(float[{rows},{width}] x0) => (float[{rows},{width}] x{layers})"
    model = _parsed(signature, body)
    weights = np.random.default_rng(0).standard_normal((layers, width, width), np.float32) / np.float32(width**0.5)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(each, f"w{at}") for at, each in enumerate(weights))
    return model


def conv_transpose() -> onnx.ModelProto:
    signature = "(float[1,128,32,32] x) => (float[1,64,64,64] y)"
    model = _parsed(signature, "y = ConvTranspose<strides=[2,2], pads=[1,1,1,1]>(x, w)")
    weight = np.random.default_rng(0).standard_normal((128, 64, 4, 4), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    return model


def _with_weights(
    signature: str, body: str, shapes: dict[str, tuple[int, ...]], **constants: list[int]
) -> onnx.ModelProto:
    """A model with random weights of these shapes, scaled so that the activations keep their size."""
    model = _parsed(signature, body, opset=20)
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        summed = np.prod(shape[1:]) if len(shape) == 4 else shape[0]
        weight = random.standard_normal(shape, np.float32) / np.float32(summed**0.5)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.array(values, np.int64), name) for name, values in constants.items()
    )
    return model


def residual_cnn(side: int = 224) -> onnx.ModelProto:
    """A stem and four stages of residual blocks, with about ResNet-18's sizes."""
    body = "stem = Conv<strides=[4,4], pads=[3,3,3,3]>(image, w) x0 = Relu(stem) "
    shapes: dict[str, tuple[int, ...]] = {"w": (64, 3, 7, 7)}
    channels = 64
    for at, width in enumerate((64, 64, 128, 128, 256, 256, 512, 512)):
        stride = width // channels
        body += f"""
            a{at} = Conv<strides=[{stride},{stride}], pads=[1,1,1,1]>(x{at}, u{at}) b{at} = Relu(a{at})
            c{at} = Conv<pads=[1,1,1,1]>(b{at}, v{at}) d{at} = Add(c{at}, b{at}) x{at + 1} = Relu(d{at})"""
        shapes |= {f"u{at}": (width, channels, 3, 3), f"v{at}": (width, width, 3, 3)}
        channels = width
    signature = f"(float[1,3,{side},{side}] image) => (float[1,512,1,1] y)"
    return _with_weights(signature, f"{body} y = GlobalAveragePool(x8)", shapes)


def encoder(tokens: int = 128, layers: int = 6, width: int = 384) -> onnx.ModelProto:
    """Transformer layers with heads of 64. With one token, its matmuls are those of a step of decoding."""
    layer = """
        n# = LayerNormalization(x#, gain) q# = MatMul(n#, wq#) k# = MatMul(n#, wk#) v# = MatMul(n#, wv#)
        qh# = Reshape(q#, heads) kh# = Reshape(k#, heads) vh# = Reshape(v#, heads)
        qt# = Transpose<perm=[0,2,1,3]>(qh#) kt# = Transpose<perm=[0,2,3,1]>(kh#) vt# = Transpose<perm=[0,2,1,3]>(vh#)
        s# = MatMul(qt#, kt#) p# = Softmax(s#) a# = MatMul(p#, vt#) at# = Transpose<perm=[0,2,1,3]>(a#)
        ar# = Reshape(at#, flat) o# = MatMul(ar#, wo#) r# = Add(o#, x#)
        m# = LayerNormalization(r#, gain) u# = MatMul(m#, wu#) g# = Gelu(u#) d# = MatMul(g#, wd#) x@ = Add(d#, r#)
    """
    body = "".join(layer.replace("#", str(at)).replace("@", str(at + 1)) for at in range(layers))
    shapes: dict[str, tuple[int, ...]] = {"gain": (width,)}
    for at in range(layers):
        shapes |= {f"w{name}{at}": (width, width) for name in "qkvo"}
        shapes |= {f"wu{at}": (width, 4 * width), f"wd{at}": (4 * width, width)}
    signature = f"(float[1,{tokens},{width}] x0) => (float[1,{tokens},{width}] x{layers})"
    return _with_weights(signature, body, shapes, heads=[1, tokens, width // 64, 64], flat=[1, tokens, width])
