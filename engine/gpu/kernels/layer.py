"""A convolution's sizes, as each of its kernels needs them."""

import math
from dataclasses import dataclass

from onnxscope.engine.gpu.builder import Parameter
from onnxscope.engine.gpu.kernels.window import result_shape, window_iterations, window_parameters
from onnxscope.engine.gpu.tensors import Tensor
from onnxscope.engine.ops.common import Sizes
from onnxscope.engine.ops.windows import Window


@dataclass(frozen=True)
class Layer:
    """A convolution's input and geometry."""

    x: Tensor
    window: Window
    group: int
    depth: int  # input channels per group
    width: int  # output channels per group
    channels_last: bool = False
    transposed: bool = False

    @property
    def shape(self) -> Sizes:
        """The result's shape."""
        pixels = self.window.input if self.transposed else self.window.output
        return result_shape(self.x.shape[0], self.group * self.width, pixels, self.channels_last)

    @property
    def channel_axis(self) -> int:
        return self.x.ndim - 1 if self.channels_last else 1

    @property
    def taps(self) -> int:
        """The positions in one window."""
        return math.prod(self.window.kernel)

    @property
    def parameters(self) -> dict[str, Parameter]:
        x_channels = self.group * self.depth
        y_channels = self.group * self.width
        geometry = window_parameters(self.window, x_channels, y_channels, self.channels_last, self.transposed)
        return geometry | {"depth": self.depth, "width": self.width, "taps": self.taps}

    @property
    def direct_iterations(self) -> int:
        """The loop iterations of one thread of the direct kernel."""
        return window_iterations(self.window) + self.taps * (self.depth + 1)
