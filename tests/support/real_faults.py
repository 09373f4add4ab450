"""A model that the real ONNX Runtime gets wrong on any processor."""

from support.models import make_model, noise

IMAGE = {"x": noise(1, 2, 8, 8)}


def with_a_disputed_pool():
    """ONNX Runtime ignores the dilations when it works out the SAME padding of `pool`."""
    body = """a = Abs(x) s = Sqrt(a)
        pool = MaxPool<kernel_shape=[2,2], dilations=[2,2], auto_pad="SAME_UPPER">(s) t = Tanh(pool) y = Neg(t)"""
    return make_model(body, IMAGE)
